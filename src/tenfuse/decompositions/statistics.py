"""Means, spreads and counts."""

import math
import operator
from functools import partial
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import (
    Array,
    as_array,
    as_dtype,
    cast,
    check,
    deliver,
    full,
    is_inexact,
    reshaped,
    widened,
)
from tenfuse.decompositions.extents import (
    as_axes,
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
from tenfuse.tracing.dispatch import call
from tenfuse.tracing.number import number


def _count(a: Array, axis: Any, keepdims: bool, where: Any) -> Any:
    if where is True:
        return number(product(a.extents[n] for n in as_axes(axis, a.ndim)))
    return call(np.broadcast_to, where, a.shape).sum(axis, keepdims=keepdims)


def _floating(a: Array, dtype: Any) -> Array:
    """`a` in the dtype that its mean has."""
    a = as_array(a)
    return cast(
        a, as_dtype(dtype) if dtype is not None else a.dtype if is_inexact(a.dtype) else FLOAT64
    )


def _divided(total: Array, count: Any, dtype: Any) -> Array:
    return cast(total / count, dtype)


@register_decomposition(np.mean)
def mean(
    a: Array,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Array:
    a = _floating(a, dtype)
    total = widened(a).sum(axis, dtype, keepdims=keepdims, where=where)
    return deliver(_divided(total, _count(a, axis, keepdims, where), a.dtype), out)


@register_decomposition(np.var)
def var(
    a: Array,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    correction: Any = None,
) -> Array:
    a = as_array(a)
    deviation = a - mean(a, axis, dtype, keepdims=True, where=where)
    squares = deviation.real**2 + deviation.imag**2 if deviation.dtype.kind == "c" else deviation**2
    total = squares.sum(axis, dtype, keepdims=keepdims, where=where)
    freedom = _count(a, axis, keepdims, where) - (ddof if correction is None else correction)
    return deliver(_divided(total, freedom * (freedom > 0), total.dtype), out)


def _root(variance: Any, *args: Any, **keywords: Any) -> Array:
    result = variance(*args, **keywords)
    return np.sqrt(result, out=result if result.flags.writeable else None)


@register_decomposition(np.nanmean)
def nanmean(a: Array, *args: Any, where: Any = True, **keywords: Any) -> Array:
    with np.errstate(invalid="ignore", divide="ignore"):
        return mean(a, *args, where=~np.isnan(as_array(a)) & where, **keywords)


@register_decomposition(np.nanvar)
def nanvar(
    a: Array,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: bool = False,
) -> Array:
    a = as_array(a)
    if not is_inexact(a.dtype):
        return var(a, axis, dtype, out, ddof, keepdims)
    present = ~np.isnan(a)
    with np.errstate(invalid="ignore", divide="ignore"):
        spread = var(a, axis, dtype, None, ddof, keepdims, where=present)
    return deliver(np.where(present.sum(axis, keepdims=keepdims) > ddof, spread, math.nan), out)


register_decomposition(np.std)(partial(_root, var))
register_decomposition(np.nanstd)(partial(_root, nanvar))


@register_decomposition(np.average)
def average(
    a: Array,
    axis: Any = None,
    weights: Any = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    a = as_array(a)
    if weights is None:
        result = mean(a, axis, keepdims=keepdims)
        scale = cast(_count(a, axis, keepdims, True), result.dtype)
    else:
        weights, axes = as_array(weights), as_axes(axis, a.ndim)
        if weights.ndim == a.ndim:
            axes = tuple(range(a.ndim))
        message = "Shape of weights must be consistent with shape of a along specified axis."
        weights = conform(weights, tuple(a.extents[n] for n in axes), message)
        weights = weights.permuted(sorted(range(len(axes)), key=axes.__getitem__))
        weights = reshaped(weights, tuple(m if n in axes else 1 for n, m in enumerate(a.extents)))
        dtype = np.result_type(a.dtype, weights.dtype, *([] if is_inexact(a.dtype) else [FLOAT64]))
        scale = weights.sum(axis, dtype, keepdims=keepdims)
        check(scale != 0, ZeroDivisionError, "Weights sum to zero, can't be normalized")
        result = np.multiply(a, weights, dtype=dtype).sum(axis, keepdims=keepdims) / scale
    return (result, deliver(full(result.extents, scale), None)) if returned else result


@register_decomposition(np.cov)
def cov(
    m: Array,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    *,
    dtype: Any = None,
) -> Array:
    groups = [as_array(x) for x in (m, y) if x is not None]
    if any(x.ndim > 2 for x in groups):
        raise ValueError("m has more than 2 dimensions")
    dtype = np.result_type(*(x.dtype for x in groups), FLOAT64) if dtype is None else dtype
    rows = [
        np.atleast_2d(x if rowvar or (n and x.extents[:1] == (1,)) else x.T).astype(dtype)
        for n, x in enumerate(groups)
    ]
    x = np.concatenate(rows) if len(rows) > 1 else rows[0]
    x = x - x.mean(axis=1, keepdims=True)
    freedom = x.shape[1] - (int(not bias) if ddof is None else ddof)
    scale = call(np.divide, 1, freedom * (freedom > 0))
    return cast(x @ x.T.conj() * scale, x.dtype).squeeze()


@register_decomposition(np.corrcoef)
def corrcoef(x: Array, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Array:
    c = cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    deviation = np.sqrt(c.diagonal().real)
    c = c / deviation[:, None] / deviation
    for part in (c.real, c.imag) if c.dtype.kind == "c" else (c,):
        part.clip(-1, 1, out=part)
    return c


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
        edges = _even_edges(a, operator.index(bins), range)
        places = _even_places(cast(a, edges.dtype), edges)
    else:
        edges = call(np.asarray, bins)
        message = "`bins` must increase monotonically, when an array"
        check(~(edges[:-1] > edges[1:]), ValueError, message)
        places = np.minimum(searchsorted(edges, a, "right") - 1, len(edges) - 2)
    # What falls outside goes to one spare bin.
    count = len(edges) - 1
    places = np.where((a >= edges[0]) & (a <= edges[-1]), places, count)
    amounts = cast(1, INT64) if weights is None else weights
    exact = cast(amounts, FLOAT64) if amounts.dtype.kind == "f" else amounts
    if exact.dtype.kind in "bc":
        raise UnsupportedError(f"numpy.histogram with weights of {exact.dtype} is not supported")
    totals = _tally(places, exact, count + 1)[:count].astype(amounts.dtype)
    if density:
        totals = totals / cast(np.diff(edges), FLOAT64) / totals.sum()
    return totals, edges


def _even_edges(a: Array, count: int, limits: Any) -> Array:
    if count < 1:
        raise ValueError("`bins` must be positive, when an integer")
    first, last = _extremes(a) if limits is None else limits
    require(first <= last, ValueError, "the range [{}, {}] is not finite and rising", first, last)
    finite = (abs(first) < math.inf) & (abs(last) < math.inf)
    require(finite, ValueError, "range of [{}, {}] is not finite", first, last)
    dtype = call(np.result_type, first, last, a)
    dtype = dtype if is_inexact(dtype) else FLOAT64
    margin = (first == last) * 0.5
    margin = margin if isinstance(margin, float) or limits is not None else cast(margin, dtype)
    edges = call(np.linspace, first - margin, last + margin, count + 1, dtype=dtype)
    message = f"Too many bins for data range. Cannot create {count} finite-sized bins."
    check(edges[:-1] < edges[1:], ValueError, message)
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
    count = len(edges) - 1
    with np.errstate(all="ignore"):
        estimate = (a - edges[0]) / (edges[-1] - edges[0]) * count
    places = np.clip(cast(np.where(estimate > 0, estimate, 0), INT64), 0, count - 1)
    places = places - (a < picked(edges, places))
    return places + ((a >= picked(edges, places + 1)) & (places != count - 1))
