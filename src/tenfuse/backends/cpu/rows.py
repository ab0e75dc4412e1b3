"""Emits a row of fixed length as a few stretches, whose edges cost about what its interior does.

Masks on the column are constants, and masks on the row are made once for it. A load from a row
that its buffer lacks is never used, so it reads another row instead, and needs no mask either.
The rows away from every edge may have a body of their own, which does neither.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tenfuse.backends.cpu.access import VectorWrite
from tenfuse.backends.cpu.assignments import skippable
from tenfuse.backends.cpu.columns import Bits, Columns, Test, between, row_limits
from tenfuse.backends.cpu.edges import edges_of, streams_of, tightest
from tenfuse.backends.cpu.integers import Lanes, linearised
from tenfuse.backends.cpu.llvm import UINT8, Vec
from tenfuse.backends.cpu.masks import masked_load, masked_store
from tenfuse.backends.cpu.pieces import assuming, negated
from tenfuse.backends.cpu.point import Point
from tenfuse.backends.cpu.positions import with_quick_casts, with_tests
from tenfuse.backends.cpu.vectorize import Vectorized, may_overlap_vectors
from tenfuse.cost_model.cpu import VectorCosts
from tenfuse.ir.dtypes import BOOL
from tenfuse.ir.sizes import Size, provably_le
from tenfuse.loopir.expressions import Load, Scalar
from tenfuse.loopir.statements import Kind, Nest, Store


class RowPlan(NamedTuple):
    """`columns` describes any row, and `inner` one in which all `conditions` are zero or more."""

    lanes: int
    columns: Columns
    inner: Columns | None = None
    conditions: Sequence[Size] = ()


def plan_rows(nest: Nest, usual: Vectorized, costs: VectorCosts) -> RowPlan | None:
    """A plan for a map whose rows would have masks if it were vectorised in the `usual` way."""
    lanes, length = usual.lanes, nest.extents[-1] if nest.extents else None
    if nest.kind is not Kind.MAP or lanes == 1 or not isinstance(length, int):
        return None
    keeps_rows = usual.pitch or usual.nest.extents[-1] == length
    fits = costs.min_peeled_vectors * lanes <= length <= costs.max_stretched_row
    if not (keeps_rows and fits) or len(usual.nest.stores) != len(nest.stores):
        return None
    is_narrow = all(store.buffer.dtype.itemsize < 4 for store in nest.stores)
    if is_narrow or nest.blocked or nest.prefetch or skippable(nest, costs):
        return None
    if 2 * nest.cost > costs.max_stretched_cost:
        return None
    columns = Columns(with_quick_casts(with_tests(nest)), length)
    tests = [*columns.tests.values(), *columns.guards.values()]
    is_overlapped = not usual.pitch and may_overlap_vectors(nest, len(nest.extents) - 1, lanes)
    has_masks = any(test.columns != columns.all for test in tests)
    has_masks |= length % lanes != 0 and not is_overlapped
    is_streamed = any(store.streamed for store in nest.stores)
    is_wanted = has_masks or is_streamed
    if not (is_wanted or any(test.conditions for test in tests)) or not columns.is_regular:
        return None
    cost = len(columns.stretches(lanes)) * nest.cost
    if cost > costs.max_stretched_cost:
        return None
    plan = RowPlan(lanes, columns)
    if 2 * cost <= costs.max_stretched_cost:
        plan = _with_inner_rows(plan)
    # The pieces of a join of rows are better off with a loop each.
    return plan if is_wanted or (plan.inner and not plan.inner.tests) else None


def _with_inner_rows(plan: RowPlan) -> RowPlan:
    """Adds a body for the rows away from any edge, which then need no preparation at all."""
    columns, nest = plan.columns, plan.columns.nest
    tests = [*columns.tests.values(), *columns.guards.values()]
    on_rows = {linearised(condition) for test in tests for condition in test.conditions}
    facts = [c for c in edges_of(nest, columns.axis) if c in on_rows or negated(c) in on_rows]
    if not facts:
        return plan
    stores = [
        store._replace(guards=tuple(g for g in store.guards if linearised(g) not in facts))
        for store in assuming(nest, facts).stores
    ]
    inner = Columns(replace(nest, stores=tuple(stores)), columns.length)
    limits = [limit for load in inner.loads for limit in row_limits(load)]
    return plan._replace(inner=inner, conditions=tightest([*facts, *limits]))


def emit_row(plan: RowPlan, point: Point) -> None:
    """`point` has all that does not change along the row."""
    is_inner = point.integers.holds(plan.conditions)
    if not plan.inner or is_inner is None:
        _Row(plan.columns, plan.lanes, point).emit()
        return
    with point.function.branch(is_inner) as branch:
        _Row(plan.inner, plan.lanes, point, is_inner=True).emit()
        branch.otherwise()
        _Row(plan.columns, plan.lanes, point).emit()


class _Row:
    def __init__(self, columns: Columns, lanes: int, point: Point, is_inner: bool = False) -> None:
        self.columns, self.lanes, self.is_inner = columns, lanes, is_inner
        self.point, self.function = point, point.function
        width = self.function.target.vector_bytes // self.lanes
        self._mask_dtype = np.dtype(f"i{min(max(width, 1), 8)}")
        self._rows = {load: self._row_of(load) for load in self.columns.loads}
        tests = filter(None, map(self.columns.selection, self.columns.varying))
        self._row_masks = {test.conditions: self._row_mask(test.conditions) for test in tests}
        for guard in self.columns.guards.values():
            self._holds(guard.conditions)

    def emit(self) -> None:
        is_ragged = self.columns.length % self.lanes != 0
        is_short = self.columns.length < self.point.costs.caches.min_nontemporal_row
        nontemporal = frozenset() if is_ragged and is_short else self.point.nontemporal
        nontemporal |= {store.buffer for store in self.columns.nest.stores if store.streamed}
        streams = streams_of(self.columns.nest, self.columns.axis, self.point.costs)

        def vector(first: Vec, like: int) -> None:
            point = self.point.inner(self.columns.axis, first, Lanes(self.columns.axis, self.lanes))
            point.nontemporal = nontemporal
            for buffer, address, step in streams:
                if buffer not in point.nontemporal:
                    point.memory(buffer).prefetch_stream(address, step)
            self._vector(point, first, like)

        for stretch in self.columns.stretches(self.lanes):
            if len(stretch) == 1:
                vector(self.function.constant(stretch.start), stretch.start)
                continue
            with self.function.loop(stretch.start, stretch.stop, self.lanes) as loop:
                vector(loop.index, stretch.start)

    def _vector(self, point: Point, first: Vec, like: int) -> None:
        """The vector at column `first`, whose masks are those of the one at column `like`."""
        columns, full = self.columns, between(0, self.lanes)
        for scalar in columns.varying:
            used = columns.used[scalar] >> like & full
            if not used or scalar in columns.tests:
                continue
            if isinstance(scalar, Load):
                inside = columns.inside(scalar) >> like & full
                point.values[scalar] = self._load(scalar, first, inside)
            elif test := columns.selection(scalar):
                point.values[scalar] = self._select(point, scalar, test, used, like)
            else:
                point.value(scalar)
        made = [(store, self._stored_lanes(store, like)) for store in columns.nest.stores]
        values = [(s, point.value(s.value), lanes) for s, lanes in made if lanes]
        for store, value, lanes in values:
            if (holds := self._holds(columns.guards[store].conditions)) is None:
                self._store(point, store, value, lanes)
                continue
            with self.function.branch(holds):
                self._store(point, store, value, lanes)

    def _stored_lanes(self, store: Store, like: int) -> Bits:
        """A streamed store also fills the padding beside it, as only whole vectors can stream."""
        full = between(0, self.lanes)
        lanes = self.columns.guards[store].columns >> like & full
        padding = self.columns.padding(store) >> like & full
        return full if lanes and (lanes | padding) == full else lanes

    def _select(self, point: Point, scalar: Scalar, test: Test, used: Bits, like: int) -> Vec:
        _, then, otherwise = scalar.operands
        chosen = test.columns >> like & used
        if not chosen:
            return point.value(otherwise)
        if not used & ~(test.certain >> like):
            return point.value(then)
        mask = self._row_masks[test.conditions]
        if mask is None:
            mask = self._mask(chosen)
        elif chosen == used:
            mask = mask < 0
        else:
            lanes = [-(chosen >> lane & 1) for lane in range(self.lanes)]
            mask = (mask & self.function.vector(lanes, mask.dtype)) < 0
        return mask.select(point.value(then), point.value(otherwise))

    def _mask(self, lanes: Bits) -> Vec:
        return self.function.vector([lanes >> lane & 1 for lane in range(self.lanes)], BOOL)

    def _holds(self, conditions: frozenset[Size]) -> Vec | None:
        return self.point.integers.holds(sorted(conditions, key=str))

    def _row_mask(self, conditions: frozenset[Size]) -> Vec | None:
        """Integers as wide as the data, since LLVM would widen bools again in each vector."""
        holds = self._holds(conditions)
        return None if holds is None else holds.convert("sext", self._mask_dtype).splat(self.lanes)

    def _row_of(self, load: Load) -> str:
        """A pointer to the row that `load` reads, or if there is none, to as many other bytes."""
        buffer, function, integers = load.buffer, self.function, self.point.integers
        start, length = integers.first(buffer.address((*load.index[:-1], 0))), buffer.shape[-1]
        pointer, last = self.point.pointers[buffer], buffer.length - length
        if not buffer.capacity and (self.is_inner or not row_limits(load)):
            return function.address(pointer, start, buffer.dtype)
        if provably_le(0, last):
            start = start.intrinsic("umin", integers.first(last))
            return function.address(pointer, start, buffer.dtype)
        assert isinstance(length, int)
        row = function.address(pointer, start, buffer.dtype)
        blank = function.module.constant(np.zeros(length, buffer.dtype))
        exists = (start >= 0) & (start <= integers.first(last))
        return function.pure(f"select {exists.typed}, ptr {row}, ptr {blank}")

    def _load(self, load: Load, first: Vec, inside: Bits) -> Vec:
        buffer, function, offset = load.buffer, self.function, self.columns.offset(load)
        assert offset is not None
        pointer = function.address(self._rows[load], first + offset, buffer.dtype)
        if inside == between(0, self.lanes):
            return function.load(pointer, buffer.dtype, self.lanes, buffer.alias_scope)
        if buffer.dtype == BOOL:
            return masked_load(function, pointer, UINT8, self._mask(inside)).ne(0)
        return masked_load(function, pointer, buffer.dtype, self._mask(inside))

    def _store(self, point: Point, store: Store, value: Vec, lanes: Bits) -> None:
        """`lanes` lie side by side. Plain stores of parts beat a masked one, except on AVX-512."""
        buffer, function, value = store.buffer, self.function, value.splat(self.lanes)
        address, count = buffer.address(store.index), lanes.bit_count()
        if count == self.lanes:
            point.memory(buffer).store([VectorWrite(address, value, None)])
            return
        pointer = function.address(
            point.pointers[buffer], point.integers.first(address), buffer.dtype
        )
        if function.target.has_mask_registers and buffer.dtype != BOOL:
            masked_store(function, pointer, value, self._mask(lanes))
            return
        width, stop = 1 << (count.bit_length() - 1), lanes.bit_length()
        for start in sorted({stop - count, stop - width}):
            part = value.shuffle(range(start, start + width))
            function.store(function.address(pointer, start, buffer.dtype), part, buffer.alias_scope)
