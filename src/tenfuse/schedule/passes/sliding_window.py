"""Groups nests into sweeps: passes along an outer axis, in which they advance together.

A stage may run some rows ahead of its readers. What it stores for them alone then lives in a
small buffer for each thread, which slides along with the sweep. A thread computes a few rows
before its own to fill that buffer, so it never needs what another thread has stored.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tenfuse.loopir.buffers import Buffer, Space, upper_bound
from tenfuse.loopir.dependence import cluster, conflicts, follows, rewrite_runs
from tenfuse.loopir.statements import (
    LEAST_PARALLEL_WORK,
    Access,
    Kind,
    LoopProgram,
    Nest,
    Stmt,
    users_of,
    walk,
)
from tenfuse.schedule.matmul.streaming import FEWEST_TASKS, Stream
from tenfuse.schedule.passes.tiling import Level, Stage, Window, row_bytes, tile

_ENOUGH_ROWS = 48  # To share evenly among threads.
_LEAST_ROW = 1024  # Bytes, below which a deeper axis is not worth sweeping.
_CROSSING_COST = 16  # In additions, of an element's journey to another core's cache and back.


def slide_windows(program: LoopProgram, cache_bytes: int, streams: Mapping[Nest, Stream]) -> None:
    """`streams` are the products among the nests."""
    users = users_of(program.body)
    spread = {
        store.buffer
        for stmt in walk(program.body)
        if isinstance(stmt, Nest) and stmt.work >= LEAST_PARALLEL_WORK
        for store in stmt.stores
    }

    def swept(run: list[Nest]) -> list[Stmt]:
        plans = cluster(run, lambda nest: _Plan(nest, 0, users, streams))
        return [stmt for plan in plans for stmt in _steps(plan, cache_bytes, spread)]

    rewrite_runs(program.body, swept)


def _work_alone(nest: Nest, spread: set[Buffer]) -> int:
    """Its work on one thread, which must fetch the `spread` buffers from other cores."""
    if not all(isinstance(extent, int) for extent in nest.extents):
        return nest.work  # This counts its room, which may be far more than it uses.
    sizes = [math.prod(buffer.shape) for buffer in nest.accesses_to if buffer in spread]
    return nest.work + _CROSSING_COST * sum(min(size, nest.points) for size in sizes)


def _steps(plan: _Plan, cache_bytes: int, spread: set[Buffer]) -> Sequence[Stmt]:
    nests = list(reversed(plan.stages))
    if not plan.sweeps or sum(_work_alone(nest, spread) for nest in nests) < LEAST_PARALLEL_WORK:
        return nests
    levels = [plan.level()]
    rows = upper_bound(nests[0].extents[0])
    streams = {nest: plan.streams[nest] for nest in nests if nest in plan.streams}
    enough = FEWEST_TASKS if streams else _ENOUGH_ROWS
    while deeper := plan.deeper():
        cramped = row_bytes(nests, plan.axis) > cache_bytes // 4
        if not (rows < enough or (cramped and len(nests) > 1 and not streams)):
            break
        if row_bytes(nests, plan.axis) < _LEAST_ROW:
            break
        plan = deeper
        levels.append(plan.level())
        rows *= upper_bound(nests[0].extents[plan.axis])
    return [tile(nests, levels, streams)]


class _Row(NamedTuple):
    """An access's position along one dimension of its buffer, which is the swept axis + `start`."""

    dimension: int
    start: int


class _Plan:
    """The nests of a sweep along `axis`, and how far ahead each runs."""

    def __init__(
        self,
        last: Nest,
        axis: int,
        users: Mapping[Buffer, set[Stmt]],
        streams: Mapping[Nest, Stream],
    ) -> None:
        self.axis, self.users, self.last, self.streams = axis, users, last, streams
        self.sweeps = self._can_sweep(last)
        self.stages = {last: Stage(0, 0)}  # Last to run first.

    def _can_sweep(self, nest: Nest) -> bool:
        independent = self.axis not in nest.along and nest.kind is not Kind.SCATTER
        axes = self.streams[nest].axes if nest in self.streams else len(nest.extents)
        return independent and self.axis < axes and nest.points > 0

    def _row(self, access: Access) -> _Row | None:
        for dimension, position in enumerate(access.index):
            run = follows(position)
            if run and run[:2] == (self.axis, 1) and isinstance(run[2], int):
                return _Row(dimension, run[2])
        return None

    def join(self, nest: Nest, successors: Sequence[Nest], needs_affinity: bool = True) -> bool:
        if not (self.sweeps and self._can_sweep(nest)):
            return False
        rows = self.last.extents[self.axis]
        surplus = nest.extents[self.axis] - rows
        if not isinstance(surplus, int) or abs(surplus) > upper_bound(rows) / 2:
            return False
        if successors:
            stage = self._ahead_of(nest, successors)
        else:
            stage = self._beside(nest) or (None if needs_affinity else Stage(0, 0))
        if stage:
            self.stages[nest] = stage
        return stage is not None

    def _beside(self, nest: Nest) -> Stage | None:
        """In step with a member that uses one of the same buffers, the written ones first."""
        for access in reversed(nest.accesses):
            for other, stage in self.stages.items():
                for theirs in other.accesses_to.get(access.buffer, ()):
                    a, b = self._row(access), self._row(theirs)
                    if a and b and a.dimension == b.dimension:
                        return Stage(stage.lead + b.start - a.start, 0)
        return None

    def _ahead_of(self, nest: Nest, successors: Sequence[Nest]) -> Stage | None:
        # For each conflict: the lead at which both sides reach the element in the same step.
        meetings: list[tuple[int, int, Buffer]] = []
        for other in successors:
            for ours, theirs in conflicts(nest, other):
                a, b = self._row(ours), self._row(theirs)
                if not (a and b and a.dimension == b.dimension):
                    return None
                stage = self.stages[other]
                meetings.append((stage.lead + b.start - a.start, stage.warmup, ours.buffer))
        lead = max(meeting for meeting, *_ in meetings)
        warmup = max(lead - meeting + early for meeting, early, _ in meetings)
        if warmup and nest in self.streams:
            return None
        if warmup:
            # Rows that two threads both compute must be invisible to every other thread.
            members = {*self.stages, nest}
            for buffer in {buffer for *_, buffer in meetings}:
                if not self._is_inside(buffer, members) or self._writers(buffer) != [nest]:
                    return None
            if any(not a.writes for a, _ in conflicts(nest, nest)):
                return None
            # Only a map's guards can hold back a store that belongs to another thread.
            lasting = (not self._is_inside(store.buffer, members) for store in nest.stores)
            if nest.kind is not Kind.MAP and any(lasting):
                return None
        return Stage(lead, warmup)

    def _writers(self, buffer: Buffer) -> list[Stmt]:
        return [
            stmt
            for stmt in self.users[buffer]
            if not isinstance(stmt, Nest) or any(store.buffer is buffer for store in stmt.stores)
        ]

    def _is_inside(self, buffer: Buffer, members: set[Nest]) -> bool:
        """Whether `buffer` is a temporary that only `members` use, all along one dimension."""
        if buffer.space is not Space.SHARED or not self.users[buffer] <= members:
            return False
        rows = [self._row(a) for nest in members for a in nest.accesses_to.get(buffer, ())]
        return all(row and rows[0] and row.dimension == rows[0].dimension for row in rows)

    def level(self) -> Level:
        windows = {}
        members = set(self.stages)
        for buffer in {b: None for nest in self.stages for b in nest.accesses_to}:
            if self._is_inside(buffer, members):
                reaches = [
                    (row.dimension, stage.lead + row.start, stage.warmup)
                    for nest, stage in self.stages.items()
                    for access in nest.accesses_to.get(buffer, ())
                    if (row := self._row(access))
                ]
                newest = max(ahead for _, ahead, _ in reaches)
                oldest = min(ahead for _, ahead, _ in reaches)
                earliest = min(ahead - warmup for _, ahead, warmup in reaches)
                windows[buffer] = Window(reaches[0][0], earliest, oldest, newest)
        return Level(self.stages, windows)

    def deeper(self) -> _Plan | None:
        """The same nests swept along the next axis, if each row of this one stands alone."""
        rows = {(nest.extents[self.axis], stage) for nest, stage in self.stages.items()}
        plan = _Plan(self.last, self.axis + 1, self.users, self.streams)
        if len(rows) > 1 or not plan.sweeps:
            return None
        for nest in list(self.stages)[1:]:
            successors = [other for other in plan.stages if any(conflicts(nest, other))]
            if not plan.join(nest, successors, needs_affinity=False):
                return None
        return plan if plan.level().windows.keys() == self.level().windows.keys() else None
