"""Checks that what runs at the same time is independent: a nest's points, and a loop's tasks."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.statements import Kind, Nest, Stmt
from tenfuse.loopir.verify.faults import Violation
from tenfuse.loopir.verify.footprints import cover_of, grid
from tenfuse.loopir.verify.integers import Bindings, evaluate
from tenfuse.loopir.verify.layouts import element_at
from tenfuse.loopir.verify.references import Reference, is_reduction
from tenfuse.loopir.verify.regions import NOWHERE, Region

_MOST_SEARCHED = 1 << 18  # Points of one reference.


class Touch(NamedTuple):
    """A statement has read or written `region` through `reference`."""

    stmt: Stmt
    reference: Reference
    region: Region


class Rivals:
    """The references of `nest` to one buffer that it stores to."""

    def __init__(self, nest: Nest, references: Sequence[Reference]) -> None:
        self._nest, self._references = nest, references
        self._symbols = list({symbol for each in references for symbol in each.symbols})
        self._passed: set[tuple[int, ...]] = set()
        by_address: defaultdict[object, list[Reference]] = defaultdict(list)
        for reference in references:
            by_address[reference if reference.from_data else reference.address].append(reference)
        # Those with one address can meet only at the same point, if that address never repeats.
        self._groups = [_merged(group) for group in by_address.values()]

    def check(self, bindings: Bindings) -> None:
        key = tuple([bindings[symbol] for symbol in self._symbols])
        if key not in self._passed and not self._are_apart(bindings):
            self._search(bindings)
        self._passed.add(key)

    def _are_apart(self, bindings: Bindings) -> bool:
        read = written = exclusive = NOWHERE
        for reference in self._groups:
            region, _, is_injective = cover_of(reference, bindings)
            if not reference.writes:
                read |= region
                continue
            if region & (exclusive if reference.may_collide else written):
                return False
            if not reference.may_collide:
                if not is_injective:
                    return False
                exclusive |= region
            written |= region
        return not read & written

    def _search(self, bindings: Bindings) -> None:
        """Looks for two different points that meet at an element."""
        nest, buffer = self._nest, self._references[0].buffer
        rank = nest.along[0] if is_reduction(nest) else len(nest.extents)
        visits = [(each, *_visits(each, rank, bindings)) for each in self._references]
        for store, stored, owners in visits:
            if not (store.writes and stored.size):
                continue
            order = np.argsort(stored, kind="stable")
            for other, addresses, points in visits:
                if other.writes and store.may_collide and other.may_collide:
                    continue
                nearest = np.searchsorted(stored, addresses, sorter=order).clip(0, stored.size - 1)
                match = order[nearest]
                meets = (stored[match] == addresses) & (owners[match] != points).any(axis=1)
                for at in np.flatnonzero(meets)[:1]:
                    raise Violation(
                        f"the points of a nest are not independent: {owners[match[at]].tolist()}",
                        f"writes {element_at(buffer, int(addresses[at]), bindings)}",
                        buffer,
                        f"and {points[at].tolist()} {'writes' if other.writes else 'reads'} it",
                        at=[nest],
                    )


def rivals_in(nest: Nest, references: Sequence[Reference]) -> list[Rivals]:
    if not nest.extents or (nest.kind is Kind.SCATTER and not is_reduction(nest)):
        return []
    stored = dict.fromkeys(each.buffer for each in references if each.writes)
    return [Rivals(nest, [r for r in references if r.buffer is buffer]) for buffer in stored]


def _merged(group: Sequence[Reference]) -> Reference:
    """One reference that covers `group`, and is a store if any of them is."""
    leader = max(group, key=lambda each: each.writes)
    guards = tuple(g for g in leader.guards if all(g in each.guards for each in group))
    may_collide = all(each.may_collide for each in group)
    if (guards, may_collide) == (leader.guards, leader.may_collide):
        return leader
    return replace(leader, guards=guards, may_collide=may_collide, covers={})


def _visits(reference: Reference, rank: int, bindings: Bindings) -> tuple[Any, Any]:
    """The addresses at the ends and middle of each axis, and the first `rank` axes' positions."""
    lengths = [max(evaluate(extent, bindings), 0) for extent in reference.extents]
    counts = list(lengths)
    while math.prod(counts) > _MOST_SEARCHED:
        counts[counts.index(max(counts))] //= 2
    positions: dict[int, Any] = {}
    for axis, (length, count) in enumerate(zip(lengths, counts) if all(lengths) else ()):
        run = np.arange(length if count == length else max(count // 3, 1))
        starts = [0] if count == length else [0, length // 2, length - run.size]
        # Steps of one run's length, against the first run, try every distance.
        steps = np.arange(0, min(length, run.size**2), run.size)
        positions[axis] = np.union1d(np.add.outer(starts, run), steps)
    if not positions:
        return np.zeros(0, int), np.zeros((0, rank), int)
    point = bindings | grid(positions)
    wanted = np.ones([each.size for each in positions.values()], bool)
    for guard in reference.guards:
        wanted &= evaluate(guard, point) >= 0
    values = [evaluate(reference.address, point), *(point[axis] for axis in range(rank))]
    table = np.stack([np.broadcast_to(each, wanted.shape)[wanted] for each in values], axis=1)
    return table[:, 0], table[:, 1:]


def check_tasks(threads: Sequence[tuple[range, Sequence[Touch]]], bindings: Bindings) -> None:
    """Each thread has taken a range of tasks, and has touched some shared memory."""
    everywhere: dict[tuple[Buffer, bool, bool], Region] = {}
    for number, (tasks, touches) in enumerate(threads):
        own: dict[tuple[Buffer, bool, bool], Region] = {}
        for _, reference, region in touches:
            manner = reference.buffer, reference.writes, reference.may_collide
            own[manner] = own.get(manner, NOWHERE) | region
        for (buffer, writes, may_collide), region in own.items():
            for theirs in ((False, False), (True, False), (True, True)):
                earlier = everywhere.get((buffer, *theirs), NOWHERE)
                if _conflict(writes, may_collide, *theirs) and region & earlier:
                    _report_race(tasks, touches, threads[:number], bindings)
        for manner, region in own.items():
            everywhere[manner] = everywhere.get(manner, NOWHERE) | region


def _conflict(writes: bool, may_collide: bool, other_writes: bool, other_collides: bool) -> bool:
    return (writes or other_writes) and not (may_collide and other_collides)


def _report_race(
    tasks: range,
    touches: Sequence[Touch],
    earlier: Sequence[tuple[range, Sequence[Touch]]],
    bindings: Bindings,
) -> None:
    def told(tasks: range, reference: Reference) -> str:
        verb = "writes" if reference.writes else "reads"
        return f"a thread with tasks {tasks.start} to {tasks.stop} {verb}"

    for other_tasks, others in earlier:
        for other_stmt, a, first in others:
            for stmt, b, second in touches:
                may_race = _conflict(a.writes, a.may_collide, b.writes, b.may_collide)
                if a.buffer is b.buffer and may_race and (common := first & second):
                    raise Violation(
                        f"threads race: {told(other_tasks, a)}",
                        element_at(a.buffer, common.lowest, bindings),
                        a.buffer,
                        f"and {told(tasks, b)} it",
                        at=[other_stmt, stmt],
                    )
