"""Recording where sizes and Python numbers may be known only at run time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch._prims_common import infer_size
from torch._subclasses.fake_tensor import FakeTensorMode

from tenfuse.decompositions.basics import primitive, widened
from tenfuse.decompositions.slicing import position, sliced
from tenfuse.frontends.torch.aten.conventions import comparable
from tenfuse.frontends.torch.recording.recorder import Recorder
from tenfuse.frontends.torch.recording.shape_env import RuntimeShapeEnv
from tenfuse.frontends.torch.recording.storages import StorageMap
from tenfuse.frontends.torch.tensors.dtypes import numpy_dtype
from tenfuse.frontends.torch.tensors.layout import TensorLayout, size_of
from tenfuse.frontends.torch.tensors.schemas import SYMBOLIC, OpCall
from tenfuse.ir.dtypes import BOOL
from tenfuse.ir.graph import ArrayType, Value
from tenfuse.ir.sizes import Size
from tenfuse.ops import Empty
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.layout import inverse

aten = torch.ops.aten


class SymbolicRecorder(Recorder):
    def __init__(self, memory: StorageMap, symbols: RuntimeShapeEnv, fakes: FakeTensorMode) -> None:
        super().__init__(memory)
        self._symbols, self._fakes = symbols, fakes

    def dispatch(self, call: OpCall) -> Any:
        op, args, kwargs = call
        if op is aten._local_scalar_dense.default:
            return self._symbols.symbolic(widened(self.memory.read(args[0])).item())
        if op is aten.equal.default:
            return self._equal(*args)
        if op is aten.max_pool1d.default and args[0]._has_symbolic_sizes_strides:
            with self:  # PyTorch's shortcut for inference needs plain integers.
                return aten.max_pool1d_with_indices(*args, **kwargs)[0]
        if op is aten.fill_diagonal_.default and args[0].ndim == 2 and not any(args[2:]):
            with self:  # PyTorch's version needs plain strides.
                args[0].diagonal().fill_(args[1])
            return args[0]
        if op in (aten.slice.Tensor, aten.select.int) and call.is_symbolic():
            return call.run(self._slice if op is aten.slice.Tensor else self._select)
        is_reshape = op in (aten.view.default, aten._unsafe_view.default) and call.is_symbolic()
        if is_reshape and (viewed := call.run(_viewed)) is not None:
            return viewed
        if torch.Tag.dynamic_output_shape in getattr(op, "tags", ()):
            self._fakes.epoch += 1  # PyTorch would reuse a size from before a write to the operand.
        return super().dispatch(call)

    def _equal(self, a: torch.Tensor, b: torch.Tensor) -> bool:
        if a.shape != b.shape:
            return False
        first, second = comparable(self.memory.read(a), self.memory.read(b))
        return self._symbols.decide((first == second).all())

    # PyTorch gives a slice or a selection a new, unbound symbol wherever it cannot clamp.

    def _slice(
        self, x: torch.Tensor, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1
    ) -> torch.Tensor:
        line = FakeArray.holding(Value(ArrayType(BOOL, (size_of(x.shape[dim]),))))
        index_map = sliced(line, [slice(*map(self._operand, (start, end, step)))]).index_map
        shape, strides = list(x.shape), list(x.stride())
        offset = x.storage_offset() + self._symbols.symbolic(index_map.at((0,))[0]) * strides[dim]
        shape[dim], strides[dim] = self._symbols.symbolic(index_map.shape[0]), strides[dim] * step
        return x.as_strided(shape, strides, offset)

    def _select(self, x: torch.Tensor, dim: int, index: Any) -> torch.Tensor:
        shape, strides = list(x.shape), list(x.stride())
        place = position(self._operand(index), dim, size_of(shape.pop(dim)))
        offset = x.storage_offset() + self._symbols.symbolic(place) * strides.pop(dim)
        return x.as_strided(shape, strides, offset)

    def _lower(self, call: OpCall, returned: Any, fresh: list[torch.Tensor]) -> Sequence[Any]:
        for size in (n for tensor in fresh for n in tensor.shape):
            if isinstance(size, torch.SymInt):  # A rule such as `arange` needs the size's range.
                self._symbols.give_range(size)
        return super()._lower(call, returned, fresh)

    def _define(self, tensor: torch.Tensor, contents: Any) -> None:
        if tensor._has_symbolic_sizes_strides:
            for theirs, ours in zip(tensor.shape, getattr(contents, "extents", ())):
                self._symbols.bind_size(theirs, ours)
            pack(tensor, TensorLayout.of(tensor).order)
        super()._define(tensor, contents)

    def _call_missing(self, call: OpCall, fresh: list[torch.Tensor]) -> Sequence[Any]:
        """Makes up results, so that all missing operators are found before the refusal."""
        types = (ArrayType(numpy_dtype(x.dtype), ()) for x in fresh)
        return [primitive(Empty(each)) for each in types]

    def _operand(self, argument: Any) -> Any:
        if isinstance(argument, SYMBOLIC):
            return self._symbols.number(argument)
        return super()._operand(argument)


def _viewed(x: torch.Tensor, size: Sequence[Any]) -> torch.Tensor | None:
    """`x.view(size)`, if our algebra shows how its axes split and merge.

    PyTorch cannot tell that `(h + 1) * (w + 1)` equals its expansion, and would fork on each size.
    """
    shape, (extents, steps, _) = infer_size(tuple(size), x.numel()), TensorLayout.of(x)
    long = [axis for axis in reversed(range(x.ndim)) if extents[axis] != 1]
    if 0 in extents or not long:
        return None
    runs: list[tuple[int, Size]] = []  # Evenly spaced axes: the innermost, and their elements.
    for axis in long:
        if runs and steps[axis] == steps[runs[-1][0]] * runs[-1][1]:
            runs[-1] = runs[-1][0], runs[-1][1] * extents[axis]
        else:
            runs.append((axis, extents[axis]))
    pending, strides = list(shape), list[Any]()
    for axis, count in runs:
        stride, taken = x.stride(axis), cast(Size, 1)
        while pending and (taken != count or size_of(pending[-1]) == 1):
            strides.insert(0, stride)
            length = pending.pop()
            stride, taken = stride * length, taken * size_of(length)
        if taken != count:
            return None
    return None if pending else x.as_strided(shape, strides, x.storage_offset())


def pack(tensor: torch.Tensor, order: Sequence[int]) -> None:
    """Makes the strides plain products. PyTorch's have a `max(1, n)`, which hides their meaning."""
    strides: list[Any] = [1] * tensor.ndim
    for place in reversed(range(tensor.ndim - 1)):
        strides[place] = strides[place + 1] * tensor.shape[order[place + 1]]
    strides = [strides[place] for place in inverse(order)]
    if list(map(size_of, strides)) != list(map(size_of, tensor.stride())):
        tensor.as_strided_(tensor.shape, strides, 0)
