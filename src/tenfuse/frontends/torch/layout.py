"""Where a tensor's elements lie in its storage. Every PyTorch view is only a new layout."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import torch

from tenfuse.ir.indexing import IndexMap, index_of
from tenfuse.ir.sizes import Size, dot


class Layout(NamedTuple):
    """All three are in elements."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @staticmethod
    def of(tensor: torch.Tensor) -> Layout:
        return Layout(tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()))

    @staticmethod
    def flat(length: int) -> Layout:
        return Layout((length,), (1,))

    @property
    def span(self) -> int:
        """The distance from the first element to just past the last."""
        if 0 in self.shape:
            return 0
        return 1 + sum((n - 1) * stride for n, stride in zip(self.shape, self.strides))

    def covers(self, other: Layout) -> bool:
        return self.offset <= other.offset and other.offset + other.span <= self.offset + self.span

    @property
    def order(self) -> list[int]:
        """The axes from outermost to innermost. Those of length one stay where they are."""
        long = (axis for axis, n in enumerate(self.shape) if n > 1)
        ranked = iter(sorted(long, key=lambda axis: -self.strides[axis]))
        return [next(ranked) if n > 1 else axis for axis, n in enumerate(self.shape)]

    def permuted(self, order: list[int]) -> Layout:
        shape = tuple(self.shape[axis] for axis in order)
        return Layout(shape, tuple(self.strides[axis] for axis in order), self.offset)

    @property
    def is_nested(self) -> bool:
        """Whether each axis steps over all the inner ones, so that no two elements coincide."""
        inner = 1
        for axis in reversed(self.order):
            if self.shape[axis] > 1 and self.strides[axis] < inner:
                return False
            inner += (self.shape[axis] - 1) * self.strides[axis]
        return True

    def unexpanded(self) -> Layout:
        """Without the repeats that a stride of zero makes."""
        shape = tuple(n if stride else 1 for n, stride in zip(self.shape, self.strides))
        return self._replace(shape=shape)


@lru_cache(maxsize=4096)
def window(base: Layout, view: Layout, shift: Size = 0) -> IndexMap:
    """The map onto a nested layout from a view, moved by `shift`, of none but its elements."""
    rest = dot(index_of(view.shape), view.strides) + (view.offset - base.offset) + shift
    index: list[Size] = [0] * len(base.shape)
    for axis in base.order:
        if base.shape[axis] > 1:
            index[axis], rest = rest // base.strides[axis], rest % base.strides[axis]
    return IndexMap(view.shape, tuple(index))
