"""Bessel functions of order 0 and 1, on float64: a power series near zero, and Hankel's far off."""

import math

import numpy as np

from tenfuse.decompositions.basics import Array, cast
from tenfuse.decompositions.creation import counting
from tenfuse.decompositions.special import polynomial

_TERMS = 36
_FAR = 13  # Where J and Y switch series. Both are good to about eleven decimals there.
_NODES = 24


def _series(order: int, x: Array, sign: int) -> Array:
    """J, or with a `sign` of 1, I."""
    terms = [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(_TERMS)]
    return polynomial(sign * x * x / 4, terms) * (x / 2 if order else 1)


def _logarithmic_series(order: int, x: Array, sign: int) -> Array:
    """What the functions of the second kind, Y and K, have in common."""
    harmonic = np.cumsum([0, *(1 / k for k in range(1, _TERMS + 1))])
    terms = [
        (harmonic[k] + harmonic[k + order]) / (2 * math.factorial(k) * math.factorial(k + order))
        for k in range(_TERMS)
    ]
    rest = polynomial(sign * x * x / 4, terms) * (x / 2 if order else 1)
    total = (np.log(x / 2) + np.euler_gamma) * _series(order, x, sign) - rest
    return np.where(x == 0, sign / x, total + sign / x) if order else total


def _hankel(order: int) -> list[float]:
    factors = [(4 * order**2 - (2 * k - 1) ** 2) / (8 * k) for k in range(1, 2 * _FAR)]
    return [1, *np.cumprod(factors)]


def _wave(order: int, x: Array, quarters: int) -> Array:
    """J far from zero or, a quarter of a period later, Y."""
    terms, inverse = _hankel(order), -1 / (x * x)
    phase = x - (2 * (order + quarters) + 1) * math.pi / 4
    even, odd = polynomial(inverse, terms[::2]), polynomial(inverse, terms[1::2]) / x
    return (even * np.cos(phase) - odd * np.sin(phase)) * np.sqrt(2 / (math.pi * x))


def _with_parity(order: int, x: Array, of_size: Array) -> Array:
    return np.where(x < 0, -of_size, of_size) if order else of_size


def j(order: int, x: Array) -> Array:
    far = _with_parity(order, x, _wave(order, abs(x), 0))
    return np.where(abs(x) < _FAR, _series(order, x, -1), far)


def y(order: int, x: Array) -> Array:
    return np.where(x < _FAR, 2 / math.pi * _logarithmic_series(order, x, -1), _wave(order, x, 1))


def scaled_i(order: int, x: Array) -> Array:
    """`I(x) * exp(-|x|)`."""
    far = polynomial(-1 / abs(x), _hankel(order)) / np.sqrt(math.tau * abs(x))
    near = _series(order, x, 1) * np.exp(-abs(x))
    return np.where(abs(x) < 18, near, _with_parity(order, x, far))


def i(order: int, x: Array) -> Array:
    return scaled_i(order, x) * np.exp(abs(x))


def scaled_k(order: int, x: Array) -> Array:
    """`K(x) * exp(x)`. Past 2 the series cancels, and the trapezoid rule takes over."""
    step = 2 * np.arcsinh(np.sqrt(20 / x)) / _NODES
    t = step[..., None] * cast(counting(_NODES), x.dtype)
    heights = np.exp(-2 * x[..., None] * np.sinh(t / 2) ** 2) * (np.cosh(t) if order else 1)
    near = (1 if order else -1) * _logarithmic_series(order, x, 1) * np.exp(x)
    return np.where(x < 2, near, np.where(x == math.inf, 0, step * (heights.sum(-1) - 0.5)))


def k(order: int, x: Array) -> Array:
    return scaled_k(order, x) * np.exp(-x)
