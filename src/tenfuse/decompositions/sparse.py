"""Products of a sparse matrix, given by its arrays, and a dense matrix `x` of the result's dtype.

The matrix has so many `rows`, and as many columns as `x` has rows. Neither number is zero. Places
that are out of range give an unspecified result, as they do in SciPy, but touch no other memory.
"""

from typing import Any

import numpy as np

from tenfuse.cost_model.fixed import MAX_FUSED_DIAGONALS
from tenfuse.decompositions.basics import Array, cast, full, primitive, reshaped
from tenfuse.decompositions.complex_math import join, parts
from tenfuse.decompositions.complex_products import pairs
from tenfuse.decompositions.extents import bind, conform
from tenfuse.decompositions.regions import loop
from tenfuse.decompositions.slicing import span
from tenfuse.ir.dtypes import INT64
from tenfuse.ir.sizes import Size, minimum
from tenfuse.ops import SparseProduct
from tenfuse.tracing.number import number


def compressed(
    by_columns: bool, rows: Size, x: Array, pointers: Array, indices: Array, data: Array
) -> Array:
    """CSR or, `by_columns`, CSC."""
    depth, width = x.extents
    lines = depth if by_columns else rows
    pointers = conform(pointers, (lines + 1,), "the index pointer does not fit the matrix")
    indices, data = _of_one_length(indices, data)
    op = SparseProduct(rows, by_columns)
    if x.dtype.kind != "c":
        return primitive(op, pointers, indices, data, x)

    def times(factors: Array) -> tuple[Array, Array]:
        y = primitive(op, pointers, indices, factors, reshaped(pairs(x), (depth, 2 * width)))
        y = reshaped(y, (rows, width, 2))
        return y[..., 0], y[..., 1]

    if data.dtype.kind != "c":
        return join(*times(data))
    (ac, ad), (bc, bd) = map(times, parts(data))
    return join(ac - bd, ad + bc)


def coordinates(rows: Size, x: Array, row: Array, column: Array, data: Array) -> Array:
    """COO."""
    row, column, data = _of_one_length(row, column, data)
    y = full((rows, x.extents[1]), cast(0, x.dtype))
    terms = cast(data, x.dtype)[:, None] * np.take(x, column, 0, mode="clip")
    np.add.at(y, np.clip(cast(row, INT64), 0, number(rows - 1)), terms)
    return y


def diagonals(rows: Size, x: Array, offsets: Array, data: Array) -> Array:
    """DIA. Element `j` of a diagonal is in column `j`, and in row `j - offset`."""
    offsets, data = _of_one_length(offsets, data)
    (count,), columns = offsets.extents, minimum(x.extents[0], data.extents[1])
    zeros = full((rows, x.extents[1]), cast(0, x.dtype))

    def diagonal(d: Any, y: Array) -> tuple[Array, Array]:
        """The rows of `y` that it reaches, and what it adds to them."""
        offset = cast(offsets[d], INT64)
        left = bind(np.clip(offset, 0, number(columns)), 0, columns)
        top = bind(-np.clip(offset, -number(rows), 0), 0, rows)
        length = minimum(columns - left, rows - top)
        factors = cast(span(data[d], 0, left, length), x.dtype)
        return span(y, 0, top, length), factors[:, None] * span(x, 0, left, length)

    def step(d: Any, y: Array) -> tuple[bool, list[Array], list[Array]]:
        reached, terms = diagonal(d, y)
        reached += terms
        return True, [y], []

    if not isinstance(count, int) or count > MAX_FUSED_DIAGONALS:
        return loop(step, [zeros], count)[0][0]
    total = zeros
    for d in range(count):
        reached, terms = diagonal(d, padded := zeros.copy())
        reached.store(terms.value)
        total = total + padded
    return total


def _of_one_length(*arrays: Array) -> list[Array]:
    length = arrays[0].extents[0]
    for array in arrays[1:]:
        length = minimum(length, array.extents[0])
    return [span(array, 0, 0, length) for array in arrays]
