"""Exponentials and hyperbolic functions: x = n log(2) + r, and a polynomial in r."""

import math

from tenfuse.backends.cpu.llvm import Vec
from tenfuse.backends.cpu.vecmath.basics import (
    at_least,
    at_most,
    by_width,
    copysign,
    estrin,
    exact_sum,
    exponent_bias,
    from_exponent,
    horner,
    nearest_integer,
    polynomial,
    power_of_two,
    quotient,
    row,
    scale,
    shortcut,
)
from tenfuse.backends.cpu.vecmath.coefficients import COTH, EXP, EXP2, LN2

_LOG2_E = 1 / math.log(2)


def exp_reach(x: Vec) -> float:
    """A magnitude well past where exp overflows or vanishes, and within what `scale` takes."""
    return by_width(x, 160, 1300)


def clamp(x: Vec, reach: float) -> Vec:
    return at_most(at_least(x, -reach), reach)


def _reduce(x: Vec) -> tuple[Vec, Vec]:
    """n and r with x = n log(2) + r."""
    n, _ = nearest_integer(x, _LOG2_E)
    high, low = row(LN2, x)
    return n, n.fma(-low, n.fma(-high, x))


def _scaled(x: Vec, mantissa: Vec, n: Vec) -> Vec:
    """Scaling down to zero is slow unless it starts there, and masked scores come by millions."""
    return scale((x < -exp_reach(x)).select(mantissa.like(0), mantissa), n)


def is_moderate(x: Vec) -> Vec:
    """Whether exp(x) is so far from the ends of the range that scaling its terms is exact."""
    return abs(x) < by_width(x, 60, 600)


def exp(x: Vec) -> Vec:
    def slope(r: Vec) -> Vec:
        return estrin(r, row(EXP, x)).fma(r, 1)

    def usual() -> list[Vec]:
        n, r = _reduce(x)
        return [slope(r).fma(r * power_of_two(n), power_of_two(n))]

    def general() -> list[Vec]:
        n, r = _reduce(clamp(x, exp_reach(x)))
        return [_scaled(x, slope(r).fma(r, 1), n)]

    return shortcut(is_moderate(x), usual, general)[0]


def precise_exp(high: Vec, low: Vec) -> tuple[Vec, Vec]:
    """m and n with exp(high + low) = m 2^n, for `high` within `exp_reach`.

    The error before m is rounded is well under half an ulp, so exact results come out exact.
    """
    n, _ = nearest_integer(high, _LOG2_E)
    ln2_high, ln2_low = row(LN2, high)
    r_high, r_low = n.fma(-ln2_high, high), n.fma(-ln2_low, low)
    r = r_high + r_low
    head, lost = exact_sum(r.like(1), r_high)
    return head + (r * r).fma(estrin(r, row(EXP, r)), lost + r_low), n


def exp2_parts(x: Vec) -> tuple[Vec, Vec]:
    """m and n with 2^x = m 2^n, for `x` of moderate size."""
    n = x.intrinsic("rint")
    return polynomial(x - n, (1, *row(EXP2, x))), n


def exp2(x: Vec) -> Vec:
    return _scaled(x, *exp2_parts(clamp(x, exp_reach(x))))


def expm1(x: Vec) -> Vec:
    n, r = _reduce(at_most(at_least(x, -40), by_width(x, 89, 710)))
    near_zero = (r * r).fma(polynomial(r, row(EXP, x)), r)
    half = power_of_two(n - 1)  # 2^n itself may overflow where the result does not.
    return copysign(n.eq(0).select(near_zero, half.fma(near_zero, half - 0.5) * 2), x)


def _half_sum(x: Vec, sign: int) -> Vec:
    """(e^|x| + sign e^-|x|) / 2, from the even and odd parts of e^r."""
    n, r = _reduce(at_most(abs(x), exp_reach(x)))
    square, terms = r * r, row(EXP, x)
    even = square * horner(square, terms[0::2])
    odd = (square * r).fma(horner(square, terms[1::2]), r)
    ratio = power_of_two(at_most(n, 30) * -2) * sign
    return scale(odd.fma(1 - ratio, even * (1 + ratio)) + (1 + ratio), n - 1)


def sinh(x: Vec) -> Vec:
    return copysign(_half_sum(x, -1), x)


def cosh(x: Vec) -> Vec:
    return _half_sum(x, 1)


def tanh(x: Vec) -> Vec:
    """With |x| = r + n log(2) / 2 and b = r coth(r) - r, e^2r is 1 + 2r / b.

    So tanh |x| = rise / (rise + gap), where rise = r + b (1 - 2^-n) / 2 and gap = b 2^-n.
    Near 1 it is taken as 1 - gap / (rise + gap), which rounds correctly as the gap closes.
    """
    size = at_most(abs(x), 20)
    minus_n, word = nearest_integer(size, -2 * _LOG2_E, exponent_bias(x))
    r = minus_n.fma(math.log(2) / 2, size)
    decay = from_exponent(word, x)
    b = (r * r).fma(horner(r * r, row(COTH, x)), -r) + 1
    rise, gap = b.fma(decay.fma(-0.5, 0.5), r), b * decay
    near_one = size > 0.75
    share = quotient(near_one.select(gap, rise), rise + gap)
    return copysign(near_one.select(1 - share, share), x)
