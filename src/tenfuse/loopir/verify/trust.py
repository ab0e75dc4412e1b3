"""Finds what only the graph's own tests keep safe, such as `x[i + 3]` after a check of `i`.

A run that cannot tell how such a test ends may go where no real run does, so a fault that it then
finds in one of these symbols or buffers proves nothing.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from tenfuse.ir.sizes import Size, Symbol, provably_le
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.dependence import ends
from tenfuse.loopir.statements import Assert, For, If, Let, OpaqueCall, Stmt
from tenfuse.loopir.verify.facts import StmtFacts
from tenfuse.loopir.verify.layouts import extents_of
from tenfuse.loopir.verify.references import Reference


def trusted_names(lowered: Mapping[Stmt, StmtFacts]) -> set[Symbol | Buffer]:
    names: set[Symbol | Buffer] = {stmt.symbol for stmt in lowered if isinstance(stmt, Let)}
    names.update(stmt.counter for stmt in lowered if isinstance(stmt, For))
    if not any(isinstance(stmt, Assert | If | For) for stmt in lowered):
        return names
    by_buffer: defaultdict[Buffer, list[Reference]] = defaultdict(list)
    for facts in lowered.values():
        for reference in facts.references:
            if isinstance(facts.stmt, OpaqueCall):
                names.add(reference.buffer)
            elif reference.index and (reference.writes or not reference.guards):
                by_buffer[reference.buffer].append(reference)
    return names.union(b for b, references in by_buffer.items() if not _is_safe(b, references))


def _is_safe(buffer: Buffer, references: list[Reference]) -> bool:
    """Whether ranges alone keep stores inside the buffer, and loads inside what is stored."""
    for axis, length in enumerate(extents_of(buffer)):
        positions = {(each.index[axis], each.writes) for each in references if each.index}
        if not all(provably_le(0, at) and provably_le(at, length - 1) for at, _ in positions):
            return False
        stored: set[Size] = {(ends(at) or (at, at))[1] for at, writes in positions if writes}
        is_filled = not buffer.is_temporary or all(isinstance(last, int) for last in stored)
        is_stored = (any(provably_le(at, last) for last in stored) for at, _ in positions)
        if not (is_filled or all(is_stored)):
            return False
    return True
