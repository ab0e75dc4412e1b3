"""Allocates each buffer whose size is found only during the run, just ahead of its first use.

That is in the innermost block that holds all of its uses, but in a parallel loop only if its size
is found there. An output is allocated once, whichever way the run goes. A buffer that grows has its
statements already.

A large temporary of one arm of a branch is allocated too. Its size is known when the run begins,
but the program may well branch because that is too much.

    let k = count[]                         let k = count[]
    map i < k, j < k:               =>      allocate t
      t[i, j] = x[i] * x[j]                 map i < k, j < k:
                                              t[i, j] = x[i] * x[j]
"""

from __future__ import annotations

from collections.abc import Mapping

from tenfuse.cost_model.common import LoweringCosts
from tenfuse.loopir.buffers import Buffer, Space
from tenfuse.loopir.statements import (
    Allocate,
    For,
    If,
    LoopProgram,
    Stmt,
    SwapBuffers,
    blocks_of,
    buffers_of,
    defined_in,
    users_of,
    walk,
)
from tenfuse.schedule.passes.bound_buffers import affordability


def allocate_buffers(program: LoopProgram, costs: LoweringCosts) -> None:
    known, users = program.variables, users_of(program.body)
    pending = {b for b in (*users, *program.outputs) if not (b.symbols <= known or b.capacity)}
    pending |= _large_in_branches(program, users, costs)

    def is_local(buffer: Buffer, stmt: Stmt) -> bool:
        """Whether one of the blocks of `stmt` holds all the uses of a temporary."""
        is_entered = isinstance(stmt, For | If) or not buffer.symbols.isdisjoint(defined_in([stmt]))
        blocks = blocks_of(stmt) if is_entered else []
        return buffer.space is not Space.OUTPUT and any(users[buffer] <= {*walk(b)} for b in blocks)

    def visit(block: list[Stmt]) -> None:
        stmts: list[Stmt] = []
        for stmt in block:
            used = {b: None for inner in walk([stmt]) for b in buffers_of(inner) if b in pending}
            due = [buffer for buffer in used if not is_local(buffer, stmt)]
            pending.difference_update(due)
            for inner_block in blocks_of(stmt) if len(due) < len(used) else ():
                visit(inner_block)
            stmts += [*map(Allocate, due), stmt]
        block[:] = stmts

    if pending:
        visit(program.body)
        program.body += [Allocate(output) for output in program.outputs if output in pending]


def _large_in_branches(
    program: LoopProgram, users: Mapping[Buffer, set[Stmt]], costs: LoweringCosts
) -> set[Buffer]:
    """The temporaries of a single arm that can outgrow all the arrays outside branches."""
    known, stmts = program.variables, list(walk(program.body))
    arms = [{*walk(arm)} for stmt in stmts if isinstance(stmt, If) for arm in blocks_of(stmt)]
    sized = [buffer for buffer in users if buffer.symbols <= known]
    varying = (b for b in sized if b.space is Space.SHARED and b.symbols)
    optional = {buffer for buffer in varying if any(users[buffer] <= arm for arm in arms)}
    if not optional:
        return set()
    is_affordable = affordability(
        [*program.inputs, *(b for b in sized if b not in optional)], costs
    )
    large = {buffer for buffer in optional if not is_affordable(buffer.length)}
    # A block of the heap can swap only with another.
    swaps = [{stmt.first, stmt.second} for stmt in stmts if isinstance(stmt, SwapBuffers)]
    while mixed := [pair for pair in swaps if len(pair & large) == 1]:
        large.difference_update(*mixed)
    return large
