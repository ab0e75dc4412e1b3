"""Slopes of the modified Bessel functions along their orders, as means over a fixed set of points.

A fixed set needs no loop, so it is vector code, and it may be differentiated again.
"""

import math

import numpy as np

from tenfuse.decompositions.basics import Array, as_array
from tenfuse.decompositions.slopes import constant, mul_no_nan
from tenfuse.decompositions.special.slopes.tables import sc

_DEPTH = 34  # The points cover the weights down to `exp(-_DEPTH)` of the largest.
_K_POINTS, _I_POINTS = 96, 64
_WIDEST_STEP = 0.8  # The trapezoidal rule's error is about `exp(-pi ** 2 / step)`.


def log_k_slope(order: Array, x: Array) -> Array:
    """K is the integral of `cosh(order * t) * exp(-x * cosh(t))` from zero up."""
    sign = np.where(order < 0, -1.0, 1.0)
    v, x = (sign * order)[..., None], x[..., None]
    peak, first, last = _k_range(constant(v), constant(x))
    step = (last - first) / _K_POINTS
    t = first + step * as_array(np.arange(_K_POINTS) + 0.5)
    # From the peak, the rise of `cosh` is a product, which keeps its digits for a large `x`.
    away = np.expm1(t - peak)
    rise = 0.5 * away * (np.exp(peak) - np.exp(-peak) / (1 + away))
    weights, mirrored = np.exp(v * (t - peak) - x * rise), np.expm1(-2 * v * t)
    mean = (weights * t * -mirrored).sum(-1) / (weights * (2 + mirrored)).sum(-1)
    return sign * np.where(step[..., 0] <= _WIDEST_STEP, mean, math.nan)


def _k_range(v: Array, x: Array) -> tuple[Array, Array, Array]:
    """Where `v * t - x * cosh(t)` peaks, and bounds on where it is within `_DEPTH` of that."""
    peak, curvature = np.arcsinh(v / x), np.hypot(v, x)
    rest = x * x / (curvature + v)
    # At a distance `d` below the peak, the fall is `rest * (cosh(d) - 1) + v * (d + expm1(-d))`.
    below = np.minimum(np.arccosh(1 + _DEPTH / rest), _DEPTH / v + np.sqrt(2 * _DEPTH / v))
    return peak, np.maximum(peak - below, 0), peak + np.arccosh(1 + _DEPTH / curvature)


def log_i_slope(order: Array, x: Array) -> Array:
    """From the power series, whose terms are positive for an order above -1. Below, it is NaN.

    Where many terms matter they vary smoothly, and so every few of them give the same mean.
    """
    v, log_half = order[..., None], np.log(x / 2)[..., None]
    fixed_v, fixed_x = constant(v), constant(x)[..., None]
    radius = np.hypot(fixed_v, fixed_x)
    peak, spread = (radius - fixed_v) / 2, np.where(fixed_x > 0, fixed_x / np.sqrt(4 * radius), 0)
    stride = np.maximum(np.floor(spread / 2), 1)
    first = np.maximum(np.floor(peak - stride * (_I_POINTS // 2 - 2)), 0)
    k = first + stride * as_array(np.arange(_I_POINTS, dtype=float))
    logarithms = mul_no_nan(2 * k, log_half) - sc.gammaln(k + 1) - sc.gammaln(k + v + 1)
    weights = np.exp(logarithms - constant(logarithms.max(-1, keepdims=True)))
    mean = (weights * (log_half - sc.psi(k + v + 1))).sum(-1) / weights.sum(-1)
    is_flat = (x == 0) & (order > 0)
    return np.where(is_flat, 0, np.where(order > -1, mean, math.nan))
