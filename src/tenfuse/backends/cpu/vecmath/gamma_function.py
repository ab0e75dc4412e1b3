"""The logarithm of the gamma function."""

import math

from tenfuse.backends.cpu.llvm import Vec
from tenfuse.backends.cpu.vecmath.basics import INFINITY, horner, polynomial
from tenfuse.backends.cpu.vecmath.logarithm import log
from tenfuse.backends.cpu.vecmath.trigonometry import sin
from tenfuse.ir.dtypes import FLOAT64
from tenfuse.ops.approximations import LGAMMA, STIRLING


def _of_positive(x: Vec) -> Vec:
    """Below 8 a rational function, whose zeros at 1 and 2 are factors; then Stirling's series.

    Below a half, it is one step of the recurrence down from `x + 1`.
    """
    is_small, is_near, logarithm = x < 0.5, x < 8, log(x)
    top, bottom = (polynomial(is_small.select(x + 0.5, x - 0.5), part) for part in LGAMMA)
    ratio = is_near.select(top, 1) / is_near.select(bottom, x)
    zeros = (x - 1) * is_small.select(x, x - 2)
    near = zeros.fma(ratio, is_small.select(-logarithm, 0))
    tail = horner(ratio * ratio, STIRLING).fma(ratio, (math.log(math.tau) - 1) / 2)
    return is_near.select(near, (x - 0.5).fma(logarithm - 1, tail))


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
