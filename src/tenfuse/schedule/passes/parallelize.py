"""Finds the user's loops whose trips are independent, and vectorises or threads them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import combinations

from tenfuse.ir.dtypes import BOOL
from tenfuse.ir.indexing import Axis, Index, index_of
from tenfuse.ir.sizes import (
    Size,
    Symbol,
    interval,
    provably_le,
    slope,
    substitute,
    symbols_in,
    terms,
)
from tenfuse.loopir.buffers import Buffer, Space
from tenfuse.loopir.dependence import may_overlap, varies
from tenfuse.loopir.expressions import Load, apply, load, position
from tenfuse.loopir.statements import (
    LEAST_PARALLEL_WORK,
    Access,
    Assert,
    For,
    If,
    Kind,
    Let,
    LoopProgram,
    Nest,
    ParallelFor,
    Stmt,
    Store,
    blocks_of,
    buffers_of,
    scalars_of,
    users_of,
    walk,
    work,
)
from tenfuse.schedule.nests import in_memory_order
from tenfuse.schedule.passes.fuse import fused

_COSTLIEST_SPECULATION = 120  # Additions, for an arm that is computed whether or not it is taken.
_FEWEST_THREADED_TRIPS = 16  # With fewer, the nests inside share the threads better.


def lift_loops(program: LoopProgram) -> bool:
    """Makes each innermost loop around a single nest one more axis of it. Says if any was."""
    lifted, users = False, users_of(program.body)
    for block in [program.body, *(b for stmt in walk(program.body) for b in blocks_of(stmt))]:
        for at, loop in reversed(list(enumerate(block))):
            if not isinstance(loop, For) or loop.stop is None or loop.proceed or loop.in_order:
                continue
            if stmts := _lifted(loop) or _lifted_past_checks(loop, users):
                block[at : at + 1], lifted = stmts, True
    return lifted


def _lifted(loop: For) -> list[Stmt] | None:
    match loop.body:
        case [Nest() as nest] if nest.kind is not Kind.SCATTER:
            if loop.counter not in symbols_in(*nest.extents) and _is_independent(loop, set()):
                return [in_memory_order(_over_trips(nest, loop))]
    return None


def _over_trips(nest: Nest, loop: For) -> Nest:
    assert loop.stop is not None
    extents = (loop.stop - loop.start, *nest.extents)
    trip, *index = index_of(extents)
    along = tuple(axis + 1 for axis in nest.along)
    return nest.over(extents, tuple(index), values={loop.counter: trip + loop.start}, along=along)


def _lifted_past_checks(loop: For, users: dict[Buffer, set[Stmt]]) -> list[Stmt] | None:
    """Lifts a loop of scalar statements and checks, behind a test that every check will hold.

    If one will not, the loop runs as written, and so fails exactly where the eager program does.
    """
    verdicts = {stmt: Buffer(BOOL, (), ()) for stmt in loop.body if isinstance(stmt, Assert)}
    nests = [
        Nest((), (Store(verdicts[stmt], (), stmt.condition),)) if isinstance(stmt, Assert) else stmt
        for stmt in loop.body
    ]
    scalar = [nest for nest in nests if isinstance(nest, Nest) and not nest.extents]
    if not verdicts or len(scalar) < len(nests) or any(n.kind is not Kind.MAP for n in scalar):
        return None
    body, *others = fused(scalar, set())
    own = _own_buffers(loop, users).union(verdicts.values())
    lasting = tuple(store for store in body.stores if store.buffer not in own)
    if others or not lasting or any(b in own and not writes for b, _, writes in body.accesses):
        return None
    if not _is_independent(replace(loop, body=[body]), own):
        return None
    conditions = [store.value for store in body.stores if store.buffer in verdicts.values()]
    verdict, all_hold = Buffer(BOOL, (), ()), reduce(partial(apply, "bitwise_and"), conditions)
    test = _over_trips(Nest((), (Store(verdict, (), all_hold, combine="bitwise_and"),)), loop)
    fast = in_memory_order(_over_trips(replace(body, stores=lasting), loop))
    loop.in_order = True
    return [replace(test, kind=Kind.REDUCE, along=(0,)), If(load(verdict, ()), [fast], [loop])]


def _own_buffers(loop: For, users: dict[Buffer, set[Stmt]]) -> set[Buffer]:
    """The temporaries that live within one trip."""
    inside = set(walk(loop.body))
    used = {buffer for stmt in inside for buffer in buffers_of(stmt)}
    return {b for b in used if b.space is Space.SHARED and b in users and users[b] <= inside}


def flatten_branches(program: LoopProgram) -> bool:
    """Makes each short branch in a loop one nest of selects. Says if any was."""
    flattened = False
    loops = [stmt for stmt in walk(program.body) if isinstance(stmt, For) and not stmt.proceed]
    for block in [b for loop in loops for stmt in walk([loop]) for b in blocks_of(stmt)]:
        for at, stmt in enumerate(block):
            if isinstance(stmt, If) and (nest := _selecting(stmt)):
                block[at], flattened = nest, True
    return flattened


def _selecting(branch: If) -> Nest | None:
    arms = [stmt for stmt in (*branch.then, *branch.otherwise) if isinstance(stmt, Nest)]
    simple = all(arm.kind is Kind.MAP and not arm.extents for arm in arms)
    if not (arms and simple and len(arms) == len(branch.then) + len(branch.otherwise)):
        return None
    if max(map(len, blocks_of(branch))) > 1 or sum(map(work, arms)) > _COSTLIEST_SPECULATION:
        return None
    places = {(store.buffer, store.index): None for arm in arms for store in arm.stores}
    if any(a is b and may_overlap(i, j) for (a, i), (b, j) in combinations(places, 2)):
        return None
    stores = []
    for buffer, index in places:
        if not all(
            provably_le(0, i) and provably_le(i + 1, n) for i, n in zip(index, buffer.shape)
        ):
            return None
        values = [load(buffer, index)] * 2
        for arm in arms:
            for store in arm.stores:
                if store[:2] == (buffer, index):
                    values[arm in branch.otherwise] = store.value
        stores.append(Store(buffer, index, apply("where", branch.condition, *values)))
    return Nest((), tuple(stores), nodes=frozenset().union(*(arm.nodes for arm in arms)))


def parallelize_loops(program: LoopProgram) -> None:
    """Shares the trips of each outermost independent loop among threads."""
    users = users_of(program.body)

    def visit(block: list[Stmt]) -> None:
        for at, stmt in enumerate(block):
            if isinstance(stmt, For) and (sweep := _threaded(stmt, users)):
                block[at] = sweep
            elif not isinstance(stmt, ParallelFor):
                for inner in blocks_of(stmt):
                    visit(inner)

    visit(program.body)


def _threaded(loop: For, users: dict[Buffer, set[Stmt]]) -> ParallelFor | None:
    stmts = list(walk(loop.body))
    if loop.stop is None or loop.proceed or work(loop) < LEAST_PARALLEL_WORK:
        return None
    count = loop.stop - loop.start
    plain = all(isinstance(stmt, Nest | Let | For | If | Assert) for stmt in stmts)
    if not plain or loop.in_order or interval(count)[1] < _FEWEST_THREADED_TRIPS:
        return None
    own = _own_buffers(loop, users)
    if not _is_independent(loop, own):
        return None
    for buffer in own:
        buffer.space = Space.PRIVATE
    begin, end = Symbol("begin", 0, count - 1), Symbol("end", 1, count)
    task = Symbol("task", 0, count - 1)
    trip: Size = task.expr
    lengths = [n for stmt in stmts for n in _lengths(stmt)]
    if loop.counter in symbols_in(*lengths):
        # In a triangle, taking trips from each end in turn evens out the threads' shares.
        trip = task.expr // 2 + task.expr % 2 * (count - 1 - task.expr // 2 * 2)
    body = [Let(loop.counter, position(trip + loop.start)), *loop.body]
    nests = [stmt for stmt in stmts if isinstance(stmt, Nest)]
    return ParallelFor(count, begin, end, [For(task, begin.expr, end.expr, body)], nests)


def _lengths(stmt: Stmt) -> Sequence[Size]:
    if isinstance(stmt, For) and stmt.stop is not None:
        return [stmt.stop - stmt.start]
    return stmt.extents if isinstance(stmt, Nest) else []


def _is_independent(loop: For, own: set[Buffer]) -> bool:
    """Whether no trip writes what another uses, apart from the buffers that each has its `own`."""
    changing = {loop.counter}
    accesses: defaultdict[Buffer, set[Access]] = defaultdict(set)
    for stmt in walk(loop.body):
        if isinstance(stmt, Let | For):
            changing.add(stmt.symbol if isinstance(stmt, Let) else stmt.counter)
        loads = (Access(s.buffer, s.index, False) for s in scalars_of(stmt) if isinstance(s, Load))
        for access in stmt.accesses if isinstance(stmt, Nest) else loads:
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
