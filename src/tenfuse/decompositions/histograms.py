"""Counts of elements by value or by bin."""

import math
import operator
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import (
    Array,
    as_array,
    cast,
    check,
    full,
    is_inexact,
    reshaped,
)
from tenfuse.decompositions.extents import (
    as_extent,
    bind,
    conform,
    is_integer,
    longest,
    require,
    require_allocatable,
)
from tenfuse.decompositions.indexing import scatter
from tenfuse.decompositions.ranges import bounds
from tenfuse.decompositions.registry import register_decomposition
from tenfuse.decompositions.searching import picked, searchsorted
from tenfuse.errors import UnsupportedError
from tenfuse.ir.dtypes import BOOL, FLOAT64, INT64
from tenfuse.ir.sizes import LARGEST_SIZE, Size, product
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.dispatch import call
from tenfuse.tracing.number import number
from tenfuse.tracing.operand import Fake


def _tally(bins: Array, weights: Array, count: Size) -> Array:
    """The total weight in each of `count` bins, for one-dimensional `bins` that are in range."""
    totals = full((count,), cast(0, weights.dtype))
    scatter(totals, full(bins.extents, weights), [bins], "add")
    return totals


@register_decomposition(np.bincount)
def bincount(x: Array, /, weights: Any = None, minlength: Any = 0) -> Array:
    x, least = as_array(x), as_extent(minlength)
    if x.ndim != 1:
        raise ValueError("the input must be one-dimensional")
    if is_inexact(x.dtype):
        raise TypeError("the input must hold integers")
    low, high = bounds(x)
    x = cast(x, INT64)
    if low < 0 or high >= 2**63:
        check(x >= 0, ValueError, "'list' argument must have no negative elements")
    largest = x.max(initial=-1)
    if high >= LARGEST_SIZE:
        require_allocatable(cast(largest, FLOAT64) + 1)
    limit = max(longest(least), int(min(high + 1, LARGEST_SIZE)))
    count = bind(np.maximum(largest + 1, number(least)), least, limit)
    if weights is None:
        return _tally(x, cast(1, INT64), count)
    weights = as_array(weights).astype(FLOAT64, casting="safe")
    message = "The weights and list don't have the same length."
    return _tally(x, conform(weights, x.extents, message), count)


@register_decomposition(np.histogram)
def histogram(
    a: Array, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Array, Array]:
    a = as_array(a)
    if weights is not None:
        weights = conform(as_array(weights), a.extents, "weights should have the same shape as a.")
        weights = weights.ravel()
    a = (cast(a, np.dtype(np.uint8)) if a.dtype == BOOL else a).ravel()
    if is_integer(bins):
        edges = _even_edges(
            a, call(int, bins) if isinstance(bins, Fake) else operator.index(bins), range
        )
        places = _even_places(cast(a, edges.dtype), edges)
    else:
        edges = call(np.asarray, bins)
        require(edges.size > 1, UnsupportedError, "a histogram with no bins is not supported")
        message = "`bins` must increase monotonically, when an array"
        check(~(edges[:-1] > edges[1:]), ValueError, message)
        places = np.minimum(searchsorted(edges, a, "right") - 1, edges.size - 2)
    # What falls outside goes to one spare bin.
    count = edges.size - 1
    places = np.where((a >= edges[0]) & (a <= edges[-1]), places, count)
    amounts = cast(1, INT64) if weights is None else weights
    exact = cast(amounts, FLOAT64) if amounts.dtype.kind == "f" else amounts
    if exact.dtype.kind in "bc":
        raise UnsupportedError(f"numpy.histogram with weights of {exact.dtype} is not supported")
    totals = _tally(places, exact, edges.extents[0])[:count].astype(amounts.dtype)
    if density:
        totals = totals / cast(np.diff(edges), FLOAT64) / totals.sum()
    return totals, edges


@register_decomposition(np.histogramdd)
def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Array, list[Array]]:
    is_table = isinstance(sample, FakeArray) and sample.ndim == 2
    columns = list(sample.T if is_table else np.atleast_2d(as_array(sample)))
    bins = [bins] * len(columns) if is_integer(bins) else list(bins)
    limits = [None] * len(columns) if range is None else list(range)
    if not len(columns) == len(bins) == len(limits):
        raise ValueError("there must be bins and a range for each dimension of the sample")
    edges = [_edges_of(*each) for each in zip(columns, bins, limits)]
    # Each axis has a spare bin at both ends, for what falls outside.
    shape, flat = tuple(each.extents[0] + 1 for each in edges), 0
    for column, each in zip(columns, edges):
        flat = flat * (each.size + 1) + searchsorted(each, column, "right") - (column == each[-1])
    amounts = cast(1, FLOAT64)
    if weights is not None:
        amounts = as_array(weights).astype(FLOAT64, casting="safe")
        amounts = conform(amounts, columns[0].extents, "there must be a weight for each sample")
    totals = reshaped(_tally(flat, amounts, product(shape)), shape)[(slice(1, -1),) * len(shape)]
    if density:
        whole = totals.sum()
        for axis, each in enumerate(edges):
            totals = totals / np.diff(each)[(..., *(None,) * (len(shape) - 1 - axis))]
        totals = totals / whole
    return totals, edges


def _edges_of(column: Array, bins: Any, limits: Any) -> Array:
    if not is_integer(bins):
        edges = call(np.asarray, bins)
        check(~(edges[:-1] > edges[1:]), ValueError, "`bins` must be monotonically increasing")
        return edges
    if operator.index(bins) < 1:
        raise ValueError("`bins` must be positive, when an integer")
    first, last = _outer_edges(column, limits)
    dtype = call(np.result_type, first, last, 1.0)
    margin = cast(first == last, dtype) * 0.5
    return call(np.linspace, cast(first, dtype) - margin, cast(last, dtype) + margin, bins + 1)


@register_decomposition(np.histogram2d)
def histogram2d(x: Array, y: Array, bins: Any = 10, *args: Any, **keywords: Any) -> Any:
    x = as_array(x)
    y = conform(as_array(y), x.extents, "x and y must have the same length.")
    if not is_integer(bins) and len(bins) not in (1, 2):
        bins = [call(np.asarray, bins)] * 2
    totals, edges = histogramdd([x, y], bins, *args, **keywords)
    return totals, *edges


def _outer_edges(a: Array, limits: Any) -> tuple[Any, Any]:
    first, last = _extremes(a) if limits is None else limits
    require(first <= last, ValueError, "the range [{}, {}] is not finite and rising", first, last)
    finite = (abs(first) < math.inf) & (abs(last) < math.inf)
    require(finite, ValueError, "range of [{}, {}] is not finite", first, last)
    return first, last


def _even_edges(a: Array, count: Any, limits: Any) -> Array:
    require(count > 0, ValueError, "`bins` must be positive, when an integer")
    first, last = _outer_edges(a, limits)
    dtype = call(np.result_type, first, last, a)
    dtype = dtype if is_inexact(dtype) else FLOAT64
    margin = (first == last) * 0.5
    margin = margin if isinstance(margin, float) or limits is not None else cast(margin, dtype)
    edges = call(np.linspace, first - margin, last + margin, count + 1, dtype=dtype)
    message = "Too many bins for data range. Cannot create {} finite-sized bins."
    check(edges[:-1] < edges[1:], ValueError, message, count)
    return edges


def _extremes(a: Array) -> Any:
    """The least and the greatest element, or 0 and 1 if there are none."""
    if isinstance(a.size, int):
        return (a.min(), a.max()) if a.size else (0, 1)
    limits: Any = np.finfo(a.dtype) if is_inexact(a.dtype) else np.iinfo(a.dtype)
    found = a.min(initial=limits.max), a.max(initial=limits.min)
    return [np.where(a.size, extreme, default)[()] for default, extreme in enumerate(found)]


def _even_places(a: Array, edges: Array) -> Array:
    """The bin of each element within the edges: by division, then put right where that rounded."""
    count = edges.size - 1
    with np.errstate(all="ignore"):
        estimate = (a - edges[0]) / (edges[-1] - edges[0]) * count
    places = np.clip(cast(np.where(estimate > 0, estimate, 0), INT64), 0, count - 1)
    places = places - (a < picked(edges, places))
    return places + ((a >= picked(edges, places + 1)) & (places != count - 1))
