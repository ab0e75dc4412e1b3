"""Checks that the statements which a pass has rewritten compute what the old ones did.

Some faults leave a program that breaks no rule: a ring of rows that is too short, two nests in the
wrong order, a store that is dropped. They show as an element whose fingerprint has changed.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, zip_longest
from typing import NamedTuple, TypeAlias

from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.expressions import Load
from tenfuse.loopir.statements import (
    For,
    If,
    Let,
    Nest,
    ParallelFor,
    Stmt,
    blocks_of,
    buffers_of,
    walk,
    written_by,
)
from tenfuse.loopir.verify.coverage import check_coverage
from tenfuse.loopir.verify.execution import Sample
from tenfuse.loopir.verify.facts import StmtFacts
from tenfuse.loopir.verify.faults import Violation
from tenfuse.loopir.verify.fingerprints import (
    Element,
    Fingerprints,
    NestRun,
    Unknown,
    reductions_in,
    unrolled,
)
from tenfuse.loopir.verify.integers import Bindings, evaluate, has_data
from tenfuse.loopir.verify.layouts import extents_of
from tenfuse.loopir.verify.references import guards_on, kept_extents

# The blocks of each statement, and under None the program's body.
Outline: TypeAlias = dict[Stmt | None, list[list[Stmt]]]

# In scalars evaluated, for each of the two versions.
_FUEL_FOR_A_COMPARISON = 2500
_FUEL_FOR_A_PASS = 20_000


class Version(NamedTuple):
    outline: Outline
    facts: Mapping[Stmt, StmtFacts]


def version_of(body: Sequence[Stmt], facts: Mapping[Stmt, StmtFacts]) -> Version:
    outline: Outline = {stmt: list(map(list, blocks_of(stmt))) for stmt in facts if blocks_of(stmt)}
    return Version({None: [list(body)], **outline}, facts)


def check_equivalence(old: Version, new: Version, sample: Sample) -> None:
    comparer = _Comparer(old, new, sample)
    for owner in filter(old.outline.__contains__, new.outline):
        for before, after in zip(old.outline[owner], new.outline[owner]):
            for replaced, start, stop in _rewrites(before, after):
                # A neighbour has the same symbols in scope, even if nothing is left in between.
                if neighbours := after[start:stop] or after[max(start - 1, 0) :]:
                    comparer.check(replaced, after[start:stop], sample.reached.get(neighbours[0]))


def _rewrites(old: list[Stmt], new: list[Stmt]) -> Iterator[tuple[list[Stmt], int, int]]:
    """Each stretch of `old` that has changed, with where its replacement is in `new`."""
    if old == new:
        return
    common = set(old).intersection(new)

    def stretches(block: list[Stmt]) -> list[tuple[int, int]]:
        fences = [
            k for k, stmt in enumerate(block) if stmt in common and not isinstance(stmt, Nest)
        ]
        return list(zip([0, *(k + 1 for k in fences)], [*fences, len(block)]))

    def kept(block: list[Stmt]) -> list[set[Stmt]]:
        return [common.intersection(block[start : stop + 1]) for start, stop in stretches(block)]

    if kept(old) != kept(new):  # Statements have moved past loops or checks.
        return
    for (first, last), (start, stop) in zip(stretches(old), stretches(new)):
        while first < last and start < stop and old[first] is new[start]:
            first, start = first + 1, start + 1
        while first < last and start < stop and old[last - 1] is new[stop - 1]:
            last, stop = last - 1, stop - 1
        if first < last:
            yield old[first:last], start, stop


def _loaded(stmt: Stmt) -> set[Buffer]:
    if isinstance(stmt, Nest):
        return {scalar.buffer for scalar in stmt.scalars if isinstance(scalar, Load)}
    return set(buffers_of(stmt))


class _Comparer:
    def __init__(self, old: Version, new: Version, sample: Sample) -> None:
        self._facts, self._sample, self._fuel = new.facts, sample, _FUEL_FOR_A_PASS
        self._readers = Counter(buffer for stmt in new.facts for buffer in _loaded(stmt))
        self._old_writers = Counter(b for stmt in old.facts for b in set(written_by(stmt)))
        written = {buffer for stmt in new.facts for buffer in written_by(stmt)}
        self._new_buffers = written.difference(self._old_writers)

    def check(self, old: list[Stmt], new: list[Stmt], bindings: Bindings | None) -> None:
        is_plain = all(isinstance(s, Nest | Let | If | For | ParallelFor) for s in walk(old + new))
        loops = [stmt for stmt in new if isinstance(stmt, ParallelFor)]
        tiles_old_nests = all(set(loop.nests).issubset(old) for loop in loops)
        if bindings is None or not (is_plain and tiles_old_nests):
            return
        # First the order, with each parallel loop standing for the nests that it tiles.
        untiled = [each for s in new for each in (s.nests if isinstance(s, ParallelFor) else [s])]
        with suppress(Unknown):
            if untiled != old:
                before, after = unrolled(old, bindings), unrolled(untiled, bindings)
                probes = _probes([*after, *before], self._lasting(old, new), only_stored=False)
                self._compare(old, before, after, probes)
        for loop in loops:
            self._check_tiles(loop, bindings)

    def _check_tiles(self, loop: ParallelFor, bindings: Bindings) -> None:
        lasting, count = self._lasting(loop.nests, [loop]), evaluate(loop.count, bindings)
        if shadow := self._sample.written.get(loop):
            check_coverage(loop, lasting, shadow, self._facts, bindings)
        for task in dict.fromkeys([count // 2, 0, count - 1]) if count > 0 else ():
            own = bindings | {loop.begin.key: task, loop.end.key: task + 1}
            with suppress(Unknown):
                before, after = unrolled(loop.nests, bindings), unrolled(loop.body, own)
                self._compare(loop.nests, before, after, _probes(after, lasting, only_stored=True))

    def _lasting(self, old: Sequence[Stmt], new: Sequence[Stmt]) -> set[Buffer]:
        """The buffers that `old` writes, and that something outside `new` may read."""
        own = Counter(buffer for stmt in walk(new) for buffer in _loaded(stmt))
        written = {buffer for stmt in walk(old) for buffer in written_by(stmt)}
        return {b for b in written if not b.is_temporary or self._readers[b] > own[b]}

    def _compare(
        self,
        old: Sequence[Stmt],
        before: Sequence[NestRun],
        after: Sequence[NestRun],
        probes: Iterator[tuple[Element, Nest]],
    ) -> None:
        writers = Counter(buffer for stmt in walk(old) for buffer in set(written_by(stmt)))
        unset = {
            b for b, count in writers.items() if b.is_temporary and count == self._old_writers[b]
        }
        fuel = min(_FUEL_FOR_A_COMPARISON, self._fuel)
        # A reduction that keeps its buffer and its lengths has its terms in the same places.
        abridged = reductions_in(before) & reductions_in(after)
        was = Fingerprints(before, unset, abridged, fuel)
        now = Fingerprints(after, self._new_buffers, abridged, fuel)
        for attempts, (element, nest) in enumerate(probes):
            if min(was.fuel, now.fuel) <= 10 * attempts:
                break
            with suppress(Unknown):
                if was.final(element) != now.final(element):
                    buffer, index = element
                    raise Violation(
                        f"the pass has changed what is computed for element {list(index)} of",
                        buffer,
                        at=[nest],
                    )
        self._fuel -= fuel - min(was.fuel, now.fuel)


def _probes(
    runs: Sequence[NestRun], buffers: set[Buffer], only_stored: bool
) -> Iterator[tuple[Element, Nest]]:
    """Elements of `buffers`, from each store in turn. Guards count if `only_stored`."""

    def elements(nest: Nest, bindings: Bindings, number: int) -> Iterator[tuple[Element, Nest]]:
        store = nest.stores[number]
        guards = guards_on(nest, store) if only_stored else ()
        if any(map(has_data, (*store.index, *guards))):
            return
        for point in _middle_and_edges([evaluate(n, bindings) for n in kept_extents(nest)]):
            at = bindings | dict(enumerate(point))
            index = tuple(evaluate(position, at) for position in store.index)
            shape = extents_of(store.buffer)
            is_inside = all(0 <= i < evaluate(n, bindings) for i, n in zip(index, shape))
            if is_inside and all(evaluate(guard, at) >= 0 for guard in guards):
                yield (store.buffer, index), nest

    each_store = [
        elements(nest, bindings, number)
        for nest, bindings in runs
        for number, store in enumerate(nest.stores)
        if store.buffer in buffers
    ]
    seen = set()
    for element, nest in filter(None, chain.from_iterable(zip_longest(*each_store))):
        if element not in seen:
            seen.add(element)
            yield element, nest


def _middle_and_edges(lengths: Sequence[int]) -> Iterator[list[int]]:
    if all(length > 0 for length in lengths):
        yield (middle := [length // 2 for length in lengths])
        for axis, length in enumerate(lengths):
            for end in (0, length - 1):
                yield [*middle[:axis], end, *middle[axis + 1 :]]
