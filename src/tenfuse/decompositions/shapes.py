"""Views that rearrange an array, and questions about its type and shape."""

import operator
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.lib.stride_tricks import sliding_window_view

from tenfuse.decompositions import contiguity
from tenfuse.decompositions.basics import (
    Array,
    as_array,
    cast,
    full,
    memory_order,
    python_type,
    reshaped,
    scalar_if_0d,
)
from tenfuse.decompositions.complex_math import parts
from tenfuse.decompositions.extents import (
    as_axes,
    as_extent,
    as_sequence,
    as_shape,
    clamped_size,
    common_shape,
    longest,
    mentions_a_dim,
    require,
    static_size,
    stretch,
)
from tenfuse.decompositions.registry import register_decomposition
from tenfuse.decompositions.slicing import sliced
from tenfuse.errors import UnsupportedError
from tenfuse.ir.indexing import IndexMap, index_of
from tenfuse.ir.sizes import Shape, Size, maximum, minimum, product
from tenfuse.tracing.array import FakeArray, FakeScalar
from tenfuse.tracing.number import FakeNumber, number


def read_only(view: FakeArray) -> Array:
    return FakeArray(view.storage, view.index_map, False, view.part)


def _like(a: FakeArray, result: FakeArray) -> Array:
    """Rearranging a NumPy scalar into no axes gives a scalar again."""
    return scalar_if_0d(result) if isinstance(a, FakeScalar) else result


@register_decomposition(np.reshape)
def reshape(a: Array, /, shape: Any, order: str = "C", *, copy: bool | None = None) -> Array:
    a = as_array(a)
    extents = _resolved_shape(a, as_sequence(shape))
    if order in ("K", "k"):
        raise ValueError("order 'K' is not permitted for reshaping")
    if order in ("F", "f") or _reading_order(a, order) != tuple(range(a.ndim)):
        return reshape(a.T, tuple(map(number, extents[::-1])), copy=copy).T
    view = a.view_through(IndexMap.reshape(a.extents, extents))
    in_place = False if copy else contiguity.reshapes_in_place(a, extents)
    if copy is False:
        require(
            False if in_place is None else in_place,
            ValueError,
            "Unable to avoid creating a copy while reshaping.",
        )
    if in_place is True or copy is False:
        return _like(a, view)
    return contiguity.reshaped_copy_unless(in_place, view)


def _reading_order(a: FakeArray, order: str | None) -> tuple[int, ...]:
    """The axes, slowest first, in which a reshape reads the elements."""
    if order in ("A", "a") and not (a.is_fixed or a.is_packed("C")):
        raise UnsupportedError("order='A' on an array of run-time size is not supported")
    if order in ("A", "a", "K", "k") and a.ndim > 1 and a.as_seen is not a:
        raise UnsupportedError(
            f"order={order!r} on an array whose layout is known only at run time"
        )
    return memory_order(a, order or "C")


def _resolved_shape(a: FakeArray, lengths: list[Any]) -> Shape:
    sizes = map(static_size, lengths)
    free = [axis for axis, size in enumerate(sizes) if isinstance(size, int) and size < 0]
    if len(free) > 1:
        raise ValueError("can only specify one unknown dimension")
    shape = [1 if axis in free else as_extent(length) for axis, length in enumerate(lengths)]
    message = "cannot reshape array of size {} into the shape asked for"
    if free:
        require(number(product(shape)) > 0, ValueError, message, a.size)
        total, others = product(a.extents), product(shape)
        # Sizes that may be zero would not cancel under a `maximum`, and the axis would seem huge.
        cancels = others != 0 and total % others == 0
        shape[free[0]] = total // (others if cancels else maximum(others, 1))
    require(number(product(shape)) == a.size, ValueError, message, a.size)
    return tuple(shape)


@register_decomposition("numpy.ndarray.reshape")
def reshape_method(a: FakeArray, first: Any, /, *rest: Any, **keywords: Any) -> Array:
    return reshape(a, (first, *rest) if rest else first, **keywords)


@register_decomposition(np.ravel)
def ravel(a: Array, order: str = "C") -> Array:
    a = as_array(a)
    a = a.permuted(_reading_order(a, order))
    return contiguity.copy_unless(contiguity.is_packed(a), reshaped(a, (product(a.extents),)))


@register_decomposition("numpy.ndarray.flatten")
def flatten(a: FakeArray, order: str = "C") -> Array:
    return FakeArray.holding(ravel(a, order).value)


@register_decomposition(np.transpose)
def transpose(a: Array, axes: Any = None) -> Array:
    a = as_array(a)
    order = range(a.ndim)[::-1] if axes is None else as_axes(axes, a.ndim)
    if len(order) != a.ndim:
        raise ValueError("axes don't match array")
    return _like(a, a.permuted(order))


@register_decomposition("numpy.ndarray.transpose")
def transpose_method(a: FakeArray, *axes: Any) -> Array:
    return transpose(a, axes[0] if len(axes) == 1 else axes or None)


@register_decomposition(np.swapaxes)
def swapaxes(a: Array, axis1: int, axis2: int) -> Array:
    a = as_array(a)
    order = list(range(a.ndim))
    first, second = normalize_axis_index(axis1, a.ndim), normalize_axis_index(axis2, a.ndim)
    order[first], order[second] = second, first
    return a.permuted(order)


@register_decomposition([np.matrix_transpose, np.linalg.matrix_transpose])
def matrix_transpose(x: Array, /) -> Array:
    return swapaxes(x, -1, -2)


@register_decomposition(np.moveaxis)
def moveaxis(a: Array, source: Any, destination: Any) -> Array:
    a = as_array(a)
    sources = as_axes(source, a.ndim)
    order = [axis for axis in range(a.ndim) if axis not in sources]
    for place, axis in sorted(zip(as_axes(destination, a.ndim), sources, strict=True)):
        order.insert(place, axis)
    return a.permuted(order)


@register_decomposition(np.rollaxis)
def rollaxis(a: Array, axis: int, start: int = 0) -> Array:
    a = as_array(a)
    axis, start = normalize_axis_index(axis, a.ndim), start + a.ndim if start < 0 else start
    return moveaxis(a, axis, start - (axis < start))


@register_decomposition(np.expand_dims)
def expand_dims(a: Array, axis: Any) -> Array:
    a = as_array(a)
    rank = a.ndim + len(as_sequence(axis))
    new = as_axes(axis, rank)
    return sliced(a, [None if axis in new else slice(None) for axis in range(rank)])


@register_decomposition(np.squeeze)
def squeeze(a: Array, axis: Any = None) -> Array:
    a = as_array(a)
    axes = as_axes(axis, a.ndim)
    if axis is None:
        axes = tuple(n for n in axes if _is_one(a.extents[n]))
    if not axes:
        return a
    for n in axes:
        message = "cannot select an axis to squeeze out which has size not equal to one"
        require(a.shape[n] == 1, ValueError, message)
    return _like(a, sliced(a, [0 if n in axes else slice(None) for n in range(a.ndim)]))


def _is_one(extent: Size) -> bool:
    """A length that comes from data is taken not to be one, which a run checks."""
    if isinstance(extent, int) or mentions_a_dim(extent):
        return bool(number(extent) == 1)
    message = "squeeze of an axis whose length turns out to be one: name the axis"
    require(number(extent) != 1, UnsupportedError, message)
    return False


def _at_least(keys: list[tuple[Any, ...]], *arrays: Array) -> Any:
    views = [x[keys[x.ndim]] if x.ndim < len(keys) else x for x in map(as_array, arrays)]
    return views[0] if len(views) == 1 else tuple(views)


register_decomposition(np.atleast_1d)(partial(_at_least, [(None,)]))
register_decomposition(np.atleast_2d)(partial(_at_least, [(None, None), (None,)]))
register_decomposition(np.atleast_3d)(
    partial(_at_least, [(None, None, None), (None, ..., None), (..., None)])
)


@register_decomposition(np.broadcast_to)
def broadcast_to(array: Array, shape: Any, subok: bool = False) -> Array:
    message = "operands could not be broadcast together: {} and requested shape {}"
    return read_only(stretch(as_array(array)[...], as_shape(shape), message))


@register_decomposition(np.broadcast_arrays)
def broadcast_arrays(*args: Array, subok: bool = False) -> tuple[Array, ...]:
    arrays = [as_array(x)[...] for x in args]
    shape = common_shape([x.extents for x in arrays])
    return tuple(stretch(x, shape) for x in arrays)


@register_decomposition(np.flip)
def flip(m: Array, axis: Any = None) -> Array:
    m = as_array(m)
    axes = as_axes(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if n in axes else 1) for n in range(m.ndim))]


register_decomposition(np.flipud)(lambda m: flip(m, 0))
register_decomposition(np.fliplr)(lambda m: flip(m, 1))


@register_decomposition(np.rot90)
def rot90(m: Array, k: int = 1, axes: Any = (0, 1)) -> Array:
    m = as_array(m)[...]
    first, second = as_axes(axes, m.ndim)
    for _ in range(operator.index(k) % 4):
        m = swapaxes(flip(m, second), first, second)
    return m


def diagonal_view(a: FakeArray, offset: Any = 0, axis1: int = 0, axis2: int = 1) -> Array:
    a = moveaxis(a, (axis1, axis2), (-2, -1))
    most = max(map(longest, a.extents[-2:]))
    shift = clamped_size(offset, -most, most)
    row, column = maximum(-shift, 0), maximum(shift, 0)
    length = maximum(minimum(a.extents[-2] - row, a.extents[-1] - column), 0)
    shape = (*a.extents[:-2], length)
    *outer, along = index_of(shape)
    return a.view_through(IndexMap(shape, (*outer, row + along, column + along)))


@register_decomposition(np.diagonal)
def diagonal(a: Array, offset: Any = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return read_only(diagonal_view(as_array(a), offset, axis1, axis2))


@register_decomposition(sliding_window_view)
def sliding_windows(
    x: Array, window_shape: Any, axis: Any = None, *, subok: bool = False, writeable: bool = False
) -> Array:
    if writeable:
        raise UnsupportedError("writeable sliding windows are not supported: write to the array")
    x, widths = as_array(x), as_shape(window_shape)
    axes = [n for each in as_sequence(axis) for n in as_axes(each, x.ndim)]
    outer: list[Size] = list(x.extents)
    for n, width in zip(axes, widths, strict=True):
        message = "window shape cannot be larger than input array shape"
        require(number(width) <= number(outer[n]), ValueError, message)
        outer[n] = maximum(outer[n] - width + 1, 0)
    shape = (*outer, *widths)
    index = list(index_of(shape))
    for n, within in zip(axes, index[x.ndim :]):
        index[n] += within
    return read_only(x.view_through(IndexMap(shape, tuple(index[: x.ndim]))))


def _part(which: str, val: Any) -> Any:
    x = as_array(val)
    is_array = not (python_type(val) or isinstance(val, FakeScalar | np.generic))
    if x.dtype.kind == "c" and is_array:
        return FakeArray(x.storage, x.index_map, x.writeable, which)
    if x.dtype.kind == "c":
        part = parts(x)[which == "imag"]
    else:
        part = x if which == "real" else read_only(full(x.extents, cast(0, x.dtype)))
    if python_type(val):
        return +FakeNumber(part.value)
    return part if is_array else scalar_if_0d(part)


register_decomposition(np.real)(partial(_part, "real"))
register_decomposition(np.imag)(partial(_part, "imag"))


@register_decomposition(["numpy.ndarray.conj", "numpy.ndarray.conjugate"])
def conjugate_method(a: Array) -> Array:
    return np.conjugate(a) if a.dtype.kind == "c" else a


register_decomposition(np.shape)(lambda a: as_array(a).shape)
register_decomposition(np.ndim)(lambda a: as_array(a).ndim)
register_decomposition(np.iscomplexobj)(lambda x: as_array(x).dtype.kind == "c")
register_decomposition(np.isrealobj)(lambda x: as_array(x).dtype.kind != "c")


@register_decomposition(np.size)
def size(a: Array, axis: Any = None) -> Any:
    a = as_array(a)
    return number(product(a.extents[n] for n in as_axes(axis, a.ndim)))


@register_decomposition(np.isscalar)
def isscalar(element: Any) -> bool:
    return isinstance(element, FakeScalar | FakeNumber) or np.isscalar(element)


def _for_promotion(x: Any) -> Any:
    if isinstance(x, FakeNumber):
        return x.python_type(0)
    return as_array(x).dtype if isinstance(x, FakeArray | list | tuple) else x


@register_decomposition(np.result_type)
def result_type(*arrays_and_dtypes: Any) -> Any:
    return np.result_type(*map(_for_promotion, arrays_and_dtypes))


@register_decomposition(np.min_scalar_type)
def min_scalar_type(a: Array, /) -> Any:
    if not as_array(a).ndim:
        raise UnsupportedError("numpy.min_scalar_type of a run-time number: name a dtype instead")
    return as_array(a).dtype


@register_decomposition(np.can_cast)
def can_cast(from_: Any, to: Any, casting: Any = "safe") -> bool:
    return np.can_cast(_for_promotion(from_), to, casting)
