"""Functions that see an array's memory: other dtypes, other strides, and overlap."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tenfuse.decompositions.basics import Array, as_array, as_dtype, scalar_if_0d
from tenfuse.decompositions.extents import any_size, as_sequence, as_shape, require
from tenfuse.decompositions.registry import register_decomposition
from tenfuse.errors import UnsupportedError
from tenfuse.ir.dtypes import DType
from tenfuse.ir.indexing import IndexMap, index_of, packed_strides, unravel
from tenfuse.ir.sizes import Size, dot, maximum, minimum, product
from tenfuse.tracing import layout
from tenfuse.tracing.array import FakeArray, FakeScalar
from tenfuse.tracing.number import number
from tenfuse.tracing.reinterpretation import Reinterpretation


def reinterpreted(words: FakeArray, dtype: DType) -> Array:
    """The view as `dtype`, in which the whole last axis of `words` makes one element."""
    first: Array = words[..., 0]
    if dtype == words.dtype:
        return first
    part = Reinterpretation(dtype, words.dtype)
    wanted = [words[..., k].index_map for k in range(part.count)]
    is_on_last_axis = 0 in words.extents or wanted == [*part.index_maps(first.index_map)]
    if words.part or "c" in (dtype.kind, words.dtype.kind) or not is_on_last_axis:
        raise UnsupportedError(f"this view of {words.dtype} as {dtype} is not supported")
    return FakeArray(first.storage, first.index_map, first.writeable, part)


@register_decomposition("numpy.ndarray.view")
def view(a: Array, dtype: Any = None) -> Array:
    if dtype is None or dtype is np.ndarray or a.dtype == dtype:
        return a if isinstance(a, FakeScalar) else a.view_through(IndexMap.identity(a.extents))
    if isinstance(dtype, type) and issubclass(dtype, np.ndarray):
        raise UnsupportedError(f"a view as {dtype.__name__} is not supported: use plain arrays")
    dtype = as_dtype(dtype)
    count, rest = divmod(dtype.itemsize, a.itemsize)
    if count == 1 and not rest:
        result = reinterpreted(a[..., None], dtype)
        return scalar_if_0d(result) if isinstance(a, FakeScalar) else result
    if rest or not a.ndim or a.as_seen.steps[-1] != 1:
        raise UnsupportedError(f"this view of {a.dtype} as {dtype} is not supported: use astype")
    require(a.shape[-1] % count == 0, ValueError, "the last axis does not hold whole elements")
    return reinterpreted(a.reshape((*a.shape[:-1], -1, count), copy=False), dtype)


@register_decomposition(as_strided)
def strided(
    x: Array, shape: Any = None, strides: Any = None, subok: bool = False, writeable: bool = True
) -> Array:
    x = as_array(x)[...]
    storage, whole = x.storage, x.storage.value.shape
    order = layout.stride_order(whole, storage.strides)
    in_memory = tuple(whole[axis] for axis in order)
    is_packed = layout.is_packed(in_memory, tuple(storage.strides[axis] for axis in order))
    if x.part or x.as_seen is not x or not is_packed:
        raise UnsupportedError("as_strided of an array with gaps is not supported: copy it first")
    extents = x.extents if shape is None else as_shape(shape)
    if strides is None:
        # NumPy passes on the strides of an array that is not in C order.
        steps = packed_strides(extents) if x.is_packed("C") else _steps(x, x.strides)
    else:
        steps = _steps(x, strides)
    if len(steps) != len(extents):
        raise ValueError("mismatch in length of strides and shape")
    start = dot(x.index_map.at((0,) * x.ndim), storage.strides)
    reaches = [step * (extent - 1) for step, extent in zip(steps, extents)]
    low = start + sum(minimum(reach, 0) for reach in reaches)
    high = start + sum(maximum(reach, 0) for reach in reaches)
    is_inside = (number(low) >= 0) & (number(high) < number(product(whole)))
    message = "as_strided reaches outside its array: pass the whole array, and slice it inside"
    require(is_inside | (number(product(extents)) == 0), UnsupportedError, message)
    index = unravel(start + dot(index_of(extents), steps), in_memory)
    index_map = IndexMap(extents, tuple(index[axis] for axis in layout.inverse(order)))
    storage.has_overlapping_view |= bool(writeable) and layout.repeats_elements(extents, steps)
    return FakeArray(storage, index_map, x.writeable and bool(writeable))


def _steps(x: FakeArray, strides: Any) -> tuple[Size, ...]:
    in_bytes = [any_size(stride) for stride in as_sequence(strides)]
    for stride in in_bytes:
        message = "as_strided with strides that split an element is not supported"
        require(number(stride % x.itemsize) == 0, UnsupportedError, message)
    return tuple(stride // x.itemsize for stride in in_bytes)
