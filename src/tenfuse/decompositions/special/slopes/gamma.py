"""Slopes of the gamma function and its kin, and of the zeta functions."""

import math
from functools import cache, partial

import numpy as np

from tenfuse.decompositions.basics import Array
from tenfuse.decompositions.series import power_series
from tenfuse.decompositions.slopes import Slope, with_slopes, zero
from tenfuse.decompositions.special.gamma_functions import bernoulli
from tenfuse.decompositions.special.slopes.tables import COMPLEX, REAL, add_holomorphic, sc

_FAR = 1000  # From here on, three terms of digamma's asymptotic series reach full precision.
_ZETA_TERMS = 10  # These are summed one by one, and as many corrections follow.


@cache
def _polygamma(n: int) -> Slope:
    """Digamma's derivative number `n`: a zeta function, and a reflection below zero."""
    orders = range(2, 2 * _ZETA_TERMS + 1, 2)
    corrections = [float(bernoulli(k) * math.comb(k + n - 1, n) / k) for k in orders]
    cotangents = np.polynomial.Polynomial([0, math.pi])  # Digamma's own reflection.
    for _ in range(n):
        cotangents = cotangents.deriv() * [-math.pi, 0, -math.pi]

    def slope(z: Array, x: Array) -> Array:
        q = np.where(x < 0, 1 - x, x)
        inverse = 1 / (q + _ZETA_TERMS)
        total = 1 / n + inverse * (0.5 + inverse * power_series(inverse * inverse, corrections))
        total = total * inverse**n
        for k in reversed(range(_ZETA_TERMS)):
            total = total + (1 / (q + k)) ** (n + 1)
        total = total * float(math.factorial(n))
        wave = power_series(1 / np.tan(math.pi * (x - np.rint(x))), cotangents.coef.tolist())
        value = np.where(x < 0, -total - wave, (-1) ** (n + 1) * total)
        return with_slopes("scipy.special.polygamma", value, [x], [_polygamma(n + 1)])

    return slope


def digamma_rise(x: Array, step: Array) -> Array:
    """`digamma(x + step) - digamma(x)`. Far out, the logarithms cancel before any rounding."""
    y = x + step
    inverse_gap = step / x / y
    far = np.log1p(step / x) + inverse_gap * (0.5 + (1 / x + 1 / y) / 12)
    return np.where((x > _FAR) & (y > _FAR), far, sc.psi(y) - sc.psi(x))


def _reciprocal_gamma(z: Array, x: Array) -> Array:
    """By reflection, it is smooth through the poles of the gamma function."""
    whole = np.rint(x)
    angle, sign = math.pi * (x - whole), 1 - 2 * (whole % 2)
    wave = np.cos(angle) - sc.psi(1 - x) * np.sin(angle) / math.pi
    return np.where(x < 0.5, sign * sc.gamma(1 - x) * wave, -z * sc.psi(x))


def _binomial(is_along_n: bool, z: Array, n: Array, k: Array) -> Array:
    """Where `k` or `n - k` exceeds `n`, it is a sine times a beta function, and so has zeros."""
    is_mirrored = k < n - k
    j = np.where(is_mirrored, n - k, k)
    wave = -sc.beta(n + 1, j - n) * np.cos(math.pi * (j - n))
    along_j = -wave - z * digamma_rise(j - n, n + 1)
    if is_along_n:
        usual = z * digamma_rise(n - k + 1, k)
        beyond = wave + z * (sc.psi(n + 1) - sc.psi(j - n)) + np.where(is_mirrored, along_j, 0)
    else:
        usual = z * (sc.psi(n - k + 1) - sc.psi(k + 1))
        beyond = np.where(is_mirrored, -along_j, along_j)
    return np.where((n > -1) & (j - n > 0.5), beyond, usual)


def _pochhammer(z: Array, x: Array, m: Array) -> Array:
    """Along `x`. At a pole of its gamma function, the value is zero or two poles cancel."""
    through_zero = z * sc.psi(x + m) + sc.gamma(x + m) * _reciprocal_gamma(sc.rgamma(x), x)
    at_pole = np.where(x + m > 0, through_zero, -z * digamma_rise(1 - x - m, m))
    is_pole = (x <= 0) & (x == np.rint(x)) & ((x + m > 0) | (m == np.rint(m)))
    return np.where(is_pole, at_pole, z * digamma_rise(x, m))


def _zeta_along_s(s: Array, q: Array | float) -> Array:
    """The derivative of each term of Euler and Maclaurin's formula."""
    total = sum(np.log(q + k) * (q + k) ** -s for k in range(_ZETA_TERMS))
    far = q + _ZETA_TERMS
    tail, tail_slope = far / (s - 1) + 0.5, -far / (s - 1) ** 2
    rising, rising_slope = s / far, 1 / far
    for n in range(2, 2 * _ZETA_TERMS + 1, 2):
        weight = float(bernoulli(n) / math.factorial(n))
        tail, tail_slope = tail + weight * rising, tail_slope + weight * rising_slope
        factor, factor_slope = (s + (n - 1)) * (s + n), 2 * s + (2 * n - 1)
        rising_slope = (rising_slope * factor + rising * factor_slope) / (far * far)
        rising = rising * factor / (far * far)
    return far**-s * (tail_slope - np.log(far) * tail) - total


def _riemann(z: Array, s: Array) -> Array:
    """Below -1 the terms would cancel, so the functional equation serves there."""
    is_reflected = s < -1
    t = np.where(is_reflected, 1 - s, s)
    direct, value, angle = _zeta_along_s(t, 1.0), sc._riemann_zeta(t), s * (math.pi / 2)
    along_sine = (math.log(math.tau) - sc.psi(t)) * value - direct
    wave = np.sin(angle) * along_sine + math.pi / 2 * np.cos(angle) * value
    return np.where(is_reflected, 2 * np.exp(sc.gammaln(t) - t * math.log(math.tau)) * wave, direct)


add_holomorphic({"gamma": [lambda z, x: z * sc.psi(x)], "loggamma": [lambda z, x: sc.psi(x)]})
COMPLEX["rgamma"] = [lambda z, x: -z * sc.psi(x)]
REAL |= {
    "gammaln": REAL["loggamma"],
    "psi": [_polygamma(1)],
    "gammasgn": [zero],
    "rgamma": [_reciprocal_gamma],
    "betaln": [lambda z, a, b: -digamma_rise(a, b), lambda z, a, b: -digamma_rise(b, a)],
    "beta": [lambda z, a, b: -z * digamma_rise(a, b), lambda z, a, b: -z * digamma_rise(b, a)],
    "binom": [partial(_binomial, True), partial(_binomial, False)],
    "poch": [_pochhammer, lambda z, x, m: z * sc.psi(x + m)],
    "_zeta": [lambda z, s, q: _zeta_along_s(s, q), lambda z, s, q: -s * sc._zeta(s + 1, q)],
    "_riemann_zeta": [_riemann],
    "zetac": [_riemann],
}
