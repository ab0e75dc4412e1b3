"""Checks that each buffer whose size is found during the run is given memory before it is used."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.statements import Allocate, LoopProgram, Stmt, SwapBuffers, blocks_of
from tenfuse.loopir.verify.facts import StmtFacts
from tenfuse.loopir.verify.faults import Violation


def check_allocations(program: LoopProgram, facts: Mapping[Stmt, StmtFacts]) -> None:
    """A buffer with no `Allocate` passes, as all do until `allocate_buffers` has run.

    One that grows may be read while it holds nothing, so only its stores' bounds are checked.
    """

    def visit(block: Sequence[Stmt], pending: frozenset[Buffer]) -> frozenset[Buffer]:
        for stmt in block if pending else ():
            if isinstance(stmt, Allocate):
                pending -= {stmt.buffer}
            for buffer in pending.intersection(facts[stmt].buffers):
                raise Violation(buffer, "is used before it is allocated", at=[stmt])
            for inner in blocks_of(stmt):
                visit(inner, pending)
        return pending

    sized_once = frozenset(buffer for buffer in _allocated(facts) if not buffer.capacity)
    for buffer in visit(program.body, sized_once).intersection(program.outputs):
        raise Violation(buffer, "is not allocated in every run")


def check_blocks(program: LoopProgram, stmts: Iterable[Stmt], used: Iterable[Buffer]) -> None:
    """For a program whose memory has been planned."""
    allocated, known = _allocated(stmts), program.variables
    for buffer in (*used, *program.outputs):
        if not (buffer in allocated or buffer.symbols <= known):
            raise Violation(buffer, "has a size from data, but is never allocated")
        if bool(buffer.block) != (buffer in allocated and buffer.is_temporary):
            raise Violation(buffer, "has a block by mistake" if buffer.block else "has no block")
    for stmt in stmts:
        if isinstance(stmt, SwapBuffers) and bool(stmt.first.block) != bool(stmt.second.block):
            raise Violation("a block is swapped with memory that is not the heap's", at=[stmt])


def _allocated(stmts: Iterable[Stmt]) -> set[Buffer]:
    return {stmt.buffer for stmt in stmts if isinstance(stmt, Allocate)}
