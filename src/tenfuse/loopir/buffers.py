"""Mutable memory, as loop nests see it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache

from tenfuse.errors import UnsupportedError
from tenfuse.ir.dtypes import DType, part_dtype
from tenfuse.ir.estimates import estimate, usual_interval
from tenfuse.ir.graph import ArrayType
from tenfuse.ir.indexing import Index, packed_strides
from tenfuse.ir.sizes import (
    Shape,
    Size,
    Symbol,
    dot,
    interval,
    maximum,
    minimum,
    product,
    provably_le,
    symbols_in,
)


class Space(Enum):
    INPUT = auto()
    OUTPUT = auto()
    CONSTANT = auto()
    SHARED = auto()  # A temporary.
    PRIVATE = auto()  # A temporary, once for each thread.


@dataclass(eq=False)
class Buffer:
    """Real numbers in memory; a complex array has a last axis for its two parts.

    `strides` count elements, and each has one sign. A temporary lies in the arena if its size is
    known when a run begins. Otherwise an `Allocate` statement gives it a `block` of the heap.
    """

    dtype: DType
    shape: Shape
    strides: Shape
    space: Space = Space.SHARED
    offset: Size = 0  # Bytes into its part of the arena, once memory is planned.
    block: int | None = None
    # If it grows along its first axis, whose length is then nominal: the elements that it holds
    # at the moment. This symbol needs no definition, and each `Allocate` of the buffer changes it.
    capacity: Symbol | None = None
    alias_scope: int = 0  # Buffers of different scopes share no memory that either writes.
    may_hold_garbage: bool = False  # Whether unwritten elements may be read, as of `np.empty`.

    @staticmethod
    def holding(
        type_: ArrayType, space: Space = Space.SHARED, strides: Shape | None = None
    ) -> Buffer:
        shape = type_.shape
        strides = packed_strides(shape) if strides is None else strides
        if type_.dtype.kind == "c":
            shape, strides = (*shape, 2), (*(2 * stride for stride in strides), 1)
        return Buffer(part_dtype(type_.dtype), shape, strides, space)

    def resize(self, shape: Shape) -> None:
        """Takes another shape, with its axes in the same order in memory."""
        steps = [usual_interval(stride)[1] for stride in self.strides]
        self.shape, self.strides = shape, packed_like(shape, steps)

    @property
    def is_temporary(self) -> bool:
        return self.space in (Space.SHARED, Space.PRIVATE)

    @property
    def is_packed(self) -> bool:
        return self.strides == packed_strides(self.shape)

    @property
    def is_empty(self) -> bool:
        """Whether it has no elements in any run."""
        return 0 in self.shape

    @property
    def symbols(self) -> frozenset[Symbol]:
        """The run-time integers that its layout depends on."""
        return symbols_in(*self.shape, *self.strides, *self.span)

    @property
    def span(self) -> tuple[Size, Size]:
        """The lowest and highest address of an element."""
        return (0, self.capacity.expr - 1) if self.capacity else _span(self.shape, self.strides)

    @property
    def length(self) -> Size:
        """How many elements it spans."""
        low, high = self.span
        return high - low + 1

    @property
    def nbytes(self) -> Size:
        return self.length * self.dtype.itemsize

    @property
    def usual_bytes(self) -> int:
        return estimate(self.length) * self.dtype.itemsize

    def address(self, index: Index) -> Size:
        """How many elements `index` lies past the buffer's pointer."""
        return _address(index, self.strides)


_address = lru_cache(maxsize=1 << 15)(dot)


@lru_cache(maxsize=1 << 12)
def _span(shape: Shape, strides: Shape) -> tuple[Size, Size]:
    if 0 in shape:
        return 0, -1
    low: Size = 0
    high: Size = 0
    for extent, stride in zip(shape, strides):
        reach = (extent - 1) * stride
        low, high = (low + reach, high) if provably_le(stride, -1) else (low, high + reach)
    if high - low + 1 == product(shape):
        return low, high
    # With gaps between its rows, the same formula would give an empty array a span.
    has_elements = product(minimum(maximum(extent, 0), 1) for extent in shape)
    return low * has_elements, (high + 1) * has_elements - 1


def upper_bound(extent: Size) -> int:
    """The greatest value of `extent`. For what is only a matter of speed, there is `estimate`."""
    most = interval(extent)[1]
    if math.isinf(most):
        raise UnsupportedError(f"an array's size, {extent}, has no upper limit")
    return max(int(most), 0)


def packed(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The strides of C order."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def packed_like(shape: Shape, steps: Sequence[float]) -> Shape:
    """Strides with no gaps, ordered as `steps` are. Axes of length one keep their places."""
    moving = [axis for axis, extent in enumerate(shape) if extent != 1]
    moved = dict(zip(moving, sorted(moving, key=lambda axis: -steps[axis])))
    order = [moved.get(axis, axis) for axis in range(len(shape))]
    strides = dict(zip(order, packed_strides(tuple(shape[axis] for axis in order))))
    return tuple(strides[axis] for axis in range(len(shape)))
