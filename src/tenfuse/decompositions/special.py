"""The gamma and error functions and their kin, on float64, from series and recurrences."""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import cache, reduce

import numpy as np

from tenfuse.decompositions.basics import Array, apply, as_array, primitive
from tenfuse.decompositions.extents import stretch_all
from tenfuse.decompositions.regions import loop
from tenfuse.ops import StopGradient

_FAR = 10  # From here on, the asymptotic series reach full precision.
_MOST_FACTORIALS = 23  # That a float holds exactly.
_ORDERS = range(2, 20, 2)


@cache
def _bernoulli(n: int) -> Fraction:
    earlier = sum(math.comb(n + 1, k) * _bernoulli(k) for k in range(n))
    return Fraction(-earlier, n + 1) if n else Fraction(1)


def polynomial(x: Array, coefficients: Sequence[float | Fraction]) -> Array:
    """The constant term comes first."""
    return reduce(lambda total, term: total * x + term, map(float, reversed(coefficients)))


def _stirling(z: Array) -> tuple[Array, Array, Array]:
    """`z` stepped up to where Stirling's series holds, the product of those steps, and its tail."""
    skipped = np.where(z < _FAR, math.prod(z + k for k in range(_FAR)), 1)
    far = np.where(z < _FAR, z + _FAR, z)
    tail = polynomial(1 / (far * far), [_bernoulli(n) / (n * (n - 1)) for n in _ORDERS]) / far
    return far, skipped, tail


def gamma(x: Array) -> Array:
    """It is exact at the integers, but for its poles."""
    z = np.minimum(abs(x), 200)
    far, skipped, tail = _stirling(z)
    root = far ** (far / 2 - 0.25)  # The whole power would overflow before the result does.
    rest = root * np.exp(-far) * np.exp(tail) * math.sqrt(math.tau) / skipped
    nearest = np.rint(x)
    sine = np.sin(math.pi * (x - nearest)) * np.where(nearest % 2 == 0, 1, -1)
    values = np.where(x > 0, rest * root, math.pi / sine / (z * rest) / root)
    factorials = as_array([float(math.factorial(n)) for n in range(_MOST_FACTORIALS)])
    is_listed = (x == nearest) & (x >= 1) & (x <= _MOST_FACTORIALS)
    return _corrected(values, is_listed, factorials[np.where(is_listed, x - 1, 0).astype(int)])


def _corrected(values: Array, is_known: Array, exact: Array | int) -> Array:
    """`exact` where it is known, with the slope of `values`, which must be close to it."""
    error: Array = np.where(is_known, values - exact, 0)
    return values - primitive(StopGradient(), error)


def lgamma(x: Array) -> Array:
    far, skipped, tail = _stirling(np.where(x > 0, x, 1 - x))
    direct = (far - 0.5) * (np.log(far) - 1) + (math.log(math.tau) - 1) / 2 + tail - np.log(skipped)
    reflected = np.log(math.pi / abs(np.sin(math.pi * (x - np.rint(x))))) - direct
    values = _corrected(np.where(x > 0, direct, reflected), (x == 1) | (x == 2), 0)
    return np.where(np.isinf(x), math.inf, values)


def digamma(x: Array) -> Array:
    z = np.where(x < 0, 1 - x, x)
    far = z + _FAR
    tail = polynomial(1 / (far * far), [0, *(_bernoulli(n) / n for n in _ORDERS)])
    direct = np.log(far) - 0.5 / far - tail - sum(1 / (z + k) for k in range(_FAR))
    fraction = x - np.rint(x)
    reflected = np.where(fraction == 0, math.nan, direct - math.pi / np.tan(math.pi * fraction))
    return np.where(x < 0, reflected, direct)


def zeta(s: Array, q: Array) -> Array:
    """Hurwitz's function: the first terms one by one, and the rest by Euler and Maclaurin."""
    s, q = stretch_all([s, q])
    pole = (q <= 0) & (q == np.floor(q))
    undefined = (s < 1) | ((q <= 0) & ~pole & (s != np.floor(s)))

    def step(_: Array, total: Array, at: Array) -> tuple[Array, list[Array], list[Array]]:
        return (at < _FAR).any(), [total + at**-s, at + 1], []

    start = np.where(pole | undefined, _FAR, q)
    (total, far), _ = loop(step, [start**-s, start + 1], None, (start < math.inf).any())
    power, rising = far**-s, s / far
    total = total + far ** (1 - s) / (s - 1) + power / 2
    for n in _ORDERS:
        total = total + np.where(power == 0, 0, power * rising) * float(
            _bernoulli(n) / math.factorial(n)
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


def erfcx(x: Array) -> Array:
    odd_products = [math.prod(range(1, 2 * k, 2)) for k in range(8)]
    far = polynomial(-0.5 / (x * x), odd_products) / (x * math.sqrt(math.pi))
    return np.where(x > 25, far, np.exp(x * x) * apply("erfc", x))


def log_ndtr(x: Array) -> Array:
    t = x * math.sqrt(0.5)
    return np.where(x < -1, np.log(erfcx(-t) / 2) - t * t, np.log1p(-apply("erfc", t) / 2))


def _inverse_erf(y: Array, rest: Array) -> Array:
    """For `y` from 0 to 1, and `rest = 1 - y`, which may be known more precisely.

    Winitzki's estimate has three digits, and each step of Newton's method doubles them.
    """
    log_rest, bend = np.log(rest), 0.147
    size = log_rest + np.log1p(y)
    middle = 2 / (math.pi * bend) + size / 2
    x: Array = np.where(y < 1e-3, y, np.sqrt(np.sqrt(middle * middle - size / bend) - middle))
    for _ in range(3):
        scaled = erfcx(x)
        near, far = (
            (y - apply("erf", x)) * np.exp(x * x),
            (np.log(scaled) - x * x - log_rest) * scaled,
        )
        x = x + np.where(y < 0.5, near, far) * (math.sqrt(math.pi) / 2)
    return np.where(rest == 0, math.inf, x)


def erfinv(y: Array) -> Array:
    return np.copysign(_inverse_erf(abs(y), 1 - abs(y)), y)


def ndtri(p: Array) -> Array:
    size = _inverse_erf(abs(2 * p - 1), 2 * np.minimum(p, 1 - p))
    return np.copysign(size * math.sqrt(2), p - 0.5)
