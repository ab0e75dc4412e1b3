"""SciPy's constructors of structured matrices. Batches of vectors are left to the library."""

from typing import Any

import numpy as np

from tenfuse.decompositions.basics import Array, as_array, cast, check, full
from tenfuse.decompositions.creation import diagonal_numbers
from tenfuse.decompositions.slicing import span
from tenfuse.errors import UnsupportedError
from tenfuse.ir.indexing import IndexMap, index_of
from tenfuse.ir.sizes import Size, provably_le


def _vector(x: Any, least: int = 1) -> Array:
    x = as_array(x)
    if x.ndim != 1 or not provably_le(least, x.extents[0]):
        raise UnsupportedError("a structured matrix is compiled only from a vector with elements")
    return x


def _antidiagonals(values: Array, rows: Size, columns: Size) -> Array:
    row, column = index_of((rows, columns))
    return values.view_through(IndexMap((rows, columns), (row + column,)))


def hankel(c: Any, r: Any = None) -> Array:
    c = _vector(c)
    r = np.zeros_like(c) if r is None else _vector(r)
    return _antidiagonals(np.concatenate([c, r[1:]]), *c.extents, *r.extents).copy()


def toeplitz(c: Any, r: Any = None) -> Array:
    c = _vector(c)
    r = _vector(r) if r is not None else c.conj() if c.dtype.kind == "c" else c
    return _antidiagonals(np.concatenate([c[::-1], r[1:]]), *c.extents, *r.extents)[::-1].copy()


def circulant(c: Any) -> Array:
    c = _vector(c)
    return _antidiagonals(np.concatenate([c[::-1], c[:0:-1]]), *c.extents * 2)[::-1].copy()


def companion(a: Any) -> Array:
    a = _vector(a, least=2)
    if a.dtype.kind not in "fc":
        raise UnsupportedError("the companion matrix of integers is left to the library")
    message = "The first coefficient(s) of `a` (i.e. elements of `a[..., 0]`) must not be zero."
    check(a[0] != 0, ValueError, message)
    matrix = cast(diagonal_numbers(a.size - 1, None) == -1, a.dtype)
    matrix[0] = -a[1:] / a[0]
    return matrix


def block_diag(*arrs: Any) -> Array:
    blocks: list[Array] = [np.atleast_2d(as_array(x)) for x in arrs]
    if {x.ndim for x in blocks} != {2}:
        raise UnsupportedError("only single matrices are compiled into a block diagonal")
    rows, columns = (sum(x.extents[axis] for x in blocks) for axis in (0, 1))
    matrix = full((rows, columns), cast(0, np.result_type(*(x.dtype for x in blocks))))
    row: Size = 0
    column: Size = 0
    for block in blocks:
        height, width = block.extents
        span(span(matrix, 0, row, height), 1, column, width)[...] = block
        row, column = row + height, column + width
    return matrix


FUNCTIONS = (hankel, toeplitz, circulant, companion, block_diag)
