"""Each elementwise primitive in Triton, with NumPy's meaning. Nothing traps or is undefined."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from tenfuse.backends.division import float_floor_divide, float_remainder, floored_rest, rounded_up
from tenfuse.backends.gpu.builder import UINT16, unsigned
from tenfuse.backends.gpu.values import TritonValue
from tenfuse.ir.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, INT64, DType
from tenfuse.ops.elementwise import COMPARISONS

_INT32: DType = np.dtype(np.int32)
_UINT32: DType = np.dtype(np.uint32)
_UINT64: DType = np.dtype(np.uint64)
_COMPARISONS = dict(zip(COMPARISONS, ["==", "!=", "<", "<=", ">", ">="]))


def apply(function: str, *operands: TritonValue) -> TritonValue:
    """An entry of `ops.ELEMENTWISE`. Halves must be widened first, except for `where`."""
    if function == "where":
        return operands[0].select(operands[1], operands[2])
    if operator := _OPERATORS.get(function):
        return operands[0].binary(operator, operands[1])
    if operands[0].dtype.kind != "f":
        return _INTEGER_RULES[function](*operands)
    if rule := _FLOAT_RULES.get(function):
        return rule(*operands)
    return _libdevice(_LIBDEVICE_NAMES.get(function, function.replace("arc", "a")), *operands)


def cast(x: TritonValue, dtype: DType) -> TritonValue:
    """`astype` between real dtypes. A float outside an integer's range gives some integer."""
    if x.dtype == dtype:
        return x
    if x.dtype == BFLOAT16:
        return cast((x.to(_UINT32) << 16).bitcast(FLOAT32), dtype)
    if x.dtype == FLOAT16:
        return cast(x.to(FLOAT32), dtype)
    if dtype == BFLOAT16:
        return _to_bfloat16(cast(x, FLOAT32))  # Rounds twice, as ml_dtypes and PyTorch do.
    if dtype == BOOL:
        return x.ne(0)
    if x.dtype.kind != "f":
        return x.to(FLOAT32).to(dtype) if dtype == FLOAT16 else x.to(dtype)
    if dtype.kind == "f":
        return x.to(dtype)
    # Through a signed type that holds the whole range, so that negative numbers wrap.
    if dtype == _UINT64:
        if_positive = x.to(dtype)
        return (x < 0).select(x.to(INT64).to(dtype), if_positive)
    return x.to(_INT32 if np.can_cast(dtype, _INT32) else INT64).to(dtype)


def _to_bfloat16(x: TritonValue) -> TritonValue:
    """Rounds to nearest and on ties to even, and keeps a NaN a NaN."""
    word = x.bitcast(_UINT32)
    upper = word >> 16
    rounded = (word + 0x7FFF + (upper & 1)) >> 16
    return x.ne(x).select(upper | 0x40, rounded).to(UINT16).bitcast(BFLOAT16)


def _libdevice(name: str, *operands: TritonValue) -> TritonValue:
    return operands[0].new(f"libdevice.{name}({', '.join(map(str, operands))})")


def _extreme(beats: str, a: TritonValue, b: TritonValue) -> TritonValue:
    """`maximum` or `minimum`: NaN wins, and of two zeros the second does."""
    wins = a.binary(beats, b)
    return (wins | a.ne(a) if a.dtype.kind == "f" else wins).select(a, b)


def _float_negative(x: TritonValue) -> TritonValue:
    """Flips the sign bit. Triton's minus subtracts from zero, which never gives -0.0."""
    sign_bit = 1 << 8 * x.dtype.itemsize - 1
    return (x.bitcast(unsigned(x.dtype)) ^ sign_bit).bitcast(x.dtype)


def _hypot(a: TritonValue, b: TritonValue) -> TritonValue:
    """Where the shorter side is negligible, libdevice may round the longer up, and so overflow."""
    sides = apply("absolute", a), apply("absolute", b)
    long, short = apply("maximum", *sides), apply("minimum", *sides)
    general = _libdevice("hypot", a, b)
    return (short <= long * 2.0**-27).select(long, general)


def _safe_divisor(divisor: TritonValue) -> TritonValue:
    """1 in place of 0, by which division is undefined, and of -1, by which it can overflow."""
    divisor = divisor.eq(0).select(1, divisor)
    return divisor.eq(-1).select(1, divisor) if divisor.dtype.kind == "i" else divisor


def _integer_fmod(a: TritonValue, b: TritonValue) -> TritonValue:
    return a.binary("%", _safe_divisor(b))


def _integer_floor_divide(a: TritonValue, b: TritonValue) -> TritonValue:
    quotient = a.binary("//", _safe_divisor(b))
    if a.dtype.kind == "i":
        quotient = rounded_up(_integer_fmod(a, b), b).select(quotient - 1, quotient)
        quotient = b.eq(-1).select(_integer_negative(a), quotient)
    return b.eq(0).select(0, quotient)


def _integer_negative(x: TritonValue) -> TritonValue:
    return x.like(0) - x


def _integer_power(base: TritonValue, exponent: TritonValue) -> TritonValue:
    """By squaring, unrolled so that it folds for a known exponent."""
    product = base.like(1)
    for _ in range(8 * base.dtype.itemsize):
        product = (exponent & 1).ne(0).select(product * base, product)
        base, exponent = base * base, exponent >> 1
    return product


def _shift(symbol: str, a: TritonValue, count: TritonValue) -> TritonValue:
    """A count that is negative or past the width shifts every bit out."""
    last = 8 * a.dtype.itemsize - 1
    too_far = count.bitcast(unsigned(a.dtype)) > last
    shifted = a.binary(symbol, too_far.select(last, count))
    return shifted if symbol == ">>" and a.dtype.kind == "i" else too_far.select(0, shifted)


_OPERATORS = {
    **_COMPARISONS,
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "bitwise_and": "&",
    "bitwise_or": "|",
    "bitwise_xor": "^",
}
_LIBDEVICE_NAMES = {"power": "pow", "sqrt": "sqrt_rn", "gamma": "tgamma"}
_COMMON_RULES: dict[str, Callable[..., TritonValue]] = {
    "maximum": partial(_extreme, ">"),
    "minimum": partial(_extreme, "<"),
    "absolute": lambda x: x.new(f"tl.abs({x})"),
}
_INTEGER_RULES: dict[str, Callable[..., TritonValue]] = {
    **_COMMON_RULES,
    "negative": _integer_negative,
    "invert": lambda x: x ^ np.invert(np.zeros((), x.dtype)),
    "floor_divide": _integer_floor_divide,
    "remainder": lambda a, b: floored_rest(_integer_fmod(a, b), b),
    "fmod": _integer_fmod,
    "power": _integer_power,
    "left_shift": partial(_shift, "<<"),
    "right_shift": partial(_shift, ">>"),
}
_FLOAT_RULES: dict[str, Callable[..., TritonValue]] = {
    **_COMMON_RULES,
    "negative": _float_negative,
    "multiply_add": lambda x, y, z: x * y + z,
    "divide": lambda a, b: a / b,
    "floor_divide": partial(float_floor_divide, apply),
    "remainder": partial(float_remainder, apply),
    "hypot": _hypot,
}
