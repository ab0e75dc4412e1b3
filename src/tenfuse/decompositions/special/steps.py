"""The steps that the special functions share."""

from collections.abc import Sequence

import numpy as np

from tenfuse.decompositions.basics import Array, apply, cast, primitive
from tenfuse.ir.dtypes import FLOAT64
from tenfuse.ops import StopGradient


def fma(*operands: Array | float) -> Array:
    """`a * b + c`, rounded once where the target can."""
    return apply("multiply_add", *(cast(x, FLOAT64) for x in operands))


def polynomial(x: Array, coefficients: Sequence[float]) -> Array:
    """The constant term comes first. A long one takes its small terms in two chains."""
    if len(coefficients) > 12:
        chains = (_horner(x * x, coefficients[start::2]) for start in (2, 3))
        return _horner(x, [*coefficients[:2], *chains])
    return _horner(x, coefficients)


def _horner(x: Array, coefficients: Sequence[Array | float]) -> Array:
    total = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def rational(x: Array, parts: Sequence[Sequence[float]]) -> Array:
    return polynomial(x, parts[0]) / polynomial(x, parts[1])


def size_of(x: Array) -> Array:
    """`abs(x)`, but with the slope that it has just right of zero."""
    return np.where(x < 0, -x, x)


def exp_of_square(x: Array, factor: float) -> Array:
    """`exp(factor * x * x)` for a power of two, making up for the rounding of the square."""
    x = np.clip(x, -50, 50)
    square = x * x
    return np.exp(factor * square) * fma(fma(x, x, -square), factor, 1)


def corrected(values: Array, is_known: Array, exact: Array | float) -> Array:
    """`exact` where it is known, with the slope of `values`, which must be close to it."""
    error: Array = np.where(is_known, values - exact, 0)
    return values - primitive(StopGradient(), error)
