"""Basic indexing: integers and slices become an index map, also when they are run-time values."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import Array, as_array, cast, check
from tenfuse.decompositions.extents import bind, clamped_size, longest, require, static_size
from tenfuse.decompositions.ranges import are_inside, bounds
from tenfuse.errors import UnsupportedError
from tenfuse.ir.dtypes import INT64
from tenfuse.ir.estimates import at_typical
from tenfuse.ir.indexing import IndexMap, index_of
from tenfuse.ir.sizes import (
    LARGEST_SIZE,
    Shape,
    Size,
    interval,
    maximum,
    minimum,
    provably_le,
    seems_far_outside,
)
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.number import number

# For one entry of a key: the first position, the step and the count. An integer has no count, and
# a new axis no position.
_Range = tuple[Size | None, Size, Size | None]


def sliced(x: FakeArray, key: Sequence[Any]) -> Array:
    """The view for integers, slices and None. Axes beyond the key are kept whole."""
    ranges: list[_Range] = []
    axes = enumerate(x.extents)
    for entry in key:
        if entry is None:
            ranges.append((None, 0, 1))
        elif isinstance(entry, slice):
            ranges.append(_slice_range(entry, next(axes)[1]))
        else:
            ranges.append((position(entry, *next(axes)), 0, None))
    return x.view_through(_index_map((*ranges, *((0, 1, extent) for _, extent in axes))))


def along(x: FakeArray, axis: int, entry: Any) -> Array:
    """The view for one integer or slice on one axis."""
    return sliced(x, [slice(None)] * axis + [entry])


def span(x: FakeArray, axis: int, start: Size, count: Size, step: Size = 1) -> Array:
    """The view of `count` positions on one axis, which are known to be in range."""
    ranges: list[_Range] = [(0, 1, extent) for extent in x.extents]
    ranges[axis] = (start, step, count)
    return x.view_through(_index_map(tuple(ranges)))


@lru_cache(maxsize=4096)
def _index_map(ranges: tuple[_Range, ...]) -> IndexMap:
    shape: Shape = tuple(count for _, _, count in ranges if count is not None)
    running = iter(index_of(shape))
    steps = [0 if count is None else step * next(running) for _, step, count in ranges]
    index = (start + step for (start, _, _), step in zip(ranges, steps) if start is not None)
    return IndexMap(shape, tuple(index))


def _out_of_bounds(axis: int) -> str:
    return f"index {{}} is out of bounds for axis {axis} with size {{}}"


def position(index: Any, axis: int, extent: Size) -> Size:
    """One index, checked and counted from the start."""
    size = static_size(index)
    if size is None:
        return bind(positions(as_array(index), axis, extent), 0, maximum(extent - 1, 0))
    if not (provably_le(-extent, size) and provably_le(size + 1, extent)):
        index, length = number(size), number(extent)
        holds = (index >= -length) & (index < length)
        require(holds, IndexError, _out_of_bounds(axis), index, length)
    if provably_le(0, size):
        return size
    return size + extent if provably_le(size, -1) else size % maximum(extent, 1)


def positions(indices: FakeArray, axis: int, extent: Size) -> Array:
    """An array of indices as int64, checked and counted from the start."""
    (low, high), shortest, length = bounds(indices), interval(extent)[0], number(extent)
    indices = cast(indices, INT64)
    if 0 in indices.extents or are_inside(indices, extent):
        return indices
    if low < -shortest or high >= shortest:
        least = most = culprit = indices
        if indices.ndim:
            least, most = indices.min(initial=2**63 - 1), indices.max(initial=-(2**63))
            culprit = np.where(most >= length, most, least)
        holds = (least >= -length) & (most < length)
        check(holds, IndexError, _out_of_bounds(axis), culprit, length)
    return (
        indices if low >= 0 and high < 2**63 else np.where(indices < 0, indices + length, indices)
    )


def _slice_range(entry: slice, extent: Size) -> _Range:
    limits = (entry.start, entry.stop, entry.step)
    if all(x is None for x in limits):
        return 0, 1, extent
    if isinstance(extent, int) and all(x is None or type(x) is int for x in limits):
        span = range(extent)[entry]
        return (span.start if span else 0), span.step, len(span)
    step = 1 if entry.step is None else static_size(entry.step)
    if step is None:
        step = _step_of_one_sign(cast(entry.step, INT64))
    if step == 0:
        raise ValueError("slice step cannot be zero")
    if not (provably_le(1, step) or provably_le(step, -1)):
        raise UnsupportedError("a slice whose step has a sign that is known only at run time")
    if provably_le(1, step) and all(x is None or type(x) is int for x in limits[:2]):
        # An end that overshoots leaves nothing, wherever it is, so it needs no clamp.
        first, last = (max(min(x or 0, LARGEST_SIZE), -LARGEST_SIZE) for x in limits[:2])
        start = first if first >= 0 else maximum(extent + first, 0)
        stop = extent + last if last < 0 else minimum(last, extent)
        if entry.stop is None or last == LARGEST_SIZE:  # PyTorch and ONNX mark an open end so.
            stop = extent
        return start, step, _count(stop - start, step, extent)
    if provably_le(1, step):
        start = _limit(entry.start, extent, 0, extent, default=0)
        stop = _limit(entry.stop, extent, 0, extent, default=extent)
        return start, step, _count(stop - start, step, extent)
    start = _limit(entry.start, extent, -1, extent - 1, default=extent - 1)
    stop = _limit(entry.stop, extent, -1, extent - 1, default=-1)
    return start, step, _count(start - stop, -step, extent)


def _step_of_one_sign(step: Array) -> Size:
    """A step that comes from data is taken to be positive, unless it cannot be."""
    check(step != 0, ValueError, "slice step cannot be zero")
    sign = 1 if bounds(step)[1] > 0 else -1
    message = "a slice whose step turns out to be negative: reverse the array first"
    check(sign < 0 or step > 0, UnsupportedError, message)
    return sign * bind(abs(np.clip(step, -LARGEST_SIZE, LARGEST_SIZE)), 1, LARGEST_SIZE)


def _count(distance: Size, step: Size, extent: Size) -> Size:
    count = (maximum(distance, 0) + step - 1) // step
    is_loose = seems_far_outside(at_typical(count), 0, at_typical(extent))
    return bind(number(count), 0, extent) if is_loose else count


def _limit(limit: Any, extent: Size, low: Size, high: Size, default: Size) -> Size:
    """A slice's start or stop, counted from the start and clamped."""
    if limit is None:
        return default
    size = clamped_size(limit, -longest(extent) - 1, longest(extent))
    if isinstance(size, int) and abs(size) > LARGEST_SIZE:
        return high if size > 0 else low
    is_negative = -maximum(minimum(size, 0), -1)
    return minimum(maximum(size + extent * is_negative, low), high)
