"""Each elementwise primitive in Triton, with NumPy's meaning. Nothing traps or is undefined."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from tenfuse.backends.gpu.source import UINT16, Source, type_name, unsigned
from tenfuse.ir.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, INT64, DType
from tenfuse.ops.elementwise import COMPARISONS

_INT32: DType = np.dtype(np.int32)
_UINT32: DType = np.dtype(np.uint32)
_UINT64: DType = np.dtype(np.uint64)
_COMPARISONS = dict(zip(COMPARISONS, ["==", "!=", "<", "<=", ">", ">="]))


@dataclass(frozen=True)
class Tile:
    """A variable of the kernel. A number that meets it takes its dtype."""

    source: Source
    name: str
    dtype: DType

    def __str__(self) -> str:
        return self.name

    def new(self, expression: str, dtype: DType | None = None) -> Tile:
        return Tile(self.source, self.source.let(expression), dtype or self.dtype)

    def like(self, other: Tile | float) -> Tile:
        return (
            other if isinstance(other, Tile) else self.new(self.source.literal(other, self.dtype))
        )

    def op(self, operator: str, other: Tile | float) -> Tile:
        dtype = BOOL if operator in _COMPARISONS.values() else self.dtype
        return self.new(f"{self} {operator} {self.like(other)}", dtype)

    def unless(self, condition: Tile, other: Tile | float) -> Tile:
        return self.new(f"tl.where({condition}, {self.like(other)}, {self})")

    def to(self, dtype: DType) -> Tile:
        return self.new(f"{self}.to({type_name(dtype)})", dtype)

    def bitcast(self, dtype: DType) -> Tile:
        return self.new(f"{self}.to({type_name(dtype)}, bitcast=True)", dtype)


def apply(function: str, *operands: Tile) -> Tile:
    """An entry of `ops.ELEMENTWISE`. Halves must be widened first, except for `where`."""
    if function == "where":
        return operands[2].unless(operands[0], operands[1])
    if operator := _OPERATORS.get(function):
        return operands[0].op(operator, operands[1])
    if operands[0].dtype.kind != "f":
        return _INTEGER_RULES[function](*operands)
    if rule := _FLOAT_RULES.get(function):
        return rule(*operands)
    return _libdevice(_LIBDEVICE_NAMES.get(function, function.replace("arc", "a")), *operands)


def cast(x: Tile, dtype: DType) -> Tile:
    """`astype` between real dtypes. A float outside an integer's range gives some integer."""
    if x.dtype == dtype:
        return x
    if x.dtype == BFLOAT16:
        return cast(x.to(_UINT32).op("<<", 16).bitcast(FLOAT32), dtype)
    if x.dtype == FLOAT16:
        return cast(x.to(FLOAT32), dtype)
    if dtype == BFLOAT16:
        return _to_bfloat16(cast(x, FLOAT32))  # Rounds twice, as ml_dtypes and PyTorch do.
    if dtype == BOOL:
        return x.op("!=", 0)
    if x.dtype.kind != "f":
        return x.to(FLOAT32).to(dtype) if dtype == FLOAT16 else x.to(dtype)
    if dtype.kind == "f":
        return x.to(dtype)
    # Through a signed type that holds the whole range, so that negative numbers wrap.
    if dtype == _UINT64:
        return x.to(dtype).unless(x.op("<", 0), x.to(INT64).to(dtype))
    return x.to(_INT32 if np.can_cast(dtype, _INT32) else INT64).to(dtype)


def _to_bfloat16(x: Tile) -> Tile:
    word = x.bitcast(_UINT32)
    upper = word.op(">>", 16)
    rounded = word.op("+", 0x7FFF).op("+", upper.op("&", 1)).op(">>", 16)
    return rounded.unless(x.op("!=", x), upper.op("|", 0x40)).to(UINT16).bitcast(BFLOAT16)


def _libdevice(name: str, *operands: Tile) -> Tile:
    return operands[0].new(f"libdevice.{name}({', '.join(map(str, operands))})")


def _extreme(beats: str, a: Tile, b: Tile) -> Tile:
    """`maximum` or `minimum`: NaN wins, and of two zeros the second does."""
    wins = a.op(beats, b)
    return b.unless(wins.op("|", a.op("!=", a)) if a.dtype.kind == "f" else wins, a)


def _float_negative(x: Tile) -> Tile:
    """Triton's minus subtracts from zero, which leaves the sign of a zero."""
    return x.bitcast(unsigned(x.dtype)).op("^", 1 << 8 * x.dtype.itemsize - 1).bitcast(x.dtype)


def _float_divide(a: Tile, b: Tile) -> Tile:
    if a.dtype != FLOAT64:
        return _libdevice("div_rn", a, b)  # Triton's own division of float32 is approximate.
    # One zero to divide, as masked data is full of, would send its warp down a slow subroutine.
    # The quotient of this stand-in overflows for no divisor but zero.
    is_zero = a.op("==", 0)
    quotient = a.unless(is_zero, 2.0**-100).op("/", b)
    return quotient.unless(is_zero, a.op("*", quotient))


def _hypot(a: Tile, b: Tile) -> Tile:
    """libdevice's may round up a side that the other cannot change, and so overflow."""
    sides = apply("absolute", a), apply("absolute", b)
    long, short = apply("maximum", *sides), apply("minimum", *sides)
    return _libdevice("hypot", a, b).unless(short.op("<=", long.op("*", 2.0**-27)), long)


def _wrong_side(rest: Tile, divisor: Tile) -> Tile:
    """Whether a truncating division's remainder differs from a flooring one's."""
    return rest.op("!=", 0).op("&", rest.op("<", 0).op("^", divisor.op("<", 0)))


def _float_remainder(a: Tile, b: Tile) -> Tile:
    rest = apply("fmod", a, b)
    return apply("copysign", rest.unless(_wrong_side(rest, b), rest.op("+", b)), b)


def _float_floor_divide(a: Tile, b: Tile) -> Tile:
    """The steps of Python's `divmod`, which NumPy follows."""
    rest, plain = apply("fmod", a, b), _float_divide(a, b)
    quotient = _float_divide(a.op("-", rest), b)
    quotient = quotient.unless(_wrong_side(rest, b), quotient.op("-", 1))
    floor = apply("floor", quotient)
    snapped = floor.unless(quotient.op("-", floor).op(">", 0.5), floor.op("+", 1))
    signed = snapped.unless(snapped.op("==", 0), apply("copysign", snapped, plain))
    return signed.unless(b.op("==", 0), plain)


def _harmless(divisor: Tile) -> Tile:
    """1 in place of the divisors that are undefined or can overflow."""
    divisor = divisor.unless(divisor.op("==", 0), 1)
    return divisor.unless(divisor.op("==", -1), 1) if divisor.dtype.kind == "i" else divisor


def _integer_fmod(a: Tile, b: Tile) -> Tile:
    return a.op("%", _harmless(b))


def _integer_remainder(a: Tile, b: Tile) -> Tile:
    rest = _integer_fmod(a, b)
    return rest.unless(_wrong_side(rest, b), rest.op("+", b))


def _integer_floor_divide(a: Tile, b: Tile) -> Tile:
    quotient = a.op("//", _harmless(b))
    if a.dtype.kind == "i":
        quotient = quotient.unless(_wrong_side(_integer_fmod(a, b), b), quotient.op("-", 1))
        quotient = quotient.unless(b.op("==", -1), _integer_negative(a))
    return quotient.unless(b.op("==", 0), 0)


def _integer_negative(x: Tile) -> Tile:
    return x.like(0).op("-", x)


def _integer_power(base: Tile, exponent: Tile) -> Tile:
    """By squaring, unrolled so that it folds for a known exponent."""
    product = base.like(1)
    for _ in range(8 * base.dtype.itemsize):
        product = product.unless(exponent.op("&", 1).op("!=", 0), product.op("*", base))
        base, exponent = base.op("*", base), exponent.op(">>", 1)
    return product


def _shift(operator: str, a: Tile, count: Tile) -> Tile:
    """A count that is negative or past the width shifts every bit out."""
    last = 8 * a.dtype.itemsize - 1
    too_far = count.bitcast(unsigned(a.dtype)).op(">", last)
    shifted = a.op(operator, count.unless(too_far, last))
    return shifted if operator == ">>" and a.dtype.kind == "i" else shifted.unless(too_far, 0)


_OPERATORS = {
    **_COMPARISONS,
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "bitwise_and": "&",
    "bitwise_or": "|",
    "bitwise_xor": "^",
}
_LIBDEVICE_NAMES = {"power": "pow", "sqrt": "sqrt_rn"}
_COMMON_RULES: dict[str, Callable[..., Tile]] = {
    "maximum": partial(_extreme, ">"),
    "minimum": partial(_extreme, "<"),
    "absolute": lambda x: x.new(f"tl.abs({x})"),
}
_INTEGER_RULES: dict[str, Callable[..., Tile]] = {
    **_COMMON_RULES,
    "negative": _integer_negative,
    "invert": lambda x: x.op("^", np.invert(np.zeros((), x.dtype))),
    "floor_divide": _integer_floor_divide,
    "remainder": _integer_remainder,
    "fmod": _integer_fmod,
    "power": _integer_power,
    "left_shift": partial(_shift, "<<"),
    "right_shift": partial(_shift, ">>"),
}
_FLOAT_RULES: dict[str, Callable[..., Tile]] = {
    **_COMMON_RULES,
    "negative": _float_negative,
    "multiply_add": lambda x, y, z: x.op("*", y).op("+", z),
    "divide": _float_divide,
    "floor_divide": _float_floor_divide,
    "remainder": _float_remainder,
    "hypot": _hypot,
}
