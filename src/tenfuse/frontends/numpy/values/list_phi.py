"""The phis of lists whose lengths, or whose items by position, change in a loop or a branch.

Where paths meet, the items that differ become one `ListChunk`: buffers with a row for each. A
capture that fails after that is tried again with ordinary lists, and so with unrolling.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any

from tenfuse.decompositions.basics import cast
from tenfuse.decompositions.extents import bind, upper_bound
from tenfuse.frontends.numpy.values.columns import objects_in, packed, phi_of_items, row_types
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.fields_phi import FieldsPhi
from tenfuse.frontends.numpy.values.list_heap import HeapPart
from tenfuse.frontends.numpy.values.locations import DEAD, ContainerContents, Location
from tenfuse.frontends.numpy.values.phi import Leaf, MergeConflict, MergedObjects, Phi
from tenfuse.frontends.numpy.values.proxies import GrowingList, ListChunk, entries_of, length_of
from tenfuse.frontends.numpy.values.undo_log import Savepoint
from tenfuse.ir.dtypes import INT64
from tenfuse.ir.estimates import estimate, fits_int64
from tenfuse.ir.open_arrays import OPEN, is_modest
from tenfuse.ir.sizes import LARGEST_SIZE, Size, Symbol, interval, maximum, provably_le, symbols_in
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.number import FakeNumber, number


def _item_phi(entries: Sequence[Any], inner: set[Symbol]) -> Phi:
    phi = phi_of_items(entries)
    if inner & symbols_in(*(extent for type_ in row_types(phi) for extent in type_.shape)):
        raise MergeConflict("growing by arrays whose shapes differ")
    current_context().lists.has_chunks = True
    return phi


def are_itemised(lists: Sequence[list[Any]]) -> bool:
    """Whether each position can have a phi of its own."""
    has_chunks = any(isinstance(entry, ListChunk) for entries in lists for entry in entries)
    return not has_chunks and len(set(map(len, lists))) == 1


def _common_prefix(before: list[Any], values: Sequence[list[Any]]) -> list[Any]:
    """The entries that no path changes, short of a chunk that can take further items."""
    for position, entry in enumerate(before):
        is_kept = all(position < len(value) and value[position] is entry for value in values)
        if not is_kept or (isinstance(entry, ListChunk) and not entry.source):
            return before[:position]
    return before


def _held(entries: Sequence[Any], objects: Sequence[Any]) -> list[Any]:
    """The storages and records of which the chunks among `entries` have copies, and `objects`."""
    own = (x.storage if isinstance(x, FakeArray) else Location(x) for x in objects)
    return [*(x for entry in entries if isinstance(entry, ListChunk) for x in entry.held), *own]


def _predates(held: Any, savepoint: Savepoint) -> bool:
    """Whether a loop may append this very object on each of its trips."""
    if isinstance(held, Location):
        return id(held.holder) in savepoint.known
    return savepoint.predates(held)


@dataclass
class GrowingListPhi(Phi):
    """What a list holds: the `prefix` that it always had, and then one chunk.

    The chunk had `had` items before the region, and gains from `least` to `most` in it. If `added`
    is set, that is the exact gain. One that `shrinks` is counted as if it had none.
    """

    prefix: list[Any] = field(compare=False)
    kept: int  # The length of the prefix.
    item: Phi
    had: Size
    least: int
    most: Size
    rows_before: Size  # The rows of the buffers that the chunk had.
    is_private: bool
    shrinks: bool
    held: frozenset[Any] = field(compare=False)
    added: Size | None = None
    rows: Size | None = None  # The rows that a loop's buffers need for all of its trips.

    @staticmethod
    def of(
        location: Location, values: Sequence[Any], savepoint: Savepoint, inner: set[Symbol]
    ) -> Phi | None:
        """The phi of a container that holds chunks or changes its length, or else None."""
        context, before = current_context(), savepoint.before[location]
        is_list = isinstance(location, ContainerContents) and isinstance(
            location.holder, GrowingList
        )
        values = [value for value in values if value is not DEAD]
        if isinstance(location, ContainerContents) and not isinstance(location.holder, list):
            context.lists.note_keys(location.holder, values)
            return FieldsPhi.of(location.holder, values, savepoint, inner)
        if not (is_list and values and context.inputs.plan.lists_grow) or are_itemised(values):
            return None
        prefix = _common_prefix(before, values)
        if isinstance(location.holder, HeapPart):  # Each read would first test for the prefix.
            prefix = list(takewhile(lambda entry: isinstance(entry, ListChunk), prefix))
        tails, old = [value[len(prefix) :] for value in values], before[len(prefix) :]
        if not (entries := [entry for tail in tails for entry in tail]):
            return None
        try:
            phi, had = _item_phi(entries, inner), length_of(old)
        except MergeConflict:
            context.lists.hold_as_ragged(location.holder, entries)
            raise
        chunks = [entry for entry in entries if isinstance(entry, ListChunk)]
        objects = [[x for entry in tail for x in objects_in(entry)] for tail in tails]
        held = [_held(tail, own) for tail, own in zip(tails, objects)]
        gained = {x for each in held for x in each}.difference(_held(old, []))
        is_private = (
            all(len(set(each)) == len(each) for each in held)
            and all(context.lists.is_private(x) for own in objects for x in own)
            and (savepoint.is_branch or not any(_predates(x, savepoint) for x in gained))
        )
        context.lists.keep([x for own in objects for x in own])
        spans = [interval(length_of(tail) - had) for tail in tails]
        if shrinks := min(low for low, _ in spans) < 0:
            had, spans = 0, [interval(length_of(tail)) for tail in tails]
        rows = next((x.buffers[0].shape[0] for x in old if isinstance(x, ListChunk)), 1)
        return GrowingListPhi(
            prefix,
            len(prefix),
            phi,
            had,
            max(int(min(low for low, _ in spans)), 0),
            int(min(max(high for _, high in spans), LARGEST_SIZE)),
            OPEN if any(chunk.buffers[0].shape[0] == OPEN for chunk in chunks) else rows,
            is_private and all(chunk.is_private for chunk in chunks),
            shrinks,
            frozenset(x for each in held for x in each),
        )

    def repeated(
        self, growth: Size, trips: Size, done: Size, exact: bool, runs_out: bool
    ) -> GrowingListPhi:
        """The phi after `done` of at most `trips` trips, each of which adds `growth` items.

        `done` may be `exact`, and the loop `runs_out` if it makes all of its trips.
        """
        if self.shrinks or interval(growth)[0] < 0:
            free: Any = {"had": 0, "least": 0, "most": LARGEST_SIZE, "added": None}
            return replace(self, **free, rows_before=OPEN, rows=OPEN, shrinks=True)
        each = upper_bound(growth)
        total = self.had + maximum(trips, 0) * each
        is_steady = isinstance(growth, int) and fits_int64(total) and estimate(total) < OPEN
        most = done * each
        if not all(symbol.typical for symbol in symbols_in(most)) or estimate(most) >= OPEN:
            most = min(upper_bound(most), LARGEST_SIZE)
        added = done * growth if exact and is_steady else None
        rows = self._rows_for(total, is_exact=is_steady and (runs_out or growth == 0))
        return replace(self, least=0, most=most, rows=rows, added=added)

    def _rows_for(self, total: Size, is_exact: bool) -> Size:
        """The rows of buffers for up to `total` items. Those that serve already are not copied."""
        if self.rows_before == OPEN or provably_le(total, self.rows_before):
            return self.rows_before
        if is_exact:
            return maximum(total, 1)
        rows, types = upper_bound(total), row_types(self.item)
        return rows if all(is_modest(dtype, (rows, *shape)) for dtype, shape in types) else OPEN

    def flatten(self, value: Any, merged: MergedObjects) -> list[Leaf]:
        capacity = self._rows_for(self.had + self.most, False) if self.rows is None else self.rows
        chunk = packed([] if value is DEAD else value[self.kept :], self.item, capacity)
        return [*chunk.buffers, cast(number(chunk.count - self.had), INT64).value]

    def build(self, leaves: Iterator[Any], merged: MergedObjects) -> Any:
        buffers = tuple(next(leaves) for _ in row_types(self.item))
        counted = FakeNumber(next(leaves))
        added = bind(counted, self.least, self.most) if self.added is None else self.added
        chunk = ListChunk(self.item, buffers, self.had + added, self.is_private, held=self.held)
        return [*self.prefix, chunk]


@dataclass
class ListPhi(Phi):
    """A variable that holds one list or another. If all have one `length`, that is known."""

    item: Phi
    length: Size | None

    @staticmethod
    def of(lists: Sequence[Any], inner: set[Symbol]) -> ListPhi:
        contents = list(map(entries_of, lists))
        length, *others = set(map(length_of, contents))
        varies = others or inner & symbols_in(length)
        item = _item_phi([entry for entries in contents for entry in entries], inner)
        return ListPhi(item, None if varies else length)

    def flatten(self, value: Any, merged: MergedObjects) -> list[Leaf]:
        merged.containers.append(value)
        rows = OPEN if self.length is None else maximum(self.length, 1)
        chunk = packed([] if value is DEAD else entries_of(value), self.item, rows)
        return [*chunk.buffers, cast(number(chunk.count), INT64).value]

    def build(self, leaves: Iterator[Any], merged: MergedObjects) -> Any:
        buffers = tuple(next(leaves) for _ in row_types(self.item))
        counted = FakeNumber(next(leaves))
        count = bind(counted, 0, LARGEST_SIZE) if self.length is None else self.length
        merged.containers.append(GrowingList([ListChunk(self.item, buffers, count, False)]))
        return merged.containers[-1]


@dataclass
class CollectionPhi(Phi):
    """A variable that holds one dict, set or deque or another, with a phi for each of its parts."""

    like: Any = field(compare=False)
    parts: list[Phi]

    def flatten(self, value: Any, merged: MergedObjects) -> list[Leaf]:
        lists = [DEAD] * len(self.parts) if value is DEAD else value.parts
        return [x for phi, items in zip(self.parts, lists) for x in phi.flatten(items, merged)]

    def build(self, leaves: Iterator[Any], merged: MergedObjects) -> Any:
        return self.like.joined([phi.build(leaves, merged) for phi in self.parts])
