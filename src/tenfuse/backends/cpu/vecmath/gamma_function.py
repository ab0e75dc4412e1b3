"""The logarithm of the gamma function."""

import math

from tenfuse.backends.cpu.llvm import Vec
from tenfuse.backends.cpu.vecmath.basics import INFINITY, either, estrin, polynomial
from tenfuse.backends.cpu.vecmath.logarithm import log
from tenfuse.backends.cpu.vecmath.trigonometry import sin
from tenfuse.ir.dtypes import FLOAT64
from tenfuse.ops.approximations import LGAMMA, STIRLING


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
