"""The few steps from fake arrays to primitives that all decompositions are built from."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from tenfuse.decompositions.ranges import bounds
from tenfuse.errors import UnsupportedError
from tenfuse.ir.dtypes import BOOL, FLOAT32, HALVES, SUPPORTED, DType, kind, part_dtype
from tenfuse.ir.graph import Primitive, Value
from tenfuse.ir.indexing import IndexMap
from tenfuse.ir.sizes import Shape, Size
from tenfuse.ops import Cast, Check, Constant, Elementwise, Iota, Routine, View
from tenfuse.tracing import layout
from tenfuse.tracing.array import FakeArray, FakeScalar, FlatIterator
from tenfuse.tracing.dispatch import call_named
from tenfuse.tracing.number import FakeNumber
from tenfuse.tracing.operand import Fake
from tenfuse.tracing.storage import ExternalCopy
from tenfuse.tracing.trace import current_trace, emit
from tenfuse.tracing.wrapper import ArrayWrapper

if TYPE_CHECKING:

    class DuckArray(FakeArray, Any):  # type: ignore[misc]
        """A fake array, as the type checker must see it: NumPy takes one for an ndarray."""

else:
    DuckArray = FakeArray

# Every use of an `Array` is checked as that of a fake array. `| Any` lets the result of a NumPy
# function be assigned to one, since NumPy's annotations promise an ndarray where a fake comes back.
Array: TypeAlias = DuckArray | Any

_PYTHON_NUMBERS = (bool, int, float, complex)


def as_dtype(description: Any) -> DType:
    dtype: DType = np.dtype(description)
    if dtype not in SUPPORTED:
        raise UnsupportedError(f"the dtype {dtype} is not supported")
    return dtype


def python_type(x: Any) -> type | None:
    """The type of a Python number, real or fake. Such a number is weak in promotion."""
    if isinstance(x, FakeNumber):
        return x.python_type
    return type(x) if type(x) in _PYTHON_NUMBERS else None


def holds_fakes(x: Any) -> bool:
    """Whether `x` has contents that may differ from call to call."""
    if isinstance(x, list | tuple):
        return any(map(holds_fakes, x))
    return isinstance(x, Fake | np.ndarray | ArrayWrapper)


def as_array(x: Any) -> Array:
    """`x` as a fake array, with no copy. A scalar stays a scalar."""
    if isinstance(x, FakeArray):
        return x
    if isinstance(x, FakeNumber):
        return FakeArray.holding(x.value)
    if type(x) is np.ndarray:
        return _snapshot(x)
    if isinstance(x, list | tuple) and holds_fakes(x):
        return call_named("numpy.stack", x)
    if isinstance(x, int | float | complex | np.generic | list | tuple | range):
        return FakeArray.holding(_constant(np.asarray(x)))
    if isinstance(x, FlatIterator):
        return x.copy()
    if isinstance(x, ArrayWrapper):
        x.refuse()
    raise UnsupportedError(f"a {type(x).__name__} as an array operand is not supported")


def _snapshot(array: Any) -> FakeArray:
    order = layout.stride_order(array.shape, tuple(s // array.itemsize for s in array.strides))
    value = _constant(array.transpose(order))
    index_map = IndexMap.transpose(value.shape, layout.inverse(order))
    return FakeArray(ExternalCopy.holding(value), index_map, array.flags.writeable)


def _constant(array: Any) -> Value:
    as_dtype(array.dtype)
    if array.size > 1 and array.tobytes() == array.flat[:1].tobytes() * array.size:
        return emit(View(IndexMap.broadcast((), array.shape)), emit(Constant.of(array.flat[0])))
    return emit(Constant.of(array))


def known(x: FakeArray) -> Any:
    """The contents of a 0-d constant, as a Python number; else None."""
    return None if x.ndim or x.contents is None else x.contents.item()


def primitive(op: Primitive, *operands: Fake) -> Array:
    return FakeArray.holding(emit(op, *(operand.value for operand in operands)))


def routine(op: Routine, *operands: Fake) -> list[Array]:
    node = current_trace().emit(op, *(operand.value for operand in operands))
    return [FakeArray.holding(value) for value in node.outputs]


def iota(shape: Shape, value: Size) -> Array:
    """The int64 array whose element at `index_of(shape)` is `value`."""
    return primitive(Iota(shape, value))


def apply(function: str, *operands: FakeArray) -> Array:
    """An elementwise primitive, on arrays whose dtypes fit it and whose fixed sizes broadcast."""
    shapes = {operand.extents for operand in operands} - {()}
    if len(shapes) > 1:
        rank = max(map(len, shapes))
        columns = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes))
        shape = tuple(next((n for n in column if n != 1), 1) for column in columns)
        operands = tuple(broadcast(x, shape) if x.ndim else x for x in operands)
    return primitive(Elementwise(function), *operands)


def broadcast(x: FakeArray, shape: Shape) -> Array:
    """A view of `x`, each of whose sizes is one or as in `shape`."""
    if x.extents == shape:
        return x
    if x.ndim > len(shape) or any(n not in (1, m) for n, m in zip(x.extents[::-1], shape[::-1])):
        raise ValueError(f"could not broadcast an array from shape {x.extents} into shape {shape}")
    return x.view_through(IndexMap.broadcast(x.extents, shape))


def reshaped(x: FakeArray, shape: Shape) -> Array:
    """The same elements in C order. It is a view even where no strides could describe it."""
    return x if x.extents == shape else x.view_through(IndexMap.reshape(x.extents, shape))


def full(shape: Shape, fill: Any) -> Array:
    return FakeArray.holding(broadcast(as_array(fill), shape).value)


def scalar_if_0d(x: Array) -> Array:
    return x if x.ndim else FakeScalar.holding(x.value)


def laid_out(x: FakeArray, order: Sequence[int]) -> Array:
    """A copy whose axes lie in memory in `order`, outermost first."""
    if list(order) == sorted(order):
        return FakeArray.holding(x.value)
    return FakeArray.holding(x.permuted(order).value).permuted(layout.inverse(order))


def memory_order(x: FakeArray, order: str | None = "K") -> tuple[int, ...]:
    """The axes, outermost first, of a copy of `x` in one of NumPy's orders."""
    order = (order or "K").upper()
    if order not in ("C", "F", "A", "K"):
        raise ValueError(f"order must be one of 'C', 'F', 'A', or 'K' (got {order!r})")
    if order == "K":
        return layout.stride_order(x.extents, x.steps)
    fortran = order == "F" or (order == "A" and x.is_fortran)
    return tuple(range(x.ndim))[:: -1 if fortran else 1]


def cast(x: Any, dtype: DType) -> Array:
    """`x` with the given dtype, which may be `x` itself. A Python number must fit."""
    if type(x) in _PYTHON_NUMBERS or (isinstance(x, list | tuple) and not holds_fakes(x)):
        with np.errstate(all="ignore"):
            return FakeArray.holding(_constant(np.array(x, dtype)))
    if isinstance(x, FakeNumber):
        return cast(_fitting(x, dtype), dtype)
    x = as_array(x)
    if x.dtype == dtype:
        return x
    if dtype.kind == "c":
        parts = (x.real, x.imag) if x.dtype.kind == "c" else (x, 0)
        return apply("complex", *(cast(part, part_dtype(dtype)) for part in parts))
    if x.dtype.kind == "c":
        return cast(x != 0 if dtype == BOOL else x.real, dtype)
    return primitive(Cast(dtype), x)


def as_item(x: Any, dtype: DType) -> Array:
    """A cast for storing `x` in an array. There a NumPy scalar, too, must fit a signed integer."""
    if (
        dtype.kind == "i"
        and isinstance(x, FakeScalar | np.generic)
        and not np.can_cast(x.dtype, dtype)
    ):
        x = call_named("builtins.int", x)
    return cast(x, dtype)


def _fitting(x: FakeNumber, dtype: DType) -> Array:
    """A Python number as an array, once it is sure that NumPy would convert it to `dtype`."""
    if x.python_type is complex and dtype.kind not in "bc":
        raise TypeError(f"a complex number cannot be converted to {dtype}")
    if dtype.kind not in "iu":
        return as_array(x)
    integer = as_array(call_named("builtins.int", x))
    (low, high), limits = bounds(integer), np.iinfo(dtype)
    if low < limits.min or high > limits.max:
        fits = (integer >= limits.min) & (integer <= limits.max)
        check(fits, OverflowError, f"Python integer {{}} out of bounds for {dtype}", integer)
    return integer


def widened(x: FakeArray) -> Array:
    """A half as float32, in which NumPy computes with it; anything else as it is."""
    return cast(x, FLOAT32) if x.dtype in HALVES else x


def is_inexact(dtype: DType) -> bool:
    return kind(dtype) in "fc"


def check(holds: Any, error: type[Exception], message: str, *details: Any) -> None:
    """Raises `error(message.format(*details))` at run time, unless `holds` is all true."""
    if holds is True:
        return
    holds = as_array(holds)
    values = [as_array(x).value for x in (holds.all() if holds.ndim else holds, *details)]
    trace, op = current_trace(), Check(error, message)
    trace.once((op, *values), lambda: trace.emit(op, *values))


def deliver(result: Array, out: Any, casting: Any = "unsafe") -> Array:
    """What a function with an `out` parameter returns."""
    if out is None:
        return scalar_if_0d(result)
    if not isinstance(out, FakeArray | np.ndarray) or isinstance(out, FakeScalar):
        raise TypeError("output must be an array")
    if len(out.shape) != result.ndim or any(
        isinstance(n, int) and isinstance(m, int) and n != m
        for n, m in zip(out.shape, result.shape)
    ):
        raise ValueError("the output array has the wrong shape")
    if not np.can_cast(result.dtype, out.dtype, casting):
        raise TypeError(f"cannot cast {result.dtype} to the output's {out.dtype}")
    as_array(out).assign(result)
    return out
