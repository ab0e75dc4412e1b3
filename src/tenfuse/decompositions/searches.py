"""Searches, as routines or as plain primitives. The latter fuse, and serve GPUs."""

import numpy as np

from tenfuse.cost_model.sorting import MIN_SEARCHED_KEYS
from tenfuse.decompositions.basics import Array, cast, full, iota, is_inexact, primitive, widened
from tenfuse.decompositions.doubling import for_each_power
from tenfuse.decompositions.slicing import span
from tenfuse.ir.dtypes import INT64
from tenfuse.ir.estimates import estimated_count
from tenfuse.ir.indexing import IndexMap, index_of
from tenfuse.ir.sizes import Size
from tenfuse.ops import Gather, Scan, Scatter
from tenfuse.ops.searching import Nonzero, SearchSorted
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.number import number


def true_places(mask: Array, count: Size) -> Array:
    """Where a one-dimensional mask is true, which it is `count` times."""
    if estimated_count(mask.extents) < MIN_SEARCHED_KEYS:
        return places_by_rank(mask, count)
    return primitive(Nonzero(count), mask)


def places_by_rank(mask: Array, count: Size) -> Array:
    """Each true element goes to its rank among them, and all others to one spare place."""
    (size,) = shape = mask.extents
    ranks = np.where(mask, primitive(Scan("add", 0), cast(mask, INT64)) - 1, number(size))
    scatter, own = Scatter(IndexMap.identity((size + 1,))), iota(shape, index_of(shape)[0])
    places = primitive(scatter, full((size + 1,), 0), own, ranks)
    return FakeArray.holding(span(places, 0, 0, count).value)


def places_by_endings(counts: Array, total: Size) -> Array:
    """`RepeatedPlaces`: an element's place is the number of runs that have ended before it."""
    scatter = Scatter(IndexMap.identity((total + 1,)), "add")
    endings = primitive(scatter, full((total + 1,), 0), full(counts.extents, 1), counts.cumsum())
    return span(endings, 0, 0, total).cumsum()


def places_in(table: Array, keys: Array, side: str) -> Array:
    """`np.searchsorted`, for real arrays of one dtype."""
    if estimated_count(keys.extents) < MIN_SEARCHED_KEYS:
        return bisected(table, keys, side)
    table, keys = (x if x.dtype.itemsize >= 4 else _as_32_bits(x) for x in (table, keys))
    return primitive(SearchSorted(side), table, keys)


def _as_32_bits(x: Array) -> Array:
    return widened(x) if is_inexact(x.dtype) else cast(x, np.dtype(np.int32))


def bisected(a: Array, keys: Array, side: str) -> Array:
    """A binary search with no branches finds the bits of the count of elements before each key."""
    # It may be empty, and a probe needs something to read.
    table: Array = a if isinstance(a.size, int) else np.pad(a, (0, 1))

    def step(count: Array, power: Size) -> Array:
        more = count + number(power)
        probe = primitive(Gather(), table, np.minimum(more, table.size) - 1)
        return np.where(_is_passed(probe, keys, side) & (more <= a.size), more, count)

    return for_each_power(step, full(keys.extents, 0), a.extents[0], descending=True)


def _is_passed(element: Array, key: Array, side: str) -> Array:
    return _sorts_before(element, key) if side == "left" else ~_sorts_before(key, element)


def _sorts_before(a: Array, b: Array) -> Array:
    return (a < b) | (np.isnan(b) & ~np.isnan(a)) if is_inexact(a.dtype) else a < b
