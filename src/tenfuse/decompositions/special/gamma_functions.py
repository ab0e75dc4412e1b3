"""The gamma function and its kin."""

import math
from fractions import Fraction
from functools import cache

import numpy as np

from tenfuse.decompositions.basics import Array, apply, as_array, cast
from tenfuse.decompositions.extents import stretch_all
from tenfuse.decompositions.regions import loop
from tenfuse.decompositions.searching import picked
from tenfuse.decompositions.special.steps import corrected, fma, polynomial, rational
from tenfuse.ir.dtypes import INT64
from tenfuse.ops.approximations import DIGAMMA_FAR, DIGAMMA_NEAR, DIGAMMA_ZEROS, STIRLING

_FAR = 8  # From here on, the fits of the asymptotic series hold.
_ZETA_FAR = 10  # From here on, the terms in `_ORDERS` reach full precision.
_ORDERS = range(2, 20, 2)
_FACTORIALS = [float(math.factorial(n)) for n in range(171)]


@cache
def bernoulli(n: int) -> Fraction:
    earlier = sum(math.comb(n + 1, k) * bernoulli(k) for k in range(n))
    return Fraction(-earlier, n + 1) if n else Fraction(1)


def is_pole(x: Array) -> Array:
    return (x <= 0) & (np.floor(x) == x)


def gamma(x: Array) -> Array:
    """It is correctly rounded at the positive integers, and NaN at the negative ones."""
    is_listed = (x == np.rint(x)) & (x >= 1) & (x <= len(_FACTORIALS))
    place = cast(np.where(is_listed, x - 1, 0), INT64)
    return corrected(apply("gamma", x), is_listed, picked(as_array(_FACTORIALS), place))


def lgamma(x: Array) -> Array:
    return apply("lgamma", x)


def digamma(x: Array) -> Array:
    """Below 1 it is one step of the recurrence down from above 1, and below 0 a reflection."""
    z = np.where(x < 0, -x, x)
    ((zero, zero_rest),) = DIGAMMA_ZEROS
    step = np.where(z < 1, z, z - 1)
    near = (step - (zero - 1) - zero_rest) * rational(step, DIGAMMA_NEAR)
    inverse = 1 / z
    far = fma(fma(polynomial(inverse * inverse, DIGAMMA_FAR), inverse, -0.5), inverse, np.log(z))
    upper = np.where(z < _FAR, near, far)
    fraction = x - np.rint(x)
    reflected = np.where(z < 1, upper, upper + inverse) - math.pi / np.tan(math.pi * fraction)
    direct = np.where(z < 1, upper - inverse, upper)
    return np.where(x < 0, np.where(fraction == 0, math.nan, reflected), direct)


def _stirling_tail(x: Array) -> Array:
    inverse = 1 / x
    return polynomial(inverse * inverse, STIRLING) * inverse


def log_beta(a: Array, b: Array) -> Array:
    """`log(abs(beta(a, b)))`. For a large argument, its logarithms cancel before any rounding."""
    small, large = np.where(a < b, a, b), np.where(a < b, b, a)
    # A pole of the numerator is removable if the sum is one too.
    is_whole = is_pole(small) & (small > -math.inf) & (np.floor(large) == large)
    is_removable = is_whole & (large > 0) & (small + large <= 0)
    small = np.where(is_removable, 1 - small - large, small)
    small, large = np.where(small < large, small, large), np.where(small < large, large, small)
    total = small + large
    tails = _stirling_tail(large) - _stirling_tail(total)
    far = tails - (large - 0.5) * np.log1p(small / large) - small * (np.log(total) - 1)
    is_far = (large >= _FAR) & (total >= _FAR) & (large < math.inf)
    values = lgamma(small) + np.where(is_far, far, lgamma(large) - lgamma(total))
    values = np.where((large == math.inf) & np.isfinite(small), -small * math.inf, values)
    return np.where(is_pole(small) | is_pole(large), math.inf, values)


def zeta(s: Array, q: Array) -> Array:
    """Hurwitz's function: the first terms one by one, and the rest by Euler and Maclaurin."""
    s, q = stretch_all([s, q])
    pole = (q <= 0) & (q == np.floor(q))
    undefined = (s < 1) | ((q <= 0) & ~pole & (s != np.floor(s)))

    def step(_: Array, total: Array, at: Array) -> tuple[Array, list[Array], list[Array]]:
        return (at < _ZETA_FAR).any(), [total + at**-s, at + 1], []

    start = np.where(pole | undefined, _ZETA_FAR, q)
    (total, far), _ = loop(step, [start**-s, start + 1], None, (start < math.inf).any())
    power, rising = far**-s, s / far
    total = total + far ** (1 - s) / (s - 1) + power / 2
    for n in _ORDERS:
        total = total + np.where(power == 0, 0, power * rising) * float(
            bernoulli(n) / math.factorial(n)
        )
        rising = rising * ((s + n - 1) * (s + n) / (far * far))
    return np.where(
        s == 1, math.inf, np.where(undefined, math.nan, np.where(pole, math.inf, total))
    )


def incomplete_gammas(a: Array, x: Array) -> tuple[Array, Array]:
    """The regularised lower and upper parts: by a series up to `a + 1`, then by a fraction."""
    a, x = stretch_all([a, x])
    usual, below = (a > 0) & (x > 0) & np.isfinite(a + x), x < a + 1

    def step(trip: Array, *state: Array) -> tuple[Array, list[Array], list[Array]]:
        (total, term, fraction, c, d), n = state, trip + 1
        term, top, bottom = term * x / (a + n), n * (a - n), x - a + (2 * n + 1)
        c, d = bottom + top / c, 1 / (bottom + top * d)  # Lentz's method.
        change = np.where(below, term / total, abs(c * d - 1))
        return (usual & (change > 1e-15)).any(), [total + term, term, fraction * c * d, c, d], []

    first = 1 / (x - a + 1)
    state = [1 / a, 1 / a, first, np.full_like(x, math.inf), first]
    (total, _, fraction, *_), _ = loop(step, state, None)
    part = np.exp(a * np.log(x) - x - lgamma(a)) * np.where(below, total, fraction)
    undefined = ~((a >= 0) & (x >= 0)) | (a == x)
    limit = np.where(undefined, math.nan, x > a)
    lower = np.where(usual, np.where(below, part, 1 - part), limit)
    return lower, np.where(usual & ~below, part, 1 - lower)
