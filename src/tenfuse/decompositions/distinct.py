"""Distinct elements and rows, and repeats by counts: results whose lengths depend on data."""

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tenfuse.cost_model.sorting import MIN_SEARCHED_KEYS
from tenfuse.decompositions.basics import (
    Array,
    as_array,
    cast,
    check,
    full,
    is_inexact,
    primitive,
    reshaped,
)
from tenfuse.decompositions.creation import counting
from tenfuse.decompositions.extents import bind, require_allocatable, upper_bound
from tenfuse.decompositions.indexing import scatter
from tenfuse.decompositions.ranges import bounds
from tenfuse.decompositions.regions import loop
from tenfuse.decompositions.registry import register_decomposition
from tenfuse.decompositions.searches import places_by_endings
from tenfuse.decompositions.searching import picked
from tenfuse.errors import UnsupportedError
from tenfuse.ir.dtypes import FLOAT64, INT64
from tenfuse.ir.estimates import estimated_count, usual_interval
from tenfuse.ir.sizes import LARGEST_SIZE, Size, product
from tenfuse.ops.searching import RepeatedPlaces
from tenfuse.tracing.dispatch import call
from tenfuse.tracing.number import number


class Distinct(NamedTuple):
    values: Array
    first: Array  # Where each value first occurs.
    inverse: Array  # For each of the original items, its place among the values.
    counts: Array


def distinct(a: Array, axis: int | None, sort: bool = True, equal_nan: bool = False) -> Distinct:
    """The different items along `axis`, or elements if it is None.

    Without `sort`, only equal neighbours are merged.
    """
    items = a.ravel() if axis is None else np.moveaxis(a, axis, 0)
    rows = reshaped(items, (items.extents[0], product(items.extents[1:])))
    order = _row_order(rows) if sort else counting(rows.extents[0])
    # With its own sort, one column needs no order unless `first` or `inverse` is used.
    rows = np.sort(rows[:, 0])[:, None] if sort and rows.extents[1] == 1 else picked(rows, order)
    differs = rows[1:] != rows[:-1]
    if equal_nan and is_inexact(a.dtype) and items.ndim == 1:
        differs &= ~np.isnan(rows[:-1])
    is_first = full(order.extents, True)
    is_first[1:] = differs.any(1)
    starts: Array = np.flatnonzero(is_first)
    first, inverse = picked(order, starts), full(order.extents, 0)
    scatter(inverse, is_first.cumsum() - 1, [order])
    values = np.moveaxis(picked(reshaped(as_array(rows), items.extents), starts), 0, axis or 0)
    counts = full(starts.extents, rows.shape[0]) - starts
    counts[:-1] = starts[1:] - starts[:-1]
    return Distinct(
        values, first, reshaped(inverse, a.extents) if axis is None else inverse, counts
    )


def _row_order(rows: Array) -> Array:
    """Stable sorts by each column, from the last to the first."""
    width = rows.shape[1]
    if rows.extents[1] == 1:
        return np.argsort(rows[:, 0], stable=True)

    def by_column(trip: Any, order: Array) -> tuple[bool, list[Array], list[Array]]:
        keys = picked(rows[:, width - 1 - trip], order)
        return True, [picked(order, np.argsort(keys, stable=True))], []

    return loop(by_column, [counting(rows.extents[0])], rows.extents[1])[0][0]


@register_decomposition(np.unique)
def unique(
    ar: Array,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    *,
    equal_nan: bool = True,
) -> Any:
    a = as_array(ar)
    axis = None if axis is None else normalize_axis_index(axis, a.ndim)
    found = distinct(a, axis, equal_nan=equal_nan)
    wanted = (True, return_index, return_inverse, return_counts)
    results = tuple(result for result, is_wanted in zip(found, wanted) if is_wanted)
    return results if len(results) > 1 else results[0]


@register_decomposition(np.unique_values)
def unique_values(x: Array) -> Array:
    """NumPy sorts some dtypes, and leaves others in the order of a hash table."""
    x = as_array(x)
    sample = (np.arange(100) * 37 % 101).astype(x.dtype)
    if x.dtype.kind != "f" or not np.array_equal(np.unique_values(sample), np.unique(sample)):
        raise UnsupportedError(f"only NumPy knows its order for the unique values of {x.dtype}")
    return unique(x, equal_nan=False)


register_decomposition(np.union1d)(lambda a, b: unique(call(np.concatenate, (a, b), axis=None)))


@register_decomposition(np.setdiff1d)
def setdiff1d(ar1: Array, ar2: Array, assume_unique: bool = False) -> Array:
    items = as_array(ar1).ravel() if assume_unique else unique(ar1)
    return items[~call(np.isin, items, ar2)]


def repeated_places(counts: Array, total: Size | None = None) -> Array:
    """0 `counts[0]` times, then 1 `counts[1]` times, and so on. `total` is their sum, if known."""
    counts = cast(counts, INT64)
    check(counts >= 0, ValueError, "repeats may not contain negative values")
    most = counts.extents[0] * int(max(bounds(counts)[1], 0))
    if upper_bound(most) > LARGEST_SIZE:
        require_allocatable(counts.sum(dtype=FLOAT64))  # A sum of integers could wrap.
    found = counts.sum()
    if total is None:
        total = bind(found, 0, most if usual_interval(most)[1] <= LARGEST_SIZE else LARGEST_SIZE)
    else:
        message = "repeats add up to {}, not to the output's size {}"
        check(found == number(total), RuntimeError, message, found, number(total))
    if estimated_count(counts.extents) < MIN_SEARCHED_KEYS:
        return places_by_endings(counts, total)
    return primitive(RepeatedPlaces(total), counts)
