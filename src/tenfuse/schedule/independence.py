"""Finds the user's loops whose trips are independent, and vectorises or threads them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations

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
from tenfuse.schedule.buffers import Buffer, Space
from tenfuse.schedule.dependence import may_overlap, varies
from tenfuse.schedule.loops import (
    LEAST_PARALLEL_WORK,
    Access,
    Choose,
    Kind,
    Let,
    Nest,
    Program,
    Repeat,
    Step,
    Store,
    Sweep,
    blocks_of,
    buffers_of,
    scalars_of,
    users_of,
    walk,
    work,
)
from tenfuse.schedule.nests import in_memory_order
from tenfuse.schedule.scalars import Load, apply, load, position

_COSTLIEST_SPECULATION = 120  # Additions, for an arm that is computed whether or not it is taken.
_FEWEST_THREADED_TRIPS = 16  # With fewer, the nests inside share the threads better.


def lift_loops(program: Program) -> bool:
    """Makes each innermost loop around a single nest one more axis of it. Says if any was."""
    lifted = False
    for block in [program.steps, *(b for step in walk(program.steps) for b in blocks_of(step))]:
        for at, step in enumerate(block):
            if isinstance(step, Repeat) and (nest := _lifted(step)):
                block[at], lifted = nest, True
    return lifted


def _lifted(loop: Repeat) -> Nest | None:
    if loop.stop is None or loop.proceed or len(loop.body) != 1:
        return None
    (nest,) = loop.body
    if not isinstance(nest, Nest) or nest.kind is Kind.SCATTER:
        return None
    if loop.counter in symbols_in(*nest.extents) or not _is_independent(loop, set()):
        return None
    extents = (loop.stop - loop.start, *nest.extents)
    trip, *index = index_of(extents)
    along = tuple(axis + 1 for axis in nest.along)
    values = {loop.counter: trip + loop.start}
    return in_memory_order(nest.over(extents, tuple(index), values=values, along=along))


def flatten_branches(program: Program) -> bool:
    """Makes each short branch in a loop one nest of selects. Says if any was."""
    flattened = False
    loops = [step for step in walk(program.steps) if isinstance(step, Repeat) and not step.proceed]
    for block in [b for loop in loops for step in walk([loop]) for b in blocks_of(step)]:
        for at, step in enumerate(block):
            if isinstance(step, Choose) and (nest := _selecting(step)):
                block[at], flattened = nest, True
    return flattened


def _selecting(branch: Choose) -> Nest | None:
    arms = [step for step in (*branch.then, *branch.otherwise) if isinstance(step, Nest)]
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


def thread_loops(program: Program) -> None:
    """Shares the trips of each outermost independent loop among threads."""
    users = users_of(program.steps)

    def visit(block: list[Step]) -> None:
        for at, step in enumerate(block):
            if isinstance(step, Repeat) and (sweep := _threaded(step, users)):
                block[at] = sweep
            elif not isinstance(step, Sweep):
                for inner in blocks_of(step):
                    visit(inner)

    visit(program.steps)


def _threaded(loop: Repeat, users: dict[Buffer, set[Step]]) -> Sweep | None:
    steps = list(walk(loop.body))
    if loop.stop is None or loop.proceed or work(loop) < LEAST_PARALLEL_WORK:
        return None
    count = loop.stop - loop.start
    plain = all(isinstance(step, Nest | Let | Repeat | Choose) for step in steps)
    endless = any(isinstance(step, Repeat) and step.stop is None for step in steps)
    if not plain or endless or interval(count)[1] < _FEWEST_THREADED_TRIPS:
        return None
    inside = set(steps)
    used = {buffer for step in steps for buffer in buffers_of(step)}
    own = {buffer for buffer in used if buffer.space is Space.SHARED and users[buffer] <= inside}
    if not _is_independent(loop, own):
        return None
    for buffer in own:
        buffer.space = Space.PRIVATE
    begin, end = Symbol("begin", 0, count - 1), Symbol("end", 1, count)
    task = Symbol("task", 0, count - 1)
    trip: Size = task.expr
    lengths = [n for step in steps for n in _lengths(step)]
    if loop.counter in symbols_in(*lengths):
        # In a triangle, taking trips from each end in turn evens out the threads' shares.
        trip = task.expr // 2 + task.expr % 2 * (count - 1 - task.expr // 2 * 2)
    body = [Let(loop.counter, position(trip + loop.start)), *loop.body]
    nests = [step for step in steps if isinstance(step, Nest)]
    return Sweep(count, begin, end, [Repeat(task, begin.expr, end.expr, body)], nests)


def _lengths(step: Step) -> Sequence[Size]:
    if isinstance(step, Repeat) and step.stop is not None:
        return [step.stop - step.start]
    return step.extents if isinstance(step, Nest) else []


def _is_independent(loop: Repeat, own: set[Buffer]) -> bool:
    """Whether no trip writes what another uses, apart from the buffers that each has its `own`."""
    changing = {loop.counter}
    accesses: defaultdict[Buffer, set[Access]] = defaultdict(set)
    for step in walk(loop.body):
        if isinstance(step, Let | Repeat):
            changing.add(step.symbol if isinstance(step, Let) else step.counter)
        loads = (Access(s.buffer, s.index, False) for s in scalars_of(step) if isinstance(s, Load))
        for access in step.accesses if isinstance(step, Nest) else loads:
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
