"""What one capture knows about the containers that it holds as data.

Most lists become data where the need arises. A dict, or a list inside another, must be so from the
moment that it is made. The capture then stops, and starts again with a plan that names its *site*:
the path of a real container, or the expression that makes one.
"""

from __future__ import annotations

import gc
import sys
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import islice
from types import FrameType
from typing import Any
from weakref import WeakSet

from tenfuse.errors import FinalRefusal, UnsupportedError
from tenfuse.frontends.numpy.syntax.nodes import HOOKS
from tenfuse.frontends.numpy.values import list_methods, list_outputs, list_prelude
from tenfuse.frontends.numpy.values.columns import (
    HeapListPhi,
    StackedListPhi,
    holds,
    is_record_phi,
    parts_of,
    phi_of_items,
)
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.guards import ValueSource
from tenfuse.frontends.numpy.values.hash_table import is_hashed
from tenfuse.frontends.numpy.values.list_heap import Heap
from tenfuse.frontends.numpy.values.list_phi import (
    CollectionPhi,
    GrowingListPhi,
    ListPhi,
    are_itemised,
)
from tenfuse.frontends.numpy.values.locations import ContainerContents, Location
from tenfuse.frontends.numpy.values.phi import (
    ArrayPhi,
    ContainerPhi,
    InvariantPhi,
    MergeConflict,
    Phi,
)
from tenfuse.frontends.numpy.values.plan import CapturePlan
from tenfuse.frontends.numpy.values.pooled import PooledList, PoolStorage, row_of
from tenfuse.frontends.numpy.values.proxies import (
    GrowingList,
    HeapList,
    ListChunk,
    ListProxy,
    entries_of,
    type_of,
)
from tenfuse.frontends.numpy.values.ragged import RaggedList, are_ragged
from tenfuse.frontends.numpy.values.tables import Table
from tenfuse.frontends.numpy.values.undo_log import Savepoint
from tenfuse.ir.graph import ArrayType
from tenfuse.ir.sizes import Size, Symbol
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.storage import Storage

_MOST_SITES = 64
_MOST_COLLECTIONS = 3  # Of garbage, each of which takes a twentieth of a second or so.
_EMPTIED = InvariantPhi([])


class _Recapture(FinalRefusal):
    """Ends an attempt whose plan should hold more containers as data."""


class Worklist(GrowingList):
    """A list over which a `for` asks for the length on each trip, as Python's does."""

    _stands_for = list

    def run_loop(self, statement: Any) -> None:
        statement.run_for(current_context().evaluator.call(list_prelude.live_items, self))


def _refuse_joined_records(phis: dict[Location, Phi]) -> None:
    """A record that a variable keeps past a join would not be known for a chunk's any more."""
    parts = [part for phi in phis.values() for part in parts_of(phi)]
    lists = (part for part in parts if isinstance(part, GrowingListPhi | ListPhi))
    inside = {id(part): part for phi in lists for part in parts_of(phi) if is_record_phi(part)}
    layouts = [part.layout for part in inside.values() if isinstance(part, ContainerPhi)]
    for part in parts:
        if isinstance(part, ContainerPhi) and id(part) not in inside and part.layout in layouts:
            raise MergeConflict("a dict or object is both in a list that grows and in a variable")


class Lists:
    methods = list_methods.METHODS

    def __init__(self) -> None:
        self.has_chunks = False  # Whether a failure may come of holding something as data.
        self.heaps: dict[frozenset[Hashable], Heap] = {}
        # What has been copied out of chunks: the storages of arrays, and the ids of records.
        self.copies: set[Storage | int] = set()
        self.records: dict[int, Any] = {}  # The dicts and objects that are a chunk's, by id.
        # For the id of each array that was read from a list: itself, the entries and the position.
        self.reads: dict[int, tuple[FakeArray, list[Any], Size]] = {}
        self._read_from: dict[Storage, Hashable] = {}  # The site that would pool such an array.
        self.stacked_inputs: list[ValueSource] = []  # The real lists whose arrays are copied in.
        self.chunks: WeakSet[ListChunk] = WeakSet()
        self._collections = 0
        self._wider: CapturePlan | None = None
        self._sites: dict[int, tuple[Hashable, Any]] = {}  # By the id of the container.
        self._positions: dict[tuple[int, int], Hashable] = {}
        self._stacked: set[Hashable] = set()

    # Sites

    def here(self) -> Hashable:
        """The expression that the program is evaluating."""
        frame: FrameType | None = sys._getframe()
        while frame and HOOKS not in frame.f_globals:
            frame = frame.f_back
        if frame is None:
            return None
        code, key = frame.f_code, (id(frame.f_code), frame.f_lasti)
        if key not in self._positions:
            position = next(islice(code.co_positions(), frame.f_lasti // 2, None))
            self._positions[key] = code.co_filename, position
        return self._positions[key]

    def group_of(self, site: Hashable) -> frozenset[Hashable] | None:
        """The group of `site`, if the plan holds its containers as data."""
        plan = current_context().inputs.plan
        groups = plan.as_data if plan.lists_grow else ()
        found = next((group for group in groups if site in group), None)
        self.has_chunks |= found is not None
        return found

    def made_here(self, container: Any) -> Any:
        if isinstance(container, GrowingList):
            container.site = self.here()
        else:
            self._sites[id(container)] = self.here(), container
        return container

    def site_of(self, container: Any) -> Hashable:
        context = current_context()
        if source := context.sources.source_of(container):
            return None if context.inputs.plan.frozen else source.path
        if isinstance(container, GrowingList):
            return container.site
        return self._sites.get(id(container), (None,))[0]

    def hold_as_data(self, *sites: Hashable) -> None:
        """Starts the capture again with these sites in one group, unless that cannot help."""
        plan = current_context().inputs.plan
        met = {group for group in plan.as_data if not group.isdisjoint(sites)}
        group = frozenset(sites).union(*met)
        is_new = group not in met and sum(map(len, plan.as_data)) < _MOST_SITES
        if plan.lists_grow and sites and None not in sites and is_new:
            self._wider = replace(plan, as_data=plan.as_data - met | {group})
            raise _Recapture("a container is indexed by data")

    def wider_plan(self) -> CapturePlan | None:
        """The plan for another attempt, if this one stopped to hold more containers as data."""
        return self._wider

    # Lists in heaps

    def new(self, entries: Sequence[Any]) -> GrowingList:
        """A list that the program makes."""
        if current_context().inputs.plan.as_data and (group := self.group_of(self.here())):
            return self._heap(group).allocate(entries)
        return self.collector(entries)

    def collector(self, entries: Sequence[Any] = ()) -> GrowingList:
        """A new list that lies in no heap."""
        if current_context().inputs.plan.as_data and (row := self._pooled_row(self.here())):
            return self.made_here(PooledList(row, entries))  # type: ignore[no-any-return]
        group = current_context().inputs.plan.as_data and self.group_of((self.here(), "arrays"))
        is_worklist = current_context().inputs.plan.as_data and self.group_of((self.here(), "work"))
        kind = Worklist if is_worklist else GrowingList
        made = RaggedList(self._heap(group), entries) if group else kind(entries)
        return self.made_here(made)  # type: ignore[no-any-return]

    def note_read(self, item: FakeArray, items: GrowingList, entries: list[Any], at: Size) -> None:
        self.reads[id(item)] = item, entries, at
        has_fixed_rows = item.ndim and all(isinstance(n, int) for n in item.extents[1:])
        if items.site and has_fixed_rows and item.dtype.kind != "c":
            self._read_from[item.storage] = items.site, "pooled", row_of(item)

    def hold_in_pools(self, written: Iterable[Storage]) -> None:
        """Starts again with a pool for each list from which one of these arrays was read."""
        for storage in filter(self._read_from.__contains__, written):
            self.hold_as_data(self._read_from[storage])

    def _pooled_row(self, site: Hashable) -> ArrayType | None:
        for key in (key for group in current_context().inputs.plan.as_data for key in group):
            match key:
                case (made_at, "pooled", ArrayType() as row) if made_at == site:
                    return row if self.group_of(key) else None
        return None

    def hold_as_worklist(self, items: GrowingList) -> None:
        """Starts again, for a list whose length changes in a loop over it."""
        if items.site:
            self.hold_as_data((items.site, "work"))

    def hold_as_ragged(self, items: GrowingList, entries: Sequence[Any]) -> None:
        """Starts again with a heap for the arrays of this list, if only their lengths differ."""
        if items.site and are_ragged([x for x in entries if not isinstance(x, ListChunk)]):
            self.hold_as_data((items.site, "arrays"))

    def _heap(self, group: frozenset[Hashable]) -> Heap:
        if group not in self.heaps:
            self.heaps[group] = Heap(group)
        return self.heaps[group]

    def heap_of_rows(self) -> Heap:
        """The heap for the inner lists that the running expression makes."""
        site = self.here(), "rows"
        return self._heap(self.group_of(site) or frozenset([site]))

    def real_heap(self, source: ValueSource, rows: ListChunk, pool: list[Any]) -> Heap:
        """A heap that starts with the real lists in `source`."""
        site = source.path, "rows"
        group = self.group_of(site) or frozenset([site])
        if group in self.heaps:
            raise UnsupportedError(f"the lists in {source.path} mix with others: copy them first")
        self.heaps[group] = Heap(group, [rows], pool, source)
        return self.heaps[group]

    def common_heap(self, lists: Sequence[GrowingList]) -> Heap:
        """The heap in which all of these lie. If there is none, the capture starts again."""
        heaps = {x.heap for x in lists if isinstance(x, HeapList)}
        others = [x for x in lists if not isinstance(x, HeapList)]
        if len(heaps) == 1 and not others:
            return heaps.pop()
        if not any(isinstance(x, ListProxy) or type_of(x) is tuple for x in others):
            if entries := [entry for x in others for entry in x.entries]:
                phi_of_items(entries)
            self.hold_as_data(*map(self.site_of, others), *(s for x in heaps for s in x.sites))
        raise MergeConflict("one list or another, which cannot be held as data")

    def share(self, lists: Sequence[Any]) -> None:
        """Starts again with these in a heap, which keeps track of lists that have several names."""
        context = current_context()
        for items in lists:
            rivals = context.identities.rivals_of(items)
            if all(type(x) is GrowingList for x in rivals):
                self.hold_as_data(*filter(None, map(self.site_of, rivals)))

    def drop_garbage(self, phis: dict[Location, Phi], savepoint: Savepoint) -> None:
        """Forgets the lists that a region made, and that nothing refers to after it."""
        if self.records:
            _refuse_joined_records(phis)
        if savepoint.is_call:  # It has several joins, and each sees only a part of the state.
            return
        self._empty_heaps(phis, savepoint)
        aliases = current_context().aliases
        lists = (
            x
            for phi in phis.values()
            for x in parts_of(phi)
            if isinstance(x, GrowingListPhi | ListPhi)
        )
        has_arrays = any(holds(phi.item, ArrayPhi) for phi in lists)
        if not has_arrays and self.copies.isdisjoint(aliases.kept - savepoint.kept):
            aliases.kept = set(savepoint.kept)

    def _empty_heaps(self, phis: dict[Location, Phi], savepoint: Savepoint) -> None:
        garbage = {
            heap: [ContainerContents(heap.rows), ContainerContents(heap.pool)]
            for heap in self.heaps.values()
            if not savepoint.before.get(ContainerContents(heap.rows), True)
        }
        while garbage:
            own = [location for locations in garbage.values() for location in locations]
            parts = (
                x for location, phi in phis.items() if location not in own for x in parts_of(phi)
            )
            if not (used := {x.heap for x in parts if isinstance(x, HeapListPhi)} & garbage.keys()):
                phis.update((location, _EMPTIED) for location in own if location in phis)
                return
            garbage = {heap: each for heap, each in garbage.items() if heap not in used}

    def stacked(self, item: Any) -> Any:
        """Turns an inner list into a chunk of one item, on the guess that it is an array's row."""
        if isinstance(item, HeapList):
            return item
        try:
            row = list_outputs.as_row(item)
        except (UnsupportedError, ValueError):
            return item
        if not (row.is_fixed and row.size):
            return item
        self._stacked.add(self.site_of(item))
        phi = StackedListPhi(ArrayType(row.dtype, row.extents[1:]), (), True)
        self.has_chunks = True
        return ListChunk(phi, (row.value,), 1, True)

    def unstack(self) -> None:
        """Gives up that guess, since the program uses such an inner list as a list."""
        for site in self._stacked:
            self.hold_as_data(site)
        raise UnsupportedError("an item of this long list of lists is not supported")

    # Joins and NumPy

    def phi(self, values: Sequence[Any], inner: set[Symbol]) -> Phi | None:
        """The phi of a variable's lists, if their items cannot each have their own."""
        if any(isinstance(x, Table) for x in values):
            return self._table_phi(values, inner)
        if all(type(x) in (dict, set) for x in values):
            self.note_keys(None, values)
        are_lists = all(isinstance(x, list) and type_of(x) is list for x in values)
        if not (are_lists and current_context().inputs.plan.lists_grow):
            return None
        if any(isinstance(x, HeapList) for x in values):
            return phi_of_items(values)
        return None if are_itemised(list(map(entries_of, values))) else ListPhi.of(values, inner)

    def _table_phi(self, values: Sequence[Any], inner: set[Symbol]) -> Phi | None:
        for value in values:
            if type(value) in (dict, set):
                self.hold_as_data(self.site_of(value))
        kinds = {(type(x), id(getattr(x, "default_factory", None))) for x in values}
        if len(kinds) > 1 or any(map(current_context().sources.source_of, values)):
            return None
        if not any(x.parts[0].entries for x in values):
            return None
        parts = zip(*(x.parts for x in values))
        return CollectionPhi(values[0], [ListPhi.of(each, inner) for each in parts])

    def note_keys(self, holder: Any, values: Sequence[Any]) -> None:
        """Starts again with tables for dicts or sets whose keys are ints, and differ by path."""
        keys = [list(value) for value in values]
        if all(is_hashed(x) for each in keys for x in each) and any(x != keys[0] for x in keys):
            for container in values if holder is None else [holder]:
                self.hold_as_data(self.site_of(container))

    def keep(self, objects: Sequence[Any]) -> None:
        """Notes arrays and records of which a chunk has copies, and which so must not change."""
        context = current_context()
        context.aliases.keep(x for x in objects if isinstance(x, FakeArray))
        for record in objects:
            if not (isinstance(record, FakeArray) or id(record) in self.records):
                self.records[id(record)] = record
                context.undo_log.freeze(record)

    def may_hold_arrays(self) -> bool:
        """Whether the program can still reach a copy of an array, in a chunk or out of one.

        A capture runs the program's own code, so a list is dead once Python has freed it.
        """

        def any_left() -> bool:
            return any(holds(chunk.item, ArrayPhi) for chunk in self.chunks)

        if self.copies:
            return True
        if any_left() and self._collections < _MOST_COLLECTIONS:
            self._collections += 1
            gc.collect()
        return any_left()

    def is_private(self, held: Any) -> bool:
        """Whether an array or a record is new, and is no other."""
        if not isinstance(held, FakeArray):
            return id(held) not in self.copies
        is_new = held.storage.value.node is not None and held.storage not in self.copies
        is_new &= not isinstance(held.storage, PoolStorage)
        return is_new and len(list(current_context().aliases.of(held))) == 1

    def as_operands(self, operands: Any) -> Any:
        """`operands`, with the array that NumPy would make in place of each list with chunks."""
        if isinstance(operands, GrowingList) and operands.has_chunks:
            return list_outputs.list_as_array(operands)
        if type(operands) is dict:
            values = self.as_operands(given := list(operands.values()))
            return operands if values is given else dict(zip(operands, values))
        if type(operands) is not tuple and not isinstance(operands, list):
            return operands
        items = list(map(self.as_operands, operands))
        if all(new is old for new, old in zip(items, operands)):
            return operands
        return tuple(items) if type(operands) is tuple else items

    def given_to_numpy(self, function: Any, items: GrowingList, *args: Any, **named: Any) -> Any:
        args, named = self.as_operands((args, named))
        return list_outputs.given_to_numpy(function, items, *args, **named)
