"""Fuses nests into one body: sibling outputs, and producers that are read at a single offset.

The nests of a group are shifted into a common box, each storing only where its own box is. What
one of them stores and a later one loads at the same point is passed on in a register, and stores
that nothing reads any more are dropped. Every dependence between nests is kept.

    map i < n:                              map i < n:
      t[i] = exp(x[i])                        t0 = exp(x[i])
    map i < n:                      =>        y[i] = add(t0, 1)
      y[i] = add(t[i], 1)                     z[i] = multiply(t0, 2) if i < n - 1
    map i < n - 1:
      z[i] = multiply(t[i], 2)
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

from tenfuse.cost_model.common import FusionCosts
from tenfuse.ir.estimates import estimate, estimated_count
from tenfuse.ir.indexing import Index, index_of
from tenfuse.ir.sizes import Size, constant_part
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.dependence import cluster, conflicts, follows, rewrite_runs
from tenfuse.loopir.expressions import Scalar, apply, holds, load
from tenfuse.loopir.statements import (
    Kind,
    LoopProgram,
    Nest,
    Store,
    escaping_buffers,
    loaded_buffers,
    walk,
)

# Where a nest's point zero lies in its group's box.
_Shift: TypeAlias = tuple[int, ...]


def fuse_nests(program: LoopProgram, costs: FusionCosts) -> None:
    nests = [stmt for stmt in walk(program.body) if isinstance(stmt, Nest)]
    writers = Counter(b for nest in nests for b in {store.buffer for store in nest.stores})
    whole = {buffer for buffer, count in writers.items() if count == 1 and buffer.is_temporary}
    whole -= escaping_buffers(program.body)
    rewrite_runs(program.body, lambda run: fused(run, whole, costs))
    while _drop_unread_stores(program):
        pass


def fused(nests: Sequence[Nest], whole: set[Buffer], costs: FusionCosts) -> list[Nest]:
    """Consecutive nests, fused. Each buffer in `whole` is written by one nest of the program."""
    return [group.fused(whole) for group in cluster(nests, lambda n: _Group(n, costs))]


class _Group:
    def __init__(self, nest: Nest, costs: FusionCosts) -> None:
        self.shifts: dict[Nest, _Shift] = {}  # In the reverse of the order in which they run.
        self.last, self.costs = nest, costs
        self.budget = costs.max_body_cost
        # Where the group reads or writes each buffer, as the starts of its indices.
        self.anchors: defaultdict[object, set[tuple[Size, ...]]] = defaultdict(set)
        self._add(nest, (0,) * len(nest.extents))

    def join(self, nest: Nest, successors: Sequence[Nest]) -> bool:
        last = self.last
        same_rank = len(nest.extents) == len(last.extents)
        alike = same_rank and nest.kind is last.kind and nest.along == last.along
        if not alike or nest.cost > self.budget or nest.stays_apart or last.stays_apart:
            return False
        shift: _Shift | None = (0,) * len(nest.extents)
        if nest.kind is not Kind.MAP:
            if successors or nest.kind is not Kind.REDUCE or nest.extents != last.extents:
                return False
        elif successors:
            shift = self._forced_shift(nest, successors)
        elif nest.extents:
            shift = self._sibling_shift(nest)
        if shift is None or not self._fills_box(nest, shift):
            return False
        self._add(nest, shift)
        return True

    def _add(self, nest: Nest, shift: _Shift) -> None:
        self.shifts[nest] = shift
        self.budget -= nest.cost
        for key, starts in _anchors(nest):
            self.anchors[key].add(tuple(start - by for start, by in zip(starts, shift)))

    def _forced_shift(self, nest: Nest, successors: Sequence[Nest]) -> _Shift | None:
        """The shift at which every conflict is between accesses of one and the same point."""
        found: dict[int, int] = {}
        for other in successors:
            for ours, theirs in conflicts(nest, other):
                matched = set()
                for a, b in zip(ours.index, theirs.index):
                    run_a, run_b = follows(a), follows(b)
                    if run_a and run_b and run_a[:2] == run_b[:2]:
                        (axis, step, _), gap = run_a, run_a[2] - run_b[2]
                        if not isinstance(gap, int) or gap % step:
                            return None
                        by = self.shifts[other][axis] + gap // step
                        if found.setdefault(axis, by) != by:
                            return None
                        matched.add(axis)
                    elif a != b or run_a or run_b:
                        return None
                if len(matched) < len(nest.extents):
                    return None
        return tuple(found[axis] for axis in range(len(nest.extents)))

    def _sibling_shift(self, nest: Nest) -> _Shift | None:
        """The shift that lines up the most accesses, the stores above all."""
        # A temporary may yet get a sliding window, which a lasting store beside it would prevent.
        if _is_temporary(nest) != _is_temporary(self.last):
            return None
        votes: Counter[_Shift] = Counter()
        for key, starts in _anchors(nest):
            for theirs in self.anchors.get(key, ()):
                gaps = [start - other for start, other in zip(starts, theirs)]
                if all(isinstance(gap, int) for gap in gaps):
                    weight = 1 if isinstance(key, Buffer) else self.costs.store_alignment_weight
                    votes[tuple(map(constant_part, gaps))] += weight
        likely = [shift for shift, _ in votes.most_common(self.costs.shifts_tried)]
        likely.append((0,) * len(nest.extents))
        fitting = [shift for shift in likely if self._fills_box(nest, shift)]

        def row_length(shift: _Shift) -> int:
            return estimate(_common_box({**self.shifts, nest: shift})[1][-1])

        # Rows longer than the arrays' own could not be laid end to end.
        return min(fitting, key=row_length, default=None)

    def _fills_box(self, nest: Nest, shift: _Shift) -> bool:
        if not all(isinstance(a - b, int) for a, b in zip(nest.extents, self.last.extents)):
            return False
        members = {**self.shifts, nest: shift}
        points = estimated_count(_common_box(members)[1])
        return all(member.points >= self.costs.min_fill * points for member in members)

    def fused(self, whole: set[Buffer]) -> Nest:
        """One nest for the group. The buffers in `whole` are written by a single nest."""
        if len(self.shifts) == 1:
            return self.last
        corner, extents = _common_box(self.shifts)
        stores: list[Store] = []
        pending: defaultdict[tuple[Buffer, Index], list[Store]] = defaultdict(list)

        def fetch(buffer: Buffer, index: Index) -> Scalar:
            value = load(buffer, index)
            for store in pending.get((buffer, index), ()):
                made = holds() if buffer in whole else holds(*store.guards)
                value = apply("where", made, store.value, value)
            return value

        for nest, shift in reversed(self.shifts.items()):
            index = tuple(at + low - by for at, low, by in zip(index_of(extents), corner, shift))
            guards = [bound for at, n in zip(index, nest.extents) for bound in (at, n - 1 - at)]
            for store in nest.over(extents, index, guards, fetch).stores:
                earlier = pending[store.buffer, store.index]
                if earlier and set(earlier[-1].guards) < set(store.guards):
                    value = apply("where", holds(*store.guards), store.value, earlier[-1].value)
                    store = store._replace(value=value, guards=earlier[-1].guards)
                while earlier and set(store.guards) <= set(earlier[-1].guards):
                    stores.remove(earlier.pop())
                earlier.append(store)
                stores.append(store)
        nodes = frozenset().union(*(nest.nodes for nest in self.shifts))
        return replace(self.last, extents=extents, stores=tuple(stores), nodes=nodes)


def _is_temporary(nest: Nest) -> bool:
    return all(store.buffer.is_temporary for store in nest.stores)


def _anchors(nest: Nest) -> list[tuple[object, tuple[Size, ...]]]:
    """The accesses that move one element along each axis in turn, with where they start.

    Loads are listed under their buffer. Stores are listed under its lengths along those axes, so
    that outputs on the same grid line up.
    """
    anchors: list[tuple[object, tuple[Size, ...]]] = []
    for buffer, index, writes in nest.accesses:
        runs = {dim: run for dim, at in enumerate(index) if (run := follows(at))}
        if sorted(run[:2] for run in runs.values()) == [(a, 1) for a in range(len(nest.extents))]:
            dims = sorted(runs, key=lambda dim: runs[dim][0])
            key = tuple(buffer.shape[dim] for dim in dims) if writes else buffer
            anchors.append((key, tuple(runs[dim][2] for dim in dims)))
    return anchors


def _common_box(shifts: dict[Nest, _Shift]) -> tuple[_Shift, tuple[Size, ...]]:
    """The corner and extents of the least box around nests whose extents differ by constants."""
    corner = tuple(map(min, zip(*shifts.values())))
    ends = [[n + by for n, by in zip(nest.extents, shift)] for nest, shift in shifts.items()]
    return corner, tuple(max(end, key=constant_part) - low for end, low in zip(zip(*ends), corner))


def _drop_unread_stores(program: LoopProgram) -> bool:
    read = escaping_buffers(program.body) | loaded_buffers(program.body)
    dropped = False

    def pruned(run: list[Nest]) -> list[Nest]:
        nonlocal dropped
        kept = []
        for nest in run:
            stores = tuple(s for s in nest.stores if s.buffer in read or not s.buffer.is_temporary)
            if len(stores) < len(nest.stores):
                dropped, nest = True, replace(nest, stores=stores)
            kept += [nest] if stores else []
        return kept

    rewrite_runs(program.body, pruned)
    return dropped
