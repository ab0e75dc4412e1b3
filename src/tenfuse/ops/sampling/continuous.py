"""Samplers of NumPy's continuous distributions, under the names of its methods."""

from math import exp, log, log1p, pow, sqrt

import numpy as np

from tenfuse.ops.sampling import ziggurat
from tenfuse.ops.sampling.source import Api, Source


def random(g: Source) -> float:
    return g.double()


def random_float32(g: Source) -> float:
    return (g.word() >> 8) * 2.0**-24


def uniform(g: Source, low: float, high: float) -> float:
    return low + (high - low) * g.double()


def standard_normal(g: Source) -> float:
    if g.api is Api.LEGACY:
        return _polar(g)
    if g.can_peek:
        bits = g.peek()
        mantissa = float(bits >> 9 & 2**52 - 1)
        if mantissa < g.ziggurat[ziggurat.NORMAL_LIMITS + (bits & 255)]:
            g.skip()
            return float(mantissa * g.ziggurat[ziggurat.NORMAL_WIDTHS + (bits & 511)])
    return float(g.library("standard_normal", float))


def _polar(g: Source) -> float:
    """Marsaglia's polar method, which makes a pair."""
    if g.has_spare[0]:
        kept = g.spare[0]
        g.has_spare[0], g.spare[0] = 0, 0.0
        return kept
    while True:
        x = 2.0 * g.double() - 1.0
        y = 2.0 * g.double() - 1.0
        square = x * x + y * y
        if 0.0 < square < 1.0:
            factor = polar_factor(square)
            g.has_spare[0], g.spare[0] = 1, factor * x
            return factor * y


def polar_factor(square: float) -> float:
    return sqrt(-2.0 * log(square) / square)


def standard_exponential(g: Source) -> float:
    if g.api is not Api.GENERATOR:
        return -log(1.0 - g.double())
    if g.can_peek:
        bits = g.peek()
        mantissa, layer = float(bits >> 11 & 2**53 - 1), bits >> 3 & 255
        if mantissa < g.ziggurat[ziggurat.EXPONENTIAL_LIMITS + layer]:
            g.skip()
            return float(mantissa * g.ziggurat[ziggurat.EXPONENTIAL_WIDTHS + layer])
    return float(g.library("standard_exponential", float))


def standard_normal_float32(g: Source) -> float:
    return float(g.library("standard_normal_f", np.float32))


def standard_exponential_float32(g: Source) -> float:
    return float(g.library("standard_exponential_f", np.float32))


def standard_gamma(g: Source, shape: float) -> float:
    if shape == 0.0:
        return 0.0
    if shape == 1.0:
        return standard_exponential(g)
    return _gamma_below_one(g, shape) if shape < 1.0 else _marsaglia_tsang(g, shape)


def _gamma_below_one(g: Source, shape: float) -> float:
    while True:
        u = g.double()
        limit = standard_exponential(g)
        if u > 1.0 - shape:
            tail = -log((1.0 - u) / shape)
            u, limit = 1.0 - shape + shape * tail, limit + tail
        x = pow(u, 1.0 / shape)
        if x <= limit:
            return x


def _marsaglia_tsang(g: Source, shape: float) -> float:
    d = shape - 1.0 / 3.0
    c = 1.0 / sqrt(9.0 * d)
    while True:
        x = standard_normal(g)
        root = 1.0 + c * x
        if root <= 0.0:
            continue
        cube, u = root * root * root, g.double()
        if u < 1.0 - 0.0331 * (x * x) * (x * x):
            return d * cube
        if log(u) < 0.5 * x * x + d * (1.0 - cube + log(cube)):
            return d * cube


def normal(g: Source, loc: float, scale: float) -> float:
    return loc + scale * standard_normal(g)


def lognormal(g: Source, mean: float, sigma: float) -> float:
    return exp(normal(g, mean, sigma))


def exponential(g: Source, scale: float) -> float:
    return scale * standard_exponential(g)


def gamma(g: Source, shape: float, scale: float) -> float:
    return scale * standard_gamma(g, shape)


def chisquare(g: Source, df: float) -> float:
    return 2.0 * standard_gamma(g, df / 2.0)


def standard_t(g: Source, df: float) -> float:
    return sqrt(df / 2.0) * standard_normal(g) / sqrt(standard_gamma(g, df / 2.0))


def beta(g: Source, a: float, b: float) -> float:
    if a <= 1.0 and b <= 1.0:
        return _johnk(g, a, b) if g.api is Api.LEGACY else g.library("beta", float, a, b)
    first = standard_gamma(g, a)
    return first / (first + standard_gamma(g, b))


def _johnk(g: Source, a: float, b: float) -> float:
    while True:
        u, v = g.double(), g.double()
        x, y = pow(u, 1.0 / a), pow(v, 1.0 / b)
        if 0.0 < x + y <= 1.0:
            return x / (x + y)
        if x + y == 0.0:  # Both have underflowed, so their logarithms must serve.
            x, y = log(u) / a, log(v) / b
            larger = x if x > y else y
            return exp(x - larger - log(exp(x - larger) + exp(y - larger)))


# The rest are `RandomState`'s alone. `Generator`'s are exported by NumPy.


def f(g: Source, dfnum: float, dfden: float) -> float:
    return chisquare(g, dfnum) * dfden / (chisquare(g, dfden) * dfnum)


def noncentral_chisquare(g: Source, df: float, nonc: float) -> float:
    if nonc == 0.0:
        return chisquare(g, df)
    is_split = df > 1.0
    central = chisquare(g, df - 1.0 if is_split else df + 2 * g.library("poisson", int, nonc / 2.0))
    if not is_split:
        return central if nonc == nonc else np.nan
    shifted = standard_normal(g) + sqrt(nonc)
    return central + shifted * shifted


def standard_cauchy(g: Source) -> float:
    return standard_normal(g) / standard_normal(g)


def pareto(g: Source, a: float) -> float:
    return exp(standard_exponential(g) / a) - 1.0


def weibull(g: Source, a: float) -> float:
    return 0.0 if a == 0.0 else pow(standard_exponential(g), 1.0 / a)


def power(g: Source, a: float) -> float:
    return pow(1.0 - exp(-standard_exponential(g)), 1.0 / a)


def rayleigh(g: Source, scale: float) -> float:
    return scale * sqrt(-2.0 * log1p(-g.double()))


def wald(g: Source, mean: float, scale: float) -> float:
    z = standard_normal(g)
    y = mean * z * z
    x = mean + mean / (2.0 * scale) * (y - sqrt(4.0 * scale * y + y * y))
    return x if g.double() <= mean / (mean + x) else mean * mean / x
