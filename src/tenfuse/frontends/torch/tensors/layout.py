"""Where a tensor's elements lie in its storage. Every PyTorch view is only a new layout."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

import torch

from tenfuse.ir.estimates import at_typical
from tenfuse.ir.indexing import IndexMap, index_of, unravel
from tenfuse.ir.sizes import Size, Symbol, dot, interval, substitute, symbols_in


def size_of(size: int | torch.SymInt) -> Size:
    return size if isinstance(size, int) else size.node.shape_env.size(size)


class TensorLayout(NamedTuple):
    """Sizes, strides and offset, in elements. They are ints, unless sizes vary at run time."""

    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
    offset: Any = 0

    @staticmethod
    def of(tensor: torch.Tensor) -> TensorLayout:
        if not tensor._has_symbolic_sizes_strides:
            return TensorLayout(tuple(tensor.shape), tensor.stride(), tensor.storage_offset())
        shape, strides = (tuple(map(size_of, sizes)) for sizes in (tensor.shape, tensor.stride()))
        return TensorLayout(shape, strides, size_of(tensor.storage_offset()))

    @staticmethod
    def flat(length: int) -> TensorLayout:
        return TensorLayout((length,), (1,))

    @property
    def symbols(self) -> frozenset[Symbol]:
        return symbols_in(*self.shape, *self.strides, self.offset)

    def typical(self) -> TensorLayout:
        """This layout at typical sizes. One from data gets a value high in its range."""
        if not self.symbols:
            return self
        shape, strides = (tuple(map(at_typical, sizes)) for sizes in self[:2])
        values: dict[Symbol, Size] = {
            s: int(s.interval[1] - (s.interval[1] - s.interval[0]) // 4)
            for s in symbols_in(*shape, *strides)
        }
        lengths = zip(self.shape, shape)
        shape = tuple(n if isinstance(n, int) else max(_at(at, values), 2) for n, at in lengths)
        return TensorLayout(shape, tuple(_at(stride, values) for stride in strides))

    @property
    def span(self) -> Any:
        """The distance from the first element to just past the last."""
        if 0 in self.shape:
            return 0
        return 1 + sum((n - 1) * stride for n, stride in zip(self.shape, self.strides))

    def covers(self, other: TensorLayout) -> bool:
        if self.symbols or other.symbols:
            return True  # Symbolic slices and indices are clamped or checked.
        return self.offset <= other.offset and other.offset + other.span <= self.offset + self.span  # type: ignore[no-any-return]

    @property
    def order(self) -> list[int]:
        """The axes from outermost to innermost. Those of length one stay where they are."""
        shape, strides, _ = self.typical()
        long = (axis for axis, n in enumerate(shape) if n > 1)
        ranked = iter(sorted(long, key=lambda axis: -strides[axis]))
        return [next(ranked) if n > 1 else axis for axis, n in enumerate(shape)]

    def permuted(self, order: list[int]) -> TensorLayout:
        shape = tuple(self.shape[axis] for axis in order)
        return TensorLayout(shape, tuple(self.strides[axis] for axis in order), self.offset)

    @property
    def is_nested(self) -> bool:
        """Whether each axis steps over all the inner ones, so that no two elements coincide."""
        (shape, strides, _), inner = self.typical(), 1
        for axis in reversed(self.order):
            if shape[axis] > 1 and strides[axis] < inner:
                return False
            inner += (shape[axis] - 1) * strides[axis]
        return True

    def unexpanded(self) -> TensorLayout:
        """This layout without the repeats that a stride of zero makes."""
        shape = tuple(1 if stride == 0 else n for n, stride in zip(self.shape, self.strides))
        return self._replace(shape=shape)


def _at(size: Size, values: dict[Symbol, Size]) -> int:
    return int(interval(substitute(size, values))[1])


@lru_cache(maxsize=4096)
def index_map(base: TensorLayout, view: TensorLayout) -> IndexMap:
    """The index map from `view` onto a nested `base` that holds its elements."""
    rest = dot(index_of(view.shape), view.strides) + (view.offset - base.offset)
    if base.symbols:  # A symbolic base is packed in C order.
        return IndexMap(view.shape, unravel(rest, base.shape))
    index: list[Size] = [0] * len(base.shape)
    for axis in base.order:
        if base.shape[axis] > 1:
            index[axis], rest = rest // base.strides[axis], rest % base.strides[axis]
    return IndexMap(view.shape, tuple(index))
