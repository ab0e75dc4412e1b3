"""Records the operators of a graph from Dynamo, with eager's aliases and strides at every size."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch._C import DispatchKey
from torch._subclasses.fake_tensor import FakeTensorMode

from tenfuse.decompositions.extents import require
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.torch.aten.random import NORMAL_BLOCK, TOO_FEW_NORMALS
from tenfuse.frontends.torch.dynamo.guards import GuardingShapeEnv
from tenfuse.frontends.torch.recording.fake_propagation import propagate
from tenfuse.frontends.torch.recording.fallback import call_pytorch
from tenfuse.frontends.torch.recording.recorder import Recorder, describe_missing
from tenfuse.frontends.torch.recording.storages import StorageMap
from tenfuse.frontends.torch.recording.symbolic_recorder import SymbolicRecorder, pack
from tenfuse.frontends.torch.tensors.layout import TensorLayout
from tenfuse.frontends.torch.tensors.schemas import OpCall, tensors_in
from tenfuse.pytree import SEQUENCES
from tenfuse.tracing.layout import is_packed
from tenfuse.tracing.number import number

aten = torch.ops.aten

_CLAMPED = (aten.slice.Tensor, aten.select.int)
_CONVOLUTIONS = (aten.convolution.default, aten.convolution_backward.default)
_NORMAL = ("randn", "randn_like", "normal_", "normal_functional")
_STRIDED_VIEWS = (aten.as_strided.default, aten.as_strided_.default)


class GraphRecorder(SymbolicRecorder):
    def __init__(
        self, memory: StorageMap, symbols: GuardingShapeEnv, fakes: FakeTensorMode
    ) -> None:
        super().__init__(memory, symbols, fakes)
        self.uses_python_composites = False  # The ones in C++ alias as in eager, but may need ints.
        self.may_draw = True
        self._guarding = symbols

    def dispatch(self, call: OpCall) -> Any:
        op = call.op
        if op is aten._local_scalar_dense.default and call.args[0].constant is not None:
            return call.run()
        if op in _CLAMPED and self._is_known_on_entry(call):
            return Recorder.dispatch(self, call)  # A guard says whether it clamps.
        returned = super().dispatch(call)
        if op in _STRIDED_VIEWS and call.is_symbolic():
            self._require_within_storage(returned)
        return returned

    def _is_known_on_entry(self, call: OpCall) -> bool:
        numbers = SEQUENCES.leaves((call.args, *call.kwargs.values()))
        sizes = [size for tensor in call.tensors() for size in tensor.shape]
        return self._guarding.are_known_on_entry([*numbers, *sizes])

    def _require_within_storage(self, view: torch.Tensor) -> None:
        layout, binding = TensorLayout.of(view), self.memory.find(view)
        if binding and 0 not in layout.shape:
            room = binding.layout.offset + binding.layout.span - layout.offset - layout.span
            fits = (number(room) >= 0) & (number(layout.offset) >= 0)
            require(fits, RuntimeError, "a view reaches beyond the memory of its base")

    def _composite(self, call: OpCall) -> Any:
        if self.uses_python_composites or self._unfinished or not call.is_symbolic():
            return super()._composite(call)
        return call.run(partial(call.op._op_dk, DispatchKey.CompositeImplicitAutograd))

    def _lower(self, call: OpCall, returned: Any, fresh: list[torch.Tensor]) -> Sequence[Any]:
        if call.op in _CONVOLUTIONS and call.is_symbolic() and self._is_known_on_entry(call):
            # Without plain sizes, PyTorch chooses no memory format for a convolution.
            for tensor, example in zip(fresh, tensors_in(propagate(call.mapped(self._example)))):
                pack(tensor, TensorLayout.of(example).order)
        if call.op._opname.endswith("empty_strided") and call.is_symbolic():
            layout = TensorLayout.of(returned)
            if not is_packed(*layout.permuted(layout.order)[:2]):
                raise UnsupportedError("it makes a tensor with gaps, whose sizes vary")
        if call.op._opname in _NORMAL and self.may_draw and self._is_known_on_entry(call):
            # This is a guard, where the rule alone would have the run fail.
            torch._check(returned.numel() >= NORMAL_BLOCK, lambda: TOO_FEW_NORMALS)  # type: ignore[no-untyped-call]
        return super()._lower(call, returned, fresh)

    def _example(self, operand: Any) -> Any:
        """The operand with the sizes of the first call."""
        example = self._guarding.example
        if not isinstance(operand, torch.Tensor):
            return example(operand) if isinstance(operand, torch.SymInt) else operand
        shape, strides = (list(map(example, each)) for each in (operand.shape, operand.stride()))
        return operand.new_empty_strided(shape, strides)

    def _call_missing(self, call: OpCall, fresh: list[torch.Tensor]) -> Sequence[Any]:
        """Calls PyTorch, unless a rule has failed that may do better with plain numbers."""
        varies = call.is_symbolic() or any(tensor._has_symbolic_sizes_strides for tensor in fresh)
        lacks_generator = torch.Tag.nondeterministic_seeded in call.op.tags and not self.may_draw
        if varies and self.missing[-1].reason and not lacks_generator:
            raise UnsupportedError(describe_missing(self.missing[-1:]))
        return call_pytorch(call, fresh, self.memory, self._operand)
