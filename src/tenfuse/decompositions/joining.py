"""Joining, splitting, repeating and padding. A join is a series of updates of a broadcast zero."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tenfuse.decompositions.basics import (
    Array,
    as_array,
    as_dtype,
    broadcast,
    cast,
    check,
    deliver,
    full,
    holds_fakes,
    laid_out,
    memory_order,
    python_type,
    reshaped,
)
from tenfuse.decompositions.creation import counting
from tenfuse.decompositions.distinct import repeated_places
from tenfuse.decompositions.extents import (
    as_axes,
    as_extent,
    as_sequence,
    as_shape,
    bind,
    conform,
    is_integer,
    require,
    static_size,
)
from tenfuse.decompositions.registry import register_decomposition
from tenfuse.decompositions.searching import picked
from tenfuse.decompositions.slicing import along, position, span
from tenfuse.errors import UnsupportedError
from tenfuse.ir.dtypes import INT64
from tenfuse.ir.indexing import IndexMap, index_of
from tenfuse.ir.sizes import Shape, Size, maximum, minimum, product, provably_le, symbols_in
from tenfuse.tracing import layout
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.dispatch import call
from tenfuse.tracing.number import number


def _with_extent(shape: Shape, axis: int, extent: Size) -> Shape:
    return (*shape[:axis], extent, *shape[axis + 1 :])


def _remapped(x: FakeArray, axis: int, count: Size, source: Callable[[Size], Size]) -> Array:
    """The view with `count` positions on an axis, where position `i` shows `source(i)`."""
    shape = _with_extent(x.extents, axis, count)
    index = index_of(shape)
    return x.view_through(IndexMap(shape, _with_extent(index, axis, source(index[axis]))))


def _joined(pieces: Sequence[FakeArray], axis: int, order: Sequence[int]) -> Array:
    """Pieces of one dtype, whose other axes agree, end to end in a new array."""
    first = pieces[0]
    starts = list(accumulate((piece.extents[axis] for piece in pieces), initial=0))
    shape = _with_extent(first.extents, axis, starts[-1])
    result = full(tuple(shape[n] for n in order), cast(0, first.dtype))
    for piece, start in zip(pieces, starts):
        index_map = span(result, order.index(axis), start, piece.extents[axis])
        index_map.store(piece.permuted(order).value)
    return result.permuted(layout.inverse(order))


@register_decomposition(np.concatenate)
def concatenate(
    arrays: Any,
    /,
    axis: Any = 0,
    out: Any = None,
    *,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Array:
    if axis is None and any(map(python_type, arrays)):
        raise UnsupportedError("numpy.concatenate of Python numbers is not supported")
    pieces = [as_array(x).ravel() if axis is None else as_array(x) for x in arrays]
    if not pieces or (out is not None and dtype is not None):
        raise ValueError("need at least one array to concatenate, and at most one of out and dtype")
    first, dtypes = pieces[0], {piece.dtype for piece in pieces}
    axis = normalize_axis_index(axis or 0, first.ndim)
    if dtype is None:
        dtype = np.result_type(*dtypes) if out is None else out.dtype
    if any(x.ndim != first.ndim for x in pieces):
        raise ValueError("all the input arrays must have same number of dimensions")
    if not all(np.can_cast(source, dtype, casting) for source in dtypes):
        raise TypeError(f"Cannot cast array data to {dtype} according to the rule {casting!r}")
    message = "all the input array dimensions except for the concatenation axis must match exactly"
    fitted = [
        cast(
            conform(x, _with_extent(first.extents, axis, x.extents[axis]), message), as_dtype(dtype)
        )
        for x in pieces
    ]
    order = layout.joining_order(first.ndim, tuple(piece.steps for piece in pieces))
    return deliver(_joined(fitted, axis, order), out)


@register_decomposition(np.stack)
def stack(arrays: Any, axis: int = 0, out: Any = None, **keywords: Any) -> Array:
    return concatenate([np.expand_dims(as_array(x), axis) for x in arrays], axis, out, **keywords)


@register_decomposition(np.vstack)
def vstack(tup: Any, **keywords: Any) -> Array:
    return concatenate([call(np.atleast_2d, x) for x in tup], 0, **keywords)


@register_decomposition(np.hstack)
def hstack(tup: Any, **keywords: Any) -> Array:
    pieces = [call(np.atleast_1d, x) for x in tup]
    return concatenate(pieces, int(pieces[0].ndim > 1), **keywords)


@register_decomposition(np.dstack)
def dstack(tup: Any) -> Array:
    return concatenate([call(np.atleast_3d, x) for x in tup], 2)


@register_decomposition(np.column_stack)
def column_stack(tup: Any) -> Array:
    return concatenate([x.reshape(-1, 1) if x.ndim < 2 else x for x in map(as_array, tup)], 1)


@register_decomposition(np.block)
def block(arrays: Any) -> Array:
    def depth(item: Any) -> int:
        if isinstance(item, tuple):
            raise TypeError("only lists can be used to arrange blocks")
        if not isinstance(item, list):
            return 0
        (inner,) = set(map(depth, item))
        return inner + 1

    def rank(item: Any) -> int:
        return max(map(rank, item)) if isinstance(item, list) else int(as_array(item).ndim)

    def assembled(item: Any) -> Array:
        if isinstance(item, list):
            return concatenate(list(map(assembled, item)), -depth(item))
        return call(np.array, item, ndmin=ndmin)

    ndmin = max(depth(arrays), rank(arrays))
    return assembled(arrays)


@register_decomposition(np.append)
def append(arr: Array, values: Array, axis: Any = None) -> Array:
    return concatenate([as_array(arr), as_array(values)], axis)


@register_decomposition("numpy.r_")
def row_literal(key: Any) -> Array:
    items = [
        call("numpy.mgrid", item) if isinstance(item, slice) else item
        for item in (key if isinstance(key, tuple) else (key,))
    ]
    pieces = [call(np.atleast_1d, item) for item in items]
    return concatenate(pieces, dtype=call(np.result_type, *items), casting="unsafe")


@register_decomposition("numpy.c_")
def column_literal(key: Any) -> Array:
    pieces = list(map(as_array, key if isinstance(key, tuple) else (key,)))
    if not all(piece.ndim in (1, 2) for piece in pieces):
        raise UnsupportedError("numpy.c_ of anything but vectors and matrices is not supported")
    return column_stack(pieces)


def _flat_or_along(a: Array, axis: Any) -> tuple[Array, int]:
    a = as_array(a)
    return (a.ravel(), 0) if axis is None else (a, normalize_axis_index(axis, a.ndim))


@register_decomposition(np.delete)
def delete(arr: Array, obj: Any, axis: Any = None) -> Array:
    a, axis = _flat_or_along(arr, axis)
    if python_type(obj) is int:
        place = number(position(obj, axis, a.extents[axis]))
        pieces = [along(a, axis, slice(place)), along(a, axis, slice(place + 1, None))]
        return _joined(pieces, axis, memory_order(a, "A"))
    kept = call(np.ones, a.shape[axis], bool) if holds_fakes(obj) else np.ones(a.shape[axis], bool)
    kept[obj,] = False
    return a.take(np.flatnonzero(kept) if holds_fakes(obj) else np.flatnonzero(kept).tolist(), axis)


@register_decomposition(np.insert)
def insert(arr: Array, obj: Any, values: Any, axis: Any = None) -> Array:
    a, axis = _flat_or_along(arr, axis)
    length, is_one = a.shape[axis], is_integer(obj)
    if not is_one:
        obj = as_array(obj)
        if obj.ndim != 1 or obj.dtype != INT64 or not isinstance(obj.size, int):
            raise UnsupportedError("numpy.insert takes an integer or a vector of them here")
        if obj.size != 1:
            return _inserted_at_each(a, axis, obj, values)
    place = obj if python_type(obj) else call(int, obj if is_one else obj[0])
    require((place >= -length) & (place <= length), IndexError, "index {} is out of bounds", place)
    values = call(np.array, values, a.dtype, ndmin=a.ndim)
    values = np.moveaxis(values, 0, axis) if is_one else values
    new = broadcast(values, _with_extent(a.extents, axis, values.extents[axis]))
    pieces = [along(a, axis, slice(place)), new, along(a, axis, slice(place, None))]
    return _joined(pieces, axis, memory_order(a, "A"))


def _inserted_at_each(a: Array, axis: int, places: Array, values: Any) -> Array:
    length, before = a.shape[axis], (slice(None),) * axis
    check((places >= -length) & (places <= length), IndexError, "an index is out of bounds")
    places = as_array(np.where(places < 0, places + length, places))
    # Each element moves on by the number of those that are inserted before it.
    inserted = full((a.extents[axis] + 1,), 0)
    np.add.at(inserted, places, 1)
    old_places = counting(a.extents[axis]) + inserted[:-1].cumsum()
    places[np.argsort(places, stable=True)] += counting(places.extents[0])
    shape = _with_extent(a.extents, axis, a.extents[axis] + places.extents[0])
    result = laid_out(full(shape, cast(0, a.dtype)), memory_order(a, "A"))
    result[(*before, places)] = values
    result[(*before, old_places)] = a
    return result


def _split(evenly: bool, ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    a = as_array(ary)
    axis = normalize_axis_index(axis, a.ndim)
    if isinstance(indices_or_sections, list | tuple) or np.ndim(indices_or_sections):
        edges = [0, *indices_or_sections, None]
    else:
        sections = operator.index(indices_or_sections)
        if sections <= 0:
            raise ValueError("number sections must be larger than 0.")
        each, extra = a.extents[axis] // sections, a.extents[axis] % sections
        if evenly:
            require(
                number(extra) == 0, ValueError, "array split does not result in an equal division"
            )
        edges = [number(each * n + minimum(n, extra)) for n in range(sections + 1)]
    return [along(a, axis, slice(start, stop)) for start, stop in pairwise(edges)]


register_decomposition(np.array_split)(partial(_split, False))
register_decomposition(np.split)(partial(_split, True))
register_decomposition(np.hsplit)(lambda ary, by: _split(True, ary, by, int(np.ndim(ary) > 1)))
register_decomposition(np.vsplit)(
    lambda ary, by: _split(True, ary, by, 0 if np.ndim(ary) > 1 else 1)
)
register_decomposition(np.dsplit)(lambda ary, by: _split(True, ary, by, 2))
register_decomposition("numpy.unstack")(lambda x, /, *, axis=0: tuple(np.moveaxis(x, axis, 0)))


@register_decomposition(np.tile)
def tile(A: Array, reps: Any) -> Array:
    counts = as_shape(reps)
    a = call(np.array, A, copy=None, ndmin=len(counts))
    counts = (1,) * (a.ndim - len(counts)) + counts
    spaced = a[(None, slice(None)) * a.ndim + (...,)]
    copies = broadcast(spaced, tuple(n for pair in zip(counts, a.extents) for n in pair))
    return reshaped(copies, tuple(map(operator.mul, counts, a.extents))).copy()


@register_decomposition(np.repeat)
def repeat(a: Array, repeats: Any, axis: Any = None) -> Array:
    a, axis = _flat_or_along(a, axis)
    if as_array(repeats).ndim:
        counts = as_array(repeats).contents if holds_fakes(repeats) else repeats
        if counts is None:
            places = repeated_places(np.broadcast_to(repeats, a.shape[axis]))
            return picked(a, places) if axis == 0 else a.take(places, axis)
        return a.take(np.arange(a.shape[axis]).repeat(counts).tolist(), axis)
    count = as_extent(repeats)
    return _remapped(a, axis, a.extents[axis] * count, lambda i: i // maximum(count, 1)).copy()


@register_decomposition(np.resize)
def resize(a: Array, new_shape: Any) -> Array:
    a, shape = as_array(a).ravel(), as_shape(new_shape)
    if a.size == 0:
        return full(shape, cast(0, a.dtype))
    return reshaped(_remapped(a, 0, product(shape), lambda i: i % a.extents[0]), shape).copy()


@register_decomposition(np.roll)
def roll(a: Array, shift: Any, axis: Any = None) -> Array:
    a = as_array(a)
    if axis is None:
        return roll(a.ravel(), shift, 0).reshape(a.shape)
    shifts = as_sequence(shift)
    axes = [n for each in as_sequence(axis) for n in as_axes(each, a.ndim)]
    count = max(len(shifts), len(axes))
    order, result = memory_order(a), a
    pairs = (items * count if len(items) == 1 else items for items in (shifts, axes))
    for amount, n in zip(*pairs, strict=True):
        extent, period = a.extents[n], maximum(a.extents[n], 1)
        size = static_size(amount)
        if size is None:
            size = bind(cast(amount, np.dtype(np.int64)) % number(period), 0, period - 1)
        # A roll by one is the same on one element, and its pieces then have plain sizes.
        size = (
            size if size == 1 and provably_le(1, extent) and symbols_in(extent) else size % period
        )
        pieces = [span(result, n, extent - size, size), span(result, n, 0, extent - size)]
        result = _joined(pieces, n, order)
    return laid_out(result, order)


def _mirrored(position: Size, period: Size, pivot: Size) -> Size:
    position %= maximum(period, 1)
    return minimum(position, pivot - position)


# For each mode of padding, which element of an axis of length `n` shows at a position outside it.
_PAD_SOURCES: dict[str, Callable[[Size, Size], Size]] = {
    "edge": lambda i, n: minimum(maximum(i, 0), n - 1),
    "wrap": lambda i, n: i % maximum(n, 1),
    "reflect": lambda i, n: _mirrored(i, 2 * n - 2, 2 * n - 2),
    "symmetric": lambda i, n: _mirrored(i, 2 * n, 2 * n - 1),
}


def _pairs(argument: Any, rank: int) -> list[list[Any]]:
    """A (before, after) for each axis, from any of the ways to abbreviate that."""
    rows = [as_sequence(row) for row in as_sequence(argument)]
    if not any(isinstance(row, list | tuple) or np.ndim(row) for row in as_sequence(argument)):
        rows = [as_sequence(argument)]
    if len(rows) not in (1, rank) or any(len(row) not in (1, 2) for row in rows):
        raise ValueError("padding needs one or two numbers for each axis")
    return [[row[0], row[-1]] for row in (rows * rank)[:rank]]


@register_decomposition(np.pad)
def pad(
    array: Array, pad_width: Any, mode: Any = "constant", *, constant_values: Any = None
) -> Array:
    a = as_array(array)
    if isinstance(pad_width, dict):
        raise UnsupportedError("numpy.pad with a dict of widths is not supported")
    widths = [as_shape(pair) for pair in _pairs(pad_width, a.ndim)]
    order = memory_order(a, "A")
    if mode in ("constant", "empty"):
        fills = _pairs(0 if constant_values is None else constant_values, a.ndim)
        return _padded_with_constants(a, widths, fills, order)
    if mode not in _PAD_SOURCES:
        raise UnsupportedError(f"numpy.pad with mode={mode!r} is not supported")
    if constant_values is not None:
        raise ValueError(f"unsupported keyword arguments for mode {mode!r}")
    source, result = _PAD_SOURCES[mode], a
    for axis, ((before, after), n) in enumerate(zip(widths, a.extents)):
        message = f"can't extend empty axis {axis} using modes other than 'constant' or 'empty'"
        require((number(n) > 0) | (number(before + after) == 0), ValueError, message)
        head, tail = (
            _remapped(result, axis, count, lambda i: source(i + start, n))  # noqa: B023
            for start, count in ((-before, before), (n, after))
        )
        result = _joined([head, result, tail], axis, order) if before + after != 0 else result
    return laid_out(result, order)


def _padded_with_constants(
    a: FakeArray, widths: list[Shape], fills: list[list[Any]], order: Sequence[int]
) -> Array:
    shape = tuple(before + n + after for (before, after), n in zip(widths, a.extents))
    background = fills[0][0] if fills else 0
    result = laid_out(full(shape, cast(background, a.dtype)), order)
    uniform = all(fill is background for pair in fills for fill in pair)
    interior = result
    for axis, ((before, after), n) in enumerate(zip(widths, a.extents)):
        if not uniform:
            span(result, axis, 0, before).assign(fills[axis][0])
            span(result, axis, before + n, after).assign(fills[axis][1])
        interior = span(interior, axis, before, n)
    interior.store(a.value)
    return result


def _half_turn(sign: int, x: Array, axes: Any = None) -> Array:
    x = as_array(x)
    axes = as_axes(axes, x.ndim)
    return roll(x, [sign * (x.shape[axis] // 2) for axis in axes], axes)


register_decomposition(np.fft.fftshift)(partial(_half_turn, 1))
register_decomposition(np.fft.ifftshift)(partial(_half_turn, -1))
