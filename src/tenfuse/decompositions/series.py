"""Quotients with a removable singularity at zero. A power series keeps every derivative there."""

import math
from collections.abc import Sequence

import numpy as np

from tenfuse.decompositions.basics import Array

_TERMS = range(16)  # Within the radii below, later terms are under a rounding error.


def power_series(x: Array, coefficients: Sequence[Array | float]) -> Array:
    """The constant term comes first. `x` may be complex."""
    total = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def exp_ratio(x: Array) -> Array:
    """`expm1(x) / x`."""
    near = power_series(x, [1 / math.factorial(k + 1) for k in _TERMS])
    return np.where(abs(x) < 0.5, near, np.expm1(x) / x)


def exp_ratio_slope(x: Array) -> Array:
    near = power_series(x, [(k + 1) / math.factorial(k + 2) for k in _TERMS])
    return np.where(abs(x) < 0.5, near, (np.exp(x) * (1 - 1 / x) + 1 / x) / x)


def log_ratio(x: Array) -> Array:
    """`log1p(x) / x`."""
    near = power_series(-x, [1 / (k + 1) for k in _TERMS])
    return np.where(abs(x) < 0.05, near, np.log1p(x) / x)


def sine_ratio(x: Array, is_hyperbolic: bool = False) -> Array:
    """`sin(x) / x`, or `sinh(x) / x`."""
    square = x * x if is_hyperbolic else -(x * x)
    near = power_series(square, [1 / math.factorial(2 * k + 1) for k in _TERMS[:8]])
    return np.where(abs(x) < 0.5, near, (np.sinh(x) if is_hyperbolic else np.sin(x)) / x)


def bessel_ratio(x: Array, value: Array, is_modified: bool) -> Array:
    """`value / x`, for the `value` of J1 or I1 at `x`."""
    square = x * x * (0.25 if is_modified else -0.25)
    terms = [0.5 / (math.factorial(k) * math.factorial(k + 1)) for k in _TERMS[:8]]
    return np.where(abs(x) < 0.5, power_series(square, terms), value / x)
