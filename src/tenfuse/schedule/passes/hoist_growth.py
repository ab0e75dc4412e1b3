"""Grows a buffer once, ahead of a counted loop whose every trip would add rows to it.

The loop can then be lifted, or shared among threads.

    for k from 0 to n:                      allocate a to m + n rows
      allocate a to m + k + 1 rows  =>      for k from 0 to n:
      map:  a[m + k] = x[k]                   map:  a[m + k] = x[k]
"""

from __future__ import annotations

from tenfuse.ir.sizes import Size, provably_le, substitute, symbolic_slope, symbols_in
from tenfuse.loopir.statements import (
    Allocate,
    For,
    Let,
    LoopProgram,
    Stmt,
    SwapBuffers,
    blocks_of,
    buffers_of,
    walk,
)


def hoist_growth(program: LoopProgram) -> None:
    def visit(block: list[Stmt]) -> None:
        stmts: list[Stmt] = []
        for stmt in block:
            for inner in blocks_of(stmt):
                visit(inner)
            if isinstance(stmt, For) and stmt.stop is not None and not stmt.proceed:
                stmts += _taken_out(stmt, stmt.stop)
            stmts.append(stmt)
        block[:] = stmts

    visit(program.body)


def _taken_out(loop: For, stop: Size) -> list[Stmt]:
    """Removes what can move from the loop's body, and returns it as of the last trip."""
    hoisted: list[Stmt] = []
    for stmt in [*loop.body]:
        if isinstance(stmt, Allocate) and stmt.rows is not None and _rises(stmt, stmt.rows, loop):
            loop.body.remove(stmt)
            hoisted.append(Allocate(stmt.buffer, substitute(stmt.rows, {loop.counter: stop - 1})))
    return hoisted


def _rises(stmt: Allocate, rows: Size, loop: For) -> bool:
    """Whether one block of memory is asked for more on each trip, by a formula of the counter."""
    step, buffer = symbolic_slope(rows, loop.counter), stmt.buffer
    if step is None or step == 0 or not provably_le(0, step) or loop.counter in buffer.symbols:
        return False
    needed = symbols_in(rows) | buffer.symbols
    return not any(
        (isinstance(other, Let) and other.symbol in needed)
        or (isinstance(other, SwapBuffers) and buffer in buffers_of(other))
        for other in walk(loop.body)
    )
