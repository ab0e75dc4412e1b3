"""Questions about index maps. Each "no" may also mean "cannot tell"."""

from collections.abc import Collection
from functools import lru_cache

from tenfuse.ir.indexing import IndexMap, axes_of, index_of, packed_strides
from tenfuse.ir.sizes import Shape, Size, dot, interval, product, provably_le, slope, symbols_in


def is_reshape(index_map: IndexMap, base: Shape) -> bool:
    return product(base) == product(index_map.shape) and index_map == IndexMap.reshape(
        base, index_map.shape
    )


def packed_start(index_map: IndexMap, base: Shape) -> Size | None:
    """The flat position in the base at which the view begins, if it lies there in C order."""
    shape = index_map.shape
    start = dot(index_map.index, packed_strides(base)) - dot(index_of(shape), packed_strides(shape))
    return start if symbols_in(start).isdisjoint(axes_of(shape)) else None


def is_broadcast(index_map: IndexMap, base: Shape) -> bool:
    fits = all(m in (1, n) for m, n in zip(reversed(base), reversed(index_map.shape)))
    return fits and index_map == IndexMap.broadcast(base, index_map.shape)


@lru_cache(maxsize=4096)
def repeated_axes(index_map: IndexMap) -> tuple[int, ...]:
    """The axes of the view along which it is broadcast."""
    used = symbols_in(*index_map.index)
    return tuple(a.position for a in axes_of(index_map.shape) if a not in used and a.extent != 1)


def spreading(shape: Shape, axes: Collection[int]) -> IndexMap:
    """The view of `shape` that repeats, along `axes`, an array that lacks them."""
    return IndexMap(shape, tuple(i for axis, i in enumerate(index_of(shape)) if axis not in axes))


def without_axes(index_map: IndexMap, axes: Collection[int]) -> IndexMap:
    """The view at position 0 of `axes`."""
    shape = tuple(extent for axis, extent in enumerate(index_map.shape) if axis not in axes)
    positions = iter(index_of(shape))
    index = tuple(0 if axis in axes else next(positions) for axis in range(len(index_map.shape)))
    return IndexMap(shape, index_map.at(index))


def lies_within(position: Size, extent: Size) -> bool:
    return provably_le(0, position) and provably_le(position + 1, extent)


def stays_inside(index_map: IndexMap, base: Shape) -> bool:
    return all(map(lies_within, index_map.index, base))


def is_injective(index_map: IndexMap, base: Shape) -> bool:
    """Whether the index map reaches no element of the base twice."""
    if repeated_axes(index_map):
        return False
    if index_map.runs is not None or is_reshape(index_map, base):
        return True
    if packed_start(index_map, base) is not None:
        return True
    flat = dot(index_map.index, packed_strides(base))
    moving = [axis for axis in axes_of(index_map.shape) if axis.extent != 1]
    steps = [(abs(slope(flat, axis) or 0), interval(axis.extent)[1]) for axis in moving]
    reach = 0.0
    for step, extent in sorted(steps):
        if step <= reach:
            return False
        reach += step * (extent - 1)
    return True


@lru_cache(maxsize=4096)
def are_disjoint(a: IndexMap, b: IndexMap) -> bool:
    for i, j in zip(a.index, b.index):
        if interval(i)[1] < interval(j)[0] or interval(j)[1] < interval(i)[0]:
            return True
    if a.runs is None or b.runs is None:
        return False
    for (low, high, step), (other_low, other_high, other_step) in zip(_spans(a), _spans(b)):
        if provably_le(high + 1, other_low) or provably_le(other_high + 1, low):
            return True
        gap = low - other_low
        if step == other_step > 1 and isinstance(gap, int) and gap % step:
            return True
    return False


@lru_cache(maxsize=4096)
def relative_to(inner: IndexMap, outer: IndexMap) -> IndexMap | None:
    """`inner` as a view of `outer`, if all of its elements are there."""
    if inner == outer:
        return IndexMap.identity(outer.shape)
    if outer.runs is None:
        return None
    index: list[Size] = [0] * len(outer.shape)
    for position, run in zip(inner.index, outer.runs):
        if run.axis is not None:
            distance = position - run.start if run.step > 0 else run.start - position
            index[run.axis] = distance // abs(run.step)
    found = IndexMap(inner.shape, tuple(index))
    return found if stays_inside(found, outer.shape) and outer.then(found) == inner else None


def inverse(index_map: IndexMap, base: Shape) -> IndexMap | None:
    """The map from the base's index to the view's, if the view has each element exactly once."""
    if is_reshape(index_map, base):
        return IndexMap.reshape(index_map.shape, base)
    is_as_large = product(index_map.shape) == product(base)
    return relative_to(IndexMap.identity(base), index_map) if is_as_large else None


def _spans(index_map: IndexMap) -> list[tuple[Size, Size, int]]:
    """The lowest and highest position on each axis of the base, and the step between them."""
    spans = []
    for start, step, axis in index_map.runs or ():
        last = start if axis is None else start + (index_map.shape[axis] - 1) * step
        spans.append((start, last, step) if step >= 0 else (last, start, -step))
    return spans
