"""Embeddings that are combined in bags, or whose length is limited."""

from typing import Any

import numpy as np

from tenfuse.decompositions.basics import Array, as_array, cast, check, full, widened
from tenfuse.decompositions.creation import counting
from tenfuse.decompositions.extents import as_extent
from tenfuse.decompositions.scattering import places_along, scattered
from tenfuse.decompositions.searching import picked
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.torch.aten.conventions import aten
from tenfuse.frontends.torch.aten.distances import norm
from tenfuse.frontends.torch.aten.indexing import in_range
from tenfuse.ir.dtypes import INT64

_SUM, _MEAN, _MAX = range(3)


def _bags_of(indices: Array, offsets: Array) -> Array:
    return np.maximum(np.searchsorted(offsets, counting(indices.extents[0]), "right") - 1, 0)


def _totals(count: Any, places: Array, rows: Array) -> Array:
    return scattered(full((count, *rows.extents[1:]), cast(0, rows.dtype)), [places], rows, "add")


@aten("_embedding_bag")
def embedding_bag(
    weight: Array,
    indices: Array,
    offsets: Array,
    by_frequency: bool = False,
    mode: int = _SUM,
    sparse: bool = False,
    sample_weights: Array = None,
    has_last_offset: bool = False,
    padding: int = -1,
) -> tuple[Array, Array, Array, Array]:
    """The result; each index's bag; each bag's size; and the row of each maximum."""
    if indices.ndim != 1:
        raise UnsupportedError("its indices must be a vector")
    ordered = (offsets[:1] == 0).all() & (offsets[1:] >= offsets[:-1]).all()
    message = "offsets must rise from 0 to at most the number of indices"
    check(ordered & (offsets <= indices.shape[0]).all(), RuntimeError, message)
    indices = in_range(indices, 0, weight.extents[0], RuntimeError)
    count, bags = offsets.extents[0] - has_last_offset, _bags_of(indices, offsets)
    counts = (indices != padding) & (bags < offsets.shape[0] - has_last_offset)
    bags = np.minimum(bags, offsets.shape[0] - has_last_offset - 1)
    rows = widened(picked(weight, indices))
    sizes = _totals(count, bags, cast(counts, INT64))
    if mode == _MAX:
        rows = as_array(np.where(counts[:, None], rows, -np.inf))
        peaks = scattered(
            full((count, rows.extents[1]), cast(-np.inf, rows.dtype)), [bags], rows, "maximum"
        )
        order, none = counting(rows.extents[0])[:, None], indices.shape[0]
        leaders = np.where(counts[:, None] & ~(rows < picked(peaks, bags)), order, none)
        first = scattered(full(peaks.extents, cast(none, INT64)), [bags], leaders, "minimum")
        winners = picked(np.concatenate([indices, full((1,), 0)]), first)
        return np.where(sizes[:, None] > 0, peaks, 0), bags, sizes, winners
    rows = rows if sample_weights is None else rows * widened(sample_weights)[:, None]
    result = _totals(count, bags, np.where(counts[:, None], rows, 0))
    if mode == _MEAN:
        result = result / cast(np.maximum(sizes, 1), result.dtype)[:, None]
    return result, bags, sizes, sizes


# What only the backward pass needs is left undefined.
aten("_embedding_bag_forward_only")(lambda *args: (embedding_bag(*args)[0], 0, 0, 0))


def _gradient_of_rows(gradient: Array, indices: Array, offsets: Array, padding: int) -> Array:
    bags, last = _bags_of(indices, offsets), gradient.shape[0] - 1
    counts = (indices != padding) & (bags <= last)
    return np.where(counts[:, None], widened(picked(gradient, np.minimum(bags, last))), 0)


@aten("_embedding_bag_backward")
def embedding_bag_backward(
    gradient: Array,
    indices: Array,
    offsets: Array,
    _: Array,
    sizes: Array,
    winners: Array,
    row_count: Any,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    sample_weights: Array,
    padding: int = -1,
) -> Array:
    if by_frequency:
        raise UnsupportedError("gradients are not scaled by frequency")
    count, sizes = as_extent(row_count), sizes[: gradient.shape[0], None]
    if mode == _MAX:
        zeros = full((count, gradient.extents[1]), cast(0, gradient.dtype))
        places = places_along(in_range(winners, 0, row_count, RuntimeError), 0)
        return scattered(zeros, places, np.where(sizes > 0, gradient, 0), "add")
    if mode == _MEAN:
        gradient = widened(gradient) / cast(np.maximum(sizes, 1), widened(gradient).dtype)
    rows = _gradient_of_rows(gradient, indices, offsets, padding)
    rows = rows if sample_weights is None else rows * widened(sample_weights)[:, None]
    return _totals(count, in_range(indices, 0, row_count, RuntimeError), rows)


@aten("_embedding_bag_per_sample_weights_backward")
def sample_weights_backward(
    gradient: Array,
    weight: Array,
    indices: Array,
    offsets: Array,
    _: Array,
    mode: int,
    padding: int = -1,
) -> Array:
    return (_gradient_of_rows(gradient, indices, offsets, padding) * weight[indices]).sum(1)


@aten("embedding_renorm")
def renormalised(weight: Array, indices: Array, limit: float, p: float) -> Array:
    result, rows = weight.copy(), widened(weight[indices])
    lengths = norm(rows, p)[..., None]
    result[indices] = np.where(lengths > limit, rows * (limit / (lengths + 1e-7)), rows)
    return result
