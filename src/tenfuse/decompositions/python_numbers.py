"""Arithmetic among Python's own numbers, with Python's errors, and conversions to them.

An int is an int64 here. A result that would not fit raises `LimitError`: it never wraps.
"""

import builtins
import math
import operator
from typing import Any

import numpy as np

from tenfuse.decompositions import python_complex
from tenfuse.decompositions.basics import (
    Array,
    apply,
    as_array,
    cast,
    check,
    known,
    python_type,
    reshaped,
)
from tenfuse.decompositions.extents import require, static_size
from tenfuse.decompositions.ranges import bounds
from tenfuse.decompositions.registry import register_decomposition
from tenfuse.errors import LimitError, UnsupportedError
from tenfuse.ir.dtypes import BOOL, FLOAT64, INT64, kind
from tenfuse.ir.estimates import fits_int64
from tenfuse.ir.sizes import Size, maximum, provably_le
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.number import PYTHON_TYPES, FakeNumber, number

_LOWEST, _HIGHEST = -(2**63), 2**63 - 1
_EXACT_IN_FLOAT = 2**53
_EXACT_POWERS_OF_TEN = 22
_TOO_BIG = "a Python int in compiled code does not fit in 64 bits"
_TOWER = [bool, int, float, complex]
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_DIVISIONS = ("truediv", "floordiv", "mod")


def operate(name: str, ufunc: np.ufunc, *operands: Any) -> Any:
    """The operator of this name in the `operator` module, which `ufunc` computes."""
    if not any(isinstance(x, FakeNumber) for x in operands):
        return getattr(builtins if name == "divmod" else operator, name)(*operands)
    if name == "divmod":
        return operands[0] // operands[1], operands[0] % operands[1]
    types: list[Any] = list(map(python_type, operands))
    samples = [type_(1) for type_ in types]
    result_type = type(getattr(operator, name)(*samples))  # Raises what Python would for the types.
    if (simple := _simplified(name, operands, types)) is not None:
        return simple
    widest = max(*types, result_type, key=_TOWER.index)
    if name == "pow" and widest is int and type(operands[1]) is int and operands[1] < 0:
        widest = float
    with np.errstate(all="ignore"):
        if name in _COMPARISONS:
            return FakeNumber(_compare(ufunc, *operands).value)
        if widest is int and any(type(x) is int and not _LOWEST <= x <= _HIGHEST for x in operands):
            raise UnsupportedError("arithmetic with an int that does not fit in 64 bits")
        arrays = [cast(x, np.dtype(widest)) for x in operands]
        if name in _DIVISIONS and (operands[1] != 0) is not True:
            check(operands[1] != 0, ZeroDivisionError, _wording(name, types[0](1), types[1](0)))
        if widest is int:
            return FakeNumber(_integer_result(name, ufunc, *arrays).value)
        if widest is complex and name in python_complex.OPERATORS:
            return FakeNumber(python_complex.OPERATORS[name](*arrays).value)
        return FakeNumber((_power(*arrays) if name == "pow" else ufunc(*arrays)).value)


def _simplified(name: str, operands: tuple[Any, ...], types: list[type]) -> Any:
    """The result if it needs no node: a size, or a truth that ranges prove. Else None."""
    if types == [bool, bool] and name in ("and_", "or_"):
        for fixed, other in (operands, operands[::-1]):
            if isinstance(fixed, bool):
                return other if fixed == (name == "and_") else fixed
    if set(types) != {int}:
        return None
    sizes: list[Any] = [x.symbolic if isinstance(x, FakeNumber) else x for x in operands]
    if any(size is None for size in sizes):
        return None
    if name in _COMPARISONS:
        return _decided(name, *sizes)
    size = _size_result(name, sizes[0], sizes[-1])
    if size is None or not fits_int64(size):
        return None
    return number(size)


def _decided(name: str, a: Size, b: Size) -> bool | None:
    possible = {
        -1: not provably_le(b, a),
        0: not (provably_le(a + 1, b) or provably_le(b + 1, a)),
        1: not provably_le(a, b),
    }
    outcomes = {getattr(operator, name)(sign, 0) for sign, can in possible.items() if can}
    return outcomes.pop() if len(outcomes) == 1 else None


def _size_result(name: str, a: Any, b: Any) -> Any:
    if name in ("add", "sub", "mul") or (name in ("floordiv", "mod") and provably_le(1, b)):
        return getattr(operator, name)(a, b)
    if name in ("lshift", "rshift") and isinstance(b, int) and 0 <= b < 64:
        return a * 2**b if name == "lshift" else a // 2**b
    if name == "pow" and b in (1, 2, 3):
        return math.prod([a] * b)
    if name == "abs":
        return maximum(a, -a)
    return {"pos": a, "neg": -a, "invert": -a - 1}.get(name)


def _wording(name: str, *operands: Any) -> str:
    """The message of a division by zero, which differs between versions of Python."""
    try:
        getattr(operator, name)(*operands)
    except ZeroDivisionError as error:
        return str(error)
    raise AssertionError(name)


def _compare(ufunc: np.ufunc, a: Any, b: Any) -> Array:
    rounded = ufunc(*(x if type(x) is int else as_array(x) for x in (a, b)))
    if {python_type(a), python_type(b)} != {int, float}:
        return rounded
    # Python compares an int with a float exactly, even where converting it would round.
    whole, fraction = (a, b) if python_type(a) is int else (b, a)
    if any(type(x) in (int, float) and abs(x) < _EXACT_IN_FLOAT for x in (a, b)):
        return rounded
    whole, fraction = cast(whole, INT64), as_array(fraction)
    if max(map(abs, bounds(whole))) <= _EXACT_IN_FLOAT:
        return rounded
    excess = np.where(fraction >= 2.0**63, -1, whole - cast(fraction, INT64))
    exact = ufunc(excess, 0) if python_type(a) is int else ufunc(0, excess)
    return np.where(whole == fraction, exact, rounded)


def _integer_result(name: str, ufunc: np.ufunc, *operands: Array) -> Array:
    a, b = operands[0], operands[-1]
    if name in ("lshift", "rshift") and bounds(b)[0] < 0:
        check(b >= 0, ValueError, "negative shift count")
    if name == "pow" and bounds(b)[0] < 0:
        check(b >= 0, UnsupportedError, "an int to a run-time negative power, which is a float")
    result = ufunc(*operands)
    if name in ("add", "sub", "mul") and bounds(result) != (_LOWEST, _HIGHEST):
        fits: Any = True
    elif name in ("add", "sub", "mul") and (limits := _limits_beside_constant(name, a, b)):
        x, low, high = limits
        fits = (low <= _LOWEST or x >= low) & (high >= _HIGHEST or x <= high)
    elif name == "add":
        fits = ((a ^ result) & (b ^ result)) >= 0
    elif name == "sub":
        fits = ((a ^ b) & (a ^ result)) >= 0
    elif name in ("mul", "pow"):
        # A result that wrapped is 2**64 or more from the true one, which floats know roughly.
        estimate = ufunc(cast(a, FLOAT64), cast(b, FLOAT64))
        fits = abs(estimate - cast(result, FLOAT64)) < 2.0**62
    elif name == "lshift":
        fits = result >> b == a
    elif name in ("neg", "abs"):
        fits = a != _LOWEST
    elif name == "floordiv" and bounds(b)[0] < 0:
        fits = (a != _LOWEST) | (b != -1)
    else:
        fits = True
    check(fits, LimitError, _TOO_BIG)
    return result


def _limits_beside_constant(name: str, a: Array, b: Array) -> tuple[Array, int, int] | None:
    """The operand that is no constant, and the range in which it does not overflow."""
    x, fixed = (b, known(a)) if name != "sub" and known(b) is None else (a, known(b))
    if fixed is None or (name == "mul" and fixed <= 0):
        return None
    if name == "mul":
        return x, -(-_LOWEST // fixed), _HIGHEST // fixed
    step = fixed if name == "add" else -fixed
    return x, _LOWEST - step, _HIGHEST - step


def _power(base: Array, exponent: Array) -> Array:
    if base.dtype.kind == "c":
        return python_complex.power(base, exponent, _wording("pow", 0j, -1j))
    finite, fixed = np.isfinite(exponent), known(exponent)
    if fixed is None or fixed < 0:
        defined = (base != 0) | ~(finite & (exponent < 0))
        check(defined, ZeroDivisionError, _wording("pow", 0.0, -1.0))
    if fixed is None or not fixed.is_integer():
        real = ~(finite & np.isfinite(base) & (base < 0)) | (np.floor(exponent) == exponent)
        check(real, UnsupportedError, "a negative float to a fractional power is complex")
    result = as_array(base)[()] ** exponent[()]
    fits = ~(np.isinf(result) & np.isfinite(base) & np.isfinite(exponent))
    check(fits, OverflowError, "(34, 'Numerical result out of range')")
    return result


def _only_element(x: Any) -> Array:
    x = as_array(x)
    if x.ndim:
        raise TypeError("only 0-dimensional arrays can be converted to Python scalars")
    return x


@register_decomposition("builtins.bool")
def to_bool(x: Any) -> Any:
    if python_type(x):
        return x if python_type(x) is bool else x != 0
    x = as_array(x)
    message = "The truth value of an {} is ambiguous. Use {}"
    empty = message.format("empty array", "`array.size > 0` to check that an array is not empty.")
    require(x.size != 0, ValueError, empty)
    many = message.format("array with more than one element", "a.any() or a.all()")
    require(x.size == 1, ValueError, many)
    return FakeNumber(cast(reshaped(x, ()), BOOL).value)


@register_decomposition("builtins.int")
def to_int(x: Any) -> Any:
    if python_type(x) is int:
        return x
    if python_type(x) is complex:
        raise TypeError("int() argument must be a real number, not 'complex'")
    x = _only_element(x)
    if kind(x.dtype) in "fc":
        x = cast(x, FLOAT64)
        check(x == x, ValueError, "cannot convert float NaN to integer")
        check(~np.isinf(x), OverflowError, "cannot convert float infinity to integer")
    if not np.can_cast(x.dtype, INT64):
        fits = (x >= _LOWEST) & (x < -_LOWEST)
        check(fits, LimitError, _TOO_BIG)
    x = cast(x, INT64)
    size = static_size(x)
    return FakeNumber(x.value) if size is None else number(size)


@register_decomposition("builtins.float")
def to_float(x: Any) -> Any:
    if python_type(x) is complex:
        raise TypeError("float() argument must be a string or a real number, not 'complex'")
    return FakeNumber(cast(_only_element(x), FLOAT64).value)


@register_decomposition("builtins.complex")
def to_complex(real: Any = 0, imag: Any = None) -> Any:
    real = _only_element(real)
    if imag is None:
        return FakeNumber(cast(real, np.dtype(complex)).value)
    imag = _only_element(imag)
    if "c" in (real.dtype.kind, imag.dtype.kind):
        raise UnsupportedError("complex() of two complex numbers is not supported")
    return FakeNumber(apply("complex", cast(real, FLOAT64), cast(imag, FLOAT64)).value)


@register_decomposition("builtins.round")
def round_(x: Any, ndigits: Any = None) -> Any:
    if python_type(x) is complex or type(x) is FakeArray:
        raise TypeError("the type doesn't define __round__ method")
    if ndigits is None:
        x = as_array(x)
        return to_int(np.rint(x) if kind(x.dtype) == "f" else x)
    if not python_type(x):
        return np.round(x, ndigits)
    digits = operator.index(ndigits)
    if not 0 <= digits <= _EXACT_POWERS_OF_TEN:
        raise UnsupportedError(f"round() of a Python number to {digits} digits: use np.round")
    return _to_decimals(as_array(x), 10.0**digits) if python_type(x) is float else +x


def _to_decimals(x: Array, scale: float) -> FakeNumber:
    """Python rounds the exact product, so the product's own error settles what seems a tie."""
    with np.errstate(all="ignore"):
        scaled = x * scale
        (a, b), (c, d) = _halves(x), _halves(scale)
        error = ((a * c - scaled) + a * d + b * c) + b * d
        seems_tied = (scaled - np.floor(scaled) == 0.5) & (error != 0)
        whole = np.copysign(
            np.where(seems_tied, np.floor(scaled) + (error > 0), np.rint(scaled)), x
        )
        return FakeNumber(as_array(np.where(abs(scaled) < _EXACT_IN_FLOAT, whole / scale, x)).value)


def _halves(x: Any) -> tuple[Any, Any]:
    """Veltkamp's split into two floats of 26 bits, whose products are exact."""
    spread = x * (2.0**27 + 1)
    high = spread - (spread - x)
    return high, x - high


@register_decomposition("builtins.float.is_integer")
def is_whole(x: Any) -> Any:
    x = as_array(x)
    return to_bool(np.isfinite(x) & (np.floor(x) == x))


@register_decomposition("builtins.len")
def length(x: FakeArray) -> Any:
    if not x.ndim:
        raise TypeError("len() of unsized object")
    return x.shape[0]


@register_decomposition("numpy.ndarray.item")
def item(x: FakeArray, *index: Any) -> Any:
    if index:
        index = index[0] if len(index) == 1 and isinstance(index[0], tuple) else index
        x = as_array(x.flat[index[0]] if len(index) == 1 else x[index])
    require(x.size == 1, ValueError, "can only convert an array of size 1 to a Python scalar")
    converters = {bool: to_bool, int: to_int, float: to_float, complex: to_complex}
    convert: Any = converters[PYTHON_TYPES.get(kind(x.dtype), int)]
    return convert(reshaped(x, ()))


@register_decomposition("numpy.ndarray.tolist")
def tolist(x: FakeArray) -> Any:
    return list(map(tolist, x)) if x.ndim else item(x)
