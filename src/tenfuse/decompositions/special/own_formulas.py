"""Formulas for the distributions whose own, in SciPy, do not suit fake arrays or derivatives."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import Array, cast
from tenfuse.decompositions.series import exp_ratio, log_ratio
from tenfuse.decompositions.special.quadrature import falling_rule
from tenfuse.decompositions.special.slopes.probabilities import chi_square_log_density
from tenfuse.decompositions.special.slopes.tables import sc
from tenfuse.ir.dtypes import FLOAT64

_LOG_ROOT_TAU = math.log(math.tau) / 2


def _log_normal_mass(a: Array, b: Array) -> Array:
    """Of the standard normal distribution between the two, worked out in its lower half."""
    low, high = np.where(a > 0, -b, a), np.where(a > 0, -a, b)
    tail = sc.log_ndtr(high) + np.log(-np.expm1(sc.log_ndtr(low) - sc.log_ndtr(high)))
    return np.where(high <= 0, tail, np.log1p(-sc.ndtr(low) - sc.ndtr(-high)))


def _truncated_log_cdf(x: Array, a: Array, b: Array) -> Array:
    below, above = (_log_normal_mass(*ends) - _log_normal_mass(a, b) for ends in ((a, x), (x, b)))
    return np.where(below > -0.1, np.log1p(-np.exp(above)), below)


def _truncated_quantile(q: Array, a: Array, b: Array) -> Array:
    """It is measured from the nearer tail, whose mass keeps its digits."""
    mass = _log_normal_mass(a, b)
    below = np.logaddexp(sc.log_ndtr(a), np.log(q) + mass)
    above = np.logaddexp(sc.log_ndtr(-b), np.log1p(-q) + mass)
    distance = sc.ndtri_exp(np.where(below < above, below, above))
    return np.where(below < above, distance, -distance)


def _skewed_cdf(x: Array, a: Array) -> Array:
    """In the short tail the two terms would cancel, so the rest of Owen's integral serves."""
    nodes, weights = falling_rule(a * x * x + 2 * a / (1 + a * a), x * x)
    square = 1 + (a[..., None] + nodes) ** 2
    rest = (np.exp(-0.5 * (x * x)[..., None] * square) / square * weights).sum(-1) / math.pi
    return np.where((a > 0) & (a * x < -2), rest, sc.ndtr(x) - 2 * sc.owens_t(x, a))


def _extreme_log_density(x: Array, c: Array) -> Array:
    logarithm = -x * log_ratio(-c * x)
    return (1 - c) * logarithm - np.exp(logarithm)


def _extreme_quantile(gumbel: Array, c: Array) -> Array:
    return gumbel * exp_ratio(-c * gumbel)


def _generalised_normal_cdf(x: Array, power: Array) -> Array:
    tail = sc.gammaincc(1 / power, abs(x) ** power) / 2
    return np.where(x == 0, x * power * sc.rgamma(1 / power) / 2, np.where(x < 0, tail, -tail))


def _generalised_normal_quantile(q: Array, power: Array) -> Array:
    size = sc.gammainccinv(1 / power, 2 * np.where(q < 0.5, q, 1 - q)) ** (1 / power)
    centre = (2 * q - 1) * sc.gamma(1 + 1 / power)
    return np.where(q == 0.5, centre, np.where(q < 0.5, -size, size))


# SciPy's select by masks, or integrate. These take their places.
REPLACEMENTS: dict[str, Callable[..., Array]] = {
    "truncnorm._logpdf": lambda x, a, b: -x * x / 2 - _LOG_ROOT_TAU - _log_normal_mass(a, b),
    "truncnorm._logcdf": _truncated_log_cdf,
    "truncnorm._logsf": lambda x, a, b: _truncated_log_cdf(-x, -b, -a),
    "truncnorm._ppf": _truncated_quantile,
    "truncnorm._isf": lambda q, a, b: -_truncated_quantile(q, -b, -a),
    "skewnorm._cdf": _skewed_cdf,
}
# SciPy's treat one point apart, where they would have the wrong slopes. These give derivatives
# alone, so they may be off by a constant.
SMOOTH_FORMS: dict[str, Callable[..., Array]] = {
    "logistic._logpdf": lambda x: sc.log_expit(x) + sc.log_expit(-x),
    "skewnorm._pdf": lambda x, a: 2 * np.exp(-x * x / 2 - _LOG_ROOT_TAU) * sc.ndtr(a * x),
    "skewnorm._logpdf": lambda x, a: sc.log_ndtr(a * x) - x * x / 2,
    "genpareto._logpdf": lambda x, c: -(c + 1) * x * log_ratio(c * x),
    "genpareto._logsf": lambda x, c: -x * log_ratio(c * x),
    "genextreme._loglogcdf": lambda x, c: -x * log_ratio(-c * x),
    "genextreme._logpdf": _extreme_log_density,
    "genextreme._ppf": lambda q, c: _extreme_quantile(-np.log(-np.log(q)), c),
    "genextreme._isf": lambda q, c: _extreme_quantile(-np.log(-np.log1p(-q)), c),
    "gennorm._cdf": _generalised_normal_cdf,
    "gennorm._ppf": _generalised_normal_quantile,
    "genlogistic._logpdf": lambda x, c: np.log(c) + c * sc.log_expit(x) + sc.log_expit(-x),
    "ncx2._logpdf": chi_square_log_density,
    "ncx2._pdf": lambda *given: np.exp(chi_square_log_density(*given)),
    "ncx2._cdf": lambda *given: sc.chndtr(*given),
    "ncx2._sf": lambda *given: -sc.chndtr(*given),
}


def on_floats(formula: Callable[..., Array], *operands: Any) -> Array:
    return formula(*(cast(x, FLOAT64) for x in operands))
