"""The steps that the math functions share, each by the best means that the target has."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tenfuse.backends.cpu.llvm import INT32, Operand, Vec, call, concatenate
from tenfuse.backends.cpu.vecmath.coefficients import Table

INFINITY = float("inf")
NAN = float("nan")


def limits(x: Vec) -> np.finfo[Any]:
    return np.finfo(x.dtype)


def by_width(x: Vec, single: float, double: float) -> float:
    return single if x.dtype.itemsize == 4 else double


def row(table: Table, x: Vec) -> tuple[float, ...]:
    """The table's numbers for the dtype of `x`."""
    return table[x.dtype.itemsize]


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


def flip_sign(x: Vec, word: Vec) -> Vec:
    """`-x` where the top bit of the integer `word` is set, and `x` elsewhere."""
    sign = bits(word) & 1 << 8 * x.dtype.itemsize - 1
    if x.lanes == 1:  # A product is quicker than a trip through an integer register.
        return x * (sign | bits(x.like(1))).bitcast(x.dtype)
    return (bits(x) ^ sign).bitcast(x.dtype)


def horner(x: Vec, coefficients: Sequence[Operand]) -> Vec:
    """A polynomial, from its lowest power up."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.fma(x, coefficient)
    return total


def polynomial(x: Vec, coefficients: Sequence[float]) -> Vec:
    """`horner` for the two largest terms, whose rounding matters, and `estrin` for the others."""
    if len(coefficients) < 9:
        return horner(x, coefficients)
    return horner(x, [*coefficients[:2], estrin(x, coefficients[2:])])


def estrin(x: Vec, coefficients: Sequence[Operand]) -> Vec:
    """A polynomial as a tree of pairs, which is sooner done than a chain unless it is short."""
    if len(coefficients) < 6:
        return horner(x, coefficients)
    while len(coefficients) > 2:
        coefficients = [horner(x, coefficients[k : k + 2]) for k in range(0, len(coefficients), 2)]
        x = x * x
    return horner(x, coefficients)


def either(condition: Vec, then: Callable[[], Vec], otherwise: Callable[[], Vec]) -> Vec:
    """A select between two computations. For one number it is a branch, which skips one of them."""
    if condition.lanes > 1:
        return condition.select(then(), otherwise())
    with condition.function.branch(condition) as branch:
        branch.give(then())
        branch.otherwise()
        branch.give(otherwise())
    return branch.results[0]


def shortcut(
    is_usual: Vec, usual: Callable[[], Sequence[Vec]], general: Callable[[], Sequence[Vec]]
) -> Sequence[Vec]:
    """`general`, which one number skips where `usual` gives the same bits.

    A loop on numbers waits for each step in turn, but not for a branch that is predicted.
    """
    if is_usual.lanes > 1:
        return general()
    with is_usual.function.branch(~is_usual, rare=True) as branch:
        branch.give(*general())
        branch.otherwise()
        branch.give(*usual())
    return branch.results


def fused(a: Vec, b: Operand, c: Operand) -> Vec:
    """`a * b + c` with an unrounded product, for where `c` cancels most of it.

    A target without FMA takes Dekker's product, which needs finite operands.
    """
    if a.function.target.has_fma:
        return a.fma(b, c)
    shrink = (abs(a.like(b)) > 2).select(a.like(0.25), 1)  # Keeps a rounded half finite.
    factor = shrink * b
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(factor)
    product = a * factor
    error = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    return (product + shrink * c + error) / shrink


def _halves(x: Vec) -> tuple[Vec, Vec]:
    """Two numbers that add up to `x`, each with half of its digits."""
    dropped = limits(x).nmant // 2 + 1
    high = ((bits(x) + (1 << dropped - 1)) & -(1 << dropped)).bitcast(x.dtype)
    return high, x - high


def exact_sum(large: Vec, small: Vec) -> tuple[Vec, Vec]:
    """The rounded sum, and what the rounding lost."""
    total = large + small
    return total, large - total + small


def exact_product(a: Vec, b: Vec) -> tuple[Vec, Vec]:
    """The rounded product, and what the rounding lost."""
    product = a * b
    return product, fused(a, b, -product)


def _shifter(x: Vec) -> float:
    """The number whose addition rounds a small float to an integer, held in the low bits."""
    return 1.5 * 2.0 ** int(limits(x).nmant)


def nearest_integer(x: Vec, factor: float, bias: int = 0) -> tuple[Vec, Vec]:
    """`x * factor` rounded, as a float; and a word whose low bits hold that plus `bias`."""
    shifted = x.fma(factor, _shifter(x) + bias)
    return shifted - (_shifter(x) + bias), unsigned(shifted)


def exponent_bias(x: Vec) -> int:
    return int(limits(x).maxexp) - 1


def from_exponent(word: Vec, model: Vec) -> Vec:
    """The power of two whose biased exponent is in the low bits of `word`."""
    return (word << limits(model).nmant).bitcast(model.dtype)


def power_of_two(n: Vec) -> Vec:
    """2^n, for a whole float `n` that gives a normal number."""
    return from_exponent(unsigned(n + (_shifter(n) + exponent_bias(n))), n)


def scale(x: Vec, n: Vec) -> Vec:
    """`x` 2^n, for `x` near 1 and a whole float `n` up to nearly twice the range of exponents."""
    if x.function.target.has_mask_registers:
        return _avx512("scalef", [x, n])
    both = unsigned(n + (_shifter(n) + 2 * exponent_bias(n)))
    return x * from_exponent(both >> 1, x) * from_exponent(both - (both >> 1), x)


def split(x: Vec) -> tuple[Vec, Vec]:
    """The floats m and e with x = m 2^e and 0.75 <= m < 1.5.

    For zero and infinity, e is infinite and m finite. For x < 0 and NaN, one of them is NaN.
    """
    if x.function.target.has_mask_registers:
        mantissa = _avx512("getmant", [x], mode=0b1111)
        return mantissa, _avx512("getexp", [x]) - _avx512("getexp", [mantissa])
    digits, least = limits(x).nmant, unsigned(x.like(limits(x).tiny))

    def of_normal() -> tuple[Vec, Vec]:
        exponent = bits(x) - bits(x.like(0.75)) >> digits
        mantissa = bits(x) - (exponent << digits)
        return mantissa.bitcast(x.dtype), exponent.convert("sitofp", x.dtype)

    is_normal = unsigned(x) - least < unsigned(x.like(INFINITY)) - least
    mantissa, exponent = shortcut(is_normal, of_normal, lambda: _split_any(x))
    return mantissa, exponent


def _split_any(x: Vec) -> tuple[Vec, Vec]:
    digits, denormal = limits(x).nmant, x < limits(x).tiny
    normal = unsigned(denormal.select(x * 2.0**digits, x))
    moved = normal + (1 << digits - 1)  # Carries into the exponent from 1.5 up.
    mantissa = (moved & (1 << digits) - 1) + unsigned(x.like(0.75))
    offset = _shifter(x) + exponent_bias(x)
    shifted = (moved >> digits | unsigned(x.like(_shifter(x)))).bitcast(x.dtype)
    exponent = shifted - denormal.select(x.like(offset + digits), offset)
    special = x.eq(0).select(-INFINITY, (x < 0).select(NAN, x))
    return mantissa.bitcast(x.dtype), ((x > 0) & (x < INFINITY)).select(exponent, special)


def quotient(numerator: Vec, denominator: Vec) -> Vec:
    """A division to within about an ulp, by a denominator of moderate size.

    It leaves a slow divider to the program's own divisions.
    """
    if not numerator.function.target.has_slow_divider:
        return numerator / denominator
    estimate = _avx512("rcp14", [denominator], rounds=False)
    error = (-denominator).fma(estimate, 1)
    series = error if error.dtype.itemsize == 4 else error.fma(error, error).fma(error, error)
    rough = numerator * estimate
    return rough.fma(series, rough)


def _avx512(
    name: str, operands: Sequence[Vec], mode: int | None = None, *, rounds: bool = True
) -> Vec:
    """An AVX-512 instruction at any lane count: on whole registers, the last one padded."""
    first = operands[0]
    function, size = first.function, first.dtype.itemsize
    width = next((w for w in (16, 32) if first.lanes * size <= w), 64)
    lanes = width // size
    masked = "mask." if rounds else ""
    intrinsic = f"llvm.x86.avx512.{masked}{name}.p{'s' if size == 4 else 'd'}.{8 * width}"
    options = [] if mode is None else [function.constant(mode, INT32)]
    options.append(function.constant(0, first.dtype, lanes))
    options.append(function.constant(-1, np.dtype(np.int16 if lanes == 16 else np.int8)))
    if rounds and width == 64:
        options.append(function.constant(4, INT32))  # The current rounding mode.
    parts = []
    for start in range(0, first.lanes, lanes):
        chosen = [min(lane, first.lanes - 1) for lane in range(start, start + lanes)]
        pieces = [operand.shuffle(chosen) for operand in operands]
        parts.append(call(intrinsic, pieces + options, first.dtype, lanes))
    return concatenate(parts).shuffle(range(first.lanes))
