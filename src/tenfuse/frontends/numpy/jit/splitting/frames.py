"""One call of a driver: its variables, and the statement that it seeks."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterator
from time import perf_counter
from types import BuiltinFunctionType, CellType, FunctionType
from typing import Any

from tenfuse.frontends.numpy.jit.splitting import cursors
from tenfuse.frontends.numpy.jit.splitting.driver import FIRST, PLAIN, STOP, Jump
from tenfuse.frontends.numpy.jit.splitting.extraction import Exit
from tenfuse.frontends.numpy.jit.splitting.normalising import NEXT
from tenfuse.frontends.numpy.jit.splitting.outline import Statement
from tenfuse.frontends.numpy.jit.splitting.regions import Refused, Region
from tenfuse.frontends.numpy.jit.splitting.sequences import Indexed
from tenfuse.frontends.numpy.jit.splitting.splits import Split

_UNSEEN: Any = object()
_SAMPLED_ENTRIES = 32  # A loop's region is judged by the trips that it makes in so many entries.
# For a progress bar, or a handler of Ctrl-C, a loop runs in shares that grow to about this long.
_SHARE_SECONDS = 0.025


class Frame:
    forever = itertools.repeat(None)  # The items of a `while` loop.
    combined = staticmethod(cursors.combined)

    def __init__(self, split: Split, variables: FunctionType) -> None:
        self.split = split
        self.cells: dict[str, CellType] = dict(
            zip(variables.__code__.co_freevars, variables.__closure__ or ())
        )
        self.target, self._jump = 0, Jump.NONE  # No exit leads to the first statement.
        self._plain = self.cells[PLAIN]
        self._plain.cell_contents = split.plain
        self._functions: dict[Region, FunctionType] = {}
        split.count_call()

    def at(self, number: int) -> bool:
        """Whether Python is to run this statement, or to enter it in search of the target.

        The driver has found that no target lies past it.
        """
        split = self.split
        if self.target > number:
            return True
        if self.target:  # It has been reached, or an interrupt has made the driver pass it.
            self._arrive()
            if split.plain[number]:
                return True
        while True:
            if (region := split.regions.get((number, False), _UNSEEN)) is _UNSEEN:
                region = split.region_at(split.statements[number], False)
            if region is None:
                split.visit(number)
                return True
            if self._run(region):
                return self.target < split.statements[number].end

    def end(self, number: int) -> Jump:
        """The jump to make at the end of a block, which is the statement `number`."""
        if self.target != number:
            return Jump.NONE
        self._arrive()
        return self._jump

    def callee(self, number: int, function: Any) -> Any:
        if type(function) is BuiltinFunctionType:
            return function
        return self.split.program.routed(function, self.split.helpers[number])

    @staticmethod
    def visible(variables: dict[str, Any]) -> dict[str, Any]:
        return {name: x for name, x in variables.items() if not name.startswith("_tenfuse_")}

    def _arrive(self) -> None:
        self.target, self._plain.cell_contents = 0, self.split.plain

    def _run(self, region: Region) -> Exit | None:
        """Runs the region and starts to seek its exit. None if it must be drawn again."""
        split = self.split
        if not (function := self._functions.get(region)):
            function = self._functions[region] = region.function(self.cells)
        try:
            exit_ = region.run(function, self.cells)
        except Refused as refused:
            split.learn(region, refused)
            return None
        finally:
            if region.deoptimisation or region.declined:
                split.review(region)
        if exit_.target:
            self.target, self._jump = exit_.target, exit_.jump
            self._plain.cell_contents = split.never
        return exit_

    # Loops

    def trips(self, number: int, items: Any) -> Any:
        """What the driver's loop runs over. It gets an item for each trip that needs Python."""
        loop, cells = self.split.statements[number], self.cells
        is_while = loop.is_while
        if self.target and is_while:
            return self.resumed(loop, None, (), -1)
        if self.target:  # A region has begun the loop.
            items, trip = (cells[x].cell_contents for x in (loop.items_name, loop.trip_name))
            return self.resumed(loop, items, (), trip)
        cursor = None if is_while else cursors.cursor_of(items)
        if not (is_while or cursor):
            self.split.step(loop)
        if not self._loop_region(loop):
            return items
        if cursor:
            return self.resumed(loop, cursor.items, cursor.bars, -1)
        return self.resumed(loop, None, (), -1)

    def _loop_region(self, loop: Statement) -> Region | None:
        region = self.split.regions.get((loop.number, True), _UNSEEN)
        return self.split.region_at(loop, True) if region is _UNSEEN else region

    def resumed(
        self, loop: Statement, items: Indexed | None, bars: tuple[Any, ...], trip: int
    ) -> Iterator[Any]:
        """`trip` is the one that is under way, or else the last that was made."""
        cells, entries, judged, share = self.cells, 0, trip, 1
        length, shown = items.length if items else sys.maxsize, trip + 1
        in_shares = bool(bars) or loop.outlives_interrupts
        try:
            while True:
                if self.target:
                    yield cells[NEXT].cell_contents if cells[NEXT] != CellType() else None
                for bar in bars:
                    bar.update(trip + 1 - shown)
                shown = trip + 1
                if shown >= length:
                    return
                if not (region := self._loop_region(loop)):
                    trip += 1
                    yield items.item(trip) if items else None
                    continue
                if in_shares:
                    region.expect_to_vary(STOP)
                stop = min(shown + share, length) if in_shares else length
                cells[FIRST].cell_contents, cells[STOP].cell_contents = shown, stop
                cells[loop.items_name].cell_contents = items
                started = perf_counter()
                if not (exit_ := self._run(region)):
                    continue
                trip = cells[loop.trip_name].cell_contents if exit_.target else stop - 1
                if trip == stop - 1 and perf_counter() - started < _SHARE_SECONDS:
                    share *= 4
                if exit_.target and not exit_.jump and (entries := entries + 1) == _SAMPLED_ENTRIES:
                    if region.saving * (trip - judged) < region.crossing * entries:
                        self.split.step(loop)
                    entries, judged = 0, trip
        finally:
            for bar in bars:
                bar.close()
