"""Checks that stores stay inside their buffers, and so do the loads that have no masks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tenfuse.ir.sizes import Size, interval
from tenfuse.loopir.buffers import Space
from tenfuse.loopir.expressions import Load, Position
from tenfuse.loopir.statements import Nest, OpaqueCall, Save, Stmt
from tenfuse.loopir.verify.faults import Violation
from tenfuse.loopir.verify.footprints import extremes
from tenfuse.loopir.verify.integers import Bindings, evaluate
from tenfuse.loopir.verify.layouts import extents_of
from tenfuse.loopir.verify.references import Reference, reference_to


class Bound(NamedTuple):
    """`size` must lie from `low` to `high`: an index along `axis`, or else an address."""

    reference: Reference
    size: Size
    low: Size
    high: Size
    axis: int | None = None


def unproved_bounds(stmt: Stmt, references: Sequence[Reference]) -> list[Bound]:
    """The bounds that the ranges of symbols do not already prove."""
    unmasked = [each for each in references if each.writes or isinstance(stmt, OpaqueCall)]
    if isinstance(stmt, Nest) and stmt.in_bounds:
        loads = (scalar for scalar in stmt.scalars if isinstance(scalar, Load))
        unmasked += [reference_to(load.buffer, load.index, stmt.extents) for load in loads]
    if isinstance(stmt, Save) and isinstance(stmt.address, Position) and not stmt.address.operands:
        unmasked.append(Reference(stmt.log.argument, stmt.address.sizes[0], ()))
    return [
        bound
        for reference in unmasked
        if not reference.from_data
        for bound in _bounds(reference)
        if min(interval(bound.size - bound.low)[0], interval(bound.high - bound.size)[0]) < 0
    ]


def _bounds(reference: Reference) -> Iterator[Bound]:
    buffer = reference.buffer
    # Packing into private memory may run one index on through the following rows.
    if reference.index is None or buffer.space is Space.PRIVATE or not reference.writes:
        yield Bound(reference, reference.address, *buffer.span)
    else:
        for axis, (position, length) in enumerate(zip(reference.index, extents_of(buffer))):
            yield Bound(reference, position, 0, length - 1, axis)


def check_bounds(stmt: Stmt, bounds: Sequence[Bound], bindings: Bindings) -> None:
    for reference, size, low, high, axis in bounds:
        for value in extremes(size, reference, bindings) or ():
            if not evaluate(low, bindings) <= value <= evaluate(high, bindings):
                access = "a store to" if reference.writes else "an unmasked load from"
                place = f"address {value}" if axis is None else f"index {value} of axis {axis}"
                raise Violation(
                    access, reference.buffer, f"is out of bounds, at {place}", at=[stmt]
                )
