"""The gamma function and its logarithm. A float32 is computed in float64."""

import math

from tenfuse.backends.cpu.llvm import Vec
from tenfuse.backends.cpu.vecmath.basics import (
    INFINITY,
    NAN,
    at_most,
    either,
    estrin,
    exact_product,
    exact_sum,
    polynomial,
    scale,
)
from tenfuse.backends.cpu.vecmath.exponential import precise_exp
from tenfuse.backends.cpu.vecmath.logarithm import log, precise_log
from tenfuse.backends.cpu.vecmath.trigonometry import sin
from tenfuse.ir.dtypes import FLOAT64
from tenfuse.ops.approximations import GAMMA, LGAMMA, STIRLING

_ROOT_TAU = math.sqrt(math.tau)


def gamma(x: Vec) -> Vec:
    """Stirling's formula, whose exponent has extra digits, times a rational function.

    Below 1 it is one step of the recurrence down from `x + 1`, and below 0 a reflection.
    """
    if x.dtype != FLOAT64:
        return gamma(x.convert("fpext", FLOAT64)).convert("fptrunc", x.dtype)
    is_small = abs(x) < 1
    z = is_small.select(abs(x) + 1, at_most(abs(x), 200))
    (log_high, log_low), inverse = precise_log(z), 1 / z
    high, low = exact_product(z - 0.5, log_high)
    is_larger = high > z
    exponent, lost = exact_sum(is_larger.select(high, -z), is_larger.select(-z, high))
    mantissa, n = precise_exp(exponent, (z - 0.5).fma(log_low, low) + lost)
    top, bottom = (polynomial(inverse, part) for part in GAMMA)
    mantissa = mantissa * (top / bottom).fma(inverse * _ROOT_TAU, _ROOT_TAU)
    whole = scale(mantissa, n)
    direct = either(is_small, lambda: whole / x, lambda: whole)
    with x.function.branch((x < 0).any(), rare=True) as branch:
        nearest = x.intrinsic("rint")
        is_even = (nearest * 0.5).intrinsic("floor").eq(nearest * 0.5)
        sine = sin((x - nearest) * is_even.select(x.like(math.pi), -math.pi))
        reflected = scale(math.pi / is_small.select(mantissa, mantissa * z) / sine, -n)
        branch.give((x < 0).select(x.eq(nearest).select(NAN, reflected), direct))
        branch.otherwise()
        branch.give(direct)
    return branch.results[0]


def _of_positive(x: Vec) -> Vec:
    """Below 8 a rational function, whose zeros at 1 and 2 are factors; then Stirling's series.

    Below a half, it is one step of the recurrence down from `x + 1`.
    """
    is_small = x < 0.5

    def near() -> Vec:
        top, bottom = (polynomial(is_small.select(x + 0.5, x - 0.5), part) for part in LGAMMA)
        zeros = (x - 1) * is_small.select(x, x - 2)
        return zeros.fma(top / bottom, either(is_small, lambda: -log(x), lambda: x.like(0)))

    def far() -> Vec:
        inverse = 1 / x
        tail = estrin(inverse * inverse, STIRLING).fma(inverse, (math.log(math.tau) - 1) / 2)
        return (x - 0.5).fma(log(x) - 1, tail)

    return either(x < 8, near, far)


def lgamma(x: Vec) -> Vec:
    """Among the zeros that it has below -2, its error is absolute."""
    if x.dtype != FLOAT64:
        return lgamma(x.convert("fpext", FLOAT64)).convert("fptrunc", x.dtype)
    size = abs(x)
    direct, is_reflected = _of_positive(size), x < -(2.0**-60)
    with x.function.branch(is_reflected.any(), rare=True) as branch:
        sine = sin((x - x.intrinsic("rint")) * math.pi)
        reflected = -log(abs(sine) * size * (1 / math.pi)) - direct
        branch.give(is_reflected.select((size < 2.0**52).select(reflected, INFINITY), direct))
        branch.otherwise()
        branch.give(direct)
    return branch.results[0]
