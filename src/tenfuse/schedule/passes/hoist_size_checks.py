"""Moves each check of the arguments' sizes ahead of the nests before it, so that those can fuse.

It passes no other statement and no write to an argument, so a failed run looks as it did.

    map i < n:  t[i] = exp(x[i])            assert n - 2 >= 0
    assert n - 2 >= 0               =>      map i < n:  t[i] = exp(x[i])
    map i < n - 2:  y[i] = t[i + 2]         map i < n - 2:  y[i] = t[i + 2]
"""

from __future__ import annotations

from tenfuse.ir.estimates import is_given
from tenfuse.loopir.buffers import Space
from tenfuse.loopir.expressions import Load
from tenfuse.loopir.statements import Assert, LoopProgram, Nest, Stmt, scalars_of


def hoist_size_checks(program: LoopProgram) -> None:
    stmts: list[Stmt] = []
    earliest = 0
    for stmt in program.body:
        if isinstance(stmt, Assert) and _reads_only_sizes(stmt):
            stmts.insert(earliest, stmt)
            earliest += 1
            continue
        stmts.append(stmt)
        if not isinstance(stmt, Nest) or any(s.buffer.space is Space.INPUT for s in stmt.stores):
            earliest = len(stmts)
    program.body = stmts


def _reads_only_sizes(check: Assert) -> bool:
    return all(not isinstance(s, Load) and all(map(is_given, s.sizes)) for s in scalars_of(check))
