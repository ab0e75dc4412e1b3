"""Calling a ufunc: promotion, broadcasting, layout, `out` and `where`, once for all of them.

What is registered under a ufunc's own name only computes. It gets arrays that are 0-d or of the
result's shape, with the dtypes of NumPy's own inner loop.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from tenfuse.decompositions import float_errors
from tenfuse.decompositions.basics import (
    Array,
    apply,
    as_array,
    as_dtype,
    cast,
    laid_out,
    python_type,
    reshaped,
    scalar_if_0d,
)
from tenfuse.decompositions.extents import common_shape, stretch
from tenfuse.decompositions.registry import register_decomposition
from tenfuse.errors import UnsupportedError
from tenfuse.ir.dtypes import BOOL, DType
from tenfuse.ir.sizes import Shape
from tenfuse.ops.elementwise import COMPARISONS
from tenfuse.tracing import layout
from tenfuse.tracing.array import FakeArray, FakeScalar
from tenfuse.tracing.dispatch import lookup, name_of
from tenfuse.tracing.number import FakeNumber

_name_of = lru_cache(maxsize=None)(name_of)
_NO_AXIS = object()


@register_decomposition("numpy.ufunc.__call__")
def call_ufunc(
    ufunc: np.ufunc,
    *arguments: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: str = "same_kind",
    order: str = "K",
    subok: bool = True,
    axis: Any = _NO_AXIS,
) -> Any:
    compute = lookup(_name_of(ufunc))
    if compute is None:
        raise UnsupportedError(f"{_name_of(ufunc)} is not supported")
    outs = _outputs(ufunc, arguments[ufunc.nin :], out)
    targets = [None if given is None else as_array(given) for given in outs]
    inputs = _operands(ufunc, arguments[: ufunc.nin])
    if axis is not _NO_AXIS:
        inputs = [_with_core_axis_last(ufunc, x, axis) for x in inputs]
    types = (*map(_promotion_type, inputs), *(None if t is None else t.dtype for t in targets))
    dtypes = _resolve(ufunc, types, None if dtype is None else np.dtype(dtype), casting)
    for target in targets:
        if target is not None:
            target.require_writeable("output array")
    if ufunc.signature:
        if where is not True or order != "K":
            raise UnsupportedError(f"{_name_of(ufunc)} with where or order is not supported")
        operands = list(map(cast, inputs, dtypes))
        result = float_errors.contracted(ufunc.__name__, compute, operands)
        return _delivered(result, outs[0], targets[0], None)

    mask = None if where is True else _mask(where)
    arrays = [x for x in (*inputs, mask, *targets) if isinstance(x, FakeArray)]
    shape = _result_shape(arrays, targets)
    axes = result_order(arrays, len(shape), order)
    operands = [cast(aligned(x, shape, axes), dtype) for x, dtype in zip(inputs, dtypes)]
    live = None if mask is None else aligned(mask, shape, axes)
    with float_errors.settings_of(_name_of(ufunc)):
        results = float_errors.elementwise(ufunc.__name__, compute, operands, live)
    finished = [
        restored(cast(result, dtype), shape, axes)
        for result, dtype in zip(results, dtypes[ufunc.nin :], strict=True)
    ]
    delivered = [_delivered(*parts, mask) for parts in zip(finished, outs, targets)]
    return delivered[0] if ufunc.nout == 1 else tuple(delivered)


@register_decomposition("numpy.ufunc.outer")
def outer(ufunc: np.ufunc, a: Array, b: Array, /, **keywords: Any) -> Any:
    if ufunc.nin != 2 or ufunc.signature:
        raise ValueError("outer product only supported for binary functions")
    a, b = as_array(a), as_array(b)
    return ufunc(reshaped(a, a.extents + (1,) * b.ndim), b, **keywords)


def result_order(arrays: Sequence[FakeArray], rank: int, order: str = "K") -> Sequence[int] | None:
    """The axes of an elementwise result, outermost first, or None for C order."""
    if order not in ("K", "C", "F", "A"):
        raise ValueError("order must be one of 'C', 'F', 'A', or 'K'")
    if rank < 2 or order == "C":
        return None
    if order == "K":
        axes = layout.iteration_order(rank, tuple(x.steps for x in arrays if x.ndim))
        return None if axes == tuple(range(rank)) else axes
    fortran = order == "F" or all(x.is_packed("F") for x in arrays)
    return range(rank)[::-1] if fortran else None


def aligned(x: Any, shape: Shape, axes: Sequence[int] | None) -> Any:
    """An operand, unless it is a scalar, with the result's shape and in its order."""
    if not isinstance(x, FakeArray) or not x.ndim:
        return x
    x = x if x.extents == shape else stretch(x, shape)
    return x if axes is None else x.permuted(axes)


def restored(result: FakeArray, shape: Shape, axes: Sequence[int] | None) -> Array:
    """What was computed from aligned operands, as a new array."""
    if result.ndim < len(shape):
        return laid_out(stretch(result, shape), axes or ())
    fresh = FakeArray.holding(result.value)
    return fresh if axes is None else fresh.permuted(layout.inverse(axes))


def _outputs(ufunc: np.ufunc, positional: tuple[Any, ...], out: Any) -> tuple[Any, ...]:
    if positional and out is not None:
        raise TypeError("cannot specify 'out' as both a positional and keyword argument")
    outs = positional or (out if isinstance(out, tuple) else (out,))
    if len(outs) > ufunc.nout or not all(
        x is None or (isinstance(x, FakeArray | np.ndarray) and not isinstance(x, FakeScalar))
        for x in outs
    ):
        raise TypeError("return arrays must be of ArrayType")
    return outs + (None,) * (ufunc.nout - len(outs))


def _operands(ufunc: np.ufunc, inputs: Sequence[Any]) -> list[Any]:
    """The inputs as arrays, but for Python numbers that are to take another input's dtype."""
    operands = [x if python_type(x) in (int, float, complex) else as_array(x) for x in inputs]
    kinds = [x.dtype.kind for x in operands if isinstance(x, FakeArray)]
    if ufunc.__name__ not in COMPARISONS or set(kinds) - set("iu"):
        return operands
    # Integers compare by value, whether or not the number fits the array's dtype.
    for position, x in enumerate(operands):
        if isinstance(x, FakeNumber) and x.python_type is int:
            operands[position] = as_array(x)
        elif type(x) is int:
            limits = np.iinfo(getattr(operands[1 - position], "dtype", np.int64))
            if not limits.min <= x <= limits.max:
                operands[position] = math.inf if x > 0 else -math.inf
    return operands


def _with_core_axis_last(ufunc: np.ufunc, x: Any, axis: Any) -> Array:
    fits = isinstance(x, FakeArray) and type(axis) is int and -x.ndim <= axis < x.ndim
    if ufunc is not np.vecdot or not fits:
        raise UnsupportedError(f"{_name_of(ufunc)} with this axis is not supported")
    return np.moveaxis(x, axis, -1)


def _promotion_type(x: Any) -> Any:
    return x.dtype if isinstance(x, FakeArray) else python_type(x)


def _resolve(
    ufunc: np.ufunc, types: tuple[Any, ...], dtype: DType | None, casting: str
) -> tuple[DType, ...]:
    # The flags keep `float` and `np.dtype(float)` apart in the cache, though they compare equal.
    return _resolve_cached(ufunc, types, tuple(map(type, types)), dtype, casting)


@lru_cache(maxsize=4096)
def _resolve_cached(
    ufunc: np.ufunc, types: Any, flags: object, dtype: DType | None, casting: Any
) -> tuple[DType, ...]:
    if all(isinstance(type_, type) for type_ in types[: ufunc.nin]) and dtype is None:
        types = (*map(np.dtype, types[: ufunc.nin]), *types[ufunc.nin :])
    signature: Any = (None,) * ufunc.nin + (dtype,) * ufunc.nout
    return tuple(map(as_dtype, ufunc.resolve_dtypes(types, signature=signature, casting=casting)))


def _mask(where: Any) -> Array:
    if isinstance(where, FakeArray | np.ndarray) and where.dtype != BOOL:
        raise TypeError(f"Cannot cast array data from {where.dtype!r} to dtype('bool')")
    return cast(where, BOOL)


def _result_shape(arrays: Sequence[FakeArray], targets: Sequence[FakeArray | None]) -> Shape:
    target = next((target for target in targets if target is not None), None)
    if target is None:
        return common_shape([x.extents for x in arrays])
    if any(other is not None and other.extents != target.extents for other in targets):
        raise UnsupportedError("a ufunc with outputs of different shapes is not supported")
    for x in arrays:
        if x.ndim and x.extents != target.extents:
            stretch(x, target.extents, "operands could not be broadcast together with shapes {} {}")
    return target.extents


def _delivered(result: FakeArray, out: Any, target: Array, mask: FakeArray | None) -> Any:
    if target is None:
        return scalar_if_0d(result)  # Where a mask is false, any contents are right.
    result = stretch(result, target.extents, "{} does not fit the output {}")
    stored = cast(result, target.dtype)
    if mask is not None:
        stored = apply("where", stretch(mask, target.extents), stored, target)
    if result.dtype != target.dtype:
        float_errors.converted(result, stored)
    target.store(stored.value)
    return out
