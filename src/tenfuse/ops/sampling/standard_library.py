"""Samplers for Python's `random`. A location and a scale are applied outside them."""

from math import cos, e, exp, log, pow, sin, sqrt, tau

from tenfuse.ops.sampling.source import Source

_RATIO_OF_UNIFORMS = 4.0 * exp(-0.5) / sqrt(2.0)
_LOG_4, _CHENG_SQUEEZE = log(4.0), 1.0 + log(4.5)


def getrandbits(g: Source, k: int) -> int:
    """From 1 to 63 bits."""
    low = g.word()
    return low >> 32 - k if k <= 32 else low | g.word() >> 64 - k << 32


def randrange(g: Source, stop: int) -> int:
    while True:
        value = getrandbits(g, stop.bit_length())
        if value < stop:
            return value


def gauss(g: Source) -> float:
    """Box and Muller's method, which makes a pair."""
    if g.has_spare[0]:
        g.has_spare[0] = 0
        return g.spare[0]
    angle = g.double() * tau
    radius = sqrt(-2.0 * log(1.0 - g.double()))
    g.has_spare[0], g.spare[0] = 1, sin(angle) * radius
    return cos(angle) * radius


def normalvariate(g: Source) -> float:
    """Kinderman and Monahan's ratio of uniforms."""
    while True:
        u, v = g.double(), 1.0 - g.double()
        z = _RATIO_OF_UNIFORMS * (u - 0.5) / v
        # -log(v) is at least 1 - v, so the first test saves most logarithms.
        if z * z / 4.0 < 0.999 - v or z * z / 4.0 <= -log(v):
            return z


def lognormvariate(g: Source, mu: float, sigma: float) -> float:
    return exp(mu + normalvariate(g) * sigma)


def paretovariate(g: Source, alpha: float) -> float:
    return pow(1.0 - g.double(), -1.0 / alpha)


def weibullvariate(g: Source, alpha: float, beta: float) -> float:
    return alpha * pow(-log(1.0 - g.double()), 1.0 / beta)


def triangular(g: Source, low: float, high: float, mode: float) -> float:
    u, fraction = g.double(), (mode - low) / (high - low)
    if u > fraction:
        return high + (low - high) * sqrt((1.0 - u) * (1.0 - fraction))
    return low + (high - low) * sqrt(u * fraction)


def gammavariate(g: Source, alpha: float, beta: float) -> float:
    if alpha == 1.0:
        return -log(1.0 - g.double()) * beta
    return (_cheng(g, alpha) if alpha > 1.0 else _ahrens_dieter(g, alpha)) * beta


def _cheng(g: Source, alpha: float) -> float:
    root = sqrt(2.0 * alpha - 1.0)
    while True:
        u = g.double()
        if 1e-7 < u < 0.9999999:
            v, z = log(u / (1.0 - u)) / root, u * u * (1.0 - g.double())
            x = alpha * exp(v)
            level = alpha - _LOG_4 + (alpha + root) * v - x
            if level + _CHENG_SQUEEZE - 4.5 * z >= 0.0 or level >= log(z):
                return x


def _ahrens_dieter(g: Source, alpha: float) -> float:
    area = (e + alpha) / e
    while True:
        p = area * g.double()
        x = pow(p, 1.0 / alpha) if p <= 1.0 else -log((area - p) / alpha)
        if g.double() <= (exp(-x) if p <= 1.0 else pow(x, alpha - 1.0)):
            return x


def betavariate(g: Source, alpha: float, beta: float) -> float:
    first = gammavariate(g, alpha, 1.0)
    return first / (first + gammavariate(g, beta, 1.0)) if first else 0.0
