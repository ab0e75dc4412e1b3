"""The scaled and inverse error functions, and the normal distribution's."""

import math

import numpy as np

from tenfuse.decompositions.basics import Array, apply
from tenfuse.decompositions.special.steps import exp_of_square, fma, polynomial, rational, size_of
from tenfuse.ops.approximations import ERFCINV, ERFCX, ERFINV

_ROOT_HALF, _ROOT_HALF_REST = math.sqrt(0.5), -4.833646656726457e-17


def scaled_tail(x: Array) -> Array:
    """`erfcx` from zero up. The fit is constant long before its powers overflow."""
    ratio = rational(np.minimum(x, 2.0**60), ERFCX)
    return 0.5 / fma(0.5 * x, ratio, 0.5)


def erfcx(x: Array) -> Array:
    tail = scaled_tail(size_of(x))
    return np.where(x < 0, 2 * exp_of_square(x, 1) - tail, tail)


def ndtr(x: Array) -> Array:
    """Far down the tail `erfc` magnifies the rounding of its argument, so that is made up for."""
    t = x * _ROOT_HALF
    lost = fma(x, _ROOT_HALF_REST, fma(x, _ROOT_HALF, -t))
    return apply("erfc", -t) * np.where((t < -1) & (t > -30), fma(-t, lost, 0.5), 0.5)


def log_ndtr(x: Array) -> Array:
    scaled = 0.5 * scaled_tail(size_of(x) * _ROOT_HALF)
    lower = fma(-0.5 * x, x, np.log(scaled))
    return np.where(x < 0, lower, np.log1p(-scaled * exp_of_square(x, -0.5)))


def _inverse_erf(y: Array, rest: Array) -> Array:
    """For `rest = 1 - abs(y)`, which may be known more precisely than `y`."""
    is_central, root = rest >= 0.25, np.sqrt(-np.log(rest))
    v, w = fma(-y, y, 9 / 16), root - 1
    top, bottom = (
        np.where(is_central, polynomial(v, central), polynomial(w, tail))
        for central, tail in zip(ERFINV, ERFCINV)
    )
    ratio = top / bottom
    size = np.where(rest == 0, math.inf, root - ratio)
    return np.where(is_central, y * ratio, np.copysign(size, y))


def erfinv(y: Array) -> Array:
    return _inverse_erf(y, 1 - abs(y))


def erfcinv(y: Array) -> Array:
    return _inverse_erf(1 - y, np.minimum(y, 2 - y))


def ndtri(p: Array) -> Array:
    return _inverse_erf(2 * p - 1, 2 * np.minimum(p, 1 - p)) * math.sqrt(2)
