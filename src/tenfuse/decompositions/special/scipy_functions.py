"""The functions that `scipy.special` writes in Python, over NumPy and its own ufuncs."""

import math
import sys
from typing import Any

import numpy as np

from tenfuse.decompositions import integers
from tenfuse.decompositions.basics import (
    Array,
    as_array,
    cast,
    holds_fakes,
    primitive,
    python_type,
    scalar_if_0d,
)
from tenfuse.decompositions.extents import require, stretch_all
from tenfuse.decompositions.registry import register_decomposition
from tenfuse.errors import UnsupportedError
from tenfuse.ir.dtypes import FLOAT32, FLOAT64, INT64
from tenfuse.ops import StopGradient
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.dispatch import call


def _scipy() -> Any:
    """The module, which a program has imported if it calls any of these."""
    return sys.modules["scipy.special"]


def _real(x: Any) -> Array:
    x = as_array(x)
    if x.dtype.kind not in "iuf":
        raise UnsupportedError(f"this function of scipy.special is not supported on {x.dtype}")
    return x


def _finite_maximum(x: Array, axis: Any, **keywords: Any) -> Array:
    largest = x.max(axis, keepdims=True, **keywords)
    return np.where(np.isfinite(largest), largest, 0)


@register_decomposition("scipy.special.logsumexp")
def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    """The largest terms are summed apart, so that the others are not lost beside them."""
    given = [x for x in (a, b) if x is not None]
    dtype = np.result_type(*(_real(x).dtype for x in given if not python_type(x)), 1.0)
    if dtype not in (FLOAT32, FLOAT64) or not all(_real(x).dtype.kind in "if" for x in given):
        raise UnsupportedError(f"scipy.special.logsumexp is not supported on {dtype}")
    a, *weights = map(np.atleast_1d, stretch_all([cast(x, dtype) for x in given]))
    if return_sign or a.ndim > 1 or 0 in a.extents:  # SciPy's releases differ here.
        require(a.size > 0, UnsupportedError, "scipy.special.logsumexp of no elements")
    if weights:
        a = np.where(weights[0] == 0, -math.inf, a)
    shift = primitive(StopGradient(), _finite_maximum(a, axis, initial=-math.inf))
    is_largest = a == shift
    heads = cast(is_largest, dtype)
    tails = np.exp(a - shift) - heads  # The largest keep their slopes.
    if weights:
        heads = np.where(is_largest, weights[0], 0)
        tails = np.where(np.isinf(heads), 0, tails * weights[0])
    head, tail = (x.sum(axis, keepdims=True) for x in (heads, tails))
    total = head + tail
    is_apart = abs(tail) < abs(head)
    size = np.log(abs(np.where(is_apart, head, total)))
    result = size + np.log1p(np.where(is_apart, tail / head, 0)) + shift

    def shaped(x: Array) -> Array:
        return scalar_if_0d(x if keepdims else np.squeeze(x, axis))

    if return_sign:
        return shaped(result), shaped(np.sign(total))
    return shaped(np.where(total < 0, math.nan, result) if weights else result)


@register_decomposition("scipy.special.softmax")
def softmax(x: Any, axis: Any = None) -> Array:
    x = _real(x)
    terms = np.exp(x - x.max(axis, keepdims=True))
    return terms / terms.sum(axis, keepdims=True)


@register_decomposition("scipy.special.log_softmax")
def log_softmax(x: Any, axis: Any = None) -> Array:
    shifted = _real(x) - _finite_maximum(_real(x), axis)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


@register_decomposition("scipy.special.softplus")
def softplus(x: Any) -> Array:
    return call(np.logaddexp, 0, x)


def _counted(n: Array, k: Array, values: Array) -> Array:
    """The ways to choose `k` of `n`, which are none outside the range."""
    if not values.ndim and values.dtype != FLOAT64:
        raise UnsupportedError("the dtype of this count would depend on its value")
    return scalar_if_0d(np.where((k <= n) & (n >= 0) & (k >= 0), values, 0))


def _exactly(name: str, *numbers: Any) -> Any:
    """Python's own count, but zero for a negative argument."""
    if not holds_fakes(numbers):
        return getattr(_scipy(), name)(*numbers, exact=True)
    if any(python_type(x) is not int for x in numbers):
        raise UnsupportedError(f"scipy.special.{name} with exact=True takes Python ints here")
    count = getattr(integers, name)(*(x * (x >= 0) for x in numbers))
    return math.prod((x >= 0 for x in numbers), start=count)


@register_decomposition("scipy.special.comb")
def comb(N: Any, k: Any, *, exact: bool = False) -> Any:
    if exact:
        return _exactly("comb", N, k)
    n, k = _real(N), _real(k)
    return _counted(n, k, _scipy().binom(n, k))


@register_decomposition("scipy.special.perm")
def perm(N: Any, k: Any, exact: bool = False) -> Any:
    if exact:
        return _exactly("perm", N, k)
    n, k = _real(N), _real(k)
    return _counted(n, k, _scipy().poch(n - k + 1, k))


@register_decomposition("scipy.special.factorial")
def factorial(n: Any, exact: bool = False) -> Any:
    if exact:
        return _exactly("factorial", n)
    is_array, n = type(n) in (FakeArray, np.ndarray, list, tuple), _real(n)
    if not (is_array or n.dtype in (INT64, FLOAT64)):
        raise UnsupportedError("the dtype of this factorial would depend on its value")
    require(n.size > 0, UnsupportedError, "scipy.special.factorial of no elements")
    result = FakeArray.holding(cast(np.where(n < 0, 0, _scipy().gamma(n + 1)), FLOAT64).value)
    return result if is_array else result[()]


@register_decomposition("scipy.special.zeta")
def zeta(x: Any, q: Any = None) -> Array:
    ufuncs = _scipy()._ufuncs
    return call(ufuncs._riemann_zeta, x) if q is None else call(ufuncs._zeta, x, q)


@register_decomposition("scipy.special.polygamma")
def polygamma(n: Any, x: Any) -> Array:
    n, x = _real(n), _real(x)
    higher = (-1.0) ** (n + 1) * _scipy().gamma(n + 1.0) * zeta(n + 1, x)
    return np.where(n == 0, _scipy().psi(x), higher)
