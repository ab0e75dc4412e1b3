"""Python's operators: ufuncs when an array or a NumPy scalar takes part, else Python's own."""

from functools import partial
from typing import Any

import numpy as np

from tenfuse.decompositions import complex_math, float_errors, python_numbers
from tenfuse.decompositions.basics import (
    as_array,
    cast,
    is_inexact,
    known,
    python_type,
    scalar_if_0d,
)
from tenfuse.decompositions.registry import register_decomposition
from tenfuse.decompositions.ufuncs import call_ufunc
from tenfuse.errors import UnsupportedError
from tenfuse.tracing.array import FakeArray, FakeScalar

_WITH_IN_PLACE_FORMS: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "matmul": np.matmul,
    "and_": np.bitwise_and,
    "or_": np.bitwise_or,
    "xor": np.bitwise_xor,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
}
_UFUNCS: dict[str, np.ufunc] = {
    **_WITH_IN_PLACE_FORMS,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "neg": np.negative,
    "pos": np.positive,
    "invert": np.invert,
    "abs": np.absolute,
    "divmod": np.divmod,
}


def _operate(name: str, *operands: Any, out: Any = None) -> Any:
    if name in ("eq", "ne") and any(x is None or type(x) is str for x in operands):
        (array,) = (as_array(x) for x in operands if not (x is None or type(x) is str))
        if isinstance(array, FakeScalar) and any(x is None for x in operands):
            return name == "ne"
        return scalar_if_0d(np.full_like(array, name == "ne", bool))
    if all(map(python_type, operands)):
        return python_numbers.operate(name, _UFUNCS[name], *operands)
    if all(python_type(x) or isinstance(x, FakeScalar | np.generic) for x in operands):
        return _operate_on_scalars(name, *operands)
    if name == "mul" and all(isinstance(x, FakeScalar | list | tuple) for x in operands):
        raise UnsupportedError("repeating a list a run-time number of times is not supported")
    if name == "pow" and type(operands[1]) in (int, float) and isinstance(operands[0], FakeArray):
        shortcut = {(int, 2): np.square, (int, -1): np.reciprocal, (float, 0.5): np.sqrt}.get(
            (type(operands[1]), operands[1])
        )
        if shortcut is np.square or (shortcut and is_inexact(operands[0].dtype)):
            return call_ufunc(shortcut, operands[0], out=out)
    return call_ufunc(_UFUNCS[name], *operands, out=out)


def _operate_on_scalars(name: str, *operands: Any) -> Any:
    result = call_ufunc(_UFUNCS[name], *operands)
    if name == "mul" and result.dtype.kind == "c":
        return complex_math.product(*(cast(x, result.dtype) for x in operands))[()]
    if name == "pow" and result.dtype.kind == "f" and known(as_array(operands[1])) == 0.5:
        # For scalars a power of one half is not a square root: they differ at -0 and -infinity.
        return np.where(as_array(operands[0]) == -np.inf, np.inf, abs(result))[()]
    wraps = name in ("add", "sub", "mul", "neg", "abs") and result.dtype.kind in "iu"
    if wraps and "over" in float_errors.raised():
        raise UnsupportedError("np.errstate(over='raise') on integer scalars is not supported")
    return result


def _operate_in_place(name: str, target: Any, other: Any) -> Any:
    if isinstance(target, FakeArray | np.ndarray) and not isinstance(target, FakeScalar):
        return _operate(name, as_array(target), other, out=target)
    return _operate(name, target, other)


for _name in _UFUNCS:
    _library = "builtins" if _name in ("abs", "divmod") else "operator"
    register_decomposition(f"{_library}.{_name}")(partial(_operate, _name))
for _name in _WITH_IN_PLACE_FORMS:
    register_decomposition(f"operator.i{_name.rstrip('_')}")(partial(_operate_in_place, _name))
