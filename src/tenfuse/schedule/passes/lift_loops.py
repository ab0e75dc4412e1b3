"""Makes a user's loop one more axis of the nest inside it, so that it is vectorised and tiled.

It takes a counted loop around a single nest, whose trips are independent. Fusion may then leave a
single nest in the next loop out, so the two passes alternate.

    for k from 0 to n:
      map:                          =>      map k < n:
        y[k] = add(x[k], 1)                   y[k] = add(x[k], 1)
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial, reduce

from tenfuse.cost_model.common import FusionCosts
from tenfuse.ir.dtypes import BOOL
from tenfuse.ir.indexing import index_of
from tenfuse.ir.sizes import (
    symbols_in,
)
from tenfuse.loopir.buffers import Buffer, Space
from tenfuse.loopir.expressions import apply, load
from tenfuse.loopir.independence import has_independent_trips, trip_local_buffers
from tenfuse.loopir.statements import (
    Assert,
    For,
    If,
    Kind,
    LoopProgram,
    Nest,
    Stmt,
    Store,
    blocks_of,
    users_of,
    walk,
)
from tenfuse.schedule.nests import in_memory_order
from tenfuse.schedule.passes.fuse import fused


def lift_loops(program: LoopProgram, costs: FusionCosts) -> bool:
    """Returns whether it lifted any loop."""
    lifted, users = False, users_of(program.body)
    for block in [program.body, *(b for stmt in walk(program.body) for b in blocks_of(stmt))]:
        for at, loop in reversed(list(enumerate(block))):
            if not isinstance(loop, For) or loop.stop is None or loop.proceed or loop.in_order:
                continue
            if stmts := _lifted(loop) or _lifted_past_checks(loop, users, costs):
                block[at : at + 1], lifted = stmts, True
    return lifted


def _lifted(loop: For) -> list[Stmt] | None:
    match loop.body:
        case [Nest() as nest] if nest.kind is not Kind.SCATTER:
            sizing = symbols_in(*nest.extents).union(*(b.symbols for b in nest.accesses_to))
            if loop.counter not in sizing and has_independent_trips(loop, set()):
                return [in_memory_order(_over_trips(nest, loop))]
    return None


def _over_trips(nest: Nest, loop: For) -> Nest:
    assert loop.stop is not None
    extents = (loop.stop - loop.start, *nest.extents)
    trip, *index = index_of(extents)
    along = tuple(axis + 1 for axis in nest.along)
    return nest.over(extents, tuple(index), values={loop.counter: trip + loop.start}, along=along)


def _lifted_past_checks(
    loop: For, users: dict[Buffer, set[Stmt]], costs: FusionCosts
) -> list[Stmt] | None:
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
    body, *others = fused(scalar, set(), costs)
    own = trip_local_buffers(loop, users).union(verdicts.values())
    lasting = tuple(store for store in body.stores if store.buffer not in own)
    if others or not lasting or any(b in own and not writes for b, _, writes in body.accesses):
        return None
    if not has_independent_trips(replace(loop, body=[body]), own):
        return None
    conditions = [store.value for store in body.stores if store.buffer in verdicts.values()]
    verdict, all_hold = Buffer(BOOL, (), ()), reduce(partial(apply, "bitwise_and"), conditions)
    test = _over_trips(Nest((), (Store(verdict, (), all_hold, combine="bitwise_and"),)), loop)
    # Threads would write past a failing trip, which only the caller's own arrays could show.
    if test.cost > costs.max_checking_cost and all(
        s.buffer.space is not Space.INPUT for s in lasting
    ):
        return None
    fast = in_memory_order(_over_trips(replace(body, stores=lasting), loop))
    loop.in_order = True
    return [replace(test, kind=Kind.REDUCE, along=(0,)), If(load(verdict, ()), [fast], [loop])]
