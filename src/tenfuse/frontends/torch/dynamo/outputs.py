"""Rebuilds what a graph returns, with eager's strides and aliases, from an engine's results."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import torch

from tenfuse.decompositions.basics import as_array
from tenfuse.frontends.torch.dynamo.patterns import formulas_of
from tenfuse.frontends.torch.recording.storages import StorageBinding, StorageMap
from tenfuse.frontends.torch.tensors.layout import TensorLayout
from tenfuse.frontends.torch.tensors.schemas import SYMBOLIC
from tenfuse.ir.formulas import formula_of
from tenfuse.ir.sizes import Size, Symbol, symbols_in
from tenfuse.pytree import SEQUENCES
from tenfuse.runtime.formulas import Formula, as_function
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.number import FakeNumber, number

# Builds one output from the graph's inputs, the engine's results and the output's own sizes.
_Builder: TypeAlias = Callable[[Sequence[Any], Sequence[torch.Tensor], Any], Any]


class _View(NamedTuple):
    """What a view has besides its layout. It is plain if its base has the same and no lazy sign."""

    dtype: torch.dtype
    is_conj: bool
    is_neg: bool
    is_plain: bool


class _Output(NamedTuple):
    """One thing that the graph returns. `source` is a position, or else what the kind needs.

    `sizes` has formulas: the value of a size, or a layout and then the offset of the view's base.
    """

    kind: Literal["constant", "size", "number", "empty", "input", "result"]
    source: Any = None
    view: _View | None = None
    sizes: Any = ()


class OutputPlan(NamedTuple):
    """What a graph returns, as plain data. Its formulas have `"#k"` for the engine's result k."""

    outputs: list[_Output]
    slots: list[int]  # An object that is returned twice is built once.
    treedef: Any
    devices: list[torch.device]  # Of the engine's results.
    from_data: list[int]  # The results that formulas name.


class OutputPlanner:
    """`arrays` are what the engine must return: each new storage, and each number from data."""

    def __init__(
        self,
        inputs: Sequence[Any],
        memory: StorageMap,
        variables: Collection[Symbol],
        number_of: Callable[[Any], Any],
    ) -> None:
        self.arrays: list[FakeArray] = []
        self._inputs, self._memory = inputs, memory
        self._variables, self._number_of = variables, number_of
        self._devices: list[torch.device] = []
        self._storages: dict[StorageBinding, int] = {}
        self._from_data: dict[Size, int] = {}

    def plan(self, returned: Any) -> OutputPlan:
        leaves, treedef = SEQUENCES.flatten(returned)
        distinct = {id(leaf): leaf for leaf in leaves}
        outputs = list(map(self._output, distinct.values()))
        places = {key: slot for slot, key in enumerate(distinct)}
        slots = [places[id(leaf)] for leaf in leaves]
        return OutputPlan(outputs, slots, treedef, self._devices, [*self._from_data.values()])

    def _result(self, array: Any, device: torch.device | None = None) -> int:
        self.arrays.append(as_array(array))
        self._devices.append(device or torch.device("cpu"))
        return len(self.arrays) - 1

    def _formula(self, size: Size) -> Formula:
        if symbols_in(size).issubset(self._variables):
            return formula_of(size)
        if size not in self._from_data:
            self._from_data[size] = self._result(number(size))
        return f"#{self._from_data[size]}"

    def _output(self, output: Any) -> _Output:
        output = self._number_of(output) if isinstance(output, SYMBOLIC) else output
        if isinstance(output, FakeNumber):
            if output.symbolic is None:
                return _Output("number", self._result(output))
            return _Output("size", sizes=self._formula(output.symbolic))
        if not isinstance(output, torch.Tensor):
            return _Output("constant", output)
        for position, given in enumerate(self._inputs):
            if given is output:
                return _Output("input", position)
        layout, binding = TensorLayout.of(output), self._memory.find(output)
        if binding is None or 0 in layout.shape:
            sizes = formulas_of(layout[:2], self._formula)
            return _Output("empty", (output.dtype, output.device), sizes=sizes)

        sharing = {
            position: TensorLayout.of(given)
            for position, given in enumerate(self._inputs)
            if torch.is_tensor(given) and self._memory.find(given) is binding
        }
        if sharing:
            position = max(sharing, key=lambda n: sharing[n].covers(layout))
            sizes = formulas_of((*layout, sharing[position].offset), self._formula)
            return _Output("input", position, _view(self._inputs[position], output), sizes)
        if binding not in self._storages:
            contents = FakeArray.holding(binding.storage.value)
            self._storages[binding] = self._result(contents, output.device)
        view = _view(binding.owner, output)
        if layout == binding.layout and view == (binding.owner.dtype, False, False, view.is_plain):
            return _Output("result", self._storages[binding])
        sizes = formulas_of((*layout, binding.layout.offset), self._formula)
        return _Output("result", self._storages[binding], view, sizes)


def _view(base: torch.Tensor, view: torch.Tensor) -> _View:
    is_signed = any(x.is_conj() or x.is_neg() for x in (base, view))
    is_plain = view.dtype == base.dtype and not is_signed
    return _View(view.dtype, view.is_conj(), view.is_neg(), is_plain)


class OutputBuilder:
    def __init__(self, plan: OutputPlan, variables: Collection[Symbol]) -> None:
        self._plan, self._from_data = plan, plan.from_data
        self._builders = list(map(_builder, plan.outputs))
        self._is_flat = plan.treedef == SEQUENCES.flatten(tuple(self._builders))[1]
        names = [*(symbol.name for symbol in variables), *(f"#{k}" for k in plan.from_data)]
        self._measure = as_function(names, tuple(output.sizes for output in plan.outputs))
        self._latest: tuple[tuple[int, ...] | None, list[tuple[_Builder, Any]]] = None, []
        whole = [_Output("result", k) for k in range(len(plan.devices))]
        self._is_direct = self._is_flat and plan.outputs == whole  # The results are the outputs.

    def build(
        self, inputs: Sequence[Any], results: Sequence[torch.Tensor], values: tuple[int, ...]
    ) -> Any:
        """`values` are the variables'."""
        if self._is_direct:
            return tuple(results)
        if self._from_data:
            values += tuple(int(results[k]) for k in self._from_data)
        known, pairs = self._latest
        if values != known:
            pairs = list(zip(self._builders, self._measure(*values)))
            self._latest = values, pairs
        built = tuple([builder(inputs, results, sizes) for builder, sizes in pairs])
        if self._is_flat:
            return built
        return SEQUENCES.unflatten(self._plan.treedef, map(built.__getitem__, self._plan.slots))


def _builder(output: _Output) -> _Builder:
    kind, source, view, _ = output
    if kind == "constant":
        return lambda inputs, results, sizes: source
    if kind == "size":
        return lambda inputs, results, sizes: sizes
    if kind == "number":
        return lambda inputs, results, sizes: results[source].item()
    if kind == "empty":
        settings = dict(zip(("dtype", "device"), source))
        return lambda inputs, results, sizes: torch.empty_strided(*sizes, **settings)
    if view is None:
        if kind == "input":
            return lambda inputs, results, sizes: inputs[source]
        return lambda inputs, results, sizes: results[source]
    if kind == "input":
        return lambda inputs, results, sizes: _viewed(inputs[source].detach(), view, *sizes)
    # Detached, so that autograd does not take it for a view.
    return lambda inputs, results, sizes: _viewed(results[source], view, *sizes).detach()


def _viewed(
    real: torch.Tensor, view: _View, shape: Any, strides: Any, offset: int, start: int
) -> torch.Tensor:
    """The view at `offset` in a storage in which the fake behind `real` began at `start`."""
    shift = real.storage_offset() - start
    if view.is_plain:
        return real.as_strided(shape, strides, offset + shift)
    shift = shift * real.itemsize // view.dtype.itemsize
    made = torch.empty(0, dtype=view.dtype, device=real.device)
    made.set_(real.untyped_storage(), offset + shift, shape, strides)
    made = made.conj() if view.is_conj else made
    return made._neg_view() if view.is_neg else made
