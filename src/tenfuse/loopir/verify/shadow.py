"""Shadow memory: which elements have been written, so that no other is read."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.verify.integers import Bindings, Cells, evaluate
from tenfuse.loopir.verify.races import Touch
from tenfuse.loopir.verify.regions import NOWHERE, Piece, Region


@dataclass
class Shadow:
    """`written` has None for a buffer that counts as written all over.

    `capacities` are the elements that each buffer which grows has been given.
    """

    written: dict[Buffer, Region | None] = field(default_factory=dict)
    cells: Cells = field(default_factory=dict)
    capacities: dict[Buffer, int] = field(default_factory=dict)

    def copy(self) -> Shadow:
        return Shadow(dict(self.written), dict(self.cells), dict(self.capacities))

    def write(self, buffer: Buffer, region: Region | None) -> None:
        before = self.written.get(buffer, NOWHERE)
        if region is None or before is None or buffer.may_hold_garbage:
            self.written[buffer] = None
        else:
            self.written[buffer] = before | region
        self.cells.pop(buffer, None)

    def assume_written(self, buffers: Iterable[Buffer]) -> None:
        for buffer in buffers:
            self.write(buffer, None)

    def grow(self, buffer: Buffer, elements: int) -> None:
        self.capacities[buffer] = max(self.capacities[buffer], elements)

    def with_capacities(self, bindings: Bindings) -> Bindings:
        held = {b.capacity.key: elements for b, elements in self.capacities.items() if b.capacity}
        return bindings | held if held else bindings

    def swap(self, a: Buffer, b: Buffer) -> None:
        self.written[a], self.written[b] = (self.written.get(each, NOWHERE) for each in (b, a))
        self.cells.pop(a, None)
        self.cells.pop(b, None)
        if a.capacity:
            self.capacities[a], self.capacities[b] = self.capacities[b], self.capacities[a]

    def met_with(self, other: Shadow) -> Shadow:
        """What is true after either arm of a branch."""
        written = other.written | self.written
        for buffer in written:
            ours, theirs = (each.written.get(buffer, NOWHERE) for each in (self, other))
            if ours is not theirs and theirs is not None:
                written[buffer] = theirs if ours is None else ours & theirs
            else:
                written[buffer] = ours
        cells = {b: value for b, value in self.cells.items() if other.cells.get(b) == value}
        # Data may say which arm ran, so a store that suits either shows no fault.
        capacities = {b: max(n, other.capacities[b]) for b, n in self.capacities.items()}
        return Shadow(written, cells, capacities)

    def is_whole(self, buffer: Buffer) -> bool:
        return self.written.get(buffer, NOWHERE) is None

    def lacking(self, read: Touch, bindings: Bindings) -> Touch | None:
        """The part of `read` that finds no value. Data is trusted to pick a written element."""
        buffer = read.reference.buffer
        if read.reference.from_data and buffer in self.written:
            return None
        missing = self.unwritten(buffer, read.region, bindings)
        return read._replace(region=missing) if missing else None

    def unwritten(self, buffer: Buffer, region: Region, bindings: Bindings) -> Region:
        """The part of `region` that lies inside `buffer`, and has no value."""
        written = self.written.get(buffer, NOWHERE)
        if written is None or not (missing := region - written):
            return NOWHERE
        low, high = (evaluate(end, bindings) for end in buffer.span)
        inside = []
        for start, bits in missing.pieces:
            if start < low:
                start, bits = low, bits >> low - start
            if bits.bit_length() > high + 1 - start:
                bits &= (1 << max(high + 1 - start, 0)) - 1
            inside += [Piece(start, bits)] if bits else []
        return Region(*inside)
