"""New arrays, copies and conversions."""

import math
from functools import partial
from typing import Any

import numpy as np

from tenfuse.decompositions import contiguity, float_errors
from tenfuse.decompositions.basics import (
    Array,
    as_array,
    as_dtype,
    as_item,
    cast,
    check,
    holds_fakes,
    iota,
    laid_out,
    memory_order,
    python_type,
    scalar_if_0d,
)
from tenfuse.decompositions.extents import (
    any_size,
    as_extent,
    as_shape,
    bind,
    is_integer,
    require,
    require_allocatable,
    stretch,
)
from tenfuse.decompositions.overlap import as_assigned
from tenfuse.decompositions.registry import register_decomposition
from tenfuse.errors import UnsupportedError
from tenfuse.ir.dtypes import BFLOAT16, BOOL, FLOAT64, INT64, SUPPORTED, DType
from tenfuse.ir.indexing import index_of
from tenfuse.ir.sizes import LARGEST_SIZE, Size, maximum, provably_le
from tenfuse.tracing.array import FakeArray, FakeScalar
from tenfuse.tracing.dispatch import call, name_of
from tenfuse.tracing.number import number
from tenfuse.tracing.operand import Fake


@register_decomposition(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Array:
    if order not in ("C", "F"):
        raise ValueError("only 'C' or 'F' order is permitted")
    filled = _filled(shape, fill_value, dtype)
    return laid_out(filled, memory_order(filled, order))


def _filled(shape: Any, fill: Any, dtype: Any) -> Array:
    fill = fill if dtype is not None and python_type(fill) is int else as_array(fill)
    fill = fill if dtype is None else cast(fill, as_dtype(dtype))
    return stretch(
        fill, as_shape(shape), "could not broadcast input array from shape {} into shape {}"
    )


@register_decomposition([np.zeros, np.empty])
def zeros(shape: Any, dtype: Any = None, order: str = "C") -> Array:
    return full(shape, 0, as_dtype(dtype), order)


@register_decomposition(np.ndarray)
def ndarray(shape: Any, dtype: Any = None, *, order: str | None = None) -> Array:
    return zeros(shape, dtype, order or "C")


@register_decomposition(np.ones)
def ones(shape: Any, dtype: Any = None, order: str = "C") -> Array:
    return full(shape, 1, as_dtype(dtype), order)


@register_decomposition(np.full_like)
def full_like(
    a: Array,
    fill_value: Any,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
) -> Array:
    a = as_array(a)
    filled = _filled(
        a.shape if shape is None else shape, fill_value, a.dtype if dtype is None else dtype
    )
    if filled.ndim == a.ndim:
        return laid_out(filled, memory_order(a, order))
    fortran = order == "F" or (order == "A" and a.is_fortran)
    return laid_out(filled, memory_order(filled, "F" if fortran else "C"))


@register_decomposition([np.zeros_like, np.empty_like])
def zeros_like(a: Array, *args: Any, **keywords: Any) -> Array:
    return full_like(a, 0, *args, **keywords)


@register_decomposition(np.ones_like)
def ones_like(a: Array, *args: Any, **keywords: Any) -> Array:
    return full_like(a, 1, *args, **keywords)


@register_decomposition(np.array)
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Array:
    dtype = None if dtype is None else as_dtype(dtype)
    if isinstance(object, FakeArray | np.ndarray) and not isinstance(object, FakeScalar):
        x = as_array(object)
        if not copy and (dtype is None or dtype == x.dtype):
            if order in ("C", "F") and not contiguity.is_surely_packed(x, order):
                _require_copy_allowed(copy)
                x = contiguity.packed(x, order)
            return _of_rank(x, ndmin)
    elif dtype is None:
        x = as_array(object)
    elif isinstance(object, list | tuple) and holds_fakes(object):
        x = call(
            np.stack,
            [
                array(item, dtype) if isinstance(item, list | tuple) else as_item(item, dtype)
                for item in object
            ],
        )
    else:
        x = cast(object, dtype)
    _require_copy_allowed(copy)
    if isinstance(object, list | tuple) and order != "F":
        order = "C"
    result = x if dtype is None else float_errors.converted(x, cast(x, dtype))
    return _of_rank(laid_out(result, memory_order(x, order)), ndmin)


def _require_copy_allowed(copy: bool | None) -> None:
    if copy is False:
        raise ValueError("Unable to avoid copy while creating an array as requested.")


def _of_rank(x: FakeArray, ndmin: int) -> Array:
    return x[(None,) * (ndmin - x.ndim)] if ndmin > x.ndim else x


@register_decomposition([np.asarray, np.asanyarray])
def asarray(a: Any, dtype: Any = None, order: str | None = None, *, copy: Any = None) -> Array:
    return array(a, dtype, copy=copy, order=order)


@register_decomposition(np.ascontiguousarray)
def ascontiguousarray(a: Any, dtype: Any = None) -> Array:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@register_decomposition(np.asfortranarray)
def asfortranarray(a: Any, dtype: Any = None) -> Array:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@register_decomposition(np.copy)
def copy(a: Any, order: str = "K", subok: bool = False) -> Array:
    return array(a, order=order)


@register_decomposition("numpy.ndarray.copy")
def copy_method(a: FakeArray, order: str = "C") -> Array:
    return a if isinstance(a, FakeScalar) else array(a, order=order)


@register_decomposition("numpy.ndarray.astype")
def astype_method(
    a: FakeArray,
    dtype: Any,
    order: str = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> Array:
    if not np.can_cast(a.dtype, dtype, casting):
        raise TypeError(f"Cannot cast array data from {a.dtype!r} to {np.dtype(dtype)!r}")
    result = array(a, as_dtype(dtype), copy=copy or None, order=order)
    return scalar_if_0d(result) if isinstance(a, FakeScalar) else result


@register_decomposition(np.astype)
def astype(x: Array, dtype: Any, /, *, copy: bool = True) -> Array:
    return astype_method(as_array(x), dtype, copy=copy)


def _scalar_type(dtype: DType, x: Any = 0) -> Array:
    return scalar_if_0d(asarray(x, dtype))


for _dtype in SUPPORTED - {BFLOAT16}:
    register_decomposition(name_of(_dtype.type))(partial(_scalar_type, _dtype))


@register_decomposition("numpy.ndarray.fill")
def fill(a: FakeArray, value: Any) -> None:
    if as_array(value).ndim:
        raise ValueError("setting an array element with a sequence.")
    a.assign(value)


@register_decomposition(np.copyto)
def copyto(dst: Array, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    dst = as_array(dst)
    weak = python_type(src)
    source_dtype = np.result_type(dst.dtype, weak(0)) if weak else as_array(src).dtype
    if not np.can_cast(source_dtype, dst.dtype, casting):
        raise TypeError(f"Cannot cast array data from {source_dtype!r} to {dst.dtype!r}")
    if where is not True:
        mask = stretch(cast(where, BOOL), dst.extents, "{} does not fit {}")
        src = np.where(mask, as_assigned(cast(src, dst.dtype), dst, mask), dst)
    dst.assign(src)


def counting(count: Size) -> Array:
    """0, 1, 2 and so on, as int64."""
    return iota((count,), index_of((count,))[0])


@register_decomposition(np.arange)
def arange(start: Any = None, stop: Any = None, step: Any = None, dtype: Any = None) -> Array:
    if stop is None:
        start, stop = None, start
    limits = (0 if start is None else start, stop, 1 if step is None else step)
    if dtype is None:
        dtype = np.result_type(INT64, *(python_type(x) or as_array(x).dtype for x in limits))
    dtype = as_dtype(dtype)
    if dtype.kind not in "iuf" or dtype.itemsize < (4 if dtype.kind == "f" else 1):
        raise UnsupportedError(f"numpy.arange of {dtype} is not supported")
    if all(map(is_integer, limits)):
        return cast(_integer_range(*limits), dtype)
    start, stop, step = limits
    # NumPy takes the step from the first two elements, once they have the result's dtype.
    if any(isinstance(x, Fake | np.ndarray) for x in limits):
        count = _range_length(*limits)
        first, second = (cast(x, dtype) for x in (start, start + step))
        second = np.where(number(count) > 1, second, first)  # The step may be infinite.
    else:
        count = max(math.ceil((stop - start) / step), 0)
        first, second = np.array([start, start + step]).astype(dtype)
    steps = counting(count)
    return np.where(steps == 1, second, first + cast(steps, dtype) * (second - first))


def _range_length(start: Any, stop: Any, step: Any) -> Size:
    """The number of elements between run-time floats, found in their own precision."""
    if any(as_array(x).ndim for x in (start, stop, step)):
        raise TypeError("only 0-dimensional arrays can be converted to Python scalars")
    distance = stop - start
    steps = cast(distance / step, FLOAT64)
    check(steps == steps, ValueError, "arange: cannot compute length")
    check(abs(steps) <= 2.0**63, ValueError, "Maximum allowed size exceeded")
    has_underflowed = (steps == 0) & ~np.signbit(steps) & (distance != 0)
    length = np.maximum(np.ceil(steps), has_underflowed)
    require_allocatable(length)
    return bind(length, 0, LARGEST_SIZE)


def _integer_range(*limits: Any) -> Array:
    start, stop, step = map(any_size, limits)
    require(number(step) != 0, ZeroDivisionError, "division by zero")
    if provably_le(1, step) or provably_le(step, -1):
        sign = 1 if provably_le(1, step) else -1
        count = number((maximum((stop - start) * sign, 0) + step * sign - 1) // (step * sign))
    else:
        count = np.maximum(-(as_array(number(start - stop)) // number(step)), 0)
    shape = (as_extent(count),)
    return iota(shape, start + step * index_of(shape)[0])


@register_decomposition(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    count = as_extent(num)
    working = call(np.result_type, start, stop, 1.0)
    start, stop = cast(start, working), cast(stop, working)
    intervals, delta = count - 1 if endpoint else count, stop - start
    steps = counting(count)[(..., *(None,) * delta.ndim)]
    samples, step = cast(steps, working), math.nan
    if provably_le(intervals, 0):
        samples = samples * delta + start
    else:
        parts = number(maximum(intervals, 1))
        step = delta / parts
        samples = np.where(np.any(step == 0), samples / parts * delta, samples * step) + start
        if endpoint:
            samples = np.where(steps == parts, stop, samples)
        if retstep and not provably_le(1, intervals):
            step = scalar_if_0d(np.where(number(intervals) > 0, step, math.nan))
    samples = np.moveaxis(samples, 0, axis)
    if dtype is not None:
        samples = (np.floor(samples) if as_dtype(dtype).kind in "iu" else samples).astype(dtype)
    return (samples, step) if retstep else samples


@register_decomposition(np.logspace)
def logspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, base: Any = 10.0, dtype: Any = None
) -> Array:
    if as_array(base).ndim:
        raise UnsupportedError("numpy.logspace with an array of bases is not supported")
    return asarray(np.power(base, linspace(start, stop, num, endpoint)), dtype)


def diagonal_numbers(rows: Any, columns: Any) -> Array:
    """For each element of a matrix, the diagonal that it is on."""
    shape = as_shape((rows, rows if columns is None else columns))
    row, column = index_of(shape)
    return iota(shape, column - row)


@register_decomposition(np.eye)
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: str = "C") -> Array:
    return array(diagonal_numbers(N, M) == k, as_dtype(dtype), order=order)


@register_decomposition(np.identity)
def identity(n: Any, dtype: Any = None) -> Array:
    return eye(n, dtype=dtype)


@register_decomposition(np.tri)
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Array:
    return cast(diagonal_numbers(N, M) <= k, as_dtype(dtype))


@register_decomposition(np.meshgrid)
def meshgrid(
    *xi: Array, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[Array, ...]:
    if indexing not in ("xy", "ij"):
        raise ValueError("Valid values for `indexing` are 'xy' and 'ij'.")
    axes = list(range(len(xi)))
    if indexing == "xy" and len(xi) > 1:
        axes[:2] = 1, 0
    grids: Any = [
        as_array(x).reshape([-1 if n == axis else 1 for n in range(len(xi))])
        for x, axis in zip(xi, axes)
    ]
    if not sparse:
        grids = np.broadcast_arrays(*grids)
    return tuple(grid.copy() if copy else grid for grid in grids)


@register_decomposition(np.indices)
def indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    lines = (arange(length, dtype=dtype) for length in dimensions)
    grids = meshgrid(*lines, sparse=sparse, indexing="ij")
    return grids if sparse else np.stack(grids)


@register_decomposition(np.fromfunction)
def fromfunction(function: Any, shape: Any, *, dtype: Any = float, **keywords: Any) -> Any:
    return function(*meshgrid(*(arange(n, dtype=dtype) for n in shape), indexing="ij"), **keywords)


def _grid(sparse: bool, key: Any) -> Any:
    entries = key if isinstance(key, tuple) else (key,)
    lines = list(map(_grid_line, entries))
    dtype = np.result_type(*(line.dtype for line in lines))
    if not isinstance(key, tuple):
        return lines[0]
    grids = meshgrid(*(cast(line, dtype) for line in lines), sparse=sparse, indexing="ij")
    return grids if sparse else np.stack(grids)


def _grid_line(entry: slice) -> Array:
    start, step = (0 if entry.start is None else entry.start), entry.step
    if not isinstance(step, complex):
        return arange(start, entry.stop, step)
    count = int(abs(step))
    spacing = (entry.stop - start) / (count - 1) if count != 1 else 1
    return cast(counting(count), FLOAT64) * spacing + start


register_decomposition("numpy.mgrid")(partial(_grid, False))
register_decomposition("numpy.ogrid")(partial(_grid, True))
