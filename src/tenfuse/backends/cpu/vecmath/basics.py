"""Small exact steps that the math functions share."""

from typing import Any

import numpy as np

from tenfuse.backends.cpu.llvm import Operand, Vec


def limits(x: Vec) -> np.finfo[Any]:
    return np.finfo(x.dtype)


def bits(x: Vec) -> Vec:
    """A float's bits as a signed integer."""
    return x.bitcast(np.dtype(f"i{x.dtype.itemsize}"))


def unsigned(x: Vec) -> Vec:
    """The bits as an unsigned integer."""
    return x.bitcast(np.dtype(f"u{x.dtype.itemsize}"))


def is_nan(x: Vec) -> Vec:
    return x.binary("fcmp uno", x)


def at_most(x: Vec, bound: Operand) -> Vec:
    """The smaller one, or `x` if either is NaN: one instruction on x86."""
    return (x.like(bound) < x).select(bound, x)


def at_least(x: Vec, bound: Operand) -> Vec:
    """The larger one, or `x` if either is NaN: one instruction on x86."""
    return (x.like(bound) > x).select(bound, x)


def copysign(magnitude: Vec, sign: Vec) -> Vec:
    return magnitude.intrinsic("copysign", sign)


def fused(a: Vec, b: Operand, c: Operand) -> Vec:
    """`a * b + c` with an unrounded product, for where `c` cancels most of it.

    A target without FMA takes Dekker's product, which needs finite operands.
    """
    if a.function.target.has_fma:
        return a.fma(b, c)
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(a.like(b))
    product = a * b
    error = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    return product + c + error


def _halves(x: Vec) -> tuple[Vec, Vec]:
    """Two numbers that add up to `x`, each with half of its digits."""
    dropped = limits(x).nmant // 2 + 1
    high = ((bits(x) + (1 << dropped - 1)) & -(1 << dropped)).bitcast(x.dtype)
    return high, x - high
