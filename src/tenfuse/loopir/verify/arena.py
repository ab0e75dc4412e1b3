"""Checks the plan of the arena, with a liveness analysis that owes nothing to the planner's.

A buffer is live where a statement uses it, or where one may have used it and another still may. A
set of buffers is an integer, with a bit for each.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from operator import or_

from tenfuse.loopir.buffers import Buffer, Space
from tenfuse.loopir.statements import (
    For,
    LoopProgram,
    ParallelFor,
    Stmt,
    SwapBuffers,
    blocks_of,
)
from tenfuse.loopir.verify.facts import StmtFacts
from tenfuse.loopir.verify.faults import Violation


def check_arena(program: LoopProgram, facts: Mapping[Stmt, StmtFacts]) -> None:
    """It checks nothing until memory has been planned."""
    logged = [buffer for log in program.undo_logs for buffer in log]
    used = dict.fromkeys([*(b for each in facts.values() for b in each.buffers), *logged])
    is_planned = any(buffer.offset or buffer.alias_scope for buffer in used)
    if not (is_planned or program.shared_bytes or program.private_bytes):
        return
    buffers = [buffer for buffer in used if buffer.is_temporary and buffer.nbytes]
    for buffer in buffers:
        size = program.private_bytes if buffer.space is Space.PRIVATE else program.shared_bytes
        if buffer.offset < 0 or buffer.span[0] < 0 or buffer.offset + buffer.nbytes > size:
            raise Violation(buffer, f"does not lie within the {size} bytes of its arena")
        if buffer.offset % buffer.dtype.itemsize:
            raise Violation(buffer, "is not aligned")
    overlapping = list(_overlapping(buffers))
    swapped = [(stmt.first, stmt.second) for stmt in facts if isinstance(stmt, SwapBuffers)]
    if overlapping:
        _Liveness(facts, overlapping, swapped).check(program.body, logged)
    for a, b in [*overlapping, *swapped]:
        if a.alias_scope != b.alias_scope:
            raise Violation(a, "and", b, "share memory, but are in different alias scopes")


def _overlapping(buffers: Sequence[Buffer]) -> Iterator[tuple[Buffer, Buffer]]:
    unfinished: list[tuple[int, Buffer]] = []
    for buffer in sorted(buffers, key=lambda buffer: buffer.offset):
        unfinished = [(end, other) for end, other in unfinished if end > buffer.offset]
        yield from ((other, buffer) for _, other in unfinished if other.space is buffer.space)
        unfinished.append((buffer.offset + buffer.nbytes, buffer))


class _Liveness:
    def __init__(
        self,
        facts: Mapping[Stmt, StmtFacts],
        overlapping: Sequence[tuple[Buffer, Buffer]],
        swapped: Sequence[tuple[Buffer, Buffer]],
    ) -> None:
        self._facts = facts
        self._buffers = list(dict.fromkeys(b for pair in (*overlapping, *swapped) for b in pair))
        self._bits = {buffer: 1 << k for k, buffer in enumerate(self._buffers)}
        self._neighbours = dict.fromkeys(self._buffers, 0)
        for a, b in overlapping:
            self._neighbours[a] |= self._bits[b]
            self._neighbours[b] |= self._bits[a]
        # After swaps, a use of one buffer may reach the memory of any of its partners.
        self._memory = dict(self._bits)
        for a, b in swapped:
            joined = self._memory[a] | self._memory[b]
            self._memory |= dict.fromkeys(self._members(joined), joined)
        self._shared = self._set([b for b in self._buffers if b.space is not Space.PRIVATE])
        self._inside: dict[Stmt, int] = {}
        for stmt in reversed(list(facts)):
            inner = (self._inside[each] for block in blocks_of(stmt) for each in block)
            self._inside[stmt] = reduce(or_, inner, self._set(facts[stmt].buffers))

    def check(self, body: Sequence[Stmt], logged: Sequence[Buffer]) -> None:
        # The runtime reads the logs and the arguments' memory, wherever the run ends.
        arguments = [buffer for buffer in self._buffers if buffer.space is Space.INPUT]
        self._block(body, before=0, after=self._set([*logged, *arguments]))

    def _block(self, block: Sequence[Stmt], before: int, after: int) -> None:
        """`before` may have been used when `block` begins, and `after` may be used once it ends."""
        later = [after]
        for stmt in reversed(block):
            later.append(later[-1] | self._inside[stmt])
        later.pop()
        for stmt in block:
            after, own, inside = (
                later.pop(),
                self._set(self._facts[stmt].buffers),
                self._inside[stmt],
            )
            # Threads are at different places, so they use all their shared buffers at once.
            own |= inside & self._shared if isinstance(stmt, ParallelFor) else 0
            self._require_apart(stmt, own, own | before & (inside | after))
            # What a loop shares with the rest of the program lasts from each trip to the next.
            carried = inside & (before | after) | own if isinstance(stmt, For) else 0
            for inner in blocks_of(stmt):
                self._block(inner, before | own | carried, after | carried)
            before |= inside

    def _require_apart(self, stmt: Stmt, used: int, live: int) -> None:
        for buffer in self._members(used):
            for other in self._members(self._neighbours[buffer] & live):
                raise Violation(
                    buffer, "and", other, "overlap in the arena while both are live", at=[stmt]
                )

    def _set(self, buffers: Sequence[Buffer]) -> int:
        return reduce(or_, (self._memory.get(buffer, 0) for buffer in buffers), 0)

    def _members(self, bits: int) -> Iterator[Buffer]:
        while bits:
            position = bits.bit_length() - 1
            bits ^= 1 << position
            yield self._buffers[position]
