"""Each elementwise primitive as vector code, with NumPy's meaning.

Everything is total: a lane may hold any bits, and nothing traps, is undefined or loops for long.
"""

import operator
from collections.abc import Callable
from functools import partial

import numpy as np

from tenfuse.backends.cpu import vecmath
from tenfuse.backends.cpu.llvm import INT32, Vec, broadcast, type_of
from tenfuse.backends.cpu.vecmath.basics import (
    at_least,
    at_most,
    bits,
    copysign,
    fused,
    is_nan,
    limits,
    unsigned,
)
from tenfuse.backends.cpu.vecmath.gamma_function import gamma, lgamma
from tenfuse.backends.division import float_floor_divide, float_remainder, floored_rest, rounded_up
from tenfuse.ir.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, HALVES, INT64, DType

_UINT16: DType = np.dtype(np.uint16)
_UINT32: DType = np.dtype(np.uint32)
_UINT64: DType = np.dtype(np.uint64)


def apply(function_name: str, *operands: Vec) -> Vec:
    """An entry of `ops.ELEMENTWISE`. Halves must be widened first, except for `where`."""
    dtype = operands[-1].dtype
    assert function_name == "where" or dtype not in HALVES, "halves are computed in float32"
    rule = (_FLOAT_RULES if dtype.kind == "f" else _INTEGER_RULES)[function_name]
    key = (function_name, dtype, *(operand.typed for operand in operands))
    return operands[0].function.once(key, lambda: rule(*broadcast(*operands)))


def bitcast(vec: Vec, dtype: DType) -> Vec:
    """The same bits as another dtype of the same width."""
    return vec.bitcast(dtype)


def cast(vec: Vec, dtype: DType) -> Vec:
    """`astype` between real dtypes. A float outside an integer's range gives some integer."""
    source = vec.dtype
    if source == dtype:
        return vec
    if source in HALVES:
        return cast(_from_float16(vec) if source == FLOAT16 else _from_bfloat16(vec), dtype)
    if dtype in HALVES:
        # NumPy rounds to float16 once, but PyTorch and ml_dtypes reach bfloat16 through float32.
        if dtype == FLOAT16:
            return _to_float16(_to_odd_float32(vec))
        return _to_bfloat16(cast(vec, FLOAT32))
    if dtype == BOOL:
        return vec.ne(0)
    if source.kind == "f":
        if dtype.kind == "f":
            return vec.convert("fpext" if dtype == FLOAT64 else "fptrunc", dtype)
        return _float_to_integer(vec, dtype)
    if dtype.kind == "f":
        if source == BOOL and vec.lanes == 1:  # A choice between two floats would be a jump.
            bits = np.dtype(f"i{dtype.itemsize}")
            return (vec.convert("sext", bits) & int(dtype.type(1).view(bits))).bitcast(dtype)
        if source == BOOL:
            return vec.select(vec.function.constant(1, dtype), 0)
        return vec.convert("sitofp" if source.kind == "i" else "uitofp", dtype)
    if source == BOOL or source.itemsize < dtype.itemsize:
        return vec.convert("sext" if source.kind == "i" else "zext", dtype)
    return vec.convert("trunc", dtype) if source.itemsize > dtype.itemsize else vec.bitcast(dtype)


def _float_to_integer(x: Vec, dtype: DType) -> Vec:
    """Converts through a signed type that holds the whole range, so negative numbers wrap."""

    def truncated(opcode: str, wide: DType) -> Vec:
        result = x.convert(opcode, wide)
        return result.named(x.function.pure(f"freeze {result.typed}"))

    if dtype == _UINT64:
        return (x < 0).select(truncated("fptosi", dtype), truncated("fptoui", dtype))
    return cast(truncated("fptosi", INT32 if np.can_cast(dtype, INT32) else INT64), dtype)


def _to_odd_float32(x: Vec) -> Vec:
    """A float32 whose last bit records any loss, so that it rounds to a half as `x` would."""
    if x.dtype != FLOAT64:
        return cast(x, FLOAT32)
    word, lost = bits(x), (1 << 29) - 1
    return cast(((word | (word & lost) + lost) & ~lost).bitcast(FLOAT64), FLOAT32)


def _half_type(x: Vec) -> str:
    return type_of(FLOAT16, x.lanes).replace("i16", "half")


def _from_float16(x: Vec) -> Vec:
    function = x.function
    if function.target.has_float16_casts:
        half = function.pure(f"bitcast {x.typed} to {_half_type(x)}")
        text = function.pure(f"fpext {_half_type(x)} {half} to {type_of(FLOAT32, x.lanes)}")
        return Vec(function, text, FLOAT32, x.lanes)
    word = cast(x.bitcast(_UINT16), _UINT32)
    shifted = (word & 0x7FFF) << 13
    finite = unsigned(shifted.bitcast(FLOAT32) * 2.0**112)
    magnitude = (shifted < 0x7C00 << 13).select(finite, shifted | 0x7F800000)
    return (magnitude | (word & 0x8000) << 16).bitcast(FLOAT32)


def _to_float16(x: Vec) -> Vec:
    function = x.function
    if function.target.has_float16_casts:
        half = function.pure(f"fptrunc {x.typed} to {_half_type(x)}")
        text = function.pure(f"bitcast {_half_type(x)} {half} to {type_of(FLOAT16, x.lanes)}")
        return Vec(function, text, FLOAT16, x.lanes)
    size = at_most(abs(x), 65536.0)
    normal = _round_off(unsigned(size) - (112 << 23), 13)
    denormal = unsigned(size + 0.5) & 0x7FF  # Floats near 0.5 are spaced as these denormals.
    magnitude = is_nan(x).select(0x7E00, (size < 2.0**-14).select(denormal, normal))
    return cast(magnitude | unsigned(x) >> 16 & 0x8000, _UINT16).bitcast(FLOAT16)


def _from_bfloat16(x: Vec) -> Vec:
    return (cast(x.bitcast(_UINT16), _UINT32) << 16).bitcast(FLOAT32)


def _to_bfloat16(x: Vec) -> Vec:
    word = is_nan(x).select(unsigned(x) >> 16 | 0x40, _round_off(unsigned(x), 16))
    return cast(word, _UINT16).bitcast(BFLOAT16)


def _round_off(word: Vec, count: int) -> Vec:
    """`word >> count`, rounded to nearest and on ties to even."""
    return (word + ((1 << count - 1) - 1) + (word >> count & 1)) >> count


def _float_extreme(beats: Callable[[Vec, Vec], Vec], a: Vec, b: Vec) -> Vec:
    """`maximum` or `minimum`: NaN wins, and of two zeros the second does."""
    if a.number is not None and not np.isnan(a.number):
        return beats(a, b).select(a, b)
    if b.number is not None and not np.isnan(b.number) and b.number != 0:
        return beats(b, a).select(b, a)
    if b.number == 0:
        return (a <= b if beats is operator.gt else a >= b).select(b, a)
    return is_nan(a).select(a, beats(a, b).select(a, b))


def _float_fmod(a: Vec, b: Vec) -> Vec:
    """The remainder is exact, since what a rounded quotient leaves over is always a float.

    One trip is enough unless the quotient has more digits than a float.
    """
    dividend, divisor = abs(a), abs(b)
    leap = 2.0 ** (limits(a).maxexp - 8)
    with a.function.repeat([dividend]) as loop:
        (rest,) = loop.values
        multiple = divisor
        for _ in range(2):  # A multiple of the divisor keeps the quotient from overflowing.
            multiple = (abs(rest) > multiple * leap).select(multiple * leap, multiple)
        rest = fused(-(rest / multiple).intrinsic("trunc"), multiple, rest)
        loop.leave_if(~(abs(rest) >= divisor).any(), rest)
        loop.values = [rest]
    (rest,) = loop.results
    rest = (rest < 0).select(rest + divisor, rest)
    return (dividend < divisor).select(a, copysign(rest, a))


def _divides_as_floats(a: Vec, b: Vec) -> bool:
    """Vector units divide only floats, and one of twice the width is accurate enough."""
    return a.lanes > 1 and a.dtype.itemsize < 8 and b.number is None


def _safe_divisor(b: Vec) -> Vec:
    """1 in place of 0, by which division is undefined, and of -1, by which it can overflow."""
    return (b.eq(0) if b.dtype.kind == "u" else b.eq(0) | b.eq(-1)).select(1, b)


def _truncated_quotient(a: Vec, b: Vec) -> Vec:
    """C's `a / b`, with any value for a zero divisor."""
    if _divides_as_floats(a, b):
        real = FLOAT64 if a.dtype.itemsize == 4 else FLOAT32
        quotient = cast(cast(a, real) / cast(b, real), a.dtype)
        return b.eq(-1).select(-a, quotient) if a.dtype.kind == "i" else quotient
    if a.dtype.kind == "u":
        return a.binary("udiv", _safe_divisor(b))
    return b.eq(-1).select(-a, a.binary("sdiv", _safe_divisor(b)))


def _integer_fmod(a: Vec, b: Vec) -> Vec:
    if _divides_as_floats(a, b):
        return b.eq(0).select(0, a - _truncated_quotient(a, b) * b)
    return a.binary("urem" if a.dtype.kind == "u" else "srem", _safe_divisor(b))


def _integer_floor_divide(a: Vec, b: Vec) -> Vec:
    if b.number is not None and b.number > 0:
        divisor = int(b.number)
        if divisor.bit_count() == 1:
            return a >> divisor.bit_length() - 1
        # For a negative number, a // b is ~(~a // b). LLVM makes the division a product.
        sign = a >> 8 * a.dtype.itemsize - 1 if a.dtype.kind == "i" else 0
        return (a ^ sign).binary("udiv", b) ^ sign
    quotient = _truncated_quotient(a, b)
    if a.dtype.kind == "i":
        quotient = quotient - cast(rounded_up(a - quotient * b, b), a.dtype)
    return b.eq(0).select(0, quotient)


def _integer_remainder(a: Vec, b: Vec) -> Vec:
    if b.number is not None and b.number > 0:
        return a - _integer_floor_divide(a, b) * b
    return _integer_fmod(a, b) if a.dtype.kind == "u" else floored_rest(_integer_fmod(a, b), b)


def _integer_power(base: Vec, exponent: Vec) -> Vec:
    """Exponentiation by squaring, with a trip for each bit of the largest exponent."""
    product = base.like(1)
    if exponent.number is not None:
        for digit in f"{int(unsigned(exponent).number):b}":
            product = product * product * base if digit == "1" else product * product
        return product
    with base.function.repeat([product, base, unsigned(exponent)]) as loop:
        product, square, digits = loop.values
        product = (digits & 1).ne(0).select(product * square, product)
        loop.leave_if(~(digits > 1).any(), product)
        loop.values = [product, square * square, digits >> 1]
    return loop.results[0]


def _shift(move: Callable[[Vec, Vec], Vec], a: Vec, count: Vec) -> Vec:
    """A count that is negative or past the width shifts every bit out."""
    last = 8 * a.dtype.itemsize - 1
    if move is operator.rshift and a.dtype.kind == "i":
        return a >> at_most(unsigned(count), last)
    return (unsigned(count) > last).select(0, move(a, count))


def _intrinsic(name: str) -> Callable[[Vec], Vec]:
    return lambda x: x.intrinsic(name)


_COMMON_RULES: dict[str, Callable[..., Vec]] = {
    "equal": Vec.eq,
    "not_equal": Vec.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "absolute": abs,
    "where": Vec.select,
}
_INTEGER_RULES: dict[str, Callable[..., Vec]] = {
    **_COMMON_RULES,
    "maximum": at_least,
    "minimum": at_most,
    "floor_divide": _integer_floor_divide,
    "remainder": _integer_remainder,
    "fmod": _integer_fmod,
    "power": _integer_power,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    "left_shift": partial(_shift, operator.lshift),
    "right_shift": partial(_shift, operator.rshift),
}
_FLOAT_RULES: dict[str, Callable[..., Vec]] = {
    **_COMMON_RULES,
    **{name: _intrinsic(name) for name in ("floor", "ceil", "trunc", "rint", "sqrt")},
    **vecmath.FUNCTIONS,
    "maximum": partial(_float_extreme, operator.gt),
    "minimum": partial(_float_extreme, operator.lt),
    "floor_divide": partial(float_floor_divide, apply),
    "remainder": partial(float_remainder, apply),
    "fmod": _float_fmod,
    "gamma": gamma,
    "lgamma": lgamma,
    "multiply_add": Vec.fma,
    "divide": operator.truediv,
    "copysign": copysign,
}
