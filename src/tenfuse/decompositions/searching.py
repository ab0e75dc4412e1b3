"""Finding elements and taking them by position."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tenfuse.cost_model.sorting import MIN_SEARCHED_KEYS
from tenfuse.decompositions.basics import (
    Array,
    as_array,
    cast,
    check,
    deliver,
    primitive,
    scalar_if_0d,
)
from tenfuse.decompositions.extents import as_sequence, conform, require
from tenfuse.decompositions.regions import branch
from tenfuse.decompositions.registry import register_decomposition
from tenfuse.decompositions.searches import places_in
from tenfuse.errors import UnsupportedError
from tenfuse.ir.dtypes import BOOL, FLOAT64, INT64
from tenfuse.ir.estimates import estimated_count
from tenfuse.ir.sizes import product, provably_le
from tenfuse.ops import Gather
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.dispatch import call


def picked(table: Array, places: Array) -> Array:
    """`table[places]`, for int64 places that are known to be in range."""
    return primitive(Gather(), table, places)


def _in_mode(indices: Any, length: Any, mode: str) -> Array:
    """Indices for `take` and `put`, which may wrap or clip them."""
    if isinstance(indices, list | tuple) and not indices:
        return cast(indices, INT64)
    indices = as_array(indices).astype(INT64, casting="same_kind")
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError("clipmode must be one of 'clip', 'raise', or 'wrap'")
    if mode == "raise":
        return indices
    return indices % length if mode == "wrap" else indices.clip(0, length - 1)


@register_decomposition(np.take)
def take(a: Array, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise") -> Array:
    a = as_array(a).ravel() if axis is None else as_array(a)
    axis = normalize_axis_index(axis or 0, a.ndim)
    key = (slice(None),) * axis + (_in_mode(indices, a.shape[axis], mode),)
    return deliver(a[key].copy(), out, "safe")


@register_decomposition(np.put)
def put(a: Array, ind: Any, v: Any, mode: str = "raise") -> None:
    a = as_array(a)
    a.flat[_in_mode(ind, a.size, mode).ravel()] = cast(v, a.dtype)


@register_decomposition(np.putmask)
def putmask(a: Array, /, mask: Any, values: Any) -> None:
    a = as_array(a)
    if isinstance(values, np.ndarray | type(a)) and not np.can_cast(values.dtype, a.dtype):
        raise TypeError("the values cannot safely be cast to the array's dtype")
    values = cast(values, a.dtype)
    if 0 not in values.extents:
        values = np.resize(values, a.shape) if values.extents not in ((), a.extents) else values
        a.assign(np.where(as_array(mask).reshape(a.shape), values, a))


@register_decomposition(np.place)
def place(arr: Array, mask: Any, vals: Any) -> None:
    a, mask = as_array(arr), cast(mask, BOOL).ravel()
    if type(vals) in (FakeArray, np.ndarray) and not np.can_cast(vals.dtype, a.dtype):
        raise TypeError("the values cannot safely be cast to the array's dtype")
    require(mask.size == a.size, ValueError, "place: mask and data must be the same size")
    values = cast(vals, a.dtype).ravel()
    if isinstance(vals, FakeArray) and vals.storage is a.storage:
        raise UnsupportedError("numpy.place from the same array is not supported: copy the values")
    if not provably_le(1, values.extents[0]):
        check((values.size > 0) | ~mask.any(), ValueError, "Cannot insert from an empty array!")
        values, count = np.pad(values, (0, 1)), np.maximum(as_array(values.size), 1)
    else:
        count = values.size
    chosen = picked(values, (mask.cumsum() - 1) % count)
    a.assign(np.where(mask.reshape(a.shape), chosen.reshape(a.shape), a))


def _key_along(a: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    if indices.dtype.kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    if indices.ndim != a.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    key = list(call(np.indices, a.shape, sparse=True))
    key[normalize_axis_index(axis, a.ndim)] = indices
    return tuple(key)


@register_decomposition(np.take_along_axis)
def take_along_axis(arr: Array, indices: Array, axis: Any = -1) -> Array:
    a = as_array(arr).ravel() if axis is None else as_array(arr)
    return a[_key_along(a, as_array(indices), axis or 0)]


@register_decomposition(np.put_along_axis)
def put_along_axis(arr: Array, indices: Array, values: Any, axis: int) -> None:
    a = as_array(arr)
    a[_key_along(a, as_array(indices), axis)] = values


@register_decomposition(np.compress)
def compress(condition: Any, a: Array, axis: Any = None, out: Any = None) -> Array:
    a, condition = as_array(a), as_array(condition)
    if axis is None and condition.extents == (product(a.extents),):  # No place needs a check.
        return deliver(a.ravel()[cast(condition, BOOL)], out, "safe")
    (places,) = np.nonzero(condition)
    return take(a, places, axis, out)


register_decomposition("numpy.ndarray.compress")(
    lambda a, mask, *args, **keywords: compress(mask, a, *args, **keywords)
)
register_decomposition(np.extract)(
    lambda condition, arr: compress(as_array(condition).ravel(), arr)
)
register_decomposition(np.argwhere)(lambda a: np.stack(np.nonzero(as_array(a))).T)


@register_decomposition(np.ix_)
def ix(*args: Any) -> Any:
    lines = list(map(as_array, args))
    if any(line.ndim != 1 for line in lines):
        raise ValueError("Cross index must be 1 dimensional")
    lines = [np.flatnonzero(line) if line.dtype == BOOL else line for line in lines]
    return np.meshgrid(*lines, indexing="ij", sparse=True, copy=False)


@register_decomposition(np.unravel_index)
def unravel_index(indices: Array, shape: Any) -> tuple[Array, ...]:
    flat, lengths = as_array(indices).astype(INT64, casting="same_kind"), as_sequence(shape)
    size = math.prod(lengths)
    check((flat >= 0) & (flat < size), ValueError, "an index is out of bounds for size {}", size)
    return tuple(flat // math.prod(lengths[n + 1 :]) % length for n, length in enumerate(lengths))


@register_decomposition(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Any, mode: str = "raise") -> Array:
    flat = 0
    for indices, length in zip(multi_index, as_sequence(dims), strict=True):
        indices = _in_mode(indices, length, mode)
        check((indices >= 0) & (indices < length), ValueError, "invalid entry in coordinates array")
        flat = flat * length + indices
    return flat


@register_decomposition(np.searchsorted)
def searchsorted(a: Array, v: Any, side: str = "left", sorter: Any = None) -> Array:
    a, v = as_array(a), as_array(v)
    if a.ndim != 1 or side not in ("left", "right"):
        raise ValueError("the array must be one-dimensional, and the side 'left' or 'right'")
    dtype = np.result_type(a.dtype, v.dtype)
    if dtype.kind == "c":
        raise UnsupportedError("numpy.searchsorted of complex numbers is not supported")
    table = cast(a if sorter is None else a[sorter], dtype)
    return scalar_if_0d(places_in(table, cast(v, dtype), side))


@register_decomposition(np.digitize)
def digitize(x: Array, bins: Array, right: bool = False) -> Array:
    bins, side = as_array(bins), "left" if right else "right"
    rising, falling = (bins[:-1] <= bins[1:]).all(), (bins[:-1] >= bins[1:]).all()
    check(rising | falling, ValueError, "bins must be monotonically increasing or decreasing")
    places = searchsorted(np.where(rising, bins, bins[::-1]), x, side)
    return scalar_if_0d(np.where(rising, places, bins.size - places))


@register_decomposition(np.interp)
def interp(x: Array, xp: Array, fp: Array, left: Any = None, right: Any = None) -> Array:
    if as_array(fp).dtype.kind == "c":
        raise UnsupportedError("numpy.interp of complex values is not supported")
    x, xp, fp = (as_array(z).astype(FLOAT64, casting="safe") for z in (x, xp, fp))
    fp = conform(fp, xp.extents, "fp and xp are not of the same length.")
    require(xp.size > 0, ValueError, "array of sample points is empty")
    before = np.maximum(searchsorted(xp, x, "right") - 1, 0)
    arguments = x, xp, fp, before
    with np.errstate(all="ignore"):
        if estimated_count(x.extents) < max(estimated_count(xp.extents), MIN_SEARCHED_KEYS):
            y = _on_any_lines(*arguments)
        else:
            gaps = np.diff(xp)
            is_plain = np.isfinite(np.diff(fp) / gaps * gaps).all() & (xp.size > 1)
            (y,) = branch(
                is_plain,
                lambda: [_on_finite_lines(*arguments)],
                lambda: [_on_any_lines(*arguments)],
            )
    y = np.where(x < xp[0], fp[0] if left is None else left, y)
    return scalar_if_0d(np.where(x > xp[-1], fp[-1] if right is None else right, y))


def _on_finite_lines(x: Array, xp: Array, fp: Array, before: Array) -> Array:
    slopes = np.pad(np.diff(fp) / np.diff(xp), (0, 1))
    return picked(slopes, before) * (x - picked(xp, before)) + picked(fp, before)


def _on_any_lines(x: Array, xp: Array, fp: Array, before: Array) -> Array:
    after = np.minimum(before + 1, xp.size - 1)
    x0, x1, y0, y1 = (picked(table, place) for table in (xp, fp) for place in (before, after))
    slope = (y1 - y0) / (x1 - x0)
    y = slope * (x - x0) + y0
    # With an infinite value at one end, the line from the other end may still be defined.
    y = np.where(np.isnan(y), slope * (x - x1) + y1, y)
    on_a_step = (x == x0) & ~np.isfinite(slope * x0)
    is_level = np.isnan(y) & (y0 == y1) & (~np.isnan(x) | (xp.size == 1))
    return np.where(on_a_step | is_level, y0, y)
