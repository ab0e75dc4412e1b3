"""Places temporaries in one arena, where those that are never live together share bytes.

It sets each buffer's offset and alias scope, and changes no statement. It must run last, since any
change to the statements could change what is live.

    a = f(x)                                a: at byte 0
    b = g(a)                        =>      b: at byte 4096
    c = h(b)                                c: at byte 0
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from itertools import count

from tenfuse.cost_model.fixed import ARENA_MARGIN
from tenfuse.loopir.buffers import Buffer, Space
from tenfuse.loopir.statements import (
    For,
    LoopProgram,
    ParallelFor,
    Stmt,
    SwapBuffers,
    blocks_of,
    buffers_of,
    walk,
)
from tenfuse.runtime.native import ALIGNMENT


def plan_memory(program: LoopProgram) -> None:
    swaps = [stmt for stmt in walk(program.body) if isinstance(stmt, SwapBuffers)]
    swapped = {buffer for stmt in swaps for buffer in buffers_of(stmt)}
    # After a swap, a buffer's memory holds whatever its partner does.
    lasting = [*swapped, *(buffer for log in program.undo_logs for buffer in log)]
    lives = _lifetimes(program.body) | dict.fromkeys(lasting, (0, sys.maxsize))
    program.shared_bytes, program.private_bytes = (
        _pack({buffer: life for buffer, life in lives.items() if buffer.space is space})
        for space in (Space.SHARED, Space.PRIVATE)
    )
    _number_alias_scopes(lives, swapped)


def _number_alias_scopes(buffers: Iterable[Buffer], swapped: set[Buffer]) -> None:
    """Neighbours in the arena that overlap share a scope; so do all swapped buffers."""
    alias_scope, space, end = 0, None, 0
    for buffer in sorted(buffers, key=lambda buffer: (buffer.space.value, buffer.offset)):
        if not (buffer.is_temporary and buffer.space is space and buffer.offset < end):
            alias_scope, space, end = alias_scope + 1, buffer.space, 0
        end = max(end, buffer.offset + buffer.nbytes)
        buffer.alias_scope = 0 if buffer in swapped else alias_scope


def _lifetimes(stmts: Sequence[Stmt]) -> dict[Buffer, tuple[int, int]]:
    """The first and last moment at which each buffer's contents matter."""
    lives: dict[Buffer, tuple[int, int]] = {}
    loops: list[tuple[int, int]] = []
    clock = count()

    def visit(stmt: Stmt) -> None:
        now = next(clock)
        # Threads are at different points of a parallel loop, so all of it is one moment.
        for part in walk([stmt]) if isinstance(stmt, ParallelFor) else [stmt]:
            for buffer in buffers_of(part):
                lives[buffer] = lives.get(buffer, (now, now))[0], now
        for block in [] if isinstance(stmt, ParallelFor) else blocks_of(stmt):
            for inner in block:
                visit(inner)
        if isinstance(stmt, For):
            loops.append((now, next(clock)))

    for stmt in stmts:
        visit(stmt)
    for began, ended in loops:
        for buffer, (first, last) in lives.items():
            # What is used both inside a loop and outside it must last through every trip.
            if first <= ended and began <= last and not began < first <= last < ended:
                lives[buffer] = min(first, began), max(last, ended)
    return lives


def _pack(lives: dict[Buffer, tuple[int, int]]) -> int:
    """Gives each buffer, largest first, the lowest offset that is free for all its life."""
    placed: list[tuple[int, int, int, int]] = []
    for buffer in sorted(lives, key=lambda buffer: -buffer.nbytes):
        first, last = lives[buffer]
        size = buffer.nbytes + -buffer.nbytes % ALIGNMENT
        buffer.offset = ARENA_MARGIN
        for start, end, *_ in sorted(p for p in placed if p[2] <= last and first <= p[3]):
            if start - buffer.offset >= size:
                break
            buffer.offset = max(buffer.offset, end)
        placed.append((buffer.offset, buffer.offset + size, first, last))
    return max((end + ARENA_MARGIN for _, end, *_ in placed), default=0)
