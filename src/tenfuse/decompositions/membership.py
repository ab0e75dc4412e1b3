"""Whether each element occurs in another array."""

from functools import reduce
from operator import or_
from typing import Any

import numpy as np

from tenfuse.cost_model.sorting import (
    MAX_COMPARED_TABLE,
    MAX_FLAGS_PER_ELEMENT,
    MIN_SEARCHED_KEYS,
)
from tenfuse.decompositions.basics import Array, as_array, cast, full, is_inexact, reshaped
from tenfuse.decompositions.distinct import distinct
from tenfuse.decompositions.extents import bind
from tenfuse.decompositions.indexing import scatter
from tenfuse.decompositions.regions import branch
from tenfuse.decompositions.registry import register_decomposition
from tenfuse.decompositions.searching import picked, searchsorted
from tenfuse.decompositions.slicing import span
from tenfuse.ir.dtypes import INT64
from tenfuse.ir.estimates import estimated_count
from tenfuse.ir.sizes import product, provably_le
from tenfuse.tracing.dispatch import call
from tenfuse.tracing.number import number

_UINT64 = np.dtype(np.uint64)


@register_decomposition(np.isin)
def isin(
    element: Array, test_elements: Any, assume_unique: bool = False, invert: bool = False
) -> Array:
    x, table = as_array(element), as_array(test_elements).ravel()
    (length,), common = table.extents, np.result_type(x.dtype, table.dtype)
    is_few = estimated_count(x.extents) < MIN_SEARCHED_KEYS
    if isinstance(length, int) and length <= MAX_COMPARED_TABLE and not is_few:
        found = reduce(or_, (x == table[k] for k in range(length)), full(x.extents, False))
    elif is_few:
        found = (x[..., None] == table).any(-1)
    elif common.kind == "c":
        labels = distinct(np.concatenate([table, x.ravel()]), None).inverse
        ours = reshaped(span(labels, 0, length, product(x.extents)), x.extents)
        found = _among_integers(ours, span(labels, 0, 0, length))
    elif is_inexact(x.dtype) or is_inexact(table.dtype):
        found = _by_search(x, table)
    else:
        found = _among_integers(cast(x, INT64), cast(table, INT64))
        if common.kind == "f":  # The same bits of a signed and an unsigned integer may differ.
            found &= cast(x, INT64) >= 0
    return call(np.array, ~found if invert else found, order="C")


def _by_search(x: Array, table: Array) -> Array:
    table = as_array(np.sort(table))
    places = searchsorted(table, x)
    if provably_le(1, table.extents[0]):
        return picked(table, np.minimum(places, table.size - 1)) == x
    return (picked(np.pad(table, (0, 1)), places) == x) & (places < table.size)


def _among_integers(x: Array, table: Array) -> Array:
    """With a flag for each integer in the table's range, if that is short."""
    limits = np.iinfo(INT64)
    low, high = table.min(initial=limits.max), table.max(initial=limits.min)
    most = MAX_FLAGS_PER_ELEMENT * (product(x.extents) + table.extents[0])

    def offsets(values: Array) -> Array:
        return cast(values, _UINT64) - cast(low, _UINT64)

    def by_flags() -> list[Array]:
        outside = bind(offsets(high) + 1, 0, most)  # The place of one more flag, which is false.
        flags = full((outside + 1,), False)
        scatter(flags, full(table.extents, True), [cast(offsets(table), INT64)])
        places = np.minimum(offsets(x), cast(as_array(number(outside)), _UINT64))
        return [picked(flags, cast(places, INT64))]

    with np.errstate(over="ignore"):
        is_short = offsets(high) < cast(as_array(number(most)), _UINT64)
        return branch(is_short, by_flags, lambda: [_by_search(x, table)])[0]
