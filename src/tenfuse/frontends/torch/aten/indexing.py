"""Reading and writing at indices that are data. Each is checked, and fails as in PyTorch."""

from typing import Any

import numpy as np

from tenfuse.decompositions.basics import (
    Array,
    as_array,
    broadcast,
    cast,
    check,
    primitive,
    widened,
)
from tenfuse.decompositions.extents import require
from tenfuse.decompositions.ranges import are_inside, bounds
from tenfuse.decompositions.scattering import places_along, scattered
from tenfuse.frontends.torch.aten.backward import transposed
from tenfuse.frontends.torch.aten.conventions import aten, comparable, converted
from tenfuse.ir.dtypes import BOOL, INT64
from tenfuse.ir.sizes import Size, interval
from tenfuse.ops import Gather
from tenfuse.tracing.number import number

_COMBINERS = {
    "add": "add",
    "sum": "add",
    "mean": "mean",
    "multiply": "multiply",
    "prod": "multiply",
    "amax": "maximum",
    "amin": "minimum",
}


def _key(x: Array, indices: list[Array]) -> tuple[Any, ...]:
    """The NumPy key. None stands for a whole axis, and `uint8` is an old form of a mask."""
    key, lengths = list[Any](), iter(x.shape)
    for index in indices:
        if index is None or index.dtype not in (BOOL, np.uint8):
            next(lengths)
            key.append(slice(None) if index is None else index)
            continue
        for have, want in zip(index.shape, lengths):  # NumPy would accept any empty mask.
            require(have == want, IndexError, "a mask of size {} on an axis of {}", have, want)
        key.append(cast(index, BOOL))
    return tuple(key)


@aten("index.Tensor _unsafe_index")
def index(x: Array, indices: list[Array]) -> Array:
    return x[_key(x, indices)]


@aten("index_put _unsafe_index_put _index_put_impl")
def index_put(
    x: Array, indices: list[Array], values: Array, accumulate: bool = False, unsafe: bool = False
) -> Array:
    result, values = widened(x).copy(), widened(values)
    if accumulate:
        np.add.at(result, _key(x, indices), values)
    else:
        result[_key(x, indices)] = values
    return result


@aten("take")
def take(x: Array, index: Array) -> Array:
    return x.reshape(-1)[index]


@aten("put")
def put(x: Array, index: Array, values: Array, accumulate: bool = False) -> Array:
    flat = index_put(x.reshape(-1), [index.reshape(-1)], values.reshape(-1), accumulate)
    return flat.reshape(x.shape)


@aten("masked_scatter")
def masked_scatter(x: Array, mask: Array, source: Array) -> Array:
    x, mask = np.broadcast_arrays(x, mask)
    check(mask.sum() <= source.size, RuntimeError, "the mask picks more than the source holds")
    if 0 in source.extents:
        return x
    ranks = np.maximum(mask.cumsum() - 1, 0).reshape(mask.shape)
    return np.where(mask, source.reshape(-1)[ranks], x)


@aten("masked_scatter_backward")
def masked_scatter_backward(gradient: Array, mask: Array, shape: list[Any]) -> Array:
    return transposed(lambda source: masked_scatter(gradient, mask, source), shape, gradient)


@aten("bucketize")
def bucketize(x: Any, edges: Array, *, out_int32: bool = False, right: bool = False) -> Array:
    x, edges = comparable(x, edges)
    return np.searchsorted(edges, x, "right" if right else "left")


def in_range(index: Array, axis: int, size: Size, error: type[Exception]) -> Array:
    """Checks an index, for the operators that do not count negative ones from the end."""
    index = cast(index, INT64)
    low, high = bounds(index)
    may_stray = (low < 0 or high >= interval(size)[0]) and not are_inside(index, size)
    if may_stray and 0 not in index.extents:
        least, most, length = index.min(initial=0), index.max(initial=-1), number(size)
        message = f"index {{}} is out of bounds for dimension {axis} with size {{}}"
        culprit = np.where(least < 0, least, most)
        check((least >= 0) & (most < length), error, message, culprit, length)
    return index


@aten("index_select")
def index_select(x: Array, dim: int, index: Array) -> Array:
    rows: Array = np.moveaxis(np.atleast_1d(x), dim, 0)
    index = in_range(index.reshape(-1), dim, rows.extents[0], IndexError)
    picked = np.moveaxis(primitive(Gather(), rows, index), 0, dim)
    return picked if x.ndim else picked.reshape(())


@aten("embedding")
def embedding(weight: Array, index: Array, *gradient_settings: Any) -> Array:
    return primitive(Gather(), weight, in_range(index, 0, weight.extents[0], IndexError))


def _places(x: Array, dim: int, index: Array, error: type[Exception]) -> list[Array]:
    """The whole index of each element: its own position, but for `index` along `dim`."""
    dim %= x.ndim
    return places_along(in_range(np.atleast_1d(index), dim, x.extents[dim], error), dim)


@aten("gather")
def gather(x: Array, dim: int, index: Array, *, sparse_grad: bool = False) -> Array:
    base: Array = np.atleast_1d(x)
    return primitive(Gather(), base, *_places(base, dim, index, RuntimeError)).reshape(index.shape)


def _scattered(
    x: Array, places: list[Array], part: Array, reduce: str | None, include_self: bool = True
) -> Array:
    combine = reduce and _COMBINERS[reduce]
    return scattered(x, places, converted(part, x.dtype), combine, include_self)


@aten("scatter scatter_reduce")
def scatter(
    x: Array, dim: int, index: Array, source: Any, reduce: Any = None, *, include_self: bool = True
) -> Array:
    if 0 in index.extents:
        return x
    target, source = np.atleast_1d(x), converted(source, x.dtype)
    places = _places(target, dim, index, RuntimeError)
    shape = places[0].shape
    part = source[tuple(map(slice, shape))] if source.ndim else broadcast(source, places[0].extents)
    return _scattered(target, places, part, reduce, include_self).reshape(x.shape)


@aten("scatter_add")
def scatter_add(x: Array, dim: int, index: Array, source: Array) -> Array:
    return scatter(x, dim, index, source, "add")


@aten("index_copy index_reduce")
def index_reduce(
    x: Array,
    dim: int,
    index: Array,
    source: Array,
    reduce: Any = None,
    *,
    include_self: bool = True,
) -> Array:
    rows, part = (as_array(np.moveaxis(np.atleast_1d(array), dim, 0)) for array in (x, source))
    index = in_range(index.reshape(-1), dim, rows.extents[0], IndexError)
    result = _scattered(rows, [index], part, reduce, include_self)
    return np.moveaxis(result, 0, dim).reshape(x.shape)


@aten("index_add")
def index_add(x: Array, dim: int, index: Array, source: Array, *, alpha: Any = 1) -> Array:
    source = widened(source)
    return index_reduce(x, dim, index, source * converted(alpha, source.dtype), "add")
