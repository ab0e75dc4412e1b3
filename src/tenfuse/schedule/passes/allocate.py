"""Allocates each buffer whose size is found only during the run, just ahead of its first use.

That is in the innermost block that holds all of its uses, but never in a parallel loop. An output
is allocated once, whichever way the run goes. A buffer that grows has its statements already.

    let k = count[]                         let k = count[]
    map i < k, j < k:               =>      allocate t
      t[i, j] = x[i] * x[j]                 map i < k, j < k:
                                              t[i, j] = x[i] * x[j]
"""

from __future__ import annotations

from tenfuse.loopir.buffers import Buffer, Space
from tenfuse.loopir.statements import (
    Allocate,
    For,
    If,
    LoopProgram,
    Stmt,
    blocks_of,
    buffers_of,
    users_of,
    walk,
)


def allocate_buffers(program: LoopProgram) -> None:
    known, users = program.variables, users_of(program.body)
    pending = {b for b in (*users, *program.outputs) if not (b.symbols <= known or b.capacity)}

    def is_local(buffer: Buffer, stmt: Stmt) -> bool:
        """Whether one of the blocks of `stmt` holds all the uses of a temporary."""
        blocks = blocks_of(stmt) if isinstance(stmt, For | If) else []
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
