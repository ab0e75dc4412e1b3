"""Checks that the tasks of a parallel loop together write all that the nests they tile did."""

from __future__ import annotations

from collections.abc import Container, Mapping
from contextlib import suppress

from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.statements import ParallelFor, Stmt
from tenfuse.loopir.verify.facts import StmtFacts
from tenfuse.loopir.verify.faults import Violation
from tenfuse.loopir.verify.fingerprints import Unknown, unrolled
from tenfuse.loopir.verify.footprints import cover_of
from tenfuse.loopir.verify.integers import Bindings, evaluate
from tenfuse.loopir.verify.layouts import element_at
from tenfuse.loopir.verify.references import stores_of
from tenfuse.loopir.verify.regions import Piece, Region
from tenfuse.loopir.verify.shadow import Shadow

_MOST_TASKS = 4096  # That are searched for the one that writes an element.


def check_coverage(
    loop: ParallelFor,
    lasting: Container[Buffer],
    shadow: Shadow,
    facts: Mapping[Stmt, StmtFacts],
    bindings: Bindings,
) -> None:
    """`shadow` has what a run of the loop wrote. If it skipped tasks, only the ends are checked."""
    tasks = range(evaluate(loop.count, bindings))

    def is_written(buffer: Buffer, address: int, order: range) -> bool:
        wanted = Region(Piece(address, 1))
        with suppress(Unknown):
            for task in order[:_MOST_TASKS]:
                own = bindings | {loop.begin.key: task, loop.end.key: task + 1}
                for nest, inner in unrolled(loop.body, own):
                    stores = (r for r in facts[nest].references if r.writes and r.buffer is buffer)
                    covers = (cover_of(store, inner) for store in stores)
                    if any(not cover.is_exact or cover.region & wanted for cover in covers):
                        return True
            return bool(order[_MOST_TASKS:])
        return True

    for nest in loop.nests:
        for store in stores_of(nest):
            buffer, region = store.buffer, cover_of(store, bindings).region
            if not (region and buffer in lasting and buffer in shadow.written):
                continue
            if shadow.is_whole(buffer):
                ends = (region.lowest, tasks), (region.highest, tasks[::-1])
                missing = [at for at, order in ends if not is_written(buffer, at, order)]
            else:
                gap = shadow.unwritten(buffer, region, bindings)
                missing = [gap.lowest] if gap else []
            for address in missing:
                element = element_at(buffer, address, bindings)
                raise Violation("no task writes", element, buffer, at=[nest])
