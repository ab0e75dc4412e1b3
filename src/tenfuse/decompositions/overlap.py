"""What NumPy reads in an assignment between overlapping vectors of different strides.

It copies every other overlapping source first. A vector it walks element by element, in a direction
that is safe only for equal strides, so `a[::3] = a[1:5]` reads an element that it has just written.
"""

from collections import Counter
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import Array, iota, reshaped
from tenfuse.decompositions.extents import stretch
from tenfuse.decompositions.regions import loop
from tenfuse.decompositions.searching import picked
from tenfuse.errors import UnsupportedError
from tenfuse.ir.indexing import index_of
from tenfuse.ir.sizes import Size, dot, provably_le
from tenfuse.ops.index_maps import are_disjoint
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.number import number
from tenfuse.tracing.reinterpretation import Reinterpretation


def as_assigned(source: FakeArray, target: FakeArray, mask: Array = None) -> Array:
    """The values that `target` gets from `source`, at the places where `mask` is true."""
    if (source.storage, source.part) != (target.storage, target.part) or target.ndim != 1:
        return source
    if isinstance(target.part, Reinterpretation) and source.steps[-1:] not in ((), target.steps):
        raise UnsupportedError("a field is assigned to itself with another step: copy it first")
    if not source.ndim or any(extent != 1 for extent in source.extents[:-1]):
        return source
    source = reshaped(source, source.extents[-1:])
    if not _may_reread(source, target):
        return source
    (length,), (from_step,), (to_step,) = target.extents, source.steps, target.steps
    sizes = (length, _start(source), from_step, _start(target), to_step)
    source = stretch(source, target.extents, "could not broadcast from shape {} into shape {}")
    if mask is None and all(isinstance(size, int) for size in sizes):
        origins = places = np.arange(number(length))
        has_moved = True
        while has_moved:
            has_moved, origins = _earlier(origins, None, *sizes)
        return source if (origins == places).all() else source[origins]

    def step(_: Any, origins: Array) -> tuple[Array, list[Array], list[Array]]:
        has_moved, origins = _earlier(origins, mask, *map(number, sizes))
        return has_moved, [origins], []

    (origins,), _ = loop(step, [iota((length,), *index_of((length,)))], None)
    return picked(source, origins)


def _start(vector: FakeArray) -> Size:
    """The first element's address, in the units of `steps`."""
    return dot(vector.index_map.at((0,)), vector.storage.strides) * (2 if vector.part else 1)


def _may_reread(source: FakeArray, target: FakeArray) -> bool:
    (from_step,), (to_step,) = source.steps, target.steps
    if from_step == to_step or provably_le(from_step * to_step, 0):
        return False
    reads_ahead = provably_le(0, to_step) and provably_le(to_step, from_step)
    if reads_ahead and provably_le(_start(target), _start(source)):
        return False
    # A row and the column that mirrors it cross at an element that is assigned to itself.
    is_mirrored = Counter(source.index_map.index) == Counter(target.index_map.index)
    return not (is_mirrored or are_disjoint(source.index_map, target.index_map))


def _earlier(
    places: Array, mask: Array, length: Any, start: Any, step: Any, to_start: Any, to_step: Any
) -> tuple[Array, Array]:
    """For each of `places` whose element has been overwritten, the place that was copied there.

    The first result says whether any element has been overwritten.
    """
    lowest, to_lowest = (
        np.minimum(first, first + (length - 1) * each)
        for first, each in ((start, step), (to_start, to_step))
    )
    descends = (lowest < to_lowest) & (lowest + length * abs(step) > to_lowest)
    read, written = start + places * step, to_start + places * to_step
    writer, gap = np.divmod(read - to_start, np.where(to_step == 0, 1, to_step))
    is_stale = np.where(descends, read > written, read < written) & (step * to_step > 0)
    is_stale &= (gap == 0) & (writer >= 0) & (writer < length)
    if mask is not None:
        is_stale &= picked(mask, np.where(is_stale, writer, places))
    return is_stale.any(), np.where(is_stale, writer, places)
