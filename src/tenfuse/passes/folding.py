"""Computes small constants now, with NumPy, so that they round as they would have when run.

These rules run on every node, so they call NumPy directly. Whole subgraphs, and large arrays, go
through `backends.python.evaluate`.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tenfuse.cost_model.fixed import MAX_FOLDED_ELEMENTS, MAX_INDEX_LENGTH
from tenfuse.ir.dtypes import HALVES
from tenfuse.ir.estimates import fits_int64
from tenfuse.ir.graph import ArrayType, Value
from tenfuse.ir.indexing import axes_of
from tenfuse.ir.sizes import (
    Size,
    maximum,
    minimum,
    product,
    provably_le,
)
from tenfuse.ops import Bitcast, Cast, Constant, Elementwise, Gather, Iota, Reduce, View
from tenfuse.ops.index_maps import repeated_axes
from tenfuse.ops.operation import Operation
from tenfuse.passes.matching import RuleBuilder, as_size, producer


def fold_constants(builder: RuleBuilder, op: Operation, *inputs: Value) -> Value | None:
    arrays = []
    for value in inputs:
        if not isinstance(constant := producer(value), Constant):
            return None
        arrays.append(constant.array)
    ((dtype, shape),) = op.infer(*(value.type for value in inputs))
    if not isinstance(size := product(shape), int) or not 0 < size <= MAX_FOLDED_ELEMENTS:
        return None
    try:
        with np.errstate(all="ignore"):
            result = _EVALUATORS[type(op)](op, *arrays)
    except (IndexError, ValueError):
        return None  # A failed check or an untaken branch keeps the program from getting here.
    if result is None:
        return None
    return builder.emit(Constant(ArrayType(dtype, shape), np.asarray(result, dtype).tobytes()))


def _elementwise(op: Elementwise, *arrays: NDArray[Any]) -> Any:
    function = getattr(np, op.function, None)
    return function and function(*arrays)


def _view(op: View, base: NDArray[Any]) -> Any:
    if not base.ndim or op.index_map.symbols or repeated_axes(op.index_map):
        return None
    return [base[op.index_map.at(index)] for index in np.ndindex(op.index_map.shape)]  # type: ignore[index, arg-type]


def _reduce(op: Reduce, array: NDArray[Any]) -> Any:
    wide = array.astype(np.float32) if array.dtype in HALVES else array
    return getattr(np, op.combine).reduce(wide, op.axes, wide.dtype)


_EVALUATORS: dict[type, Callable[..., Any]] = {
    Elementwise: _elementwise,
    Cast: lambda op, array: array.astype(op.dtype),
    Bitcast: lambda op, array: array.view(op.dtype),
    View: _view,
    Gather: lambda op, base, *indices: base[indices],
    Reduce: _reduce,
}


def shrink_uniform(builder: RuleBuilder, op: Constant) -> Value | None:
    """A constant array of one repeated element needs no memory."""
    element = bytes(op.data[: op.type.dtype.itemsize])
    if op.type.shape and element and op.data[-len(element) :] == element:
        octets = np.frombuffer(op.data, np.uint8)
        is_uniform = np.array_equal(octets[len(element) :], octets[: -len(element)])
        return builder.emit(Constant(op.type._replace(shape=()), element)) if is_uniform else None
    return None


def shrink_iota(builder: RuleBuilder, op: Iota) -> Value | None:
    if isinstance(op.value, int):
        return builder.emit(Constant.of(op.value, np.dtype(np.int64)))
    is_uniform = op.shape and op.value.symbols.isdisjoint(axes_of(op.shape))
    return builder.emit(Iota((), op.value)) if is_uniform else None


def fold_sizes(builder: RuleBuilder, op: Elementwise, *inputs: Value) -> Value | None:
    """Does arithmetic on indices in the size algebra, and settles comparisons by their ranges."""
    if op.function not in ARITHMETIC and op.function not in ORDERINGS:
        return None
    sizes = []
    for value in inputs:
        if (size := as_size(value)) is None:
            return None
        sizes.append(size)
    if op.function in ORDERINGS:
        holds = ORDERINGS[op.function](*sizes)
        return None if holds is None else builder.emit(Constant.of(holds))
    if op.function in ("floor_divide", "remainder") and not provably_le(1, sizes[1]):
        return None
    result = ARITHMETIC[op.function](*sizes)
    if not fits_int64(result) or len(repr(result)) > MAX_INDEX_LENGTH:
        return None
    return builder.emit(Iota(max((value.shape for value in inputs), key=len), result))


def _at_most(a: Size, b: Size) -> bool | None:
    return True if provably_le(a, b) else False if provably_le(b + 1, a) else None


def _differ(a: Size, b: Size) -> bool | None:
    return False if a == b else provably_le(a + 1, b) or provably_le(b + 1, a) or None


ARITHMETIC: dict[str, Callable[..., Size]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "maximum": maximum,
    "minimum": minimum,
}
ORDERINGS: dict[str, Callable[[Size, Size], bool | None]] = {
    "less_equal": _at_most,
    "less": lambda a, b: _at_most(a + 1, b),
    "greater_equal": lambda a, b: _at_most(b, a),
    "greater": lambda a, b: _at_most(b + 1, a),
    "not_equal": _differ,
    "equal": lambda a, b: None if (differ := _differ(a, b)) is None else not differ,
}
