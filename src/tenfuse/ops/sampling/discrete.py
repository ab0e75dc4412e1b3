"""Samplers of NumPy's integers and discrete distributions, under the names of its methods."""

from functools import lru_cache
from math import ceil, exp, floor, log, log1p, pow, sqrt

import numpy as np

from tenfuse.ops.sampling.continuous import gamma
from tenfuse.ops.sampling.source import Api, Source


def integers(g: Source, low: int, last: int) -> int:
    """From `low` to `last`, which is included."""
    span = last - low  # It may wrap.
    if span == 0:
        return low
    if span >> 32:
        return int(g.library("bounded_uint64", int, low, span, mask(span), g.api is Api.LEGACY))
    if g.api is not Api.LEGACY:
        return low + lemire(g, span + 1)
    while True:
        value = _piece(g) & mask(span)
        if value <= span:
            return low + value


def mask(span: int) -> int:
    """Ones, up to the highest that is set in `span`, which is not zero."""
    return (2 << span.bit_length() - 1) - 1


def _piece(g: Source) -> int:
    """`g.width` bits. What is left of a word waits in the cache, under a one that marks its end."""
    if g.width == 32:
        return g.word()
    left: int = g.cache[0]
    if left <= 1:
        left = g.word() | 1 << 32
    g.cache[0] = left >> g.width
    return left & (1 << g.width) - 1


def lemire(g: Source, count: int) -> int:
    """A number below `count`, as the high half of a product."""
    while True:
        product, ones = _piece(g) * count, (1 << g.width) - 1
        if product & ones >= count or product & ones >= (ones + 1 - count) % count:
            return product >> g.width & ones


@lru_cache(maxsize=1)
def _exp_of(x: float) -> float:
    return exp(x)


@lru_cache(maxsize=1)
def _log_of(x: float) -> float:
    return log(x)


def poisson(g: Source, lam: float) -> int:
    if lam >= 10.0:
        return int(g.library("poisson", int, lam))
    if lam == 0.0:
        return 0
    count, product, least = 0, g.double(), _exp_of(-lam)
    while product > least:
        count, product = count + 1, product * g.double()
    return count


def binomial(g: Source, n: int, p: float) -> int:
    if g.api is Api.GENERATOR:
        return exported_binomial(g, n, p)
    rarer = p if p <= 0.5 else 1.0 - p
    count = _by_inversion(g, n, rarer) if rarer * n <= 30.0 else _btpe(g, n, rarer)
    return count if p <= 0.5 else n - count


def exported_binomial(g: Source, n: int, p: float) -> int:
    return int(g.library("binomial", int, p, n, g.cache))


def _by_inversion(g: Source, n: int, p: float) -> int:
    q, mean = 1.0 - p, n * p
    of_none, most = _exp_of(n * _log_of(q)), int(min(n, mean + 10.0 * sqrt(mean * q + 1.0)))
    while True:
        count, mass, u = 0, of_none, g.double()
        while u > mass and count <= most:
            count, u = count + 1, u - mass
            mass = (n - count + 1) * p * mass / (count * q)
        if count <= most:
            return count


@lru_cache(maxsize=1)
def _hat(n: int, p: float) -> tuple[float, ...]:
    """Kachitvichyanukul and Schmeiser's hat: a triangle, two parallelograms and two tails."""
    q, peak = 1.0 - p, n * p + p
    radius, middle = floor(2.195 * sqrt(n * p * q) - 4.6 * q) + 0.5, floor(peak) + 0.5
    left, right, height = middle - radius, middle + radius, 0.134 + 20.5 / (15.3 + floor(peak))
    a, b = (peak - left) / (peak - left * p), (right - peak) / (right * q)
    left_rate, right_rate = a * (1.0 + a / 2.0), b * (1.0 + b / 2.0)
    return radius, height, left_rate, right_rate, height / left_rate, height / right_rate


def _btpe(g: Source, n: int, p: float) -> int:
    radius, height, left_rate, right_rate, left_tail, right_tail = _hat(n, p)
    mode = floor(n * p + p)
    middle, body = mode + 0.5, radius * (1.0 + 2.0 * height)
    left, right, with_left_tail = middle - radius, middle + radius, body + left_tail
    whole = with_left_tail + right_tail
    while True:
        u, v = g.double() * whole, g.double()
        if u <= radius:
            return floor(middle - radius * v + u)
        if u <= body:
            x = left + (u - radius) / height
            count, v = floor(x), v * height + 1.0 - abs(mode - x + 0.5) / radius
            is_inside = v <= 1.0
        elif v == 0.0:
            continue
        elif u <= with_left_tail:
            count, v = floor(left + log(v) / left_rate), v * (u - body) * left_rate
            is_inside = count >= 0
        else:
            count, v = floor(right - log(v) / right_rate), v * (u - with_left_tail) * right_rate
            is_inside = count <= n
        if is_inside and not _exceeds_mass(v, count, mode, n, p):
            return count


def _exceeds_mass(v: float, count: int, mode: int, n: int, p: float) -> bool:
    """Whether `v` is more than the mass at `count`, over that at the mode."""
    q, k = 1.0 - p, abs(count - mode)
    variance, odds = n * p * q, p / q
    if k <= 20 or k >= variance / 2.0 - 1.0:
        ratio = 1.0
        for i in range(min(count, mode) + 1, max(count, mode) + 1):
            step = odds * (n + 1) / i - odds
            ratio = ratio * step if mode < count else ratio / step
        return v > ratio
    slack = k / variance * ((k * (k / 3.0 + 0.625) + 1.0 / 6.0) / variance + 0.5)
    estimate, level = -k * k / (2.0 * variance), log(v)
    if level < estimate - slack or level > estimate + slack:
        return level > estimate
    x, f, z, w = count + 1.0, mode + 1.0, n + 1.0 - mode, float(n) - count + 1.0
    exact = (mode + 0.5) * log(f / x) + (n - mode + 0.5) * log(z / w)
    exact += (count - mode) * log(w * p / (x * q))
    return level > exact + _stirling(f) + _stirling(z) + _stirling(x) + _stirling(w)


def _stirling(x: float) -> float:
    """The correction to Stirling's formula. `RandomState`'s stream rests on 13680, not 13860."""
    square = x * x
    series = 13680.0 - (462.0 - (132.0 - (99.0 - 140.0 / square) / square) / square) / square
    return series / x / 166320.0


# The rest are `RandomState`'s alone. `Generator`'s are exported by NumPy.


def negative_binomial(g: Source, n: float, p: float) -> int:
    return int(g.library("poisson", int, gamma(g, n, (1.0 - p) / p)))


def geometric(g: Source, p: float) -> int:
    u = g.double()
    if p < 1.0 / 3.0:
        return ceil(log1p(-u) / _log_of(1.0 - p))
    count, mass, total = 1, p, p
    while u > total:
        count, mass = count + 1, mass * (1.0 - p)
        total += mass
    return count


def zipf(g: Source, a: float) -> int:
    excess = a - 1.0
    b = pow(2.0, excess)
    while True:
        u, v = 1.0 - g.double(), g.double()
        x = np.floor(pow(u, -1.0 / excess))
        if 1.0 <= x <= 2.0**63:
            t = pow(1.0 + 1.0 / x, excess)
            if v * x * (t - 1.0) / (b - 1.0) <= t / b:
                return int(x)
