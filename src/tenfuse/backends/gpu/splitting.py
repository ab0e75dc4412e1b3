"""Rewrites the nests whose points depend on each other as nests that many blocks can share."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tenfuse.backends.gpu.nests import colliding_axes, is_atomic
from tenfuse.ir.dtypes import FLOAT32, FLOAT64, INT64, DType
from tenfuse.ir.graph import ArrayType
from tenfuse.ir.indexing import index_of
from tenfuse.ir.sizes import Shape, dot
from tenfuse.loopir.buffers import Buffer, packed, upper_bound
from tenfuse.loopir.expressions import Scalar, apply, as_size, cast, holds, literal, load, position
from tenfuse.loopir.statements import Kind, Nest, Store

_SCAN_CHUNK = 4096
_MANY_SCANS = 256  # So many side by side keep the GPU busy as they are.
_ALIGNMENT = 64
_EXTREMES = ("maximum", "minimum")


class Splitter:
    """Its temporaries lie in the arena from `start` to `end`, and outlive no original nest."""

    def __init__(self, start: int) -> None:
        self._start = self._next = self.end = start + -start % _ALIGNMENT

    def split(self, nest: Nest) -> list[Nest]:
        self._next = self._start
        if nest.kind is Kind.SCAN:
            return self._scan(nest)
        if nest.kind is Kind.SCATTER:
            return self._scatter(nest)
        return [nest]

    def _temporary(self, dtype: DType, shape: Shape) -> Buffer:
        buffer = Buffer.holding(ArrayType(dtype, shape))
        buffer.offset = self._next
        self._next += buffer.nbytes + -buffer.nbytes % _ALIGNMENT
        self.end = max(self.end, self._next)
        return buffer

    def _scan(self, nest: Nest) -> list[Nest]:
        """A long scan as the totals of its chunks, their scan, and each chunk's scan from there."""
        (axis,), (store,) = nest.along, nest.stores
        length = nest.extents[axis]
        if upper_bound(length) <= 4 * _SCAN_CHUNK or nest.points >= _MANY_SCANS * upper_bound(
            length
        ):
            return [nest]
        assert store.combine
        others = nest.extents[:axis] + nest.extents[axis + 1 :]
        outer = (*others, (length + _SCAN_CHUNK - 1) // _SCAN_CHUNK)
        extents = (*outer, _SCAN_CHUNK)
        *at, chunk, within = index_of(extents)
        along = chunk * _SCAN_CHUNK + within
        index = (*at[:axis], along, *at[axis:])
        chunks = nest.over(extents, index, [length - 1 - along], along=(len(outer),))
        (part,) = chunks.stores
        totals, running = (self._temporary(store.buffer.dtype, outer) for _ in range(2))
        total = part._replace(buffer=totals, index=(*at, chunk))
        sums = Store(running, index_of(outer), load(totals, index_of(outer)), (), store.combine)
        joined = apply(store.combine, load(running, (*at, chunk - 1)), part.value)
        continued = part._replace(
            value=apply("where", holds(-within, chunk - 1), joined, part.value)
        )
        return [
            replace(chunks, kind=Kind.REDUCE, stores=(total,)),
            *self._scan(Nest(outer, (sums,), Kind.SCAN, (len(others),), nest.nodes)),
            replace(chunks, stores=(continued,)),
        ]

    def _scatter(self, nest: Nest) -> list[Nest]:
        collides = bool(colliding_axes(nest))
        if nest.stores[0].combine is None and collides:
            return self._last_wins(nest)
        if collides and is_atomic(nest):
            return [nest]
        store = nest.stores[0]
        if collides and store.combine in _EXTREMES and store.buffer.dtype in (FLOAT32, FLOAT64):
            return self._extremes(nest)
        stores = tuple(map(_as_plain_store, nest.stores))
        return [replace(nest, stores=stores, kind=Kind.SCATTER if collides else Kind.MAP)]

    def _extremes(self, nest: Nest) -> list[Nest]:
        """Floats compete as integers that are ordered alike, for which the GPU has atomics."""
        (store,) = nest.stores
        dtype = store.buffer.dtype
        ranks = self._temporary(np.dtype(f"i{dtype.itemsize}"), store.buffer.shape)
        limits = np.iinfo(ranks.dtype)
        winning = literal(limits.max if store.combine == "maximum" else limits.min, ranks.dtype)

        def rank(x: Scalar) -> Scalar:
            ordered = _mirrored_below_zero(cast(x, ranks.dtype, "bitcast"))
            return apply("where", apply("equal", x, x), ordered, winning)

        start = Store(ranks, store.index, rank(load(store.buffer, store.index)), store.guards)
        best = cast(_mirrored_below_zero(load(ranks, store.index)), dtype, "bitcast")
        return [
            replace(nest, kind=Kind.MAP, stores=(start,)),
            replace(nest, stores=(store._replace(buffer=ranks, value=rank(store.value)),)),
            replace(nest, kind=Kind.MAP, stores=(store._replace(value=best, combine=None),)),
        ]

    def _last_wins(self, nest: Nest) -> list[Nest]:
        """Each point bids its number for its element, and only the highest bidder stores."""
        first = nest.stores[0]
        dtype = np.dtype(np.int32) if nest.points < 2**31 else INT64
        bids = self._temporary(dtype, first.buffer.shape)
        number = dot(index_of(nest.extents), packed(tuple(map(upper_bound, nest.extents))))
        clear = Store(bids, first.index, literal(0, dtype), first.guards)
        bid = clear._replace(value=cast(position(number), dtype), combine="maximum")
        wins = number - as_size(cast(load(bids, first.index), INT64))
        stores = tuple(store._replace(guards=(*store.guards, wins)) for store in nest.stores)
        return [
            replace(nest, kind=Kind.MAP, stores=(clear,)),
            replace(nest, stores=(bid,)),
            replace(nest, kind=Kind.MAP, stores=stores),
        ]


def _mirrored_below_zero(bits: Scalar) -> Scalar:
    """Turns a sign and a magnitude into two's complement, and back."""
    flipped = apply("bitwise_xor", bits, literal(np.iinfo(bits.dtype).max, bits.dtype))
    return apply("where", apply("less", bits, literal(0, bits.dtype)), flipped, bits)


def _as_plain_store(store: Store) -> Store:
    if store.combine is None:
        return store
    value = apply(store.combine, load(store.buffer, store.index), store.value)
    return store._replace(value=value, combine=None)
