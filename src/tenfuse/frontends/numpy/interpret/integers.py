"""Python's arithmetic on ints past 64 bits.

An int is an int64, with a check, until a run shows that a line overflows. That line, and any with
a longer constant or operand, is then computed on wide ints.
"""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import as_array, cast, python_type
from tenfuse.errors import LimitError
from tenfuse.frontends.numpy.interpret import integer_prelude as prelude
from tenfuse.frontends.numpy.interpret.current import current_interpreter
from tenfuse.frontends.numpy.interpret.math_functions import MATH, NUMERIC_FUNCTIONS
from tenfuse.frontends.numpy.interpret.scalars import check
from tenfuse.frontends.numpy.values import wide_ints
from tenfuse.frontends.numpy.values.proxies import DeferredString
from tenfuse.frontends.numpy.values.wide_ints import BITS, LongInt, RoundedInt, WideInt, wide
from tenfuse.ir.dtypes import FLOAT64, INT64
from tenfuse.tracing.array import FakeArray, FakeScalar
from tenfuse.tracing.number import FakeNumber
from tenfuse.tracing.operand import Fake

_WIDEST = 512  # Bits.
_LONGEST_SHIFT = 62  # By a run-time count.
_OVERFLOWING = ("add", "sub", "mul", "pow", "lshift", "neg", "abs")
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_UINT64 = np.dtype(np.uint64)
_LAST_FACTORIAL = 170  # The last one that a float holds.


def _has_overflowed() -> bool:
    """Whether a run has passed a limit on the present line, and wide ints may be tried."""
    interpreter = current_interpreter()
    plan = interpreter.inputs.plan
    return bool(plan.limited) and plan.lists_grow and interpreter.locate() in plan.limited


def _use_long_ints() -> None:
    interpreter = current_interpreter()
    interpreter.has_speculated = True
    interpreter.wide_lines.add(interpreter.locate())


def _is_int(x: Any) -> bool:
    is_plain = type(x) in (int, bool, FakeNumber) or isinstance(x, LongInt)
    return is_plain and python_type(x) in (int, bool)


def _is_long(x: Any) -> bool:
    return isinstance(x, LongInt) or (type(x) is int and not -(2**63) <= x < 2**63)


def long_result(name: str, operands: tuple[Any, ...]) -> Any:
    """The result of the operator `name` on wide ints, or None if it needs none."""
    library, _, stem = name.partition(".")
    if name == "builtins.int" and len(operands) == 1 and _has_overflowed():
        with np.errstate(all="ignore"):
            if (converted := _converted(operands[0])) is not None:
                return converted
    if library not in ("operator", "builtins") or not all(map(_is_int, operands)):
        return None
    if not (any(map(_is_long, operands)) or (stem in _OVERFLOWING and _has_overflowed())):
        return None
    with np.errstate(all="ignore"):
        result = _computed(stem, *operands) if operands else None
    if result is not None:
        _use_long_ints()
    parts = result if isinstance(result, tuple) else [result]
    narrowed = [x.narrowed() if isinstance(x, WideInt) else x for x in parts]
    return tuple(narrowed) if isinstance(result, tuple) else narrowed[0]


def _converted(x: Any) -> WideInt | None:
    """`int(x)` of a uint64 or a float, or None for anything else."""
    if type(x) not in (FakeScalar, FakeNumber) or (x := as_array(x)).dtype.kind not in "uf":
        return None
    _use_long_ints()
    if x.dtype.kind == "u":
        halves = divmod(cast(x, _UINT64), 2**BITS)
        return WideInt([cast(half, INT64) for half in halves[::-1]], 0, 2**64 - 1)
    x, limit = np.trunc(cast(x, FLOAT64)), 2 ** (3 * BITS)
    check(x == x, ValueError, "cannot convert float NaN to integer")
    check(~np.isinf(x), OverflowError, "cannot convert float infinity to integer")
    check(abs(x) < float(limit), LimitError, "int() of a float is far past 64 bits")
    parts = (np.fmod(np.trunc(x / 2.0 ** (BITS * n)), 2.0**BITS) for n in range(3))
    return WideInt([cast(part, INT64) for part in parts], -limit, limit - 1)


def _computed(name: str, *operands: Any) -> Any:
    if name == "float":
        return _float(operands[0])
    if name == "truediv":
        check(_float(operands[1]) != 0, ZeroDivisionError, "division by zero")
        return _float(operands[0]) / _float(operands[1])
    if name == "mul":
        return _product(*operands)
    if name == "pow" and type(operands[1]) is int and 1 <= operands[1] <= 8:
        return reduce(_product, [operands[0]] * operands[1])
    a, b = wide(operands[0]), wide(operands[-1])
    match name:
        case "add":
            return wide_ints.add(a, b)
        case "sub":
            return wide_ints.subtract(a, b)
        case "neg" | "invert":
            return wide_ints.subtract(wide(0 if name == "neg" else -1), a)
        case "abs":
            return _product(a, 1 - 2 * wide_ints.compare(operator.lt, a, wide(0)))
        case "pos" | "int":
            return a
        case "bool":
            return wide_ints.compare(operator.ne, a, wide(0))
        case "and_" | "or_" | "xor":
            return wide_ints.bitwise(getattr(operator, name), a, b)
        case "lshift" | "rshift":
            return _shifted(a, operands[1], name == "lshift")
        case "floordiv" | "mod" | "divmod":
            check(operands[1] != 0, ZeroDivisionError, "integer division or modulo by zero")
            both = wide_ints.divide(a, b)
            return both if name == "divmod" else both[name == "mod"]
    return wide_ints.compare(getattr(operator, name), a, b) if name in _COMPARISONS else None


def _float(x: Any) -> Any:
    if isinstance(x, LongInt):
        return x.as_float()
    return FakeNumber(cast(x, FLOAT64).value) if isinstance(x, Fake) else float(x)


def _product(a: Any, b: Any) -> LongInt:
    if RoundedInt not in (type(a), type(b)):
        bits = sorted(wide(x).bits for x in (a, b))
        if bits[0] <= wide_ints.MOST_BITS and sum(bits) <= _WIDEST:
            return wide_ints.multiply(wide(a), wide(b))
    return RoundedInt(_float(a) * _float(b))


def _shifted(a: WideInt, count: Any, is_left: bool) -> Any:
    check(count >= 0, ValueError, "negative shift count")
    if isinstance(count, int):
        return _product(a, 1 << count) if is_left else wide_ints.shift_right(a, count)
    # This check may be what has failed on this line.
    if wide(count).high > _LONGEST_SHIFT and _has_overflowed():
        return None
    check(count <= _LONGEST_SHIFT, LimitError, "a long int is shifted by a large run-time count")
    power = FakeNumber(np.clip(1 << cast(count, INT64), 1, 2**_LONGEST_SHIFT).value)
    return _product(a, power) if is_left else wide_ints.divide(a, wide(power))[0]


def as_operands(name: str, operands: tuple[Any, ...]) -> tuple[Any, ...]:
    """Converts each long int that meets floats or uint64s. Any other use narrows it to an int64."""
    stem = name.removeprefix("operator.")
    if stem == name or stem == "getitem" or not any(isinstance(x, LongInt) for x in operands):
        return operands
    first, last = operands[0], operands[-1]
    other = last if isinstance(first, LongInt) else first
    dtype = other.dtype if isinstance(other, FakeArray | np.generic) else python_type(other)
    # Python compares an int with a float exactly.
    if dtype is None or (stem in _COMPARISONS and python_type(other)):
        return operands
    if other is last:
        return as_dtype(first, np.dtype(dtype)), *operands[1:]
    return *operands[:-1], as_dtype(last, np.dtype(dtype))


def as_dtype(x: Any, dtype: Any) -> Any:
    """`x`, in a form that converts to `dtype` without passing through an int64."""
    with np.errstate(all="ignore"):
        if isinstance(x, LongInt) and dtype.kind in "fc":
            return x.as_float()
        if isinstance(x, WideInt) and dtype == _UINT64:
            x.require_within(0, 2**64 - 1)
            return cast(x.wrapped(), _UINT64)[()]
    return x


def as_text(x: Any) -> Any:
    """`x`, or for a wide int something that becomes the real one where text is made of it."""
    if not isinstance(x, WideInt):
        return x
    return DeferredString(wide_ints.from_limbs, tuple(x.limbs))  # type: ignore[arg-type]


def _call(function: Callable[..., Any], *args: Any) -> Any:
    return current_interpreter().calls.call(function, *args)


def _product_modulo(a: Any, b: Any, modulus: Any) -> Any:
    with np.errstate(all="ignore"):
        return wide_ints.divide(wide_ints.multiply(wide(a), wide(b)), wide(modulus))[1].narrowed()


def _pow(base: Any, exp: Any, mod: Any = None) -> Any:
    operands = base, exp, mod
    is_usual = all(map(_is_int, operands)) and any(isinstance(x, Fake) for x in operands)
    has_long = any(map(_is_long, operands)) or (type(mod) is int and mod * mod >= 2**63)
    if not (is_usual and (has_long or _has_overflowed())):
        return NUMERIC_FUNCTIONS[pow](*operands)
    _use_long_ints()
    check(mod != 0, ValueError, "pow() 3rd argument cannot be 0")
    check((exp >= 0) & (mod > 0), LimitError, "pow() with a negative exponent or modulus")
    return _call(prelude.modular_power, base, exp, mod, _product_modulo)


def _counting(function: Callable[..., int], rounded: Callable[..., Any], *args: Any) -> Any:
    """A function of `math` whose result is exact in an int64, or else `rounded`."""
    if not any(isinstance(x, Fake) for x in args):
        return function(*args)
    if not _has_overflowed():
        return MATH[function](*args)
    _use_long_ints()
    args = tuple(_call(operator.index, x) for x in args)
    for x in args:
        check(x >= 0, ValueError, "the argument must be a non-negative integer")
    return RoundedInt(rounded(*args))


def _factorial(n: Any) -> Any:
    table = [*(float(math.factorial(k)) for k in range(_LAST_FACTORIAL + 1)), math.inf]
    return as_array(table).take(n, mode="clip")


INTEGERS: dict[Any, Callable[..., Any]] = {
    pow: _pow,
    math.factorial: partial(_counting, math.factorial, _factorial),
    math.comb: partial(_counting, math.comb, partial(_call, prelude.binomial)),
}
