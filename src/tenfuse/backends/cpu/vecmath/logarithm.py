"""Logarithms and inverse hyperbolic functions: x = m 2^e, and log(m) = 2 atanh((m-1) / (m+1))."""

import math

from tenfuse.backends.cpu.llvm import Vec
from tenfuse.backends.cpu.vecmath.basics import (
    NAN,
    copysign,
    estrin,
    exact_product,
    exact_sum,
    fused,
    horner,
    is_nan,
    row,
    split,
)
from tenfuse.backends.cpu.vecmath.coefficients import LN2, LOG, LOG10_2, PRECISE_LOG

_HUGE = 2.0**28  # From here on, 1 is nothing beside a square.


def _log_parts(x: Vec) -> tuple[Vec, Vec]:
    """log(m) and e, for x = m 2^e."""
    m, e = split(x)
    f = m - 1
    s = f / (m + 1)
    # 2s is f - s f, and so the rounding of s reaches only the smaller term.
    return s.fma((s * s).fma(estrin(s * s, row(LOG, x)), -f), f), e


def log(x: Vec) -> Vec:
    fraction, e = _log_parts(x)
    return e.fma(math.log(2), fraction)


def log2(x: Vec) -> Vec:
    fraction, e = _log_parts(x)
    return fraction.fma(1 / math.log(2), e)


def log10(x: Vec) -> Vec:
    fraction, e = _log_parts(x)
    high, low = row(LOG10_2, x)
    return e.fma(high, fraction.fma(math.log10(math.e), e * low))


def log1p(x: Vec) -> Vec:
    whole = x + 1
    lost = (x - (whole - 1)) / whole
    fraction, e = _log_parts(whole)
    return copysign(e.fma(math.log(2), fraction + is_nan(lost).select(0, lost)), x)


def precise_log(x: Vec) -> tuple[Vec, Vec]:
    """log(x) as a rounded part and a rest, together good for ten more bits than a float."""
    m, e = split(x)
    f, inverse = m - 1, 1 / (m + 1)
    s = f * inverse
    s_low = fused(-s, f, s.fma(-2, f)) * inverse
    square, square_low = exact_product(s, s)
    cube, cube_low = exact_product(square, s)
    head = cube.fma(2 / 3, s + s)
    rest = square_low.fma(s, cube_low).fma(2 / 3, fused(cube, 2 / 3, s + s - head))
    rest = s_low.fma(horner(square, (2, 2, 2)), rest)
    ln2_high, ln2_low = row(LN2, x)
    rough, lost = exact_sum(e * ln2_high, head)
    rest = cube.fma(estrin(square, row(PRECISE_LOG, x)), e.fma(ln2_low, lost + rest))
    high, low = exact_sum(rough, rest)
    return is_nan(high).select(rough, high), low  # An infinite logarithm has NaN for a rest.


def _log1p_or_doubled(size: Vec, usual: Vec) -> Vec:
    """log1p(usual), or log(2 size) for a size whose square might overflow."""
    huge = size > _HUGE
    logarithm = log1p(huge.select(size - 1, usual))
    return huge.select(logarithm + math.log(2), logarithm)


def arcsinh(x: Vec) -> Vec:
    size = abs(x)
    return copysign(_log1p_or_doubled(size, size + x * x / (1 + x.fma(x, 1).intrinsic("sqrt"))), x)


def arccosh(x: Vec) -> Vec:
    excess = (x < 1).select(NAN, x - 1)
    return _log1p_or_doubled(x, excess + excess.fma(excess, excess + excess).intrinsic("sqrt"))


def arctanh(x: Vec) -> Vec:
    size = abs(x)
    return copysign(log1p(size / (1 - size) * 2) * 0.5, x)
