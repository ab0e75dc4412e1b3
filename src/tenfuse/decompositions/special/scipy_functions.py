"""The functions that `scipy.special` writes in Python, over NumPy and its own ufuncs."""

import math
import sys
from functools import partial
from typing import Any

import numpy as np

from tenfuse.decompositions import integers
from tenfuse.decompositions.basics import (
    Array,
    as_array,
    cast,
    check,
    holds_fakes,
    python_type,
    scalar_if_0d,
)
from tenfuse.decompositions.extents import require, stretch_all
from tenfuse.decompositions.registry import register_decomposition
from tenfuse.decompositions.slopes import constant, mul_no_nan
from tenfuse.errors import UnsupportedError
from tenfuse.ir.dtypes import FLOAT32, FLOAT64, INT64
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
    counted = np.where(weights[0] == 0, -math.inf, a) if weights else a
    shift = constant(_finite_maximum(counted, axis, initial=-math.inf))
    is_largest = counted == shift
    heads = cast(is_largest, dtype)
    tails = np.exp(a - shift) - heads  # The largest keep their slopes.
    if weights:
        heads = np.where(is_largest, weights[0], 0)
        tails = np.where(np.isinf(heads), 0, mul_no_nan(weights[0], tails))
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
    terms = np.exp(x - constant(x.max(axis, keepdims=True)))
    return terms / terms.sum(axis, keepdims=True)


@register_decomposition("scipy.special.log_softmax")
def log_softmax(x: Any, axis: Any = None) -> Array:
    shifted = _real(x) - constant(_finite_maximum(_real(x), axis))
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


@register_decomposition("scipy.special.multigammaln")
def multigammaln(a: Any, d: Any) -> Array:
    a, d = _real(a), _fixed_count(d)
    check(~(a <= 0.5 * (d - 1)), ValueError, "condition a > 0.5 * (d-1) not met")
    terms = np.stack([_scipy().gammaln(a - j / 2) for j in range(d)])
    return np.float64(d * (d - 1) * 0.25 * math.log(math.pi)) + terms.sum(0)


@register_decomposition("scipy.special.assoc_laguerre")
def assoc_laguerre(x: Any, n: Any, k: Any = 0.0) -> Array:
    return call(_scipy().eval_genlaguerre, n, k, x)


@register_decomposition("scipy.special.lambertw")
def lambertw(z: Any, k: Any = 0, tol: Any = 1e-8) -> Array:
    return call(_scipy()._ufuncs._lambertw, z, cast(_real(k), np.dtype("long")), tol)


def _fixed_count(n: Any) -> int:
    if not isinstance(n, int | np.integer) or n < 0:
        raise UnsupportedError("this function of scipy.special takes a fixed count here")
    return int(n)


def _bessel_derivative(name: str, sign: int, v: Any, z: Any, n: Any = 1) -> Array:
    """A binomial sum over the orders from `v - n` to `v + n`, whose terms take turns by `sign`."""
    n, function = _fixed_count(n), getattr(_scipy(), name)
    if not n:
        return call(function, v, z)
    total = call(function, (lowest := _real(v) - n), z)
    for k in range(1, n + 1):
        total = total + float(sign**k * math.comb(n, k)) * call(function, lowest + 2 * k, z)
    return total / (-2.0 if name == "kv" else 2.0) ** n


def _spherical_bessel(kind: str, n: Any, z: Any, derivative: Any = False) -> Array:
    if type(derivative) not in (bool, int):
        raise UnsupportedError("a spherical Bessel function takes a fixed `derivative`")
    ufunc = getattr(_scipy()._ufuncs, f"_spherical_{kind}n{'_d' if derivative else ''}")
    order, z = cast(_real(n), np.dtype("long")), as_array(z)
    # Later releases reflect a negative argument, and give the result its dtype.
    reflects = hasattr(_scipy().spherical_jn, "__wrapped__")
    if z.dtype.kind == "c" or not reflects:
        return call(ufunc, order, z)
    if z.dtype != FLOAT64 or _real(n).dtype.kind == "f":
        raise UnsupportedError("a spherical Bessel function takes an integer and a float64 here")
    if kind == "k":
        check(~(z < 0), UnsupportedError, "spherical_kn of a negative number")
        return call(ufunc, order, z)
    values = call(ufunc, order, np.where(z < 0, -z, z))
    is_odd = (order + ((kind == "y") + bool(derivative))) % 2 == 1
    return scalar_if_0d(np.where((z < 0) & is_odd, -values, values))


_SUMMED = {"jvp": "jv", "yvp": "yv", "h1vp": "hankel1", "h2vp": "hankel2", "ivp": "iv", "kvp": "kv"}
for _name, _summed in _SUMMED.items():
    _sign = 1 if _summed in ("iv", "kv") else -1
    register_decomposition(f"scipy.special.{_name}")(partial(_bessel_derivative, _summed, _sign))
for _kind in "jyik":
    register_decomposition(f"scipy.special.spherical_{_kind}n")(partial(_spherical_bessel, _kind))
