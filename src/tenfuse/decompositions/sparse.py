"""Products of a sparse matrix, given by its arrays, and a vector or a matrix of the result's dtype.

The sparse matrix has so many `rows`, and as many columns as `x` has rows. Neither number is zero.
"""

from typing import Any

import numpy as np

from tenfuse.decompositions.basics import Array, cast, full, primitive, reshaped
from tenfuse.decompositions.complex_math import join
from tenfuse.decompositions.complex_products import pairs
from tenfuse.decompositions.extents import bind, conform
from tenfuse.decompositions.regions import loop
from tenfuse.decompositions.slicing import span
from tenfuse.ir.dtypes import INT64
from tenfuse.ir.sizes import Size, minimum, product
from tenfuse.ops import SparseProduct
from tenfuse.tracing.number import number


def by_entries(form: str, rows: Size, x: Array, lines: Array, places: Array, data: Array) -> Array:
    """CSR, CSC or COO, with the arrays that `SparseProduct` takes."""
    if form == "coo":
        lines, places, data = _of_one_length(lines, places, data)
    else:
        count = x.extents[0] if form == "csc" else rows
        lines = conform(lines, (count + 1,), "the index pointer does not fit the matrix")
        places, data = _of_one_length(places, data)
    op, (depth, *columns) = SparseProduct(form, rows), x.extents
    if x.dtype.kind != "c" or data.dtype.kind == "c":
        return primitive(op, lines, places, data, x)
    # SciPy makes the entries complex, so a part that is not finite turns the other into NaN.
    x = join(x.real - 0 * x.imag, x.imag + 0 * x.real)
    y = primitive(op, lines, places, data, reshaped(pairs(x), (depth, 2 * product(columns))))
    y = reshaped(y, (rows, *columns, 2))
    return join(y[..., 0], y[..., 1])


def by_diagonals(rows: Size, x: Array, offsets: Array | tuple[int, ...], data: Array) -> Array:
    """DIA. Element `j` of a diagonal is in column `j`, and in row `j - offset`."""
    columns = minimum(x.extents[0], data.extents[1])
    total = full((rows, *x.extents[1:]), cast(0, x.dtype))

    def diagonal(d: Any, left: Size, top: Size, y: Array) -> tuple[Array, Array]:
        """The rows of `y` that it reaches, and what it adds to them."""
        length = minimum(columns - left, rows - top)
        factors = cast(span(data[d], 0, left, length), x.dtype)
        return span(y, 0, top, length), (factors * span(x, 0, left, length).T).T

    if isinstance(offsets, tuple):  # Then the product is a stencil.
        for d, offset in enumerate(offsets):
            corner = minimum(max(offset, 0), columns), minimum(max(-offset, 0), rows)
            reached, terms = diagonal(d, *corner, padded := np.zeros_like(total))
            reached.store(terms.value)
            total = total + padded
        return total
    places, data = _of_one_length(offsets, data)

    def step(d: Any, y: Array) -> tuple[bool, list[Array], list[Array]]:
        offset = cast(places[d], INT64)
        left = bind(np.clip(offset, 0, number(columns)), 0, columns)
        reached, terms = diagonal(d, left, bind(-np.clip(offset, -number(rows), 0), 0, rows), y)
        reached += terms
        return True, [y], []

    return loop(step, [total], places.extents[0])[0][0]


def _of_one_length(*arrays: Array) -> list[Array]:
    length = arrays[0].extents[0]
    for array in arrays[1:]:
        length = minimum(length, array.extents[0])
    return [span(array, 0, 0, length) for array in arrays]
