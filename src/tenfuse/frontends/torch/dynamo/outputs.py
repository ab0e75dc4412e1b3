"""Rebuilds what a graph returns, with eager's strides and aliases, from an engine's results."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch

from tenfuse.frontends.torch.recording.storages import StorageBinding, StorageMap
from tenfuse.frontends.torch.tensors.layout import TensorLayout
from tenfuse.ir.graph import Value
from tenfuse.ops import Iota
from tenfuse.pytree import SEQUENCES
from tenfuse.tracing.number import FakeNumber
from tenfuse.tracing.trace import emit

# Builds one result from the graph's inputs and the engine's results.
Builder: TypeAlias = Callable[[Sequence[Any], Sequence[torch.Tensor]], Any]


class Outputs:
    """`values` are what the engine must return: one for each new storage or number."""

    def __init__(self, returned: Sequence[Any], inputs: Sequence[Any], memory: StorageMap) -> None:
        self.values: list[Value] = []
        self.devices: list[torch.device] = []
        self._builders: list[Builder] = []
        slots: dict[int, int] = {}  # An object that is returned twice is built once.
        bindings: dict[StorageBinding, int] = {}

        def slot(output: Any) -> int:
            if id(output) not in slots:
                slots[id(output)] = len(self._builders)
                self._builders.append(self._builder(output, inputs, memory, bindings))
            return slots[id(output)]

        outputs, self._treedef = SEQUENCES.flatten(returned)
        self._slots = list(map(slot, outputs))
        self._flat = self._treedef == SEQUENCES.flatten(tuple(self._builders))[1]

    def build(self, inputs: Sequence[Any], results: Sequence[torch.Tensor]) -> Any:
        built = tuple([builder(inputs, results) for builder in self._builders])
        if self._flat:
            return built
        return SEQUENCES.unflatten(self._treedef, map(built.__getitem__, self._slots))

    def _result(self, value: Value, device: torch.device) -> int:
        self.values.append(value)
        self.devices.append(device)
        return len(self.values) - 1

    def _builder(
        self,
        output: Any,
        inputs: Sequence[Any],
        memory: StorageMap,
        bindings: dict[StorageBinding, int],
    ) -> Builder:
        if isinstance(output, FakeNumber):
            number = self._result(output.value, torch.device("cpu"))
            return lambda inputs, results: results[number].item()
        if not isinstance(output, torch.Tensor):
            return lambda inputs, results: output
        for position, given in enumerate(inputs):
            if given is output:
                return lambda inputs, results: inputs[position]
        layout, binding = TensorLayout.of(output), memory.find(output)
        if binding is None or not layout.span:
            settings: dict[str, Any] = {"dtype": output.dtype, "device": output.device}
            return lambda inputs, results: torch.empty_strided(*layout[:2], **settings)
        if binding.root:
            unmoved = self._builder(
                binding.root.owner.as_strided(*layout), inputs, memory, bindings
            )
            shift = self._result(emit(Iota((), binding.shift)), torch.device("cpu"))
            return lambda inputs, results: _moved(unmoved(inputs, results), int(results[shift]))

        sharing = [
            n for n, x in enumerate(inputs) if torch.is_tensor(x) and memory.find(x) is binding
        ]
        if sharing:
            position = max(sharing, key=lambda n: TensorLayout.of(inputs[n]).covers(layout))
            of_input = _viewer(inputs[position], TensorLayout.of(inputs[position]).offset, output)
            return lambda inputs, results: of_input(inputs[position].detach())
        if binding not in bindings:
            bindings[binding] = self._result(binding.storage.value, output.device)
        number, signed = bindings[binding], output.is_conj() or output.is_neg()
        if layout == binding.layout and output.dtype == binding.owner.dtype and not signed:
            return lambda inputs, results: results[number]
        of_result = _viewer(binding.owner, binding.layout.offset, output)
        # Detached, so that autograd does not take it for a view.
        return lambda inputs, results: of_result(results[number]).detach()


def _moved(view: torch.Tensor, shift: int) -> torch.Tensor:
    return view.as_strided(view.shape, view.stride(), view.storage_offset() + shift)


def _viewer(base: torch.Tensor, start: int, view: torch.Tensor) -> Callable[[torch.Tensor], Any]:
    """A function that views a real tensor as the fake `view` views the fake `base` at `start`."""
    (shape, strides, offset), dtype = TensorLayout.of(view), view.dtype
    conj, neg = view.is_conj(), view.is_neg()
    if dtype == base.dtype and not (conj or neg or base.is_conj() or base.is_neg()):
        return lambda real: real.as_strided(shape, strides, real.storage_offset() + offset - start)

    def reinterpreted(real: torch.Tensor) -> torch.Tensor:
        shift = (real.storage_offset() - start) * real.itemsize // dtype.itemsize
        made = torch.empty(0, dtype=dtype, device=real.device)
        made.set_(real.untyped_storage(), offset + shift, shape, strides)
        made = made.conj() if conj else made
        return made._neg_view() if neg else made

    return reinterpreted
