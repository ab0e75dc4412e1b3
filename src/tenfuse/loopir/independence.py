"""Whether the trips of a loop depend on each other."""

from __future__ import annotations

from collections import defaultdict

from tenfuse.ir.indexing import Axis, Index, index_of
from tenfuse.ir.sizes import (
    Size,
    Symbol,
    interval,
    slope,
    substitute,
    symbols_in,
    terms,
)
from tenfuse.loopir.buffers import Buffer, Space
from tenfuse.loopir.dependence import may_overlap, varies
from tenfuse.loopir.expressions import Load
from tenfuse.loopir.statements import (
    Access,
    For,
    Let,
    Nest,
    OpaqueCall,
    Stmt,
    buffers_of,
    scalars_of,
    walk,
    written_by,
)


def trip_local_buffers(loop: For, users: dict[Buffer, set[Stmt]]) -> set[Buffer]:
    """The temporaries that live within one trip."""
    inside = set(walk(loop.body))
    used = {buffer for stmt in inside for buffer in buffers_of(stmt)}
    return {b for b in used if b.space is Space.SHARED and b in users and users[b] <= inside}


def has_independent_trips(loop: For, own: set[Buffer]) -> bool:
    """Whether no trip writes what another uses, apart from each trip's `own` buffers."""
    changing = {loop.counter}
    accesses: defaultdict[Buffer, set[Access]] = defaultdict(set)
    for stmt in walk(loop.body):
        if isinstance(stmt, Let | For):
            changing.add(stmt.symbol if isinstance(stmt, Let) else stmt.counter)
        for access in _accesses(stmt):
            accesses[access.buffer].add(access)
    indices = [at for group in accesses.values() for access in group for at in access.index]
    symbols = [s for s in symbols_in(*indices) if s in changing or isinstance(s, Axis)]
    any_trip = {symbol: _ranging(symbol, k, changing) for k, symbol in enumerate(symbols)}
    one_trip = {symbol: axis for symbol, axis in any_trip.items() if symbol != loop.counter}

    def apart(a: Index, b: Index) -> bool:
        pairs = zip(_substituted(a, one_trip), _substituted(b, one_trip))
        if any(_tells_trips_apart(i, j, loop.counter) for i, j in pairs):
            return True
        return not may_overlap(_substituted(a, any_trip), _substituted(b, any_trip))

    return all(
        apart(written.index, other.index)
        for buffer, group in accesses.items()
        if buffer not in own
        for written in group
        if written.writes
        for other in group
    )


def _accesses(stmt: Stmt) -> list[Access]:
    if isinstance(stmt, Nest):
        return stmt.accesses
    if isinstance(stmt, OpaqueCall):
        return [Access(b, index_of(b.shape), b in written_by(stmt)) for b in buffers_of(stmt)]
    return [Access(s.buffer, s.index, False) for s in scalars_of(stmt) if isinstance(s, Load)]


def _ranging(symbol: Symbol, serial: int, changing: set[Symbol]) -> Size:
    """An axis of its own that takes every value that `symbol` can, on any trip."""
    low, high = (
        int(min(max(extreme, -(2**63)), 2**63))
        if limit is None or not changing.isdisjoint(symbols_in(limit))
        else limit
        for limit, extreme in zip((symbol.low, symbol.high), symbol.interval)
    )
    return Axis(serial, high - low + 1).expr + low


def _substituted(index: Index, values: dict[Symbol, Size]) -> Index:
    return tuple(substitute(at, values) for at in index)


def _tells_trips_apart(a: Size, b: Size, counter: Symbol) -> bool:
    """Whether two positions can be equal only on the same trip."""
    step = slope(a, counter)
    if not step or step != slope(b, counter):
        return False
    moving_a, moving_b = (
        sum((atom.expr * k for atom, k in terms(at).items() if varies(atom.expr)), 0)
        for at in (a, b)
    )
    gap = (a - moving_a) - (b - moving_b)
    if not isinstance(gap, int):
        return False
    (least_a, most_a), (least_b, most_b) = interval(moving_a), interval(moving_b)
    return max(most_a + gap - least_b, most_b - gap - least_a) < abs(step)
