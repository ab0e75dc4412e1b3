"""The parts of `np.linalg` that need no LAPACK. The rest are host calls."""

import math
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import Array, as_array, cast, is_inexact
from tenfuse.decompositions.extents import as_axes
from tenfuse.decompositions.registry import register_decomposition
from tenfuse.errors import UnsupportedError
from tenfuse.ir.dtypes import FLOAT64

register_decomposition(np.linalg.matmul)(lambda a, b, /: np.matmul(a, b))
register_decomposition(np.linalg.tensordot)(lambda a, b, /, *, axes=2: np.tensordot(a, b, axes))
register_decomposition(np.linalg.cross)(lambda a, b, /, *, axis=-1: np.cross(a, b, axis=axis))


@register_decomposition(np.linalg.vecdot)
def vecdot(a: Array, b: Array, /, *, axis: int = -1) -> Array:
    return np.vecdot(np.moveaxis(a, axis, -1), np.moveaxis(b, axis, -1))


@register_decomposition(np.linalg.outer)
def outer(a: Array, b: Array, /) -> Array:
    if np.ndim(a) != 1 or np.ndim(b) != 1:
        raise ValueError("Input arrays must be one-dimensional")
    return np.outer(a, b)


@register_decomposition(np.linalg.diagonal)
def diagonal(x: Array, /, *, offset: int = 0) -> Array:
    return np.diagonal(as_array(x), offset, -2, -1)


@register_decomposition(np.linalg.trace)
def trace(x: Array, /, *, offset: int = 0, dtype: Any = None) -> Array:
    return np.trace(as_array(x), offset, -2, -1, dtype)


@register_decomposition(np.linalg.matrix_power)
def matrix_power(a: Array, n: Any) -> Array:
    a = as_array(a)
    if a.ndim < 2 or a.extents[-1] != a.extents[-2] or type(n) is not int or n < 1:
        raise UnsupportedError("only a square matrix to a fixed, positive power is compiled")
    if n == 1:
        return a
    square = matrix_power(a @ a, n // 2)
    return square @ a if n % 2 else square


@register_decomposition(np.linalg.vector_norm)
def vector_norm(x: Array, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Array:
    x = _inexact(x)
    axes = as_axes(axis, x.ndim)
    if isinstance(ord, str):
        raise ValueError(f"Invalid norm order {ord!r} for vectors")
    if ord is None or ord == 2:
        squares = x.real**2 + x.imag**2 if x.dtype.kind == "c" else x * x
        return np.sqrt(squares.sum(axes, keepdims=keepdims))
    if ord == math.inf:
        return abs(x).max(axes, keepdims=keepdims, initial=0)
    if ord == -math.inf:
        return abs(x).min(axes, keepdims=keepdims)
    if ord == 0:
        return cast(x != 0, x.real.dtype).sum(axes, keepdims=keepdims)
    return (abs(x) ** ord).sum(axes, keepdims=keepdims) ** (1 / ord)


@register_decomposition(np.linalg.norm)
def norm(x: Array, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    x = _inexact(x)
    axes = as_axes(axis, x.ndim)
    if len(axes) == 1 or (ord is None and axis is None):
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) != 2 or ord not in (None, "fro", 1, -1, math.inf, -math.inf):
        raise UnsupportedError(f"numpy.linalg.norm with ord={ord!r} over {len(axes)} axes")
    if ord is None or ord == "fro":
        return vector_norm(x, axis=axes, keepdims=keepdims)
    summed = (axes if axis is None else axis)[0 if abs(ord) == 1 else 1]
    sums = abs(x).sum(summed, keepdims=True)
    return vector_norm(sums, axis=axes, keepdims=keepdims, ord=math.inf if ord > 0 else -math.inf)


@register_decomposition(np.linalg.matrix_norm)
def matrix_norm(x: Array, /, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    return norm(x, ord, (-2, -1), keepdims)


def _inexact(x: Array) -> Array:
    x = as_array(x)
    return x if is_inexact(x.dtype) else cast(x, FLOAT64)
