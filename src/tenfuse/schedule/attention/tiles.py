"""Builds the loops for some rows of one head: over chunks of rows, blocks of keys, and tiles."""

from __future__ import annotations

import math
from collections.abc import Callable

from tenfuse.ir.estimates import is_given
from tenfuse.ir.indexing import index_of
from tenfuse.ir.sizes import Size, maximum, minimum, symbols_in
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.builder import BlockBuilder, ceil_div, or_zero
from tenfuse.loopir.expressions import Scalar, apply, holds, load
from tenfuse.loopir.statements import If, Kind, Nest, Stmt, Store
from tenfuse.schedule.attention.blocking import AttentionBlocking
from tenfuse.schedule.attention.operands import Head
from tenfuse.schedule.attention.softmax import Softmax, private
from tenfuse.schedule.nests import prefetching, stride_cost

_INTERLEAVED = 4  # Vectors that one step of a transposition interleaves.


def _at_most(block: int, needed: Size) -> Size:
    """Room for a block, or for less where the arguments' sizes need less."""
    return minimum(block, needed) if symbols_in(needed) and is_given(needed) else block


class RowBuilder(BlockBuilder):
    """Takes one row at a time, and reads keys and values where they lie: right for a few rows."""

    def __init__(self, head: Head, blocking: AttentionBlocking, prefetch_rows: int) -> None:
        super().__init__()
        self.head, self.sizes, self.blocking = head, head.sizes, blocking
        self.prefetch_rows = prefetch_rows
        tall = blocking.rows
        most = _at_most(blocking.chunk, ceil_div(self.sizes.rows, tall)) * tall
        self.softmax = Softmax(head, most, tall, blocking.block, self.width, blocking.lanes)
        self.queries = private(head, tall, self.sizes.depth)

    @property
    def width(self) -> Size:
        """The length of a row of sums."""
        return self.sizes.features

    def build(self, low: Size, high: Size) -> list[Stmt]:
        """The statements that compute the tiles of rows from `low` up to `high`."""
        tall, most, rows = self.blocking.rows, self.blocking.chunk, self.sizes.rows
        with self.loop("chunk", 0, ceil_div(high - low, most)) as chunk:
            first = self.let("first", low + chunk * most, 0, ceil_div(rows, tall) - 1)
            tiles = self.part("tiles", most, high - first)
            self.stmts += self.softmax.start(tiles * tall)
            self._blocks(first * tall, tiles)
            own = self.part("rows", tiles * tall, rows - first * tall)
            results = self.softmax.finish(first * tall, own)
            self.stmts.append(prefetching(results, self.prefetch_rows))
        return self.stmts

    def _blocks(self, first: Size, tiles: Size) -> None:
        tall, most = self.blocking.rows, self.blocking.block
        keys = self._visible("keys", self.sizes.keys, first + tiles * tall)
        with self.loop("block", 0, ceil_div(keys, most)) as block:
            left = block * most
            count = self.part("count", most, keys - left)
            self._pack(left, count)
            with self.loop("tile", 0, tiles) as tile:
                top = first + tile * tall
                seen = self._visible("seen", count, top + tall - left)
                outer, self.stmts = self.stmts, []
                self._tile(tile * tall, top, left, seen)
                outer += self.stmts if seen is count else [If(holds(seen - 1), self.stmts)]
                self.stmts = outer

    def _visible(self, name: str, keys: Size, rows: Size) -> Size:
        """How many of `keys` are seen by some query before number `rows`."""
        horizon = self.head.op.horizon
        if horizon is None:
            return keys
        return self.let(name, minimum(maximum(rows + horizon, 0), keys), 0, keys)

    def _tile(self, slot: Size, top: Size, left: Size, seen: Size) -> None:
        """`seen` keys from `left` on, for the rows from `top` on: those at `slot` in a chunk."""
        extents = (self.blocking.rows, self.sizes.depth)
        r, k = index_of(extents)
        query = self.head.query(self._row(top + r), k)
        self.stmts.append(
            prefetching(Nest(extents, (Store(self.queries, (r, k), query),)), extents[0])
        )
        self.stmts.append(self._scores(left, seen))
        vectors = ceil_div(seen, self.blocking.lanes)
        self._mask(top, left, seen, vectors)
        self.stmts += self.softmax.exponentiate(slot, vectors)
        self.stmts += [self._sums(left, seen), self.softmax.accumulate(slot)]

    def _row(self, row: Size) -> Size:
        """A tile that reaches past the last row repeats it."""
        rows = self.sizes.rows
        return row if rows % self.blocking.rows == 0 else minimum(row, rows - 1)

    def _mask(self, top: Size, left: Size, seen: Size, vectors: Size) -> None:
        """Applies the masks, and hides what is past the horizon or only fills the last vector."""
        head, lanes, horizon = self.head, self.blocking.lanes, self.head.op.horizon
        ragged = self.sizes.keys % lanes != 0
        if not (head.is_masked or ragged or horizon is not None):
            return
        clear = seen if horizon is None else minimum(maximum(top + horizon + 1 - left, 0), seen)
        skipped = 0 if head.is_masked else self.let("clear", clear // lanes, 0, vectors)
        extents = (self.blocking.rows, (vectors - skipped) * lanes)
        r, at = index_of(extents)
        column = skipped * lanes + at
        limits = [self.sizes.keys - 1 - left - column] if ragged else []
        limits += [] if horizon is None else [top + r + horizon - left - column]
        scores = self.softmax.scores
        score = head.masked(load(scores, (r, column)), self._row(top + r), left + column)
        score = apply("where", holds(*limits), score, head.number(-math.inf))
        self.stmts.append(Nest(extents, (Store(scores, (r, column), score),)))

    def _pack(self, left: Size, count: Size) -> None:
        """Prepares `count` keys and values from `left` on."""

    def _scores(self, left: Size, seen: Size) -> Nest:
        key, k = index_of(extents := (seen, self.sizes.depth))
        term = apply("multiply", load(self.queries, (0, k)), self.head.key(left + key, k))
        store = Store(self.softmax.scores, (0, key), term, combine="add", fused=True)
        return Nest(extents, (store,), Kind.REDUCE, (1,))

    def _sums(self, left: Size, seen: Size) -> Nest:
        feature, key = index_of(extents := (self.width, seen))
        weight = load(self.softmax.scores, (0, key))
        term = apply("multiply", weight, self.head.value(left + key, feature))
        store = Store(self.softmax.sums, (0, feature), term, combine="add", fused=True)
        return Nest(extents, (store,), Kind.REDUCE, (1,))


class TileBuilder(RowBuilder):
    """Packs each block, and makes both products in tiles that fill the registers."""

    def __init__(self, head: Head, blocking: AttentionBlocking, prefetch_rows: int) -> None:
        super().__init__(head, blocking, prefetch_rows)
        lanes, panel = blocking.lanes, blocking.feature_vectors * blocking.lanes
        wide, keys = blocking.score_vectors, self.sizes.keys
        vectors = _at_most(blocking.block // lanes, ceil_div(keys, wide * lanes) * wide)
        self.keys = private(head, vectors, self.sizes.depth, lanes)
        self.values = private(head, self.width // panel, _at_most(blocking.block, keys), panel)

    @property
    def width(self) -> Size:
        panel = self.blocking.feature_vectors * self.blocking.lanes
        return ceil_div(self.sizes.features, panel) * panel

    def _pack(self, left: Size, count: Size) -> None:
        wide, lanes = self.blocking.score_vectors, self.blocking.lanes
        with self.loop("vector", 0, ceil_div(count, wide * lanes) * wide) as vector:
            self.stmts += self._transposition(vector, left + vector * lanes)
        extents = (count, self.width // (wide := self.blocking.feature_vectors * lanes), wide)
        key, panel, within = index_of(extents)
        feature = panel * wide + within
        value = or_zero(self.head.value(left + key, feature), self.sizes.features - 1 - feature)
        store = Store(self.values, (panel, key, within), value)
        self.stmts.append(prefetching(Nest(extents, (store,)), self.prefetch_rows))

    def _transposition(self, vector: Size, first: Size) -> list[Nest]:
        """Packs one vector of keys, from `first` on, for each step in depth."""
        head, lanes = self.head, self.blocking.lanes
        keys, depth = self.sizes.keys, self.sizes.depth
        k, lane = index_of((depth, lanes))
        element = or_zero(head.key(first + lane, k), keys - 1 - first - lane)
        plain = Nest((depth, lanes), (Store(self.keys, (vector, k, lane), element),))
        if lanes < _INTERLEAVED or stride_cost(plain, 1) <= stride_cost(plain, 0):
            return [plain]
        # Interleaving rows twice takes a few shuffles for each vector, and no single element moves.
        gap = lanes // _INTERLEAVED
        halfway = private(head, gap, depth * _INTERLEAVED)
        part, k = index_of((gap, depth))
        rows = (minimum(first + n * gap + part, keys - 1) for n in range(_INTERLEAVED))
        once = (
            Store(halfway, (part, k * _INTERLEAVED + n), head.key(r, k)) for n, r in enumerate(rows)
        )
        (at,) = index_of((depth * _INTERLEAVED,))
        twice = (
            Store(self.keys, (vector, 0, at * gap + n), load(halfway, (n, at))) for n in range(gap)
        )
        return [
            prefetching(Nest((gap, depth), tuple(once)), self.prefetch_rows),
            Nest((depth * _INTERLEAVED,), tuple(twice)),
        ]

    def _scores(self, left: Size, seen: Size) -> Nest:
        wide = self.blocking.score_vectors
        return self._product(
            self.softmax.scores,
            self.queries,
            lambda panel, vector, k, lane: load(self.keys, (panel * wide + vector, k, lane)),
            (seen, self.sizes.depth, wide),
        )

    def _sums(self, left: Size, seen: Size) -> Nest:
        lanes = self.blocking.lanes
        return self._product(
            self.softmax.sums,
            self.softmax.scores,
            lambda panel, vector, k, lane: load(self.values, (panel, k, vector * lanes + lane)),
            (self.width, seen, self.blocking.feature_vectors),
        )

    def _product(
        self, result: Buffer, x: Buffer, y: Callable[..., Scalar], shape: tuple[Size, Size, int]
    ) -> Nest:
        """`result = x @ y`, with a store for each register."""
        (columns, depth, wide), lanes = shape, self.blocking.lanes
        extents = (ceil_div(columns, wide * lanes), lanes, depth)
        panel, lane, k = index_of(extents)
        stores = tuple(
            Store(
                result,
                (r, (panel * wide + vector) * lanes + lane),
                apply("multiply", load(x, (r, k)), y(panel, vector, k, lane)),
                combine="add",
                fused=True,
            )
            for r in range(self.blocking.rows)
            for vector in range(wide)
        )
        return Nest(
            extents,
            stores,
            Kind.REDUCE,
            (2,),
            blocked=True,
            in_bounds=bool(symbols_in(self.sizes.keys)),
        )
