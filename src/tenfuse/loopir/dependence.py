"""Which accesses can touch the same element, and what that means for the order of nests."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Protocol, TypeVar

from tenfuse.cost_model.fixed import MAX_RUN_LENGTH
from tenfuse.ir.indexing import Axis, Index
from tenfuse.ir.sizes import (
    Size,
    constant_part,
    interval,
    provably_le,
    symbolic_slope,
    symbols_in,
    terms,
)
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.expressions import Datum
from tenfuse.loopir.statements import Access, Nest, ParallelFor, Stmt, blocks_of


def may_overlap(a: Index, b: Index) -> bool:
    """Whether some point of one nest and some point of another can name the same element."""
    return not any(map(_never_equal, a, b))


@lru_cache(maxsize=1 << 16)
def _never_equal(a: Size, b: Size) -> bool:
    period = math.gcd(*terms(a).values(), *terms(b).values())
    gap = constant_part(a) - constant_part(b)
    if gap % period if period else gap:
        return True
    if interval(a)[1] < interval(b)[0] or interval(b)[1] < interval(a)[0]:
        return True
    ends_a, ends_b = ends(a), ends(b)
    if not (ends_a and ends_b):
        return False
    return provably_le(ends_a[1] + 1, ends_b[0]) or provably_le(ends_b[1] + 1, ends_a[0])


def ends(size: Size, first_axis: int = 0) -> tuple[Size, Size] | None:
    """The least and greatest value while the axes from `first_axis` on run, if that is known."""
    low = high = size
    for axis in symbols_in(size):
        if isinstance(axis, Axis) and axis.position >= first_axis:
            step = symbolic_slope(size, axis)
            if step is None or varies(step, first_axis):
                return None
            rises = provably_le(0, step)
            if not (rises or provably_le(step, 0)):
                return None
            reach, moving = (axis.extent - 1) * step, axis.expr * step
            low += (0 if rises else reach) - moving
            high += (reach if rises else 0) - moving
    return None if varies(low, first_axis) else (low, high)


def varies(size: Size, first_axis: int = 0) -> bool:
    """Whether `size` can change while the axes of its nest from `first_axis` on run."""
    return any(
        symbol.position >= first_axis if isinstance(symbol, Axis) else isinstance(symbol, Datum)
        for symbol in symbols_in(size)
    )


def conflicts(first: Nest, second: Nest) -> Iterator[tuple[Access, Access]]:
    """The pairs of accesses, one from each nest, whose order matters."""
    for a in first.accesses:
        for b in second.accesses_to.get(a.buffer, ()):
            if (a.writes or b.writes) and may_overlap(a.index, b.index):
                yield a, b


def follows(position: Size) -> tuple[int, int, Size] | None:
    """`(axis, step, start)`, if `position` is `start + step * axis` for one axis of its nest."""
    for atom, factor in terms(position).items():
        if isinstance(atom, Axis) and not varies(start := position - atom.expr * factor):
            return atom.position, factor, start
    return None


class Cluster(Protocol):
    def join(self, nest: Nest, successors: Sequence[Nest]) -> bool:
        """Takes `nest` as its first member if it can. `successors` are members that need `nest`."""


C = TypeVar("C", bound=Cluster)


def cluster(nests: Sequence[Nest], start: Callable[[Nest], C]) -> list[C]:
    """Groups nests so that running the groups in order respects every dependence.

    It works backwards, so that a producer is placed once all of its readers have been: in the
    group of the first nest that needs it, or failing that in an earlier one.
    """
    clusters: list[C] = []  # In the reverse of the order in which they run.
    places: dict[Nest, int] = {}
    users: defaultdict[Buffer, list[Nest]] = defaultdict(list)
    writers: defaultdict[Buffer, list[Nest]] = defaultdict(list)
    for nest in reversed(nests):
        rivals = {
            other: None
            for buffer, accesses in nest.accesses_to.items()
            for other in (users if any(a.writes for a in accesses) else writers)[buffer]
        }
        limit, successors = 0, list[Nest]()
        for other in sorted(rivals, key=places.__getitem__, reverse=True):
            if places[other] >= limit and any(conflicts(nest, other)):
                limit = places[other]
                successors.append(other)
        for place in range(limit, len(clusters)):
            if clusters[place].join(nest, successors if place == limit else []):
                break
        else:
            place = len(clusters)
            clusters.append(start(nest))
        places[nest] = place
        for buffer, accesses in nest.accesses_to.items():
            users[buffer].append(nest)
            if any(access.writes for access in accesses):
                writers[buffer].append(nest)
    return clusters[::-1]


def rewrite_runs(stmts: list[Stmt], rewrite: Callable[[list[Nest]], Sequence[Stmt]]) -> None:
    """Replaces each run of consecutive nests outside parallel loops by `rewrite(run)`."""
    rewritten: list[Stmt] = []
    run: list[Nest] = []
    for stmt in stmts:
        if run and (len(run) == MAX_RUN_LENGTH or not isinstance(stmt, Nest)):
            rewritten += rewrite(run)
            run = []
        if isinstance(stmt, Nest):
            run.append(stmt)
        else:
            for block in [] if isinstance(stmt, ParallelFor) else blocks_of(stmt):
                rewrite_runs(block, rewrite)
            rewritten.append(stmt)
    stmts[:] = [*rewritten, *rewrite(run)]
