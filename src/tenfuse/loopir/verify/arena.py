"""Checks the plan of memory, with a liveness analysis that owes nothing to the planner's.

A buffer is live where a statement uses it, or where one may have used it and another still may. A
set of buffers is an integer, with a bit for each.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from itertools import combinations
from operator import or_
from typing import TypeAlias

from tenfuse.ir.sizes import Size, Symbol, symbols_in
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
from tenfuse.loopir.verify.faults import Violation, at_sizes
from tenfuse.loopir.verify.heap import check_blocks
from tenfuse.loopir.verify.integers import bindings_of, evaluate

_Pair: TypeAlias = tuple[Buffer, Buffer]


def check_arena(
    program: LoopProgram, facts: Mapping[Stmt, StmtFacts], samples: Iterable[Mapping[Symbol, int]]
) -> None:
    """It checks nothing until memory has been planned. `samples` have values for the variables."""
    logged = [buffer for log in program.undo_logs for buffer in log]
    used = dict.fromkeys([*(b for each in facts.values() for b in each.buffers), *logged])
    is_planned = any(buffer.offset != 0 or buffer.alias_scope or buffer.block for buffer in used)
    if not is_planned and (program.shared_bytes, program.private_bytes) == (0, 0):
        return
    check_blocks(program, facts, used)
    planned = [buffer for buffer in used if buffer.is_temporary and not buffer.block]
    _check_symbols(program, planned)
    # Each pair that shares memory, with sizes at which it does.
    overlapping: dict[_Pair, Mapping[Symbol, int]] = {pair: {} for pair in _sharing_blocks(used)}
    for sizes in {tuple(each.values()): each for each in samples}.values():
        with at_sizes(sizes):
            overlapping |= dict.fromkeys(_overlapping(_places(program, planned, sizes)), sizes)
    swapped = [(stmt.first, stmt.second) for stmt in facts if isinstance(stmt, SwapBuffers)]
    if overlapping:
        _Liveness(facts, overlapping, swapped).check(program.body, logged)
    for a, b in [*overlapping, *swapped]:
        if a.alias_scope != b.alias_scope:
            raise Violation(a, "and", b, "share memory, but are in different alias scopes")


def _check_symbols(program: LoopProgram, planned: Sequence[Buffer]) -> None:
    known = set(program.variables)

    def require_known(*sizes: Size) -> None:
        for symbol in symbols_in(*sizes) - known:
            raise Violation(f"the symbol {symbol} has no value when the arena is laid out")

    require_known(*program.wide_sizes)
    for symbol, size in program.layout.items():
        require_known(size)
        known.add(symbol)
    require_known(program.shared_bytes, program.private_bytes, *(b.offset for b in planned))


def _places(
    program: LoopProgram, buffers: Sequence[Buffer], sizes: Mapping[Symbol, int]
) -> dict[Buffer, range]:
    """The bytes of each buffer that has any."""
    bindings = bindings_of(sizes)
    for symbol, formula in program.layout.items():
        bindings[symbol.key] = evaluate(formula, bindings)
    shared, private = (evaluate(n, bindings) for n in (program.shared_bytes, program.private_bytes))
    places = {}
    for buffer in buffers:
        start = evaluate(buffer.offset, bindings)
        if not (place := range(start, start + evaluate(buffer.nbytes, bindings))):
            continue
        size = private if buffer.space is Space.PRIVATE else shared
        if start < 0 or evaluate(buffer.span[0], bindings) < 0 or place.stop > size:
            raise Violation(buffer, f"does not lie within the {size} bytes of its arena")
        if start % buffer.dtype.itemsize:
            raise Violation(buffer, "is not aligned")
        places[buffer] = place
    return places


def _overlapping(places: Mapping[Buffer, range]) -> Iterator[_Pair]:
    unfinished: list[Buffer] = []
    for buffer in sorted(places, key=lambda buffer: places[buffer].start):
        unfinished = [other for other in unfinished if places[other].stop > places[buffer].start]
        yield from ((other, buffer) for other in unfinished if other.space is buffer.space)
        unfinished.append(buffer)


def _sharing_blocks(buffers: Iterable[Buffer]) -> Iterator[_Pair]:
    pairs = combinations([buffer for buffer in buffers if buffer.block], 2)
    return ((a, b) for a, b in pairs if a.block == b.block)


class _Liveness:
    def __init__(
        self,
        facts: Mapping[Stmt, StmtFacts],
        overlapping: Mapping[_Pair, Mapping[Symbol, int]],
        swapped: Sequence[_Pair],
    ) -> None:
        self._facts, self._overlapping = facts, overlapping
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
                pair = (buffer, other) if (buffer, other) in self._overlapping else (other, buffer)
                fault = "share a block" if buffer.block else "overlap in the arena"
                with at_sizes(self._overlapping[pair]):
                    raise Violation(buffer, "and", other, f"{fault} while both are live", at=[stmt])

    def _set(self, buffers: Sequence[Buffer]) -> int:
        return reduce(or_, (self._memory.get(buffer, 0) for buffer in buffers), 0)

    def _members(self, bits: int) -> Iterator[Buffer]:
        while bits:
            position = bits.bit_length() - 1
            bits ^= 1 << position
            yield self._buffers[position]
