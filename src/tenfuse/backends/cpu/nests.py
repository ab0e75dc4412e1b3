"""Emits the loops of one nest.

The vector loop has two bodies. The interior one runs where every edge condition is known to hold,
and so has no masks for them; the general one, with masks, takes the edges and the last vector.
A short body that selects among pieces has an interior for each. Rows of a fixed length may
have constant masks instead: see `rows`.
"""

from __future__ import annotations

import copy
from collections.abc import Collection

from tenfuse.backends.cpu import elementwise
from tenfuse.backends.cpu.access import both
from tenfuse.backends.cpu.assignments import kept_element, skippable
from tenfuse.backends.cpu.edges import Edges, bounding, edges_of, interior, load_limits, streams_of
from tenfuse.backends.cpu.integers import (
    Lanes,
    has_run_time_stride,
    level_of,
)
from tenfuse.backends.cpu.llvm import Vec
from tenfuse.backends.cpu.llvm.function import OpenLoop
from tenfuse.backends.cpu.masks import bits_of, lowest_set
from tenfuse.backends.cpu.pieces import assuming, pieces_of, tests_in
from tenfuse.backends.cpu.point import Point
from tenfuse.backends.cpu.rows import emit_row, plan_rows
from tenfuse.backends.cpu.transposing import jammed, neighbours
from tenfuse.backends.cpu.vectorize import Vectorized, may_overlap_vectors, vectorize
from tenfuse.ir.dtypes import BOOL, FLOAT32, HALVES
from tenfuse.ir.estimates import (
    depends_on_arguments,
    estimate,
    estimated_count,
)
from tenfuse.ir.indexing import Axis
from tenfuse.ir.sizes import (
    Size,
    interval,
    slope,
    symbols_in,
    terms,
)
from tenfuse.loopir.expressions import Apply, Scalar
from tenfuse.loopir.statements import Kind, Nest, Store
from tenfuse.ops.reduction import identity
from tenfuse.schedule.nests import crossing_of


def emit_nest(nest: Nest, point: Point) -> None:
    point.integers.in_bounds = nest.in_bounds
    if crossing := crossing_of(nest, point.costs.vectors):
        groups, nest = jammed(nest, crossing)
        _Loops(groups, point, is_jammed=True).level(0, point, [])
    if not crossing or 0 not in nest.extents:
        _Loops(nest, point).level(0, point, [])


class _Loops:
    def __init__(self, nest: Nest, point: Point, is_jammed: bool = False) -> None:
        self.function, self.costs, self.is_jammed = point.function, point.costs, is_jammed
        vectorized = vectorize(nest, self.costs, is_jammed)
        self.rows = None if is_jammed else plan_rows(nest, vectorized, self.costs.vectors)
        if self.rows:
            vectorized = Vectorized(self.rows.columns.nest, len(nest.extents) - 1, self.rows.lanes)
        nest, self.axis, self.lanes, self.pitch, self.search = vectorized
        accumulates = nest.kind in (Kind.REDUCE, Kind.SCAN) and nest.stores[0].combine
        self.first_combined = nest.along[0] if accumulates else None
        self._searching: OpenLoop | None = None  # What a search leaves when it has found a point.
        self._take_body(nest, 0)
        # So is each part of an address with run-time strides, whose later uses then find it made.
        self.invariants: list[dict[Size, None]] = [{} for _ in nest.extents]
        for size in filter(has_run_time_stride, dict.fromkeys(nest.integers)):
            for depth, known in enumerate(self.invariants):
                known[sum(a.expr * k for a, k in terms(size).items() if level_of(a) <= depth)] = (
                    None
                )

    def _take_body(self, nest: Nest, outermost: int) -> None:
        """Puts each scalar just inside the last loop that it depends on.

        One that the present body lacks goes at least `outermost` loops deep.
        """
        self.nest, earlier = nest, self.depths if outermost else {}
        self.scalars: list[list[Scalar]] = [[] for _ in range(len(nest.extents) + 1)]
        depths: dict[Scalar, int] = {}
        for scalar in nest.scalars:
            own = [s.position + 1 for s in symbols_in(*scalar.sizes) if isinstance(s, Axis)]
            least = earlier.get(scalar, outermost)
            depths[scalar] = max([least, *own, *map(depths.__getitem__, scalar.operands)])
            self.scalars[depths[scalar]].append(scalar)
        self.depths: dict[Scalar, int] = depths

    def _with_body(self, nest: Nest) -> _Loops:
        """These loops, with another body inside the vector loop."""
        if nest is self.nest:
            return self
        loops = copy.copy(self)
        loops._take_body(nest, self.axis + 1)
        return loops

    def level(self, depth: int, point: Point, totals: list[Vec]) -> list[Vec]:
        """Emits all that is inside `depth` loops, and returns the running `totals` after it."""
        if depth == len(self.nest.extents):
            return self._innermost(point, totals)
        point.compute(self.scalars[depth])
        for size in self.invariants[depth]:
            point.integers.first(size)
        if depth != self.first_combined:
            return self._loop(depth, point, totals)
        stores = self.nest.stores
        if self.search:
            point.store([stores[0]._replace(guards=())], [self._searched(depth, point)])
            return []
        starts = [self.function.constant(self._start(s), s.value.dtype, self.lanes) for s in stores]
        totals = self._loop(depth, point, starts)
        if self.nest.kind is Kind.REDUCE:
            if self.axis >= depth:
                totals = [_across_lanes(store, total) for store, total in zip(stores, totals)]
            totals = [elementwise.cast(x, store.buffer.dtype) for store, x in zip(stores, totals)]
            point.store([store._replace(guards=()) for store in stores], totals)
        return []

    def _searched(self, depth: int, point: Point) -> Vec:
        """The result of loops that end at the first vector in which some lane passes the test."""
        function, (store,) = self.function, self.nest.stores
        assert self.search and store.combine
        with function.repeat() as self._searching:
            self._loop(depth, point, [])
            nothing = bits_of(function.constant(False, BOOL)), function.constant(0)
            self._searching.leave_if(function.constant(True, BOOL), *nothing)
        hits, place = self._searching.results
        if self.search.place is None:
            return hits.ne(0) if store.combine == "bitwise_or" else hits.eq(0)
        return hits.eq(0).select(
            int(identity(store.combine, place.dtype)), place + lowest_set(hits)
        )

    def _start(self, store: Store) -> object:
        """A running sum begins with its first element, even if that is a negative zero."""
        assert store.combine
        start = identity(store.combine, store.value.dtype)
        return -start if self.nest.kind is Kind.SCAN and store.combine == "add" else start

    def _innermost(self, point: Point, totals: list[Vec]) -> list[Vec]:
        stores = self.nest.stores
        for buffer, address in self.nest.prefetch:
            point.memory(buffer).prefetch(address)
        if self.search and self._searching:
            passes = both(point.value(stores[0].value), point.counts(stores[0]))
            assert passes is not None
            place = 0 if self.search.place is None else self.search.place
            hits = bits_of(passes)
            self._searching.leave_if(hits.ne(0), hits, point.integers.first(place))
            return []
        if self.nest.kind is Kind.REDUCE:
            # Loading all the terms before adding any would push the sums out of their registers.
            return [self._accumulated(store, total, point) for store, total in zip(stores, totals)]
        if self.lanes > 1 and (mask := skippable(self.nest, self.costs.vectors)):
            wanted, value = point.value(mask), stores[0].value
            with self.function.branch(wanted.any()):
                self._load_ahead(point)
                point.store(stores, [point.value(value if wanted.lanes > 1 else value.operands[1])])
            return []
        loaded = self._load_ahead(point)
        point.compute(scalar for scalar in self.scalars[-1] if scalar not in loaded)
        values = [point.values[store.value] for store in stores]
        if self.nest.kind is Kind.SCATTER:
            for at, store in enumerate(stores):
                if store.combine:
                    there = point.memory(store.buffer).load(store.index)
                    wide = FLOAT32 if there.dtype in HALVES else there.dtype
                    pair = (elementwise.cast(each, wide) for each in (there, values[at]))
                    combined = elementwise.apply(store.combine, *pair)
                    values[at] = elementwise.cast(combined, there.dtype)
        for at, (store, total) in enumerate(zip(stores, totals)):
            values[at] = self._accumulated(store, total, point)
        point.store(stores, values)
        return values if totals else []

    def _load_ahead(self, point: Point) -> Collection[Scalar]:
        """Makes the loads that are not plain, and returns them."""
        loaded: dict[Scalar, Vec] = {}
        for loads in neighbours(self.nest) if self.is_jammed and self.lanes > 1 else ():
            vectors = point.memory(loads[0].buffer).load_neighbours([each.index for each in loads])
            loaded.update(zip(loads, vectors or ()))
        # Unless it is frozen, LLVM makes a masked store of it, which on some AVX2 cores is slow.
        if self.lanes > 1 and not self.function.target.has_mask_registers:
            for old in filter(None, map(kept_element, self.nest.stores)):
                vector = point.value(old)
                loaded[old] = vector.named(self.function.pure(f"freeze {vector.typed}"))
        point.values.update(loaded)
        return loaded

    def _accumulated(self, store: Store, total: Vec, point: Point) -> Vec:
        combined, counts = self._combined(store, total, point), point.counts(store)
        return combined if counts is None else counts.select(combined, total)

    def _combined(self, store: Store, total: Vec, point: Point) -> Vec:
        assert store.combine
        term = store.value
        is_product = isinstance(term, Apply) and term.function == "multiply"
        if store.fused and term.dtype.kind == "f" and is_product:
            left, right = map(point.value, term.operands)
            return left.fma(right, total)
        return elementwise.apply(store.combine, total, point.value(term))

    def _loop(self, depth: int, point: Point, totals: list[Vec]) -> list[Vec]:
        axis = self.nest.axes[depth]
        length = point.integers.first(axis.extent)
        if depth == self.axis and self.rows:
            emit_row(self.rows, point)
            return []
        if depth == self.axis and self.lanes > 1:
            return self._vector_loop(axis, length, point, totals)
        with self.function.loop(0, length, 1, totals) as loop:
            loop.values = self.level(depth + 1, point.inner(axis, loop.index), loop.values)
        return loop.results

    def _vector_loop(self, axis: Axis, length: Vec, point: Point, totals: list[Vec]) -> list[Vec]:
        function, lanes = self.function, self.lanes
        on_axis = None if axis.extent % lanes == 0 else axis.extent - 1 - axis.expr
        has_tail = on_axis is not None
        steps_back = has_tail and may_overlap_vectors(self.nest, self.axis, lanes)
        on_axis = None if steps_back else on_axis
        is_long = estimate(axis.extent) >= self.costs.caches.min_nontemporal_row
        streamed = {store.buffer for store in self.nest.stores if store.streamed and is_long}
        nontemporal = frozenset() if has_tail and not is_long else point.nontemporal | streamed
        general = Lanes(axis, lanes, self.pitch, on_axis=on_axis)
        edges, streams = edges_of(self.nest, axis), streams_of(self.nest, axis, self.costs)
        cost = sum(
            scalar.cost for scalars in self.scalars[axis.position + 1 :] for scalar in scalars
        )
        long = interval(axis.extent)[1] >= self.costs.vectors.min_peeled_vectors * lanes

        def body(first: Vec, lanes: Lanes, totals: list[Vec], loops: _Loops = self) -> list[Vec]:
            if steps_back and lanes is general:
                first = first.intrinsic("smin", length - self.lanes)
            inner = point.inner(axis, first, lanes)
            inner.nontemporal = nontemporal
            for buffer, address, step in streams_of(loops.nest, axis, self.costs):
                if buffer not in nontemporal:
                    inner.memory(buffer).prefetch_stream(address, step)
            return loops.level(axis.position + 1, inner, totals)

        # Masks are a small part of a long body, unless they are on accesses to main memory.
        has_masks = edges or has_tail or tests_in(self.nest)
        is_short = cost <= self.costs.vectors.max_peeled_cost
        # Finding the interior costs less than masks at run-time limits, or in a long inner loop.
        inner_trips = (
            0 if self.nest.blocked else estimated_count(self.nest.extents[self.axis + 1 :])
        )
        long |= any(map(depends_on_arguments, edges))
        long |= bool(edges) and inner_trips >= self.costs.vectors.min_column_length
        if not (long and (has_masks if is_short else edges and streams)):
            with function.loop(0, length, lanes, totals) as loop:
                loop.values = body(loop.index, general, loop.values)
            return loop.results

        interiors = [
            (loops, frozenset(known), *interior(axis, lanes, point, known.values()))
            for loops, known in self._interiors(axis, edges)
        ]
        # Masks at run-time limits are dear, and a whole vector at an edge seldom needs them.
        loaded = set(load_limits(self.nest))
        limiting = {edge: least for edge, least in edges.items() if edge in loaded}
        is_dear = bool(symbols_in(axis.extent)) and cost <= self.costs.vectors.max_versioned_cost
        unmasked = None
        if is_dear and any(slope(edges[edge], axis) for edge in edges.keys() - limiting.keys()):
            unmasked = interior(axis, lanes, point, limiting.values())
        with function.repeat([function.constant(0), *totals]) as outer:
            first, *totals = outer.values
            for loops, known, low, high in interiors:
                inside, stop = (
                    Lanes(axis, lanes, self.pitch, known),
                    (first >= low).select(high, first),
                )
                with function.loop(first, stop, lanes, [first, *totals]) as loop:
                    totals = body(loop.index, inside, loop.values[1:], loops)
                    loop.values = [loop.index + lanes, *totals]
                first, *totals = loop.results
            outer.leave_if(first >= length, *totals)
            if not unmasked:
                outer.values = [first + lanes, *body(first, general, totals)]
            else:
                start, stop = unmasked
                with function.branch((first >= start) & (first < stop)) as branch:
                    branch.give(
                        *body(first, Lanes(axis, lanes, self.pitch, frozenset(limiting)), totals)
                    )
                    branch.otherwise()
                    branch.give(*body(first, general, totals))
                outer.values = [first + lanes, *branch.results]
        return outer.results

    def _interiors(self, axis: Axis, edges: Edges) -> list[tuple[_Loops, Edges]]:
        """Bodies that need no masks, each with the conditions under which it does not."""
        costs, inside = self.costs.vectors, assuming(self.nest, edges)
        most = min(
            costs.max_piecewise_cost // inside.cost,
            estimate(axis.extent) // (costs.min_peeled_vectors * self.lanes),
        )
        pieces = tests_in(inside) and pieces_of(inside, lambda c: bool(bounding(axis, [c])), most)
        if not pieces:
            return [(self._with_body(inside), edges)]
        return [
            (loops, edges | bounding(axis, [*facts, *load_limits(loops.nest)]))
            for loops, facts in ((self._with_body(body), facts) for body, facts in pieces)
        ]


def _across_lanes(store: Store, total: Vec) -> Vec:
    assert store.combine
    while half := total.lanes // 2:
        lower, upper = total.shuffle(range(half)), total.shuffle(range(half, 2 * half))
        total = elementwise.apply(store.combine, lower, upper)
    return total
