"""Sorting, ranks and searches. NaN is the largest number, and equal elements keep their order."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import Array, as_array, cast, check, full, widened
from tenfuse.decompositions.creation import counting
from tenfuse.decompositions.doubling import for_each_power
from tenfuse.decompositions.extents import as_extent
from tenfuse.decompositions.scattering import scattered
from tenfuse.decompositions.sorting import in_each_row
from tenfuse.frontends.torch.aten.conventions import aten, comparable, converted
from tenfuse.ir.dtypes import INT64
from tenfuse.ir.sizes import Size
from tenfuse.tracing.number import number


def _order(rows: Array, descending: bool = False, count: Any = None) -> Array:
    """Slicing comes before arithmetic, so that only `count` ranks are selected."""
    if descending:
        return rows.shape[-1] - 1 - np.argsort(rows[..., ::-1])[..., ::-1][..., :count]
    return np.argsort(rows)[..., :count]


def _picked(x: Array, dim: int, choose: Callable[[Array], Array], keepdim: bool = True) -> Any:
    """Values and places. `choose` gives the places, for `x` with `dim` as its last axis."""
    if not x.ndim:
        return x, 0
    rows = np.moveaxis(widened(x), dim, -1)
    places = choose(rows)
    both = in_each_row(rows, places), places
    return tuple(np.moveaxis(part, -1, dim) if keepdim else part[..., 0] for part in both)


@aten("sort")
def sort(x: Array, dim: int = -1, descending: bool = False, *, stable: Any = None) -> Any:
    return _picked(x, dim, partial(_order, descending=descending))


@aten("topk")
def topk(x: Array, k: Any, dim: int = -1, largest: bool = True, in_order: bool = True) -> Any:
    if largest and isinstance(k, int) and k == 1:
        return _picked(x, dim, lambda rows: rows.argmax(-1, keepdims=True))
    return _picked(x, dim, lambda rows: _order(rows, largest, k))


@aten("kthvalue")
def kthvalue(x: Array, k: Any, dim: int = -1, keepdim: bool = False) -> Any:
    return _picked(x, dim, lambda rows: _order(rows)[..., k - 1 : k], keepdim)


def _median(skips_nans: bool, x: Array, dim: int | None = None, keepdim: bool = False) -> Any:
    """The lower of the middle elements. Unless NaNs are skipped, the first of those wins."""

    def choose(rows: Array) -> Array:
        numbers = (rows == rows).sum(-1, keepdims=True)
        middle = np.where(numbers == 0, rows.shape[-1] - 1, numbers - 1) // 2
        rank = middle if skips_nans else np.where(numbers < rows.shape[-1], numbers, middle)
        return in_each_row(_order(rows), rank)

    if dim is not None:
        return _picked(x, dim, choose, keepdim)
    return np.nan if 0 in x.extents else _picked(x.reshape(-1), 0, choose, False)[0]


aten("median")(partial(_median, False))
aten("nanmedian")(partial(_median, True))


@aten("mode")
def mode(x: Array, dim: int = -1, keepdim: bool = False) -> Any:
    """The least of the commonest values, at its last place."""

    def choose(rows: Array) -> Array:
        order, ranks = _order(rows), counting(rows.extents[-1])
        ordered = in_each_row(rows, order)
        starts = np.where(ordered != np.roll(ordered, 1, -1), ranks, 0)
        lengths = ranks - np.maximum.accumulate(starts, -1)
        return in_each_row(order, lengths.argmax(-1, keepdims=True))

    return _picked(x, dim, choose, keepdim)


def _running_extreme(ufunc: np.ufunc, x: Array, dim: int) -> Any:
    def choose(rows: Array) -> Array:
        leads = (rows == ufunc.accumulate(rows, -1)) | (rows != rows)
        return np.maximum.accumulate(np.where(leads, counting(rows.extents[-1]), 0), -1)

    return _picked(x, dim, choose)


aten("cummax")(partial(_running_extreme, np.maximum))
aten("cummin")(partial(_running_extreme, np.minimum))


@aten("searchsorted")
def searchsorted(
    edges: Array,
    x: Any,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Array = None,
) -> Array:
    """A binary search, one bit of the answer at a time, in each row of `edges`."""
    edges, x = comparable(edges, x)
    if sorter is not None:
        edges = as_array(np.take_along_axis(edges, sorter, -1))
    rows, length = x.reshape(-1) if edges.ndim == 1 else x, edges.shape[-1]

    def step(found: Array, power: Size) -> Array:
        further = found + number(power)
        edge = in_each_row(edges, np.clip(further, 1, length) - 1)
        stops = edge > rows if right or side == "right" else edge >= rows
        return np.where((further <= length) & ~stops, further, found)

    found = for_each_power(step, full(rows.extents, 0), edges.extents[-1], descending=True)
    return found.reshape(x.shape)


@aten("isin")
def isin(x: Any, members: Any, *, assume_unique: bool = False, invert: bool = False) -> Array:
    x, members = comparable(x, members)
    return np.isin(x, members, invert=invert)


@aten("histc")
def histc(x: Array, bins: int = 100, low: Any = 0, high: Any = 0) -> Array:
    x = widened(x).reshape(-1)
    if 0 in x.extents:
        return 0
    if low == high:
        low, high = x.min(), x.max()
        low, high = low - cast(low == high, x.dtype), high + cast(low == high, x.dtype)
    low, high = converted(low, x.dtype), converted(high, x.dtype)
    message = "torch.histc: range of [{}, {}] is not finite"
    check(np.isfinite(low) & np.isfinite(high), RuntimeError, message, low, high)
    inside = (x >= low) & (x <= high)
    places = cast(np.where(inside, (x - low) * bins / (high - low), 0), INT64)
    return scattered(full((bins,), 0), [np.minimum(places, bins - 1)], cast(inside, INT64), "add")


@aten("nonzero_static")
def nonzero_static(x: Array, *, size: Any, fill_value: int = -1) -> Array:
    """The place of each hit is where the running count first reaches its rank."""
    if 0 in x.extents:
        return fill_value
    counts, ranks = (x != 0).cumsum(), counting(as_extent(size))
    flat = np.minimum(searchsorted(counts, ranks, right=True), x.size - 1)
    places = np.stack(np.unravel_index(flat, x.shape), -1)
    return np.where((ranks < counts[-1])[:, None], places, fill_value)
