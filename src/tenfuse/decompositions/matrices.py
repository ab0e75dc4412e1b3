"""Diagonals and triangles."""

from functools import partial
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import Array, as_array, cast, holds_fakes
from tenfuse.decompositions.creation import arange, diagonal_numbers, zeros
from tenfuse.decompositions.extents import is_integer
from tenfuse.decompositions.indexing import nonzero
from tenfuse.decompositions.registry import register_decomposition
from tenfuse.decompositions.shapes import diagonal_view
from tenfuse.ir.indexing import IndexMap, index_of
from tenfuse.ir.sizes import minimum


def _triangle(keeps: np.ufunc, m: Array, k: Any = 0) -> Array:
    m = as_array(m)
    rows, columns = m.shape * 2 if m.ndim == 1 else m.shape[-2:]
    return np.where(keeps(diagonal_numbers(rows, columns), k), m, cast(0, m.dtype))


def _triangle_indices(keeps: np.ufunc, n: int, k: int = 0, m: Any = None) -> tuple[Array, ...]:
    if holds_fakes([n, k, m]) and all(x is None or is_integer(x) for x in (n, k, m)):
        return nonzero(keeps(diagonal_numbers(n, m), k))
    numbers = np.arange(n if m is None else m) - np.arange(n)[:, None]
    return tuple(cast(index.tolist(), index.dtype) for index in np.nonzero(keeps(numbers, k)))


def _triangle_indices_from(keeps: np.ufunc, arr: Array, k: int = 0) -> tuple[Array, ...]:
    rows, columns = arr.shape
    return _triangle_indices(keeps, rows, k, columns)


for _name, _keeps in (("tril", np.less_equal), ("triu", np.greater_equal)):
    register_decomposition(f"numpy.{_name}")(partial(_triangle, _keeps))
    register_decomposition(f"numpy.{_name}_indices")(partial(_triangle_indices, _keeps))
    register_decomposition(f"numpy.{_name}_indices_from")(partial(_triangle_indices_from, _keeps))


@register_decomposition(np.diag_indices)
def diag_indices(n: Any, ndim: int = 2) -> tuple[Array, ...]:
    return (arange(n),) * ndim


@register_decomposition(np.diag_indices_from)
def diag_indices_from(arr: Array) -> tuple[Array, ...]:
    if arr.ndim < 2 or len(set(arr.extents)) > 1:
        raise ValueError("All dimensions of input must be of equal length")
    return diag_indices(arr.shape[0], arr.ndim)


@register_decomposition(np.diag)
def diag(v: Array, k: Any = 0) -> Array:
    v = as_array(v)
    if v.ndim not in (1, 2):
        raise ValueError("Input must be 1- or 2-d.")
    return v.diagonal(k) if v.ndim == 2 else diagflat(v, k)


@register_decomposition(np.diagflat)
def diagflat(v: Array, k: Any = 0) -> Array:
    v = as_array(v).ravel()
    matrix = zeros((v.size + abs(k),) * 2, v.dtype)
    diagonal_view(matrix, k).assign(v)
    return matrix


@register_decomposition(np.fill_diagonal)
def fill_diagonal(a: Array, val: Any) -> None:
    a = as_array(a)
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.extents)) > 1):
        raise ValueError("the array must be a matrix, or have dimensions of equal length")
    shape = (minimum(*a.extents[:2]),)
    a.view_through(IndexMap(shape, index_of(shape) * a.ndim)).flat[:] = val
