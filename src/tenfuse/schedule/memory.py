"""Places temporaries in one arena, where those that are never alive together share bytes."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count

from tenfuse.schedule.buffers import Buffer, Space
from tenfuse.schedule.loops import (
    Exchange,
    Program,
    Repeat,
    Step,
    Sweep,
    blocks_of,
    buffers_of,
    walk,
)

_ALIGNMENT = 64
# Kept free at each end. A masked load is slow if its unused lanes lie on a page that is not there.
_MARGIN = 512


def plan_memory(program: Program) -> None:
    lives = _lifetimes(program.steps)
    program.shared_bytes, program.private_bytes = (
        _pack({buffer: life for buffer, life in lives.items() if buffer.space is space})
        for space in (Space.SHARED, Space.PRIVATE)
    )


def _lifetimes(steps: Sequence[Step]) -> dict[Buffer, list[int]]:
    """The first and last moment at which each buffer's contents matter."""
    lives: dict[Buffer, list[int]] = {}
    clock = count()

    def visit(step: Step) -> set[Buffer]:
        began = next(clock)
        # The threads of a sweep are at different points, so all of it is one moment.
        parts = walk([step]) if isinstance(step, Sweep) else [step]
        used = {buffer: None for part in parts for buffer in buffers_of(part)}
        for buffer in used:
            lives.setdefault(buffer, [began, began])[1] = began
        blocks = [] if isinstance(step, Sweep) else blocks_of(step)
        touched = set(used).union(*(visit(inner) for block in blocks for inner in block))
        if isinstance(step, Repeat):
            ended = next(clock)
            for buffer in touched:
                if lives[buffer][0] <= began:
                    lives[buffer][1] = ended
        return touched

    for step in steps:
        visit(step)
    # After an exchange, a buffer's memory holds whatever its partner does.
    exchanges = [step for step in walk(steps) if isinstance(step, Exchange)]
    return lives | {buffer: [0, next(clock)] for step in exchanges for buffer in buffers_of(step)}


def _pack(lives: dict[Buffer, list[int]]) -> int:
    """Gives each buffer, largest first, the lowest offset that is free for all its life."""
    placed: list[tuple[int, int, int, int]] = []
    for buffer in sorted(lives, key=lambda buffer: -buffer.nbytes):
        first, last = lives[buffer]
        size = buffer.nbytes + -buffer.nbytes % _ALIGNMENT
        buffer.offset = _MARGIN
        for start, end, *_ in sorted(p for p in placed if p[2] <= last and first <= p[3]):
            if start - buffer.offset >= size:
                break
            buffer.offset = max(buffer.offset, end)
        placed.append((buffer.offset, buffer.offset + size, first, last))
    return max((end + _MARGIN for _, end, *_ in placed), default=0)
