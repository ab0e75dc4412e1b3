"""The error function and its complement."""

from tenfuse.backends.cpu.llvm import Vec
from tenfuse.backends.cpu.vecmath.basics import (
    at_most,
    by_width,
    copysign,
    exact_product,
    polynomial,
    power_of_two,
    row,
    scale,
)
from tenfuse.backends.cpu.vecmath.coefficients import ERF, ERF_TAIL, ERFC
from tenfuse.backends.cpu.vecmath.exponential import exp2_parts, precise_exp


def _erf_below_one(x: Vec) -> Vec:
    return x.fma(polynomial(x * x, row(ERF, x)), x)


def erf(x: Vec) -> Vec:
    size = at_most(abs(x), by_width(x, 4, 6))
    gap, n = exp2_parts(polynomial(size - 1, row(ERF_TAIL, x)))
    return copysign((size < 1).select(_erf_below_one(size), (-gap).fma(power_of_two(n), 1)), x)


def erfc(x: Vec) -> Vec:
    size = at_most(abs(x), by_width(x, 10.5, 28))
    bell, n = precise_exp(*exact_product(-size, size))
    correction = polynomial((size - 3) / (size + 3), row(ERFC, x))
    tail = scale(bell.fma(correction, bell) / size.fma(2, 1), n)
    return (size < 0.5).select(1 - _erf_below_one(x), (x < 0).select(2 - tail, tail))
