"""One engine for all the sizes that a graph from Dynamo leaves open, and for sizes made from data.

The graph is captured as `build` would capture it, with every tensor an argument. The engine returns
whole storages and the numbers that place each result in them, so strides and aliases are eager's.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import fx

from tenfuse.capturing.signature import ProgramGraph, ProgramSignature
from tenfuse.driver.compiler import compile_graph
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.torch.aot import programs
from tenfuse.frontends.torch.aten.generator import STATE, MersenneTwister, default_generator_state
from tenfuse.frontends.torch.dynamo.capture import input_nodes
from tenfuse.frontends.torch.dynamo.inputs import address_range
from tenfuse.frontends.torch.recording.fx_interpreter import FxInterpreter
from tenfuse.frontends.torch.recording.recovery import attempt
from tenfuse.frontends.torch.recording.storages import StorageBinding, StorageMap
from tenfuse.frontends.torch.tensors.dtypes import numpy_dtype
from tenfuse.frontends.torch.tensors.exchange import InputAdapter, shared_array, to_result
from tenfuse.frontends.torch.tensors.layout import TensorLayout
from tenfuse.frontends.torch.tensors.schemas import SYMBOLIC
from tenfuse.ir.dtypes import INT64
from tenfuse.ir.graph import ArrayType, Value
from tenfuse.ir.indexing import packed_strides
from tenfuse.ir.sizes import LARGEST_SIZE, Size
from tenfuse.runtime.sizing import Dim
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.layout import inverse
from tenfuse.tracing.placeholder import DimSymbol, Placeholder

_LARGEST_INTEGER = 2**31 - 1  # Sums and products of two such integers fit in 64 bits.
# Operators that see the true layouts of the inputs, or that switch one of PyTorch's modes on.
_UNSUPPORTED_CALLS = re.compile(r"stride|storage_offset|_enter_|_nesting")
_DATA = torch._C._autograd._get_data_attr  # type: ignore[attr-defined]
_UNUSED_STATE = np.zeros(STATE.shape, STATE.dtype)  # type: ignore[type-var]


def example_of(node: fx.Node) -> Any:
    return node.meta.get("example_value", node.meta.get("val"))


def has_dynamic_shapes(module: fx.GraphModule) -> bool:
    examples = map(example_of, input_nodes(module))
    return any(_is_symbolic(n) for x in examples if isinstance(x, torch.Tensor) for n in x.shape)


def _is_symbolic(number: Any) -> bool:
    return isinstance(number, SYMBOLIC) and not number.node.expr.is_number


def _memory_order(tensor: torch.Tensor) -> list[int]:
    """The axes from the outermost in. PyTorch's choice of a format reads even those of length 1."""
    shape, strides = tensor.shape, tensor.stride()
    order = sorted(range(tensor.ndim), key=lambda axis: (-strides[axis], shape[axis] == 1))
    packed = packed_strides(tuple(shape[axis] for axis in order))
    is_packed = packed == tuple(strides[axis] for axis in order)
    return order if is_packed else TensorLayout.of(tensor).order


def _limits(number: Any) -> tuple[float, float]:
    limits = number.node.shape_env.bound_sympy(number.node.expr)
    return float(limits.lower), float(limits.upper)


class DynamicEngine:
    """An engine for a range of sizes, which the manual calls a general engine.

    It takes each tensor with its axes in memory order, then the integers that may vary, and last
    the state of the random generator.
    """

    def __init__(self, module: fx.GraphModule, inputs: Sequence[Any]) -> None:
        _require_supported(module, inputs)
        self._program = program = _GraphFunction(module, inputs)
        graph = program.captured(ProgramSignature())
        convention = graph.convention.to_json()
        self.engine = compile_graph(graph, device="cpu", convention=convention, atomic=True)
        self._specs = dict(zip(program.orders, self.engine.inputs))
        self._written = [n for n, spec in self._specs.items() if spec.written]
        if self._written and module.graph.find_nodes(op="call_function", target=_DATA):
            raise UnsupportedError("it may write through `.data`, which no version counter sees")
        self._draws = self.engine.inputs[-1].written
        self._adapters = {
            n: InputAdapter(TensorLayout(spec.shape, spec.strides), inputs[n].dtype).on_cpu
            for n, spec in self._specs.items()
            if hasattr(spec, "strides")
        }

    def fits(self, inputs: Sequence[Any]) -> bool:
        """Whether the inputs' sizes are within the bounds, and their strides suit the engine."""
        exposed = {*self._written, *(place.source for place in self._program.places)}
        for position, order in self._program.orders.items():
            tensor = inputs[position].permute(order)
            sizes = zip(self._specs[position].shape, tensor.shape)
            if not all(n == d if isinstance(d, int) else d.allows(n) for d, n in sizes):
                return False
            if _memory_order(inputs[position]) != order:
                return False
            if position in exposed and not tensor.is_contiguous():
                return False
        return True

    def allows(self, inputs: Sequence[Any]) -> bool:
        """The guards of each call: integers are in range, and no written input overlaps another."""
        if not all(low <= inputs[n] <= high for n, (low, high) in self._program.integers.items()):
            return False
        if not self._written:
            return True
        spans = {n: address_range(inputs[n], whole_storage=True) for n in self._specs}
        return not any(
            n != other and begin < spans[n][1] and spans[n][0] < end
            for n in self._written
            for other, (begin, end) in spans.items()
        )

    def run(self, inputs: Sequence[Any]) -> tuple[Any, ...]:
        program, arrays, copies = self._program, [], []
        for position, order in program.orders.items():
            tensor = inputs[position].permute(order)
            if adapter := self._adapters.get(position):
                copies.append(tensor.contiguous())
                arrays.append(adapter(copies[-1]))
            else:
                arrays.append(shared_array(tensor.contiguous()))
        arrays += [np.array(inputs[position], np.int64) for position in program.integers]
        with default_generator_state() if self._draws else nullcontext(_UNUSED_STATE) as state:
            made, numbers = self.engine.convention.nested(attempt(self.engine.run, *arrays, state))
        torch.autograd.graph.increment_version([inputs[n] for n in self._written])
        storages = [*inputs, *map(to_result, made)]
        built = [place.built(storages, numbers) for place in program.places]
        return tuple(built[slot] for slot in program.slots)


class _ResultView(NamedTuple):
    """A result. `source` counts the inputs and then the engine's storages; a number has none.

    `numbers` are positions among the engine's numbers: of the sizes, the strides and the offset.
    """

    source: int | None
    numbers: tuple[int, ...] = ()

    def built(self, storages: Sequence[Any], numbers: Sequence[Any]) -> Any:
        values = [numbers[n] for n in self.numbers]
        if self.source is None:
            return values[0]
        base, rank = storages[self.source], len(values) // 2
        if not values:
            return base
        offset = base.storage_offset() + values[-1]
        return base.detach().as_strided(values[:rank], values[rank:-1], offset).detach()


class _GraphFunction(FxInterpreter):
    """The graph as a function of the engine's arguments."""

    def __init__(self, module: fx.GraphModule, inputs: Sequence[Any]) -> None:
        super().__init__(module)
        self._nodes, self._given = input_nodes(module), list(inputs)
        self.orders: dict[int, list[int]] = {}
        self.integers: dict[int, tuple[int, int]] = {}
        self.examples: list[Placeholder] = []
        self.places: list[_ResultView] = []
        self.slots: list[int] = []
        self._axes: dict[str, tuple[int, int]] = {}  # The input and the axis of each symbolic size.
        for position, (node, x) in enumerate(zip(self._nodes, inputs)):
            if isinstance(x, torch.Tensor):
                self._declare(position, getattr(example_of(node), "shape", x.shape), x)
        for position, node in enumerate(self._nodes):
            example = example_of(node)
            if _is_symbolic(example) and node.users and str(example) not in self._axes:
                if not isinstance(example, torch.SymInt):
                    raise UnsupportedError(f"the input {node.name} is a float that may vary")
                low, high = _limits(example)
                self.integers[position] = (
                    int(max(low, -_LARGEST_INTEGER)),
                    int(min(high, _LARGEST_INTEGER)),
                )
                self.examples.append(Placeholder.holding(Value(ArrayType(INT64, ()))))
        self.examples.append(Placeholder.holding(Value(STATE)))

    def captured(self, signature: ProgramSignature) -> ProgramGraph:
        self._signature = signature
        return programs.capture_graph(self, self.examples, signature)

    def _declare(self, position: int, shape: Sequence[Any], real: torch.Tensor) -> None:
        extents: list[Size] = list(real.shape)
        for axis, size in enumerate(shape):
            if _is_symbolic(size):
                name, (low, high) = str(size), _limits(size)
                self._axes.setdefault(name, (position, axis))
                limit = int(high) if high < LARGEST_SIZE else None
                dim = Dim(name, int(max(low, 0)), limit, real.shape[axis])
                extents[axis] = DimSymbol(dim).expr
        order = self.orders[position] = _memory_order(real)
        type_ = ArrayType(numpy_dtype(real.dtype), tuple(extents[axis] for axis in order))
        self.examples.append(Placeholder.holding(Value(type_)))

    def __call__(self, *arguments: torch.Tensor) -> Any:
        given = self._given
        for (position, order), tensor in zip(self.orders.items(), arguments):
            given[position] = tensor.permute(inverse(order))
        for (position, (low, high)), tensor in zip(
            self.integers.items(), arguments[len(self.orders) :]
        ):
            given[position] = tensor.item()
            torch._check(given[position] >= low)  # type: ignore[no-untyped-call]
            torch._check(given[position] <= high)  # type: ignore[no-untyped-call]
        for position, node in enumerate(self._nodes):
            if _is_symbolic(example := example_of(node)) and str(example) in self._axes:
                owner, axis = self._axes[str(example)]
                given[position] = given[owner].shape[axis]
        layouts = [TensorLayout.of(given[position]) for position in self.orders]
        known = dict(zip(self._nodes, given))
        with MersenneTwister(self._signature.inputs[-1]).active():
            returned = self.run(initial_env=known, enable_io_processing=False)
        if layouts != [TensorLayout.of(given[position]) for position in self.orders]:
            raise UnsupportedError("the graph changes the layout of an input")
        return returned

    def run_node(self, node: fx.Node) -> Any:
        """Dynamo passes floats as tensors, even those whose values it has then had to guard."""
        example = example_of(node)
        if isinstance(example, torch.SymFloat) and not _is_symbolic(example):
            return float(example.node.expr)
        return super().run_node(node)

    def engine_results(
        self, returned: Any, fakeify: Callable[[Any], Any], memory: StorageMap
    ) -> Any:
        given = self._given
        sources: dict[StorageBinding | None, int] = {memory.find(given[n]): n for n in self.orders}
        storages: list[Any] = []
        numbers: dict[Hashable, Any] = {}

        def numbered(*values: Any) -> tuple[int, ...]:
            numbers.update({repr(value): value for value in values})
            return tuple([*numbers].index(repr(value)) for value in values)

        def place(output: Any) -> _ResultView:
            if not isinstance(output, torch.Tensor):
                return _ResultView(None, numbered(output))
            if same := [n for n in self.orders if given[n] is output]:
                return _ResultView(same[0])
            output = fakeify(output)
            binding = memory.find(output)
            if binding is None:  # The result is empty.
                storages.append(output)
                return _ResultView(len(given) + len(storages) - 1)
            if output.dtype != binding.owner.dtype or output.is_conj() or output.is_neg():
                raise UnsupportedError("a result is a view of another dtype, or a conjugate one")
            if binding not in sources:
                sources[binding] = len(given) + len(storages)
                storages.append(FakeArray.holding(binding.storage.value))
            offset = output.storage_offset() - binding.layout.offset
            return _ResultView(sources[binding], numbered(*output.shape, *output.stride(), offset))

        distinct = {id(output): output for output in returned}
        places = list(map(place, distinct.values()))
        slots = [[*distinct].index(id(output)) for output in returned]
        if self.slots and (places, slots) != (self.places, self.slots):
            raise UnsupportedError("the layouts of the results depend on the sizes")
        self.places, self.slots = places, slots
        return storages, list(numbers.values())


def _require_supported(module: fx.GraphModule, inputs: Sequence[Any]) -> None:
    for x in inputs:
        if isinstance(x, torch.Tensor) and (
            not x.is_cpu or not x.numel() or x.is_conj() or x.is_neg()
        ):
            raise UnsupportedError("an input is empty, conjugate or not on the CPU")
    for node in module.graph.nodes:
        if node.op.startswith("call") and _UNSUPPORTED_CALLS.search(str(node.target)):
            raise UnsupportedError(f"the graph calls {node.target}")
    modes = module.graph.find_nodes(op="call_function", target=torch._C._set_grad_enabled)
    if modes and modes[-1].args[0] != torch.is_grad_enabled():
        raise UnsupportedError("the graph leaves the grad mode changed")
