"""Bessel functions of order 0 and 1: fits of the power series near zero, and of Hankel's."""

import math

import numpy as np

from tenfuse.decompositions.basics import Array
from tenfuse.decompositions.special.steps import corrected, fma, polynomial, rational, size_of
from tenfuse.ops import approximations as fits

_FAR = 8  # Where I, J and Y change their methods. K does at 1.


def _with_parity(order: int, x: Array, of_size: Array) -> Array:
    return np.where(x < 0, -of_size, of_size) if order else of_size


def _near_j(order: int, x: Array) -> Array:
    """Its zeros are factors, so it keeps its relative accuracy beside them."""
    size = size_of(x)
    total = polynomial(fma(-x, x, _FAR**2), (fits.J0_NEAR, fits.J1_NEAR)[order])
    for zero, rest in (fits.J0_ZEROS, fits.J1_ZEROS)[order]:
        total = total * ((size - zero - rest) * (size + zero))
    total = corrected(total, size < 2.0**-27, 0.5**order)
    return total * x if order else total


def _wave(order: int, x: Array, quarters: int) -> Array:
    """J far from zero or, a quarter of a period later, Y. No phase is rounded."""
    inverse = 1 / x
    p = polynomial(inverse * inverse, (fits.P0, fits.P1)[order])
    q = polynomial(inverse * inverse, (fits.Q0, fits.Q1)[order]) * inverse
    cosine, sine = np.cos(x) + np.sin(x), np.sin(x) - np.cos(x)
    for _ in range(order + quarters):
        cosine, sine = sine, -cosine
    return fma(p, cosine, -q * sine) * np.sqrt(inverse)


def j(order: int, x: Array) -> Array:
    far = _with_parity(order, x, _wave(order, abs(x), 0))
    return np.where(abs(x) < _FAR, _near_j(order, x), far)


def y(order: int, x: Array) -> Array:
    regular = polynomial(fma(x, x, -(_FAR**2) / 2), (fits.Y0_NEAR, fits.Y1_NEAR)[order])
    singular = (np.log(x) - math.log(4)) * _near_j(order, x) * (2 / math.pi)
    near = fma(x, regular, singular - 2 / math.pi / x) if order else regular + singular
    return np.where(x < _FAR, np.where(x == 0, -math.inf, near), _wave(order, x, 1))


def _near_i(order: int, x: Array) -> Array:
    total = fma(x * x, polynomial(x * x, (fits.I0_NEAR, fits.I1_NEAR)[order]), 0.5**order)
    return total * x if order else total


def _far_i(order: int, x: Array) -> Array:
    """`I(x) * exp(-|x|)`."""
    series = polynomial(1 / abs(x), (fits.I0_FAR, fits.I1_FAR)[order])
    return _with_parity(order, x, series / np.sqrt(abs(x)))


def scaled_i(order: int, x: Array) -> Array:
    """`I(x) * exp(-|x|)`."""
    return np.where(abs(x) < _FAR, _near_i(order, x) * np.exp(-abs(x)), _far_i(order, x))


def i(order: int, x: Array) -> Array:
    """It overflows with `exp(x)`, a little before it must, as SciPy's and PyTorch's do."""
    return np.where(abs(x) < _FAR, _near_i(order, x), _far_i(order, x) * np.exp(abs(x)))


def _near_k(order: int, x: Array) -> Array:
    regular = polynomial(x * x, (fits.K0_NEAR, fits.K1_NEAR)[order])
    singular = np.log(x) * _near_i(order, x)
    total = fma(x, regular, singular) + 1 / x if order else regular - singular
    return np.where(x == 0, math.inf, total)


def _far_k(order: int, x: Array) -> Array:
    """`K(x) * exp(x)`."""
    return rational(1 / x, (fits.K0_FAR, fits.K1_FAR)[order]) / np.sqrt(x)


def scaled_k(order: int, x: Array) -> Array:
    """`K(x) * exp(x)`."""
    return np.where(x < 1, _near_k(order, x) * np.exp(x), _far_k(order, x))


def k(order: int, x: Array) -> Array:
    return np.where(x < 1, _near_k(order, x), _far_k(order, x) * np.exp(-x))
