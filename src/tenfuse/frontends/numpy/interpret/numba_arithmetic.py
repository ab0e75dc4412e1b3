"""The meaning that Numba gives to operators, where it is not Python's or NumPy's.

Numba has one kind of number for each dtype. Integers are widened to 64 bits and wrap, a Python
float is a float64 even beside a float32 array, and a function returns Python's numbers.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import cast, check
from tenfuse.errors import FinalRefusal
from tenfuse.frontends.numpy.values.containers import leaves
from tenfuse.frontends.numpy.values.unions import is_number, union_of
from tenfuse.ir.dtypes import DType
from tenfuse.ir.estimates import fits_int64
from tenfuse.tracing.array import FakeArray, FakeScalar
from tenfuse.tracing.number import FakeNumber

_DIVISIONS = {"operator.truediv", "operator.floordiv", "operator.mod", "builtins.divmod"}
_SHIFTS = {"operator.lshift", "operator.rshift"}
_RING = {"operator.add", "operator.sub", "operator.mul"}
_BITWISE = {"operator.and_", "operator.or_", "operator.xor"}
_COMPARISONS = {f"operator.{name}" for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_BINARY = {*_DIVISIONS, *_SHIFTS, *_RING, *_BITWISE, *_COMPARISONS, "operator.pow"}
_UFUNC = "numpy.ufunc.__call__"
# On narrow floats, these give another dtype under Numba than under NumPy.
_WIDENING = {
    f"numpy.{n}" for n in ("mean", "var", "std", "median", "average", "linspace", "arange")
}
_CHOOSING = {"numpy.where": 1, "numpy.clip": 0}  # Each with the position of its first value.
_PYTHONS = {"b": np.dtype(bool), "i": np.dtype(int), "f": np.dtype(float), "c": np.dtype(complex)}
_INVERTED = ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")
_RENAMED = {"pow": "power", **{f"a{name}": f"arc{name}" for name in _INVERTED}}
# Under Numba these functions of `math` are NumPy's: they never raise, and keep a float32.
MATH = {
    getattr(math, name): getattr(np, _RENAMED.get(name, name))
    for name in (
        *("sqrt", "exp", "expm1", "log", "log2", "log10", "log1p"),
        *("sin", "cos", "tan", "sinh", "cosh", "tanh", "hypot", "fabs", *_RENAMED),
    )
}


def dtype_of(x: Any) -> DType:
    """The dtype of an array or a number. Numba unifies the types that a variable has."""
    return x.dtype if type(x) is FakeArray else np.result_type(*map(np.dtype, union_of(x).types))


def typed(x: Any, dtype: DType | None = None) -> Any:
    """A number as one of NumPy's, of its own dtype or of `dtype`."""
    dtype = dtype_of(x) if dtype is None else dtype
    if isinstance(x, FakeNumber | FakeArray):
        return FakeScalar.holding(cast(FakeArray.holding(x.value), dtype).value)
    return np.asarray(wrapped(x)).astype(dtype)[()]


def wrapped(x: Any) -> Any:
    """`x`, or if it is an int that Python has folded past 64 bits, what Numba's would hold."""
    is_long = type(x) is int and not -(2**63) <= x < 2**64
    return (x + 2**63) % 2**64 - 2**63 if is_long else x


def plain(x: Any) -> Any:
    """A NumPy number of full width as Python's, so that a variable has one type throughout."""
    is_numpys = isinstance(x, FakeScalar | np.generic) and len(union_of(x).types) == 1
    if not (is_numpys and x.dtype in _PYTHONS.values()):
        return x
    return FakeNumber(x.value) if isinstance(x, FakeScalar) else x.item()


def returned(x: Any) -> Any:
    """A result as Numba hands it to Python."""
    if type(x) is tuple:
        return tuple(map(returned, x))
    if not is_number(x) or (isinstance(x, FakeNumber) and x.symbolic is not None):
        return x
    dtype = dtype_of(x)
    if dtype == np.uint64 and isinstance(x, FakeScalar):
        check(x < 2**63, FinalRefusal, "a Numba function returns an int past 63 bits")
    elif dtype == np.uint64:
        return int(x)
    return plain(typed(x, _PYTHONS[dtype.kind.replace("u", "i")]))


def operate(raises: bool, name: str, rule: Callable[..., Any], /, *args: Any, **named: Any) -> Any:
    """Applies an operator as Numba does. Division by zero `raises` under its default model."""
    if _may_widen(name, args):
        raise FinalRefusal(
            f"under Numba, {name} of a narrow dtype has another type than in NumPy: "
            "convert its operands to 64 bits"
        )
    start = 1 if name == _UFUNC else 0
    operands = args[start:]
    if name in (*_BINARY, _UFUNC) and all(is_number(x) or type(x) is FakeArray for x in operands):
        if name in _BINARY and all(map(is_number, operands)):
            args = _for_scalars(name, *operands)
            if raises and name in _DIVISIONS:
                check(args[1] != 0, ZeroDivisionError, "division by zero")
        else:
            args = *args[:start], *_for_arrays(operands)
    elif name in ("operator.neg", "operator.invert") and _is_from_data(args[0]):
        args = (typed(args[0]),)
    with np.errstate(all="ignore"):
        result = rule(*args, **named)
    are_short = all(_is_narrow(x) and x.dtype.kind in "iu" and x.itemsize < 4 for x in args[start:])
    if (
        name in (*_BINARY, _UFUNC)
        and are_short
        and getattr(result, "dtype", np.dtype(int)).kind == "f"
    ):
        raise FinalRefusal(
            "under Numba, short integers give floats of another width than in NumPy: "
            "convert them to floats first"
        )
    return tuple(map(plain, result)) if name == "builtins.divmod" else plain(result)


def _may_widen(name: str, args: tuple[Any, ...]) -> bool:
    if name in _WIDENING:
        return any(_is_narrow(x) and x.dtype.kind in "fc" for x in leaves(args))
    values = args[_CHOOSING[name] :] if name in _CHOOSING else ()
    dtypes = {dtype_of(x) for x in values if is_number(x) or type(x) is FakeArray}
    return len(dtypes) > 1 and any(map(_is_narrow, values))


def _is_from_data(x: Any) -> bool:
    return is_number(x) and getattr(x, "symbolic", None) is None


def _is_narrow(x: Any) -> bool:
    return isinstance(x, FakeArray | np.number) and x.dtype not in _PYTHONS.values()


def _widened(dtype: DType) -> DType:
    return np.dtype(np.uint64 if dtype.kind == "u" else np.int64)


def _for_scalars(name: str, a: Any, b: Any) -> tuple[Any, Any]:
    first, second = dtype_of(a), dtype_of(b)
    if first.kind == second.kind == "b" and name in (*_BITWISE, *_COMPARISONS):
        return a, b
    if first.kind in "fc" and second.kind in "iu" and name == "operator.pow":
        return typed(a), typed(b, first) if isinstance(b, FakeNumber | FakeArray) else int(b)
    if first.kind not in "biu" or second.kind not in "biu":
        # An integer of any width beside a float32 makes the result a float64.
        return tuple(
            typed(x, np.dtype(float) if dtype_of(x).kind in "biu" else None) for x in (a, b)
        )
    sizes: list[Any] = [x if type(x) is int else getattr(x, "symbolic", None) for x in (a, b)]
    are_sizes = all(x is not None for x in sizes) and name not in (
        "operator.pow",
        "operator.lshift",
    )
    if are_sizes and (name != "operator.mul" or fits_int64(sizes[0] * sizes[1])):
        return a, b  # Arithmetic on sizes stays symbolic, which keeps indexing cheap.
    if name in _SHIFTS:
        dtype = _widened(first)
    elif {first.kind, second.kind} == {"u"}:
        dtype = np.dtype(np.uint64)
    elif np.uint64 in (first, second) and name not in (*_RING, *_BITWISE):
        raise FinalRefusal(
            "under Numba, a uint64 meets a signed integer here: convert one to the other's type"
        )
    else:
        dtype = np.dtype(np.int64)
    return typed(a, dtype), typed(b, dtype)


def _for_arrays(operands: tuple[Any, ...]) -> list[Any]:
    """Numbers count with their full width, but no integer widens a float."""
    floats = [dtype for dtype in map(dtype_of, operands) if dtype.kind in "fc"]
    if not any(map(_is_narrow, operands)):
        return list(operands)

    def converted(x: Any) -> Any:
        dtype = np.result_type(*floats) if floats and dtype_of(x).kind in "iu" else dtype_of(x)
        return typed(x, dtype) if is_number(x) else x if dtype == x.dtype else x.astype(dtype)

    return list(map(converted, operands))
