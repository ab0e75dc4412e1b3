"""What each ufunc computes on real numbers. Operands arrive promoted and broadcast."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tenfuse.decompositions import complex_math
from tenfuse.decompositions.basics import (
    Array,
    apply,
    as_array,
    cast,
    check,
    known,
    primitive,
    widened,
)
from tenfuse.decompositions.ranges import bounds
from tenfuse.decompositions.registry import Function, register_decomposition
from tenfuse.decompositions.slopes import constant, one, with_slopes, zero
from tenfuse.errors import UnsupportedError
from tenfuse.ir.dtypes import BOOL, FLOAT64, INT64, kind
from tenfuse.ops import Bitcast
from tenfuse.ops.elementwise import COMPARISONS

# What arithmetic means on bools.
LOGICAL_FORMS = {
    "add": "bitwise_or",
    "maximum": "bitwise_or",
    "multiply": "bitwise_and",
    "minimum": "bitwise_and",
}


def _ufunc(*names: str) -> Callable[[Function], Function]:
    """Registers a function of real arrays. Complex ones go to `complex_math`."""

    def register(real_form: Function) -> Function:
        for name in names:
            register_decomposition(f"numpy.{name}")(partial(_by_kind, name, real_form))
        return real_form

    return register


def _by_kind(name: str, real_form: Callable[..., Any], *operands: Array) -> Any:
    if operands[0].dtype.kind != "c":
        return real_form(*operands)
    if name not in complex_math.FORMS:
        raise UnsupportedError(f"numpy.{name} of complex numbers is not supported")
    return complex_math.FORMS[name](*operands)


def _direct(name: str, *operands: Array) -> Array:
    return apply(LOGICAL_FORMS.get(name, name) if operands[0].dtype == BOOL else name, *operands)


def _rounding(name: str, x: Array) -> Array:
    return apply(name, x) if kind(x.dtype) == "f" else x


def _comparison(name: str, a: Array, b: Array) -> Array:
    if a.dtype == b.dtype:
        return apply(name, a, b)
    # int64 against uint64: a negative number is below every unsigned one.
    signed, unsigned = (a, np.dtype(np.uint64)) if a.dtype == INT64 else (b, a.dtype)
    if_negative = getattr(np, name)(*((-1, 0) if signed is a else (0, -1)))
    return np.where(signed < 0, if_negative, apply(name, cast(a, unsigned), cast(b, unsigned)))


for _name in """add subtract multiply divide maximum minimum negative floor_divide remainder fmod
    bitwise_and bitwise_or bitwise_xor invert left_shift right_shift exp exp2 expm1 log log2 log10
    log1p cbrt sqrt sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh arctan2
    hypot copysign""".split():  # noqa: SIM905
    _ufunc(_name)(partial(_direct, _name))
for _name in ("floor", "ceil", "trunc", "rint"):
    _ufunc(_name)(partial(_rounding, _name))
for _name in COMPARISONS:
    _ufunc(_name)(partial(_comparison, _name))


@_ufunc("positive", "conjugate")
def positive(x: Array) -> Array:
    return x


@_ufunc("absolute", "fabs")
def absolute(x: Array) -> Array:
    return x if x.dtype.kind in "bu" else apply("absolute", x)


@_ufunc("square")
def square(x: Array) -> Array:
    return x * x


@_ufunc("reciprocal")
def reciprocal(x: Array) -> Array:
    if kind(x.dtype) != "f":
        with np.errstate(all="ignore"):
            at_zero = np.reciprocal(x.dtype.type(0))  # An infinity, as this processor casts it.
        return np.where(x == 0, at_zero, np.where((x == 1) | (x == -1), x, 0))
    return apply("divide", cast(1, x.dtype), x)


@_ufunc("power", "float_power")
def power(base: Array, exponent: Array) -> Array:
    if kind(base.dtype) != "f" and bounds(exponent)[0] < 0:
        check(exponent >= 0, ValueError, "Integers to negative integer powers are not allowed.")
    fixed = known(exponent)
    if fixed in (-1, 0.5) and kind(base.dtype) == "f":
        return np.sqrt(base) if fixed == 0.5 else reciprocal(base)
    if fixed not in range(7):
        return apply("power", base, exponent)
    if fixed in (0, 1):
        return base if fixed else cast(1, base.dtype)
    return _product(widened(base), int(fixed))


def _product(base: Array, count: int) -> Array:
    """Up to the sixth power, this is as accurate as the general function must be."""
    if count == 1:
        return base
    half = _product(base, count // 2)
    return half * half * base if count % 2 else half * half


@_ufunc("divmod")
def divmod_(a: Array, b: Array) -> tuple[Array, Array]:
    return a // b, a % b


@_ufunc("modf")
def modf(x: Array) -> tuple[Array, Array]:
    whole = np.trunc(x)
    return np.copysign(np.where(np.isinf(x), 0, x - whole), x), whole


@_ufunc("sign")
def sign(x: Array) -> Array:
    signs = cast(x > 0, x.dtype) - cast(x < 0, x.dtype)
    return np.where(np.isnan(x), x, signs) if kind(x.dtype) == "f" else signs


@_ufunc("heaviside")
def heaviside(x: Array, at_zero: Array) -> Array:
    return np.where(x == 0, at_zero, np.where(np.isnan(x), x, cast(x > 0, x.dtype)))


@_ufunc("fmax")
def fmax(a: Array, b: Array) -> Array:
    return np.where(np.isnan(a), b, np.where(b > a, b, a))


@_ufunc("fmin")
def fmin(a: Array, b: Array) -> Array:
    return np.where(np.isnan(a), b, np.where(b < a, b, a))


@_ufunc("isnan")
def isnan(x: Array) -> Array:
    return apply("not_equal", x, x) if kind(x.dtype) == "f" else cast(False, BOOL)


@_ufunc("isinf")
def isinf(x: Array) -> Array:
    return abs(x) == math.inf if kind(x.dtype) == "f" else cast(False, BOOL)


@_ufunc("isfinite")
def isfinite(x: Array) -> Array:
    return abs(x) < math.inf if kind(x.dtype) == "f" else cast(True, BOOL)


def _bits(x: Array) -> Array:
    return primitive(Bitcast(np.dtype(f"i{x.itemsize}")), x)


@_ufunc("signbit")
def signbit(x: Array) -> Array:
    return _bits(x) < 0


@_ufunc("nextafter")
def nextafter(x: Array, towards: Array) -> Array:
    bits = _bits(x)
    next_bits: Array = np.where((x < towards) == (x > 0), bits + 1, bits - 1)
    neighbour = primitive(Bitcast(x.dtype), next_bits)
    tiny = np.copysign(primitive(Bitcast(x.dtype), cast(1, bits.dtype)), towards)
    # Between zeros of opposite signs, NumPy before 2.5 leaves a half as it is.
    stays = x.itemsize == 2 and not np.signbit(np.nextafter(np.float16(0), np.float16(-0.0)))
    arrived = x if stays else towards
    moved = np.where(x == towards, arrived, np.where(x == 0, tiny, neighbour))
    value = np.where(np.isnan(x) | np.isnan(towards), x + towards, moved)
    return with_slopes("numpy.nextafter", value, [x, towards], [one, zero])


@_ufunc("spacing")
def spacing(x: Array) -> Array:
    """The step away from zero, but for halves, which NumPy steps upwards."""
    away = np.where((x < 0) & (x.itemsize > 2), cast(-math.inf, x.dtype), math.inf)
    return constant(np.where(np.isinf(x), math.nan, nextafter(x, away) - x))


def _power_of_two(exponent: Array) -> Array:
    return primitive(Bitcast(FLOAT64), (exponent + 1023) << 52)


@_ufunc("frexp")
def frexp(x: Array) -> tuple[Array, Array]:
    x = cast(x, FLOAT64)
    subnormal = abs(x) < 2.0**-1022
    bits = _bits(constant(np.where(subnormal, x * 2.0**54, x)))
    exponent = ((bits >> 52) & 0x7FF) - np.where(subnormal, 1076, 1022)
    fraction = primitive(Bitcast(FLOAT64), (bits & ~(0x7FF << 52)) | (1022 << 52))
    ordinary = np.isfinite(x) & (x != 0)
    fraction, exponent = np.where(ordinary, fraction, x), np.where(ordinary, exponent, 0)
    return with_slopes("numpy.frexp", fraction, [x, -exponent], [_scaling, None]), exponent


def _scaling(z: Array, x: Array, exponent: Array) -> Array:
    return ldexp(as_array(1.0), exponent)


@_ufunc("ldexp")
def ldexp(x: Array, exponent: Array) -> Array:
    # Scaling the fraction in two halves leaves any rounding to the last product.
    x = cast(x, FLOAT64)
    fraction, own = frexp(x)
    total = np.clip(np.clip(cast(exponent, INT64), -4096, 4096) + own, -2000, 2000)
    value = fraction * _power_of_two(total >> 1) * _power_of_two(total - (total >> 1))
    return with_slopes("numpy.ldexp", value, [x, exponent], [_scaling, None])


@_ufunc("deg2rad", "radians")
def deg2rad(x: Array) -> Array:
    x = widened(x)
    return x * (x.dtype.type(math.pi) / 180)


@_ufunc("rad2deg", "degrees")
def rad2deg(x: Array) -> Array:
    x = widened(x)
    return x * (180 / x.dtype.type(math.pi))


def _log_of_sum(a: Array, b: Array, exp: np.ufunc, log_of_base: float) -> Array:
    a, b = widened(a), widened(b)
    larger: Array = np.where(a > b, a, b)  # Not by `abs`, which is flat at a tie.
    smaller: Array = np.where(a > b, b, a)
    excess = np.log1p(exp(np.where((a == b) & np.isinf(a), 0, smaller - larger)))
    return larger + (excess if log_of_base == 1 else excess * (1 / log_of_base))


_ufunc("logaddexp")(partial(_log_of_sum, exp=np.exp, log_of_base=1))
_ufunc("logaddexp2")(partial(_log_of_sum, exp=np.exp2, log_of_base=math.log(2)))


def _logical(name: str, *operands: Array) -> Array:
    return apply(name, *(cast(x, BOOL) for x in operands))


for _name in ("and", "or", "xor"):
    register_decomposition(f"numpy.logical_{_name}")(partial(_logical, f"bitwise_{_name}"))
register_decomposition("numpy.logical_not")(partial(_logical, "invert"))
