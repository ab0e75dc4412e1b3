"""Emits a loop whose trips run in groups, one in each lane, as `schedule/lanes/` has planned.

Where lanes disagree about a branch or an inner loop, a mask says which of them its stores reach.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import reduce
from operator import add, or_
from typing import NamedTuple

from tenfuse.backends.cpu.access import both
from tenfuse.backends.cpu.integers import Lanes
from tenfuse.backends.cpu.llvm import Vec, call, suffix_of
from tenfuse.backends.cpu.llvm.function import OpenLoop
from tenfuse.backends.cpu.point import Point
from tenfuse.ir.sizes import Symbol
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.expressions import Holds, Load, Scalar, load
from tenfuse.loopir.statements import Assert, For, If, Nest, Stmt, Store, users_of, walk, work
from tenfuse.schedule.lanes import LanePlan


class ScalarCode(NamedTuple):
    """The program's own emitters."""

    trips: Callable[[Vec, Vec], None]  # Runs the loop as it is written, from and to these trips.
    block: Callable[[Sequence[Stmt], dict[Buffer, str], dict[Symbol, Vec]], None]
    poll: Callable[[Stmt], None]


def emit_in_lanes(loop: For, plan: LanePlan, point: Point, scalar: ScalarCode) -> None:
    assert loop.stop is not None
    function = point.function
    start, stop = point.integers.first(loop.start), point.integers.first(loop.stop)
    with function.repeat([start]) as resuming:
        with function.repeat(resuming.values) as groups:
            (first,) = groups.values
            groups.leave_if(first + plan.lanes > stop, first)
            scalar.poll(loop)
            _Group(plan, point, scalar, groups, first).emit()
            groups.values = [first + plan.lanes]
        (first,) = groups.results
        last = (first + plan.lanes).intrinsic("smin", stop)
        scalar.trips(first, last)
        resuming.leave_if(last >= stop)
        resuming.values = [last]


class _LanePoint(Point):
    """A place at which loads of slots are reads of registers."""

    vector: _Vector

    def _emit(self, scalar: Scalar) -> Vec:
        if isinstance(scalar, Load) and scalar.buffer in self.vector.cells:
            return self.vector.read(scalar.buffer)
        return super()._emit(scalar)


class _Vector:
    """The trips that one vector holds. LLVM would pack the masks of a longer one into bytes."""

    def __init__(self, plan: LanePlan, outside: Point, first: Vec) -> None:
        self.function = function = outside.function
        self.outside, self.first, self.lanes = outside, first, Lanes(plan.counter, plan.width)
        self.zeros = {
            slot: function.constant(0, slot.dtype, plan.width if slot in plan.varying else 1)
            for slot in plan.slots
        }
        self.cells = {slot: function.alloca(zero.type) for slot, zero in self.zeros.items()}

    def point(self, bound: Mapping[Symbol, Vec]) -> Point:
        assert self.lanes.symbol
        bound = {**bound, self.lanes.symbol: self.first}
        point = _LanePoint(self.function, self.outside.costs, self.outside.pointers, bound)
        point.vector, point.integers.lanes = self, self.lanes
        return point

    def read(self, slot: Buffer) -> Vec:
        zero = self.zeros[slot]
        return zero.named(self.function.emit(f"load {zero.type}, ptr {self.cells[slot]}"))

    def write(self, slot: Buffer, value: Vec, mask: Vec | None = None) -> None:
        value = value if mask is None else mask.select(value, self.read(slot))
        self.function.do(
            f"store {value.splat(self.zeros[slot].lanes).typed}, ptr {self.cells[slot]}"
        )


class _Region(NamedTuple):
    """The `stmts` that run under one mask for each vector, in which None stands for all lanes."""

    masks: Sequence[Vec | None]
    stmts: set[Stmt]

    def within(self, conditions: Sequence[Vec], block: Sequence[Stmt]) -> _Region:
        return _Region([*map(both, self.masks, conditions)], set(walk(block)))

    def has_lanes(self) -> Vec:
        return _any([mask for mask in self.masks if mask is not None])


class _Group:
    def __init__(
        self, plan: LanePlan, outside: Point, scalar: ScalarCode, groups: OpenLoop, first: Vec
    ) -> None:
        self.plan, self.outside, self.scalar, self.groups = plan, outside, scalar, groups
        self.function, self.first, self.users = outside.function, first, plan.users()
        self.vectors = [_Vector(plan, outside, first + k) for k in range(0, plan.lanes, plan.width)]

    def emit(self) -> None:
        plan, bound = self.plan, self.outside.integers.bound
        self._abandon_if([~x for test in plan.assumptions for x in self._values(test, bound)])
        known = frozenset(test.sizes[0] for test in plan.assumptions if isinstance(test, Holds))
        for vector in self.vectors:
            vector.lanes = replace(vector.lanes, assumed=known)
            for slot, zero in vector.zeros.items():
                vector.write(slot, zero)
        self._block(plan.vector, bound, _Region([None] * len(self.vectors), set()))
        for point in (vector.point(bound) for vector in self.vectors):
            point.store(plan.commit, [point.value(store.value) for store in plan.commit])
        for store in plan.sums:
            self._add_up(store, bound)
        if plan.trigger:
            with self.function.branch(_any(self._values(plan.trigger, bound))):
                self._in_turn(bound)
        elif plan.serial:
            self._in_turn(bound)

    def _add_up(self, store: Store, bound: dict[Symbol, Vec]) -> None:
        terms = reduce(add, self._values(store.value, bound)).splat(self.plan.width)
        name = f"llvm.vector.reduce.add.{suffix_of(terms.dtype, terms.lanes)}"
        point = Point(self.function, self.outside.costs, self.outside.pointers, bound)
        total = point.value(load(store.buffer, ())) + call(name, [terms], terms.dtype)
        point.store([store], [total])

    def _values(self, scalar: Scalar, bound: Mapping[Symbol, Vec]) -> list[Vec]:
        return [vector.point(bound).value(scalar) for vector in self.vectors]

    def _abandon_if(self, failures: list[Vec]) -> None:
        if failures:
            self.groups.leave_if(_any(failures), self.first, rare=True)
            failures.clear()

    def _block(self, stmts: Sequence[Stmt], bound: dict[Symbol, Vec], region: _Region) -> None:
        # Expressions are total, so checks can wait to be tested together, up to the next loop.
        failures: list[Vec] = []
        for stmt in stmts:
            if any(isinstance(inner, For) for inner in walk([stmt])):
                self._abandon_if(failures)
            match stmt:
                case Nest():
                    self._assign(stmt, bound, region)
                case Assert(condition):
                    for holds, mask in zip(self._values(condition, bound), region.masks):
                        failures.append(~holds if mask is None else mask & ~holds)
                case If():
                    self._if(stmt, bound, region)
                case For():
                    self._for(stmt, bound, region)
        self._abandon_if(failures)

    def _assign(self, nest: Nest, bound: dict[Symbol, Vec], region: _Region) -> None:
        for vector, mask in zip(self.vectors, region.masks):
            point = vector.point(bound)
            values = {store.buffer: point.value(store.value) for store in nest.stores}
            for slot, value in values.items():
                # A slot that is used only under this mask has no other lanes to keep.
                vector.write(slot, value, None if self.users[slot] <= region.stmts else mask)

    def _if(self, stmt: If, bound: dict[Symbol, Vec], region: _Region) -> None:
        conditions = self._values(stmt.condition, bound)
        if self.plan.is_uniform(stmt.condition):
            with self.function.branch(conditions[0]) as branch:
                self._block(stmt.then, bound, region)
                branch.otherwise()
                self._block(stmt.otherwise, bound, region)
            return
        for arm, taken in ((stmt.then, conditions), (stmt.otherwise, [~x for x in conditions])):
            inner = region.within(taken, arm)
            # The limits of a loop can be trusted only if some lane has reached it.
            is_long = any(isinstance(each, For) for each in inner.stmts)
            is_long = is_long or sum(map(work, arm)) > self.outside.costs.trips.max_unskipped_work
            with self.function.branch(inner.has_lanes()) if is_long else nullcontext():
                self._block(arm, bound, inner)

    def _for(self, stmt: For, bound: dict[Symbol, Vec], region: _Region) -> None:
        integers = self.vectors[0].point(bound).integers
        stop = None if stmt.stop is None else integers.first(stmt.stop)
        with self.function.loop(integers.first(stmt.start), stop) as loop:
            if stmt.proceed and self.plan.is_uniform(stmt.proceed):
                loop.leave_if(~self._values(stmt.proceed, bound)[0])
            elif stmt.proceed:
                # A lane that has left stores nothing more, and so does not come back.
                region = region.within(self._values(stmt.proceed, bound), stmt.body)
                loop.leave_if(~region.has_lanes())
            if stop is None and any(isinstance(each, Assert) for each in walk(self.plan.vector)):
                # A lane may never leave, though an earlier one has a check ahead that fails.
                self._abandon_if([loop.index >= self.outside.costs.trips.max_awaited_trips])
            self.scalar.poll(stmt)
            self._block(stmt.body, {**bound, stmt.counter: loop.index}, region)

    def _in_turn(self, bound: dict[Symbol, Vec]) -> None:
        plan, function = self.plan, self.function
        rows: dict[Buffer, str] = {}
        for slot in (buffer for buffer in users_of(plan.serial) if buffer in plan.slots):
            rows[slot] = row = function.alloca(f"[{plan.lanes} x i64]")
            for k, vector in enumerate(self.vectors):
                at = function.address(row, k * plan.width, slot.dtype)
                function.store(at, vector.read(slot).splat(plan.width))

        def turn(lane: Vec) -> None:
            own = {slot: function.address(row, lane, slot.dtype) for slot, row in rows.items()}
            pointers = {**self.outside.pointers, **own}
            self.scalar.block(plan.serial, pointers, {**bound, plan.counter: self.first + lane})

        if sum(map(work, plan.serial)) <= self.outside.costs.trips.max_unrolled_serial_cost:
            for lane in range(plan.lanes):
                turn(function.constant(lane))
        else:
            with function.loop(0, plan.lanes) as loop:
                turn(loop.index)


def _any(masks: Sequence[Vec]) -> Vec:
    return reduce(or_, masks).any()
