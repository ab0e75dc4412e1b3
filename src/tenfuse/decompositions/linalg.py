"""The products, powers and norms of `np.linalg`. Its solves and factorisations are in `lapack`."""

import math
from functools import cache
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import (
    Array,
    as_array,
    cast,
    check,
    is_inexact,
    laid_out,
    memory_order,
)
from tenfuse.decompositions.contiguity import is_surely_packed
from tenfuse.decompositions.extents import as_axes, is_integer, static_size
from tenfuse.decompositions.factorisations import identity_like
from tenfuse.decompositions.lapack import solves, spectra
from tenfuse.decompositions.ranges import bounds
from tenfuse.decompositions.regions import branch, loop
from tenfuse.decompositions.registry import register_decomposition
from tenfuse.errors import UnsupportedError
from tenfuse.ir.dtypes import FLOAT64, INT64
from tenfuse.ir.estimates import estimate
from tenfuse.ir.sizes import product
from tenfuse.tracing.number import FakeNumber
from tenfuse.tracing.trace import current_trace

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
    if a.ndim < 2 or a.extents[-1] != a.extents[-2] or not is_integer(n):
        raise UnsupportedError("only a square matrix to a whole power is compiled")
    if not isinstance(count := static_size(n), int):
        return _power_by_loop(a, cast(n, INT64))
    if count == 0:
        return laid_out(identity_like(a), memory_order(a))
    return _power(a if count > 0 else solves.inv(a), abs(count))


def _power(a: Array, n: int) -> Array:
    if n == 1:
        return a
    square = _power(a @ a, n // 2)
    return square @ a if n % 2 else square


def _power_by_loop(a: Array, n: Array) -> Array:
    """Squares and multiplies. For an exponent of one, NumPy gives `a` itself."""
    if a.dtype.char not in "fdFD" or not is_surely_packed(a, "C"):
        raise UnsupportedError("this matrix is compiled only to a fixed power")
    base = a
    if bounds(n)[0] < 0:
        base, is_singular = branch(n < 0, lambda: solves.inverse(a), lambda: [a, as_array(False)])
        check(~is_singular, np.linalg.LinAlgError, solves.SINGULAR)

    def step(_: Any, result: Array, power: Array, bits: Array, is_first: Array) -> Any:
        is_set = bits % 2 == 1
        # A first factor is not multiplied by the identity, which would spread a NaN.
        (result,) = branch(is_set & ~is_first, lambda: [result @ power], lambda: [result])
        result = np.where(is_set & is_first, power, result)
        (power,) = branch(bits > 1, lambda: [power @ power], lambda: [power])
        return bits > 1, [result, power, bits // 2, is_first & ~is_set], []

    result = loop(step, [identity_like(a), base, abs(n), as_array(True)], None)[0][0]
    current_trace().may_share(result, a, is_same := FakeNumber((n == 1).value))
    current_trace().may_be(result, a, is_same)
    return result


@register_decomposition(np.linalg.multi_dot)
def multi_dot(arrays: Any) -> Array:
    """Multiplies in the order that takes the fewest multiplications, as NumPy does."""
    chain = [*map(as_array, arrays)]
    if len(chain) == 2:
        return np.dot(*chain)
    ranks = [x.ndim for x in chain]
    if len(chain) < 2 or {*ranks[1:-1]} != {2} or not {*ranks} <= {1, 2}:
        raise UnsupportedError("numpy.linalg.multi_dot of these arrays")
    lengths = [*(x.extents[0] if x.ndim == 2 else 1 for x in chain[:-1]), chain[-1].extents[0]]
    sizes = [*map(estimate, lengths), estimate(product(chain[-1].extents[1:]))]

    @cache
    def best(start: int, stop: int) -> tuple[float, int]:
        """The cost of `chain[start:stop]`, and where to cut it."""
        costs = (
            (best(start, k)[0] + best(k, stop)[0] + sizes[start] * sizes[k] * sizes[stop], k)
            for k in range(start + 1, stop)
        )
        return min(costs, default=(0, start))

    def multiplied(start: int, stop: int) -> Array:
        cut = best(start, stop)[1]
        return (
            chain[start] if cut == start else np.dot(multiplied(start, cut), multiplied(cut, stop))
        )

    return multiplied(0, len(chain))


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
    if len(axes) != 2 or ord not in (None, "fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf):
        raise UnsupportedError(f"numpy.linalg.norm with ord={ord!r} over {len(axes)} axes")
    if ord is None or ord == "fro":
        return vector_norm(x, axis=axes, keepdims=keepdims)
    if ord in (2, -2, "nuc"):
        values = spectra.svdvals(np.moveaxis(x, axes, (-2, -1)))
        result = (
            values.min(-1)
            if ord == -2
            else vector_norm(values, axis=-1, ord=1 if ord == "nuc" else math.inf)
        )
        return np.expand_dims(result, axes) if keepdims else result
    summed = (axes if axis is None else axis)[0 if abs(ord) == 1 else 1]
    sums = abs(x).sum(summed, keepdims=True)
    return vector_norm(sums, axis=axes, keepdims=keepdims, ord=math.inf if ord > 0 else -math.inf)


@register_decomposition(np.linalg.matrix_norm)
def matrix_norm(x: Array, /, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    return norm(x, ord, (-2, -1), keepdims)


def _inexact(x: Array) -> Array:
    x = as_array(x)
    return x if is_inexact(x.dtype) else cast(x, FLOAT64)
