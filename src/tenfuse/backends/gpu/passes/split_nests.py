"""Rewrites long scans and colliding scatters as nests whose points many blocks can share.

A scan that is usually long becomes the totals of its chunks, their scan, and each chunk's scan from
there. A scatter in which the last entry wins first finds each element's last entry, with an atomic
maximum:

                                    map i < n:      last[at[i]] = 0
    scatter i < n:          =>      scatter i < n:  last[at[i]] maximum= i
      a[at[i]] = x[i]               map i < n:      a[at[i]] = x[i] if i - last[at[i]] >= 0

Extremes of floats are taken atomically on integers. A scatter with no collisions becomes a map, and
one that no atomic instruction serves keeps its order. Only a scan of floats rounds differently.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tenfuse.backends.gpu.atomics import colliding_axes, is_atomic
from tenfuse.backends.gpu.attention import AttentionNest
from tenfuse.backends.gpu.indexing import TileDim
from tenfuse.cost_model.gpu import ScanCosts
from tenfuse.ir.dtypes import FLOAT32, FLOAT64, INT64, DType
from tenfuse.ir.estimates import estimate
from tenfuse.ir.graph import ArrayType
from tenfuse.ir.indexing import index_of, packed_strides
from tenfuse.ir.sizes import Shape, dot
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.dependence import rewrite_runs
from tenfuse.loopir.expressions import Scalar, apply, as_size, cast, holds, literal, load, position
from tenfuse.loopir.statements import Kind, LoopProgram, Nest, Store

_EXTREMES = ("maximum", "minimum")


def split_nests(program: LoopProgram, costs: ScanCosts) -> None:
    rewrite_runs(program.body, lambda run: [part for nest in run for part in _split(nest, costs)])


def _split(nest: Nest, costs: ScanCosts) -> list[Nest]:
    if nest.kind is Kind.SCAN:
        return _scan(nest, costs)
    if nest.kind is Kind.SCATTER and not isinstance(nest, AttentionNest):
        return _scatter(nest)
    return [nest]


def _temporary(dtype: DType, shape: Shape) -> Buffer:
    return Buffer.holding(ArrayType(dtype, shape))


def _scan(nest: Nest, costs: ScanCosts) -> list[Nest]:
    (axis,), (store,) = nest.along, nest.stores
    length, chunk_length = nest.extents[axis], costs.chunk
    is_short = estimate(length) <= costs.max_unsplit_chunks * chunk_length
    if is_short or nest.points >= costs.min_unsplit_rows * estimate(length):
        return [nest]
    assert store.combine
    others = nest.extents[:axis] + nest.extents[axis + 1 :]
    outer = (*others, (length + chunk_length - 1) // chunk_length)
    extents = (*outer, chunk_length)
    *at, chunk, within = index_of(extents)
    along = chunk * chunk_length + within
    index = (*at[:axis], along, *at[axis:])
    chunks = nest.over(extents, index, [length - 1 - along], along=(len(outer),))
    (part,) = chunks.stores
    totals, running = (_temporary(store.buffer.dtype, outer) for _ in range(2))
    total = part._replace(buffer=totals, index=(*at, chunk))
    sums = Store(running, index_of(outer), load(totals, index_of(outer)), (), store.combine)
    joined = apply(store.combine, load(running, (*at, chunk - 1)), part.value)
    starts_later_chunk = holds(-within, chunk - 1)
    continued = part._replace(value=apply("where", starts_later_chunk, joined, part.value))
    return [
        replace(chunks, kind=Kind.REDUCE, stores=(total,)),
        *_scan(Nest(outer, (sums,), Kind.SCAN, (len(others),), nest.nodes), costs),
        replace(chunks, stores=(continued,)),
    ]


def _scatter(nest: Nest) -> list[Nest]:
    store, collides = nest.stores[0], bool(colliding_axes(nest))
    if collides and is_atomic(nest):
        return [nest]
    # These need a temporary of the buffer's shape, which one that grows does not have.
    if collides and not store.buffer.capacity:
        if store.combine is None:
            return _last_wins(nest)
        if store.combine in _EXTREMES and store.buffer.dtype in (FLOAT32, FLOAT64):
            return _extremes(nest)
    stores = tuple(map(_as_plain_store, nest.stores))
    return [replace(nest, stores=stores) if collides else _as_map(nest, *stores)]


def _extremes(nest: Nest) -> list[Nest]:
    """The GPU has atomic extremes of integers only, so floats become integers in like order."""
    (store,) = nest.stores
    dtype = store.buffer.dtype
    ranks = _temporary(np.dtype(f"i{dtype.itemsize}"), store.buffer.shape)
    limits = np.iinfo(ranks.dtype)
    winning = literal(limits.max if store.combine == "maximum" else limits.min, ranks.dtype)

    def rank(x: Scalar) -> Scalar:
        """A NaN beats every number."""
        ordered = _mirrored_below_zero(cast(x, ranks.dtype, "bitcast"))
        return apply("where", apply("equal", x, x), ordered, winning)

    old = rank(load(store.buffer, store.index))
    start = Store(ranks, store.index, old, store.guards, repeated=True)
    best = cast(_mirrored_below_zero(load(ranks, store.index)), dtype, "bitcast")
    result = store._replace(value=best, combine=None, repeated=True)
    return [
        _as_map(nest, start),
        replace(nest, stores=(store._replace(buffer=ranks, value=rank(store.value)),)),
        _as_map(nest, result),
    ]


def _last_wins(nest: Nest) -> list[Nest]:
    """Each element keeps the number of the last point that names it, which alone stores."""
    first = nest.stores[0]
    dtype = np.dtype(np.int32) if TileDim(nest.axes).most_points < 2**31 else INT64
    last = _temporary(dtype, first.buffer.shape)
    number = dot(index_of(nest.extents), packed_strides(nest.extents))
    clear = Store(last, first.index, literal(0, dtype), first.guards, repeated=True)
    claim = Store(last, first.index, cast(position(number), dtype), first.guards, "maximum")
    wins = number - as_size(cast(load(last, first.index), INT64))
    # Points name the same element, but the guard keeps them from storing different values.
    stores = (each._replace(guards=(*each.guards, wins), repeated=True) for each in nest.stores)
    return [
        _as_map(nest, clear),
        replace(nest, stores=(claim,)),
        _as_map(nest, *stores),
    ]


def _as_map(scatter: Nest, *stores: Store) -> Nest:
    return replace(scatter, stores=stores, kind=Kind.MAP, along=())


def _mirrored_below_zero(bits: Scalar) -> Scalar:
    """Turns a sign and a magnitude into two's complement, and back."""
    flipped = apply("bitwise_xor", bits, literal(np.iinfo(bits.dtype).max, bits.dtype))
    return apply("where", apply("less", bits, literal(0, bits.dtype)), flipped, bits)


def _as_plain_store(store: Store) -> Store:
    if store.combine is None:
        return store
    value = apply(store.combine, load(store.buffer, store.index), store.value)
    return store._replace(value=value, combine=None)
