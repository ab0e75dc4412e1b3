"""The ufuncs of `scipy.special` that fuse, on real numbers. The others call SciPy's inner loops."""

import math
import sys
from collections.abc import Callable
from functools import partial

import numpy as np

from tenfuse.decompositions.basics import Array, apply, cast
from tenfuse.decompositions.inner_loops import inner_loop
from tenfuse.decompositions.registry import register_decomposition
from tenfuse.decompositions.slopes import pinned_if_infinite
from tenfuse.decompositions.special import bessel, error_functions, gamma_functions
from tenfuse.decompositions.special.slopes.tables import differentiable
from tenfuse.decompositions.special.steps import size_of
from tenfuse.ir.dtypes import FLOAT64
from tenfuse.tracing.dispatch import ANY_SCIPY_UFUNC


def _as_scipy_has(name: str, values: Array, *, where: Array, at: float) -> Array:
    """`values`, but SciPy's own at a point where its releases differ."""
    return np.where(where, float(getattr(sys.modules["scipy.special"], name)(at)), values)


def _gamma(x: Array) -> Array:
    values = gamma_functions.gamma(x)
    values = _as_scipy_has("gamma", values, where=(x < 0) & (np.rint(x) == x), at=-1.0)
    return _as_scipy_has("gamma", values, where=x == -math.inf, at=-math.inf)


def _gammaln(x: Array) -> Array:
    return np.where(x == -math.inf, x, gamma_functions.lgamma(x))


def _expit(x: Array) -> Array:
    """Where the exponential overflows, so would its tangent."""
    return 1 / (1 + pinned_if_infinite(np.exp(-pinned_if_infinite(x))))


def _logit(p: Array) -> Array:
    """Near a half the odds are near 1, so their excess over 1 is computed in their place."""
    return np.where(p < 0.25, np.log(p / (1 - p)), np.log1p((2 * p - 1) / (1 - p)))


def _log_expit(x: Array) -> Array:
    return np.where(x < 0, x, -0.0) - np.log1p(np.exp(-size_of(x)))


def _weighted(logarithm: np.ufunc, x: Array, y: Array) -> Array:
    """`x * logarithm(y)`, but zero where `x` is. It keeps its slope there if it has one."""
    factor = logarithm(y)
    product = x * factor
    is_void = (x == 0) & (y == y)
    return np.where(is_void, np.where(np.isfinite(factor), product + 0.0, 0), product)


def _entr(x: Array) -> Array:
    return np.where(x == 0, 0, np.where(x < 0, -math.inf, -x * np.log(x)))


def _divergence(x: Array, y: Array, usual: Array, at_zero: Array | float) -> Array:
    edge = np.where((x == 0) & (y >= 0), at_zero, math.inf)
    return np.where((x > 0) & (y > 0), usual, np.where(np.isnan(x) | np.isnan(y), math.nan, edge))


def _rel_entr(x: Array, y: Array) -> Array:
    """The ratio may be too near 1 for its logarithm, or out of range."""
    ratio = x / y
    is_normal = (ratio > sys.float_info.min) & (ratio < math.inf)
    far = np.log(np.where(is_normal, ratio, x)) - np.where(is_normal, 0, np.log(y))
    return _divergence(x, y, x * np.where(abs(ratio - 1.25) < 0.75, np.log1p((x - y) / y), far), 0)


def _kl_div(x: Array, y: Array) -> Array:
    return _divergence(x, y, x * np.log(x / y) - x + y, y)


@register_decomposition(ANY_SCIPY_UFUNC)
def _by_inner_loop(ufunc: np.ufunc, *operands: Array) -> Array | tuple[Array, ...]:
    operands = tuple(map(pinned_if_infinite, operands))
    results = differentiable(ufunc.__name__, inner_loop(ufunc, *operands), operands)
    return results[0] if ufunc.nout == 1 else tuple(results)


def _computed(name: str, *operands: Array) -> Array:
    if any(x.dtype.kind == "c" for x in operands):
        return _by_inner_loop(getattr(sys.modules["scipy.special"], name), *operands)
    if name in _DIRECT:
        return _DIRECT[name](*operands)
    operands = tuple(pinned_if_infinite(cast(x, FLOAT64)) for x in operands)
    return differentiable(name, [_WIDENED[name](*operands)], operands)[0]


# These are accurate in their operands' own precision.
_DIRECT: dict[str, Callable[..., Array]] = {
    **{name: partial(apply, name) for name in ("expm1", "log1p", "exp2", "cbrt")},
    "erf": lambda x: apply("erf", pinned_if_infinite(x)),
    "erfc": lambda x: apply("erfc", pinned_if_infinite(x)),
    "expit": _expit,
    "logit": _logit,
    "log_expit": _log_expit,
    "xlogy": partial(_weighted, np.log),
    "xlog1py": partial(_weighted, np.log1p),
    "entr": _entr,
}
_WIDENED: dict[str, Callable[..., Array]] = {
    "erfcx": error_functions.erfcx,
    "erfinv": error_functions.erfinv,
    "erfcinv": error_functions.erfcinv,
    "ndtr": error_functions.ndtr,
    "log_ndtr": error_functions.log_ndtr,
    "ndtri": error_functions.ndtri,
    "gamma": _gamma,
    "gammaln": _gammaln,
    "psi": gamma_functions.digamma,
    "betaln": gamma_functions.log_beta,
    "rel_entr": _rel_entr,
    "kl_div": _kl_div,
}
for _order in (0, 1):
    _WIDENED |= {
        f"i{_order}": partial(bessel.i, _order),
        f"i{_order}e": partial(bessel.scaled_i, _order),
        f"j{_order}": partial(bessel.j, _order),
        f"y{_order}": partial(bessel.y, _order),
        f"k{_order}": partial(bessel.k, _order),
        f"k{_order}e": partial(bessel.scaled_k, _order),
    }
for _name in _DIRECT | _WIDENED:
    register_decomposition(f"scipy.special.{_name}")(partial(_computed, _name))
