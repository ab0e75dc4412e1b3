"""Lists that are themselves data: the items of a list that is held as data, or of a dict.

All such lists from one group of sites lie in one pool of items. The program holds only the number
of a row that says where, so two names for one list need no further care.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from tenfuse.decompositions.basics import check, full, iota
from tenfuse.decompositions.extents import bind, static_size
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.values import segments
from tenfuse.frontends.numpy.values.columns import HeapListPhi, chunk_of, number_phi
from tenfuse.frontends.numpy.values.containers import ContainerSpec
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.guards import ValueSource
from tenfuse.frontends.numpy.values.locations import Location, contents_differ
from tenfuse.frontends.numpy.values.phi import ContainerPhi
from tenfuse.frontends.numpy.values.proxies import GrowingList, HeapList, ListChunk, length_of
from tenfuse.frontends.numpy.values.undo_log import Savepoint
from tenfuse.ir.indexing import index_of
from tenfuse.ir.sizes import LARGEST_SIZE, Size
from tenfuse.tracing.number import number

ROW = ContainerPhi(ContainerSpec(tuple, 3), [number_phi(int)] * 3)
_RESIZED = "a list changes its length in a loop over it"


def as_size(count: Any) -> Size:
    """An int that is known to be a length or a position."""
    size = static_size(count)
    return bind(count, 0, LARGEST_SIZE) if size is None else size


def numbers(start: Size, count: Size, step: Size = 1) -> Any:
    """An array of `count` ints."""
    return iota((count,), start + step * index_of((count,))[0])


class HeapPart(GrowingList):
    """A heap's rows or its pool, whose items are nearly always found by run-time positions."""

    _stands_for = list


class Heap:
    """`rows` has each list's start in `pool`, its length and its capacity."""

    def __init__(
        self,
        sites: frozenset[Hashable],
        rows: Sequence[Any] = (),
        pool: Sequence[Any] = (),
        source: ValueSource | None = None,
    ) -> None:
        self.sites, self.rows, self.pool = sites, HeapPart(rows), HeapPart(pool)
        self.source = source  # A real list of the lists that the first rows stand for.
        self._original = [*rows, *pool]
        self.lengths: set[Size | None] = {None} if source else set()  # Those seen so far.
        # The lists that loops run over, each with the savepoint of the loop's body.
        self._watched: list[tuple[HeapList, Savepoint | None]] = []
        for items in (self.rows, self.pool):
            current_context().undo_log.discover_list(items)

    @property
    def has_changed(self) -> bool:
        return contents_differ(self.rows.entries + self.pool.entries, self._original)

    @property
    def length(self) -> int | None:
        """A guess at the length of every list, which a run must check."""
        length, *others = self.lengths or [None]
        return length if isinstance(length, int) and not others else None

    def fixed_length(self, items: HeapList) -> int | Size:
        if isinstance(count := items.extent, int) or self.length is None:
            return count
        check(
            number(count) == self.length, UnsupportedError, "lists of several lengths are unpacked"
        )
        return self.length

    def watch(self, items: HeapList, count: Size) -> None:
        """Notes a trip of a loop over `items`, which must still have `count` of them."""
        check(items.length == number(count), UnsupportedError, _RESIZED)
        self._watched.append((items, next(reversed(current_context().undo_log.savepoints), None)))

    def allocate(self, entries: Sequence[Any]) -> HeapList:
        made, count = HeapList(self, self.rows.length), length_of(list(entries))
        self.lengths.add(count)
        self.rows.append((self.pool.length, number(count), number(count)))
        list.extend(self.pool, entries)
        return made

    def allocate_rows(self, items: ListChunk, count: Size, length: Size) -> ListChunk:
        """A chunk of `count` new lists, which take `length` of the `items` each."""
        made = chunk_of(HeapListPhi(self), [numbers(self.rows.extent, count)])
        starts, lengths = numbers(self.pool.extent, count, length), full((count,), number(length))
        self.lengths.add(length)
        self.rows.append(chunk_of(ROW, [starts, lengths, lengths]))
        self.pool.append(items)
        return made

    def _resize(self, items: HeapList) -> None:
        self.lengths.add(None)
        for watched, savepoint in self._watched:
            if savepoint is None or savepoint in current_context().undo_log.savepoints:
                check(watched.row != items.row, UnsupportedError, _RESIZED)

    def describe(self, items: HeapList) -> list[Size]:
        """The start, the length and the capacity."""
        rows, at = self.rows.entries, as_size(items.row)
        key = "row", at, tuple(map(Location, rows))
        return current_context().once(key, lambda: list(map(as_size, segments.read(rows, at))))

    def _move(self, items: HeapList, *description: Size) -> None:
        segments.write(self.rows, as_size(items.row), tuple(map(number, description)))

    def entries(self, items: HeapList) -> list[Any]:
        start, count, _ = self.describe(items)
        return segments.section(self.pool.entries, start, start + count)

    def replace(self, items: HeapList, entries: list[Any]) -> None:
        """Gives a list other entries, in its old place if they fit there."""
        (start, old, capacity), count = self.describe(items), length_of(entries)
        if count != old:
            self._resize(items)

        def in_place() -> None:
            segments.overwrite(self.pool, start, entries)
            self._move(items, start, count, capacity)

        def at_the_end() -> None:
            self._move(items, self.pool.extent, count, 2 * count)
            list.extend(self.pool, entries * 2)  # The second copy only makes room.

        current_context().evaluator.choose(number(count) <= number(capacity), in_place, at_the_end)

    def append(self, items: HeapList, item: Any) -> None:
        start, count, capacity = self.describe(items)
        self._resize(items)

        def enlarged() -> tuple[Any, Any]:
            end, entries = self.pool.length, [*self.entries(items), item]
            list.extend(self.pool, entries * 2)
            return end, number(2 * count + 2)

        is_full = not self.pool.entries or number(count) == number(capacity)
        place = current_context().evaluator.choose(
            is_full, enlarged, lambda: (number(start), number(capacity))
        )
        new_start, new_capacity = map(as_size, place)
        segments.write(self.pool, new_start + count, item)
        self._move(items, new_start, count + 1, new_capacity)

    def drop_last(self, items: HeapList) -> None:
        start, count, capacity = self.describe(items)
        self._resize(items)
        self._move(items, start, count - 1, capacity)


def realised_heap(rows: list[tuple[int, int, int]], pool: list[Any], real: list[Any]) -> list[Any]:
    """A heap's real lists, by their rows. The first ones are `real`."""
    return [*real, *(pool[start : start + count] for start, count, _ in rows[len(real) :])]


def store_heap(rows: list[tuple[int, int, int]], pool: list[Any], real: list[Any]) -> None:
    for items, (start, count, _) in zip(real, rows):
        items[:] = pool[start : start + count]
