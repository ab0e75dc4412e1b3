"""Sends a loop's tapes straight to main memory, if they are too large for the cache.

A plain store would first read each line, which takes most of the time of a cheap time step. Only
whole, aligned vectors can go past the cache, so each row of a tape is laid out as its nest's is.

    tape: [n, 46, 46]                           tape: [n, 46, 48]
    for t:                                      for t:
      map i < 48, j < 48:               =>        map i < 48, j < 48:
        tape[t, i - 1, j - 1] = x if ...            tape[t, i - 1, j] = x if ..., streamed
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tenfuse.cost_model.cpu import CpuCostModel
from tenfuse.ir.indexing import Index, index_of
from tenfuse.ir.sizes import symbols_in
from tenfuse.loopir.buffers import Buffer, Space
from tenfuse.loopir.dependence import rewrite_runs
from tenfuse.loopir.expressions import Scalar, load
from tenfuse.loopir.statements import (
    For,
    Kind,
    LoopProgram,
    Nest,
    Stmt,
    Store,
    blocks_of,
    loaded_buffers,
    users_of,
    walk,
)


class _Move(NamedTuple):
    """A tape's elements come to lie in these `columns` of another `buffer`."""

    buffer: Buffer
    columns: range

    def place(self, index: Index) -> tuple[Buffer, Index]:
        return self.buffer, (*index[:-1], index[-1] + self.columns.start)


def stream_tapes(program: LoopProgram, costs: CpuCostModel) -> None:
    moves: dict[Buffer, _Move] = {}
    for loop in _outermost_loops(program.body):
        tapes = list(_tapes_of(loop, program, costs))
        if sum(tape.usual_bytes for tape, *_ in tapes) < costs.caches.min_streamed_bytes:
            continue
        for tape, used, length in tapes:
            padded, line = replace(tape), costs.cpu.line_bytes // tape.dtype.itemsize
            padded.resize((*tape.shape[:-1], length + -length % line))
            moves.setdefault(tape, _Move(padded, used))
    if moves:
        rewrite_runs(program.body, lambda run: [_moved(nest, moves) for nest in run])


def _outermost_loops(stmts: Sequence[Stmt]) -> Iterator[For]:
    for stmt in stmts:
        if isinstance(stmt, For):
            yield stmt
        else:
            for block in blocks_of(stmt):
                yield from _outermost_loops(block)


def _tapes_of(
    loop: For, program: LoopProgram, costs: CpuCostModel
) -> Iterator[tuple[Buffer, range, int]]:
    """What one store in `loop` fills for later, with the columns and the length of that nest."""
    stores = [(s, n) for n in walk(loop.body) if isinstance(n, Nest) for s in n.stores]
    large = [(s, n) for s, n in stores if _is_a_row_for_each_trip(s, n, loop, costs)]
    if not large:
        return
    users, loaded = users_of(program.body), loaded_buffers(loop.body)
    for store, nest in large:
        tape, start = store.buffer, nest.axes[-1].expr - store.index[-1]
        width, length = tape.shape[-1], nest.extents[-1]
        if not (isinstance(start, int) and isinstance(width, int) and isinstance(length, int)):
            continue
        is_plain = all(isinstance(user, Nest) and not user.prefetch for user in users[tape])
        is_alone = sum(other.buffer is tape for other, _ in stores) == 1
        if is_plain and is_alone and tape not in loaded and 0 <= start <= length - width:
            yield tape, range(start, start + width), length


def _is_a_row_for_each_trip(store: Store, nest: Nest, loop: For, costs: CpuCostModel) -> bool:
    tape = store.buffer
    if not (nest.kind is Kind.MAP and nest.extents and len(tape.shape) > 1):
        return False
    width = tape.shape[-1]
    is_wide = isinstance(width, int) and width * tape.dtype.itemsize >= costs.caches.min_tape_row
    is_movable = tape.space is Space.SHARED and tape.is_packed and not tape.capacity
    return is_wide and is_movable and loop.counter in symbols_in(store.index[0])


def _moved(nest: Nest, moves: Mapping[Buffer, _Move]) -> Nest:
    if moves.keys().isdisjoint(nest.accesses_to):
        return nest

    def fetch(buffer: Buffer, index: Index) -> Scalar:
        return load(*moves[buffer].place(index)) if buffer in moves else load(buffer, index)

    def moved(store: Store) -> Store:
        if not (move := moves.get(store.buffer)):
            return store
        buffer, index = move.place(store.index)
        return store._replace(buffer=buffer, index=index, streamed=move.columns)

    nest = nest.over(nest.extents, index_of(nest.extents), fetch=fetch)
    return replace(nest, stores=tuple(map(moved, nest.stores)))
