"""The error function and its complement."""

from tenfuse.backends.cpu.llvm import Vec
from tenfuse.backends.cpu.vecmath.basics import (
    at_most,
    by_width,
    copysign,
    either,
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

    def tail() -> Vec:
        gap, n = exp2_parts(polynomial(size - 1, row(ERF_TAIL, x)))
        return (-gap).fma(power_of_two(n), 1)

    return copysign(either(size < 1, lambda: _erf_below_one(size), tail), x)


def erfc(x: Vec) -> Vec:
    size = at_most(abs(x), by_width(x, 10.5, 28))

    def tail() -> Vec:
        bell, n = precise_exp(*exact_product(-size, size))
        correction = polynomial((size - 3) / (size + 3), row(ERFC, x))
        upper = scale(bell.fma(correction, bell) / size.fma(2, 1), n)
        return (x < 0).select(2 - upper, upper)

    return either(size < 0.5, lambda: 1 - _erf_below_one(x), tail)
