"""Mutable memory, as loop nests see it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache

from tenfuse.errors import UnsupportedError
from tenfuse.ir.dtypes import DType, part_dtype
from tenfuse.ir.graph import ArrayType
from tenfuse.ir.indexing import Index
from tenfuse.ir.sizes import Size, dot, interval


class Space(Enum):
    INPUT = auto()
    OUTPUT = auto()
    CONSTANT = auto()
    SHARED = auto()  # In the arena.
    PRIVATE = auto()  # In the arena, once for each thread.


@dataclass(eq=False)
class Buffer:
    """Real numbers in memory; a complex array has a last axis for its two parts.

    `shape` is the most that the buffer can hold, and `strides` count elements.
    """

    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    space: Space = Space.SHARED
    offset: int = 0  # Bytes into its part of the arena, once memory is planned.
    alias_scope: int = 0  # Buffers of different scopes share no memory that either writes.
    may_hold_garbage: bool = False  # Whether unwritten elements may be read, as of `np.empty`.

    @staticmethod
    def holding(
        type_: ArrayType, space: Space = Space.SHARED, strides: tuple[int, ...] | None = None
    ) -> Buffer:
        shape = tuple(map(upper_bound, type_.shape))
        strides = packed(shape) if strides is None else strides
        if type_.dtype.kind == "c":
            shape, strides = (*shape, 2), (*(2 * stride for stride in strides), 1)
        return Buffer(part_dtype(type_.dtype), shape, strides, space)

    def resize(self, shape: tuple[int, ...]) -> None:
        """Takes another shape, with its axes in the same order in memory."""
        self.shape, self.strides = shape, packed_like(shape, self.strides)

    @property
    def is_temporary(self) -> bool:
        return self.space in (Space.SHARED, Space.PRIVATE)

    @property
    def span(self) -> tuple[int, int]:
        """The lowest and highest address of an element."""
        return _span(self.shape, self.strides)

    @property
    def nbytes(self) -> int:
        return (self.span[1] - self.span[0] + 1) * self.dtype.itemsize

    def address(self, index: Index) -> Size:
        """How many elements `index` lies past the buffer's pointer."""
        return _address(index, self.strides)


_address = lru_cache(maxsize=1 << 15)(dot)


@lru_cache(maxsize=1 << 12)
def _span(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, int]:
    if 0 in shape:
        return 0, -1
    reaches = [(extent - 1) * stride for extent, stride in zip(shape, strides)]
    return sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)


def upper_bound(extent: Size) -> int:
    """The greatest value of `extent`, for which memory is planned and costs are estimated."""
    most = interval(extent)[1]
    if math.isinf(most):
        raise UnsupportedError(f"an array's size, {extent}, has no upper limit")
    return max(int(most), 0)


def packed(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The strides of C order."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def packed_like(shape: tuple[int, ...], steps: Sequence[float]) -> tuple[int, ...]:
    """Strides with no gaps, ordered as `steps` are. Axes of length one keep their places."""
    moving = [axis for axis, extent in enumerate(shape) if extent != 1]
    moved = dict(zip(moving, sorted(moving, key=lambda axis: -steps[axis])))
    order = [moved.get(axis, axis) for axis in range(len(shape))]
    strides = dict(zip(order, packed(tuple(shape[axis] for axis in order))))
    return tuple(strides[axis] for axis in range(len(shape)))
