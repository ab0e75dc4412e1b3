"""Operators that read or write at positions that are data."""

from typing import Any

import numpy as np

from tenfuse.decompositions.basics import Array, cast, check, full, iota, primitive
from tenfuse.decompositions.creation import counting
from tenfuse.decompositions.extents import as_extent, as_size, conform, require
from tenfuse.decompositions.scattering import places_along, scattered
from tenfuse.decompositions.searching import picked
from tenfuse.decompositions.slicing import positions, span
from tenfuse.frontends.onnx.data_propagation import integers, lengths
from tenfuse.frontends.onnx.operators.conventions import axis_of, chosen, one_of, onnx
from tenfuse.ir.dtypes import INT64
from tenfuse.ir.indexing import index_of
from tenfuse.ops import Gather

_REDUCTIONS = {
    "none": None,
    "add": "add",
    "mul": "multiply",
    "max": "maximum",
    "min": "minimum",
    "mean": "mean",
}

onnx("Gather")(lambda x, indices, /, axis=0: np.take(x, indices, axis))
onnx("Compress")(lambda x, condition, /, axis=None: np.compress(condition, x, axis))


def _element_places(x: Array, indices: Array, axis: int) -> list[Array]:
    axis = axis_of(x, axis)
    for other, (have, length) in enumerate(zip(indices.shape, x.shape, strict=True)):
        if other != axis:
            require(have <= length, ValueError, f"the indices exceed the data along axis {other}")
    return places_along(positions(indices, axis, x.extents[axis]), axis)


@onnx("GatherElements")
def gather_elements(x: Array, indices: Array, /, axis: int = 0) -> Array:
    return primitive(Gather(), x, *_element_places(x, indices, axis))


def _scattered(x: Array, places: list[Array], updates: Array, reduction: str) -> Array:
    shape = (*places[0].extents, *x.extents[len(places) :])
    updates = conform(updates, shape, "the updates do not have the shape that the indices select")
    return cast(scattered(x, places, updates, chosen("reduction", reduction, _REDUCTIONS)), x.dtype)


@onnx("ScatterElements Scatter")
def scatter_elements(
    x: Array, indices: Array, updates: Array, /, axis: int = 0, reduction: str = "none"
) -> Array:
    return _scattered(x, _element_places(x, indices, axis), updates, reduction)


def _tuple_places(x: Array, indices: Array, first: int) -> list[Array]:
    """An array of positions for each axis that the last axis of `indices` runs over."""
    if not indices.ndim or first + indices.shape[-1] > x.ndim:
        raise ValueError(f"indices of shape {indices.extents} do not fit data of {x.ndim} axes")
    axes = enumerate(range(first, first + indices.shape[-1]))
    return [positions(indices[..., k], axis, x.extents[axis]) for k, axis in axes]


@onnx("GatherND")
def gather_tuples(x: Array, indices: Array, /, batch_dims: int = 0) -> Array:
    shape = (*x.extents[:batch_dims], *indices.extents[batch_dims:])
    indices = conform(indices, shape, "the data and the indices differ in their batch axes")
    batch = (iota(shape[:-1], position) for position in index_of(shape[:-1])[:batch_dims])
    return primitive(Gather(), x, *batch, *_tuple_places(x, indices, batch_dims))


@onnx("ScatterND")
def scatter_tuples(x: Array, indices: Array, updates: Array, /, reduction: str = "none") -> Array:
    places = [full(indices.extents[:-1], 0), *_tuple_places(x, indices, 0)]
    if len(places) > 1:
        return _scattered(x, places[1:], updates, reduction)
    return _scattered(x[None], places, updates, reduction)[0]


@onnx("TensorScatter")
def tensor_scatter(
    cache: Array, update: Array, starts: Array = None, /, axis: int = -2, mode: str = "linear"
) -> Array:
    axis = axis_of(cache, axis)
    starts = full(cache.extents[:1], 0) if starts is None else starts
    steps = starts[:, None] + counting(update.extents[axis])
    if one_of("mode", mode, "linear circular") == "circular":
        steps = steps % cache.shape[axis]
    rows, new = (np.moveaxis(each, axis, 1) for each in (cache, update))
    steps = conform(steps, (rows.extents[0], new.extents[1]), "each item needs one write index")
    places = places_along(positions(steps, axis, rows.extents[1]), 1)
    return np.moveaxis(_scattered(rows, places, new, "none"), 1, axis)


@onnx("OneHot")
def one_hot(indices: Array, depth: Array, values: Array, /, axis: int = -1) -> Array:
    count = lengths(cast(depth, INT64), "the depth")[0]
    indices = cast(indices, INT64)
    hot = np.where(indices < 0, indices + count, indices)[..., None] == counting(as_extent(count))
    return np.moveaxis(np.where(hot, values[1], values[0]), -1, axis)


@onnx("NonZero")
def nonzero(x: Array, /) -> Array:
    return np.stack(np.nonzero(x)) if x.ndim else np.flatnonzero(x)[None][:0]


def reversed_sequences(x: Array, lengths: Array) -> Array:
    """`x` is `(time, batch, ...)`, and each item's first `lengths` steps change their order."""
    lengths = conform(cast(lengths, INT64), x.extents[1:2], "each sequence needs one length")
    check((lengths >= 0) & (lengths <= x.shape[0]), ValueError, "a length is out of range")
    times = counting(x.extents[0])[:, None]
    sources = np.where(times < lengths, lengths - 1 - times, times)
    return primitive(Gather(), x, *places_along(sources, 0))


@onnx("ReverseSequence")
def reverse_sequence(x: Array, lengths: Array, /, batch_axis: int = 1, time_axis: int = 0) -> Array:
    axes = (time_axis, batch_axis)
    return np.moveaxis(reversed_sequences(np.moveaxis(x, axes, (0, 1)), lengths), (0, 1), axes)


@onnx("TopK")
def top_k(
    x: Array, k: Array, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Array, Array]:
    axis = axis_of(x, axis)
    count = as_size(k if isinstance(k, int) else integers(k)[0], 0, x.extents[axis])
    if largest:  # Sorting backwards and reversing puts NaN first, and keeps ties in order.
        backwards: Array = np.flip(np.argsort(np.flip(x, axis), axis), axis)
        order = x.shape[axis] - 1 - span(backwards, axis, 0, count)
    else:
        order = span(x.argsort(axis), axis, 0, count)
    return primitive(Gather(), x, *places_along(order, axis)), order


@onnx("Unique")
def unique(x: Array, /, axis: int | None = None, sorted: int = 1) -> tuple[Array, ...]:
    found: Any = np.unique(x, True, True, True, axis)
    values, firsts, inverse, counts = found
    inverse = inverse.reshape(-1)
    if sorted:
        return values, firsts, inverse, counts
    order = np.argsort(firsts)
    inverse = picked(np.argsort(order), inverse)
    return np.take(values, order, axis or 0), picked(firsts, order), inverse, picked(counts, order)
