"""Shares the trips of each outermost independent loop among threads.

It takes the user's loops that could not be lifted. A temporary that lives within one trip becomes
private to each thread.

    for k from 0 to n:                      parallel begin to end of n:
      ...                           =>        for k from begin to end:
                                                ...
"""

from __future__ import annotations

from collections.abc import Sequence

from tenfuse.cost_model.cpu import CpuCostModel
from tenfuse.ir.estimates import usual_interval
from tenfuse.ir.sizes import (
    Size,
    Symbol,
    interval,
    minimum,
    symbols_in,
)
from tenfuse.loopir.buffers import Buffer, Space
from tenfuse.loopir.builder import ceil_div
from tenfuse.loopir.expressions import position
from tenfuse.loopir.independence import has_independent_trips, trip_local_buffers
from tenfuse.loopir.printer import summary
from tenfuse.loopir.statements import (
    Allocate,
    Assert,
    CallRoutine,
    For,
    If,
    Kind,
    Let,
    LoopProgram,
    Nest,
    ParallelFor,
    Stmt,
    allocated_in,
    blocks_of,
    buffers_of,
    defined_in,
    most_work,
    undecided,
    users_of,
    walk,
    written_by,
)
from tenfuse.schedule.lanes import plan_lanes


def parallelize_loops(program: LoopProgram, costs: CpuCostModel) -> None:
    users, variables = users_of(program.body), program.variables

    def visit(block: list[Stmt]) -> None:
        for at, stmt in enumerate(block):
            if isinstance(stmt, For) and (parallel := _threaded(stmt, users, variables, costs)):
                block[at] = parallel
            elif not isinstance(stmt, ParallelFor):
                for inner in blocks_of(stmt):
                    visit(inner)

    visit(program.body)


def _threaded(
    loop: For, users: dict[Buffer, set[Stmt]], variables: frozenset[Symbol], costs: CpuCostModel
) -> ParallelFor | None:
    stmts = list(walk(loop.body))
    if loop.stop is None or loop.proceed or loop.in_order or not all(map(_suits_a_task, stmts)):
        return None
    count, own = loop.stop - loop.start, trip_local_buffers(loop, users)
    nests = [stmt for stmt in stmts if isinstance(stmt, Nest)]
    surplus = most_work(loop, variables) - costs.threads.min_work
    pays = interval(surplus)[1] >= 0 and usual_interval(count)[1] >= costs.threads.min_trips

    def is_legal() -> bool:
        inner, grown = defined_in([loop]), allocated_in(stmts)
        allocates = grown or any(inner & buffer.symbols for buffer in own)
        if allocates and not (grown <= own and _may_run_again(stmts, own)):
            return False
        return has_independent_trips(loop, own)

    decision = costs.decide("loop", f"{count} trips of {summary(nests)}")
    if not decision.choose_flag("parallel", pays and is_legal(), is_legal):
        return None
    for buffer in own:
        buffer.space = Space.PRIVATE
    if plan := plan_lanes([loop], costs, users).get(loop):
        # A task is a group of trips, so that only the last has any left over.
        groups = ceil_div(count, plan.lanes)
        begin, end = Symbol("begin", 0, groups - 1), Symbol("end", 1, groups)
        start, stop = (loop.start + each.expr * plan.lanes for each in (begin, end))
        share = For(loop.counter, start, minimum(stop, loop.stop), loop.body)
        return ParallelFor(groups, begin, end, [share], nests, undecided(surplus))
    begin, end = Symbol("begin", 0, count - 1), Symbol("end", 1, count)
    task = Symbol("task", 0, count - 1)
    trip: Size = task.expr
    lengths = [n for stmt in stmts for n in _lengths(stmt)]
    if loop.counter in symbols_in(*lengths):
        # In a triangle, taking trips from each end in turn evens out the threads' shares.
        trip = task.expr // 2 + task.expr % 2 * (count - 1 - task.expr // 2 * 2)
    body = [Let(loop.counter, position(trip + loop.start)), *loop.body]
    tasks: list[Stmt] = [For(task, begin.expr, end.expr, body)]
    return ParallelFor(count, begin, end, tasks, nests, undecided(surplus))


def _may_run_again(stmts: Sequence[Stmt], own: set[Buffer]) -> bool:
    """Whether the statements only fill in results, and so can start again from any point."""
    written = {buffer for stmt in stmts for buffer in written_by(stmt)} - own
    for stmt in stmts:
        if isinstance(stmt, Nest) and stmt.kind is not Kind.SCATTER:
            read = {access.buffer for access in stmt.accesses if not access.writes}
        else:
            read = set(buffers_of(stmt))
        if read & written:
            return False
    return not any(buffer.space is Space.INPUT for buffer in written)


def _suits_a_task(stmt: Stmt) -> bool:
    if isinstance(stmt, CallRoutine):
        return not stmt.routine.has_effect
    return isinstance(stmt, Nest | Let | For | If | Assert | Allocate)


def _lengths(stmt: Stmt) -> Sequence[Size]:
    if isinstance(stmt, For) and stmt.stop is not None:
        return [stmt.stop - stmt.start]
    return stmt.extents if isinstance(stmt, Nest) else []
