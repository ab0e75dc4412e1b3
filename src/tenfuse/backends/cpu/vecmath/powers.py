"""Powers and roots."""

from tenfuse.backends.cpu.llvm import Vec
from tenfuse.backends.cpu.vecmath.basics import (
    INFINITY,
    NAN,
    at_least,
    bits,
    copysign,
    exact_product,
    flip_sign,
    horner,
    limits,
    nearest_integer,
    power_of_two,
    row,
    scale,
    shortcut,
    split,
)
from tenfuse.backends.cpu.vecmath.coefficients import CBRT
from tenfuse.backends.cpu.vecmath.exponential import clamp, exp_reach, is_moderate, precise_exp
from tenfuse.backends.cpu.vecmath.logarithm import precise_log
from tenfuse.backends.cpu.vecmath.small_powers import is_small_exponent, small_power


def power(x: Vec, y: Vec) -> Vec:
    if y.number is not None and is_small_exponent(float(y.number)):
        return small_power(x, float(y.number))
    log_high, log_low = precise_log(abs(x))
    high, lost = exact_product(y, log_high)
    low = y.fma(log_low, lost)

    def usual() -> list[Vec]:
        mantissa, n = precise_exp(high, low)
        return [mantissa * power_of_two(n)]

    is_usual = (x > 0) & is_moderate(high + low)
    return shortcut(is_usual, usual, lambda: [_any_power(x, y, high, low)])[0]


def _any_power(x: Vec, y: Vec, high: Vec, low: Vec) -> Vec:
    """`high + low` is y log |x|."""
    low = (abs(high) < exp_reach(x)).select(low, 0)
    size = scale(*precise_exp(clamp(high, exp_reach(x)), low))
    size = (y.eq(0) | abs(x).eq(1)).select(1, size)
    whole = _is_whole(y)
    signed = (whole & ~_is_whole(y * 0.5)).select(flip_sign(size, bits(x)), size)
    return (~whole & (x < 0) & (x > -INFINITY)).select(NAN, signed)


def _is_whole(x: Vec) -> Vec:
    return x.intrinsic("trunc").eq(x)


def cbrt(x: Vec) -> Vec:
    """A rough root of the mantissa, then one step of Halley's method."""
    m, e = split(abs(x))
    third, _ = nearest_integer(e, 1 / 3)
    spare = third.fma(-3, e)  # -1, 0 or 1.
    up, down = 2 ** (1 / 3), 2 ** (-1 / 3)
    root = horner(m, row(CBRT, x)) * horner(spare, (1, (up - down) / 2, (up + down) / 2 - 1))
    cube = m * power_of_two(spare)
    excess = (root * root).fma(root, -cube)
    root = root.fma(excess / excess.fma(-2, cube * -3), root)
    return (abs(e) < INFINITY).select(copysign(root * power_of_two(third), x), x)


def hypot(x: Vec, y: Vec) -> Vec:
    """Very large and very small operands are first scaled, so that their squares are normal."""
    edge, shift = (2.0 ** (limits(x).maxexp * part // 64) for part in (25, 45))
    larger = at_least(abs(x), abs(y))

    def factor(if_large: float) -> Vec:
        return (larger > edge).select(if_large, (larger < 1 / edge).select(1 / if_large, x.like(1)))

    a, b = x * factor(1 / shift), y * factor(1 / shift)
    length = a.fma(a, b * b).intrinsic("sqrt") * factor(shift)
    return (abs(x).eq(INFINITY) | abs(y).eq(INFINITY)).select(INFINITY, length)
