"""Groups nests that can advance together along an outer axis, and shares their rows among threads.

A stage may run some rows ahead of its readers. What it stores for them alone then lives in a small
window for each thread, which slides along. A thread computes a few warm-up rows before its own to
fill that window, so it never needs what another thread has stored. `tiling` writes the loops.

    t: shared [n, m]                        t: private [2, m]
    map i < n, j < m:                       parallel begin to end of n - 1:
      t[i, j] = tanh(x[i, j])                 for i from begin - 1 to end:
    map i < n - 1, j < m:           =>          map j < m:
      y[i, j] = t[i + 1, j] - t[i, j]             t[(i + 1) % 2, j] = tanh(x[i + 1, j])
                                                if i >= begin:
                                                  map j < m:
                                                    y[i, j] = t[(i + 1) % 2, j] - t[i % 2, j]
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from tenfuse.cost_model.cpu import CpuCostModel
from tenfuse.ir.estimates import estimate, has_batch
from tenfuse.ir.sizes import Size, interval, product
from tenfuse.loopir.buffers import Buffer, Space
from tenfuse.loopir.dependence import cluster, conflicts, follows, rewrite_runs
from tenfuse.loopir.expressions import Apply, Holds, Scalar
from tenfuse.loopir.printer import summary
from tenfuse.loopir.statements import (
    Access,
    Kind,
    LoopProgram,
    Nest,
    Stmt,
    undecided,
    users_of,
    walk,
)
from tenfuse.schedule.matmul.streaming import Stream
from tenfuse.schedule.passes.tiling import Level, Stage, Window, row_bytes, tile, tile_height


def slide_windows(
    program: LoopProgram, streams: Mapping[Nest, Stream], costs: CpuCostModel
) -> None:
    """`streams` are the matrix products among the nests."""
    users = users_of(program.body)
    spread = {
        store.buffer
        for stmt in walk(program.body)
        if isinstance(stmt, Nest) and _work(stmt) >= costs.threads.min_work
        for store in stmt.stores
    }

    def tiled(run: list[Nest]) -> list[Stmt]:
        bands = cluster(run, lambda nest: _Band(nest, 0, users, streams, costs))
        return [stmt for band in bands for stmt in _tiled(band, spread, costs)]

    rewrite_runs(program.body, tiled)


def _tiled(band: _Band, spread: set[Buffer], costs: CpuCostModel) -> Sequence[Stmt]:
    nests = list(reversed(band.stages))
    if not band.is_tileable:
        return nests
    decision = costs.decide("tiling", summary(nests))
    surplus = sum(_serial_work(nest, spread, costs) for nest in nests) - costs.threads.min_work
    if not decision.choose_flag("parallel", interval(surplus)[1] >= 0):
        return nests
    streams = {nest: band.streams[nest] for nest in nests if nest in band.streams}
    best = _best_axes(band, nests, bool(streams), costs)
    axes = decision.choose("axes", best, lambda n: 0 < n <= len(list(band.by_axis())))
    levels = [each.level() for each in islice(band.by_axis(), axes)]
    height = decision.choose("height", tile_height(nests, levels, streams, costs))
    return [replace(tile(nests, levels, height), surplus=undecided(surplus))]


def _serial_work(nest: Nest, spread: set[Buffer], costs: CpuCostModel) -> Size:
    """The work of `nest` on one thread, which must fetch the `spread` buffers from other cores."""
    crossing = (product(buffer.shape) for buffer in nest.accesses_to if buffer in spread)
    points = product(nest.extents)
    if not isinstance(points, int):
        return nest.exact_work  # What is spread changes with the sizes too.
    crossed = sum(min(estimate(n), points) for n in crossing)
    return _work(nest) + costs.threads.crossing_cost * crossed


def _work(nest: Nest) -> int:
    """The work of `nest` without its tests of position, which are settled ahead of a row."""
    tests: set[Scalar] = set()
    for scalar in nest.scalars:
        is_conjunction = isinstance(scalar, Apply) and scalar.function == "bitwise_and"
        if isinstance(scalar, Holds) or (is_conjunction and tests.issuperset(scalar.operands)):
            tests.add(scalar)
    return nest.points * (nest.cost - len(tests))


def _best_axes(band: _Band, nests: Sequence[Nest], has_streams: bool, costs: CpuCostModel) -> int:
    """How many outer axes to cut: more while rows are too few to share, or too long for L2."""
    enough = costs.threads.min_matmul_tasks if has_streams else costs.threads.min_rows
    rows, has_windows = 1, len(nests) > 1 and not has_streams
    for axis, _ in enumerate(band.by_axis()):
        is_batch = axis == 0 and has_batch(nests[0].extents)
        rows *= 1 if is_batch else estimate(nests[0].extents[axis])
        nbytes = row_bytes(nests, axis)
        is_too_long = has_windows and nbytes > costs.tiling.max_row_bytes
        if nbytes < costs.tiling.min_row_bytes or not (rows < enough or is_too_long):
            break
    return axis + 1


class _Row(NamedTuple):
    """An access's position along one dimension of its buffer, as the tiled axis + `start`."""

    dimension: int
    start: int


class _Band:
    """Nests that advance together along `axis`, and how far ahead each runs."""

    def __init__(
        self,
        last: Nest,
        axis: int,
        users: Mapping[Buffer, set[Stmt]],
        streams: Mapping[Nest, Stream],
        costs: CpuCostModel,
    ) -> None:
        self.axis, self.users, self.last, self.streams = axis, users, last, streams
        self.costs, self.is_tileable = costs, self._can_tile(last)
        self.stages = {last: Stage(0, 0)}  # In the reverse of the order in which they run.

    def _can_tile(self, nest: Nest) -> bool:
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
        if not (self.is_tileable and self._can_tile(nest)):
            return False
        rows = self.last.extents[self.axis]
        most = self.costs.tiling.max_row_surplus * estimate(rows)
        surplus = nest.extents[self.axis] - rows
        if not isinstance(surplus, int) or abs(surplus) > most:
            return False
        if successors:
            stage = self._ahead_of(nest, successors)
        else:
            stage = self._beside(nest) or (None if needs_affinity else Stage(0, 0))
        if stage is None:
            return False
        is_cut_further = self.axis == 0 and has_batch(self.last.extents) and self._deeper
        self.stages[nest] = stage
        vars(self).pop("_deeper", None)
        # A batch of one gives threads nothing to share, so its items must be cut too.
        if is_cut_further and not self._deeper:
            del self.stages[nest], self._deeper
            return False
        return True

    def _beside(self, nest: Nest) -> Stage | None:
        """A stage in step with a member that shares a buffer, preferring a written one."""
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

    def by_axis(self) -> Iterator[_Band]:
        """This band, and then the same nests along each further axis that can be tiled too."""
        yield self
        if self._deeper:
            yield from self._deeper.by_axis()

    @cached_property
    def _deeper(self) -> _Band | None:
        """The same nests along the next axis, if each row of this one stands alone."""
        rows = {(nest.extents[self.axis], stage) for nest, stage in self.stages.items()}
        band = _Band(self.last, self.axis + 1, self.users, self.streams, self.costs)
        if len(rows) > 1 or not band.is_tileable:
            return None
        for nest in list(self.stages)[1:]:
            successors = [other for other in band.stages if any(conflicts(nest, other))]
            if not band.join(nest, successors, needs_affinity=False):
                return None
        return band if band.level().windows.keys() == self.level().windows.keys() else None
