"""Places temporaries in one arena, where those that are never live together share bytes.

It sets each buffer's offset or block, and its alias scope, and changes no statement. It must run
last, since any change to the statements could change what is live.

Buffers of fixed sizes come first. The others are packed for their typical sizes, which settles what
lies above what. Their offsets are then formulas, which a run works out as it begins. Buffers that
are allocated share the heap's blocks by the same rule.

    a = f(x)                                a: at byte 0
    b = g(a)                        =>      b: at byte 4096
    c = h(b)                                c: at byte 0
"""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import reduce
from itertools import count
from typing import TypeAlias

from tenfuse.cost_model.fixed import ARENA_MARGIN
from tenfuse.ir.estimates import estimate
from tenfuse.ir.sizes import Maximum, Size, Symbol, interval, maximum
from tenfuse.loopir.buffers import Buffer, Space
from tenfuse.loopir.statements import (
    For,
    LoopProgram,
    ParallelFor,
    Stmt,
    SwapBuffers,
    allocated_in,
    blocks_of,
    buffers_of,
    walk,
)
from tenfuse.runtime.native import ALIGNMENT

_Life: TypeAlias = tuple[int, int]


def plan_memory(program: LoopProgram) -> None:
    swaps = [stmt for stmt in walk(program.body) if isinstance(stmt, SwapBuffers)]
    swapped = {buffer for stmt in swaps for buffer in buffers_of(stmt)}
    # After a swap, a buffer's memory holds whatever its partner does.
    lasting = [*swapped, *(buffer for log in program.undo_logs for buffer in log)]
    lives = _lifetimes(program.body) | dict.fromkeys(lasting, (0, sys.maxsize))
    allocated = allocated_in(program.body)
    _number_blocks({b: life for b, life in lives.items() if b in allocated and b.is_temporary})
    layout = _Layout()
    program.shared_bytes, program.private_bytes = (
        layout.pack({b: life for b, life in lives.items() if b.space is space and not b.block})
        for space in (Space.SHARED, Space.PRIVATE)
    )
    program.layout = {symbol: size for size, symbol in layout.symbols.items()}
    _number_alias_scopes(lives, swapped)


def _number_blocks(lives: dict[Buffer, _Life]) -> None:
    """Gives each buffer the first block that is free for all its life. Block 0 is the arena."""
    tenants: defaultdict[int, list[_Life]] = defaultdict(list)
    for buffer in sorted(lives, key=lambda buffer: -buffer.usual_bytes):
        life = lives[buffer]
        buffer.block = next(n for n in count(1) if not any(_meet(life, t) for t in tenants[n]))
        tenants[buffer.block].append(life)


def _number_alias_scopes(buffers: Collection[Buffer], swapped: set[Buffer]) -> None:
    """Neighbours in the arena that overlap share a scope. So do all that may, or that swap."""
    moving = {b for b in buffers if b in swapped or (b.is_temporary and b.symbols)}
    alias_scope, space, end = 0, None, 0
    for buffer in sorted(buffers, key=lambda buffer: (buffer.space.value, estimate(buffer.offset))):
        start = estimate(buffer.offset)
        if not (buffer.is_temporary and buffer.space is space and start < end):
            alias_scope, space, end = alias_scope + 1, buffer.space, 0
        end = max(end, start + (0 if buffer.symbols else buffer.usual_bytes))
        buffer.alias_scope = 0 if buffer in moving else alias_scope


def _lifetimes(stmts: Sequence[Stmt]) -> dict[Buffer, _Life]:
    """The first and last moment at which each buffer's contents matter."""
    lives: dict[Buffer, _Life] = {}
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


def _meet(a: _Life, b: _Life) -> bool:
    return a[0] <= b[1] and b[0] <= a[1]


def _first_fit(lives: dict[Buffer, _Life]) -> dict[Buffer, tuple[int, int]]:
    """Each buffer's bytes at its usual size: largest first, the lowest free for all its life."""
    placed: list[tuple[int, int, int, int]] = []
    ranges = {}
    for buffer in sorted(lives, key=lambda buffer: -buffer.usual_bytes):
        first, last = lives[buffer]
        offset, size = ARENA_MARGIN, buffer.usual_bytes + -buffer.usual_bytes % ALIGNMENT
        for start, end, *_ in sorted(p for p in placed if p[2] <= last and first <= p[3]):
            if start - offset >= size:
                break
            offset = max(offset, end)
        placed.append((offset, offset + size, first, last))
        ranges[buffer] = offset, offset + size
    return ranges


class _Layout:
    """`symbols` name the sizes that offsets are sums of, in an order in which to compute them."""

    def __init__(self) -> None:
        self.symbols: dict[Size, Symbol] = {}

    def pack(self, lives: dict[Buffer, _Life]) -> Size:
        """Sets the buffers' offsets, and returns the bytes that they take."""
        fixed = _first_fit({buffer: life for buffer, life in lives.items() if not buffer.symbols})
        for buffer, (start, _) in fixed.items():
            buffer.offset = start
        floor = max((end for _, end in fixed.values()), default=ARENA_MARGIN)
        usual = _first_fit({buffer: life for buffer, life in lives.items() if buffer.symbols})
        ends: dict[Buffer, Size] = {}
        for buffer in sorted(usual, key=usual.__getitem__):
            below = (end for other, end in ends.items() if _meet(lives[buffer], lives[other]))
            buffer.offset = self._greatest([floor, *below])
            aligned = (maximum(buffer.nbytes, 0) + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT
            ends[buffer] = buffer.offset + self._named(aligned)
        return self._greatest([floor, *ends.values()]) + ARENA_MARGIN if lives else 0

    def _greatest(self, sizes: Sequence[Size]) -> Size:
        """Each size is a sum of symbols that are never negative, so most are plainly smaller."""
        rivals: list[Size] = []
        for size in dict.fromkeys(sizes):
            if not any(interval(rival - size)[0] >= 0 for rival in rivals):
                rivals = [*(rival for rival in rivals if interval(size - rival)[0] < 0), size]
        return reduce(lambda a, b: self._named(Maximum(a, b).expr), rivals)

    def _named(self, size: Size) -> Size:
        if isinstance(size, int):
            return size
        if size not in self.symbols:
            self.symbols[size] = Symbol(f"${len(self.symbols)}", 0, typical=estimate(size))
        return self.symbols[size].expr
