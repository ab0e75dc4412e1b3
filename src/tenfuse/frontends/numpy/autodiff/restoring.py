"""Takes back what a differentiated function did to its arguments, by whichever name it did so."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from tenfuse.frontends.numpy.values import libraries
from tenfuse.frontends.numpy.values.current import session
from tenfuse.frontends.numpy.values.guards import Source
from tenfuse.frontends.numpy.values.locations import Contents, Field, Memory, Place
from tenfuse.frontends.numpy.values.proxies import Instance, OrNone, OuterList, Perhaps
from tenfuse.frontends.numpy.values.sources import Fields
from tenfuse.frontends.numpy.values.undo_log import Journal
from tenfuse.ir.graph import Value
from tenfuse.ops import View
from tenfuse.ops.index_maps import inverse, repeated_axes, without_axes
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.storage import Storage


class Restorer:
    """Finds all that `arguments` held when `journal` was opened, and what of it has changed."""

    def __init__(self, arguments: Any, journal: Journal) -> None:
        self._journal, self._changes = journal, journal.changes()
        self._owners = {place: _owners_of(place) for place in self._changes}
        self._changed = [source.value for each in self._owners.values() for source in each]
        self.reached: dict[int, Any] = {}
        self.places: set[Place] = set()
        self.arrays: dict[Storage, list[FakeArray]] = {}
        waiting = [arguments] if self._changes else []
        while waiting:
            if id(item := waiting.pop()) not in self.reached:
                self.reached[id(item)] = item
                waiting += self._held_by(item)

    def _held_by(self, item: Any) -> Iterator[Any]:
        if type(item) is FakeArray and Memory(item.storage) in self._changes:
            self.arrays.setdefault(item.storage, []).append(item)
        elif isinstance(item, OuterList):
            self._old(Contents(item.appended))
            if item.original is None and self._leads_to_change(session().outside.origin(item)):
                item.open()
            yield from self._old(Contents(item))
        elif isinstance(item, list | set):
            yield from self._old(Contents(item))
        elif isinstance(item, dict):
            yield from self._old(Contents(item)).values()
        elif isinstance(item, tuple):
            yield from item
        elif isinstance(item, OrNone | Perhaps):
            yield item.value
        elif isinstance(item, Instance):
            yield item.fields
        elif isinstance(item, Fields):
            for name, real in list(getattr(item.owner.value, "__dict__", {}).items()):
                if name not in item.current and _reaches(real, self._changed):
                    item.get(name)
            yield from (self._old(Field(item.current, name)) for name in item.current)

    def _leads_to_change(self, source: Source | None) -> bool:
        return source is not None and _reaches([*source.value], self._changed)

    def _old(self, place: Place) -> Any:
        if place in self._changes:
            self.places.add(place)
        return self._journal.before[place] if place in self._journal.before else place.get()

    def restore(self) -> None:
        """Also guards against a later call on which something else is one of these objects."""
        capture = session()
        for place in self.places:
            place.set(self._journal.before[place])
            for source in self._owners[place]:
                capture.outside.keep_distinct(source)
        capture.inputs.watched.update(self.arrays)
        for storage, arrays in self.arrays.items():
            old = self._journal.before[Memory(storage)]
            if _cover(arrays, storage):
                capture.before_write(storage)
                storage.value = old
            else:
                for array in arrays:
                    _store_back(array, old)
            capture.aliases.settle()


def _cover(arrays: list[FakeArray], storage: Storage) -> bool:
    """Whether the program can reach nothing of the storage but these arrays' elements."""
    members = {id(array) for _, array in session().inputs.members_of(storage)}
    if members and members <= set(map(id, arrays)):
        return True
    return any(not x.part and inverse(x.index_map, storage.value.shape) for x in arrays)


def _store_back(array: FakeArray, old: Value) -> None:
    index_map = without_axes(array.index_map, repeated_axes(array.index_map))
    part = FakeArray.holding(session().emit(View(index_map), old).outputs[0])
    part = getattr(part, array.part) if array.part else part
    FakeArray(array.storage, index_map, part=array.part).store(part.value)


def _owners_of(place: Place) -> list[Source]:
    """The real objects that a change to `place` would change."""
    capture, holder = session(), place.holder
    if isinstance(place, Memory):
        return [source for source, _ in capture.inputs.members_of(holder)]
    owners = [fields.owner for fields in capture.outside.namespaces if fields.current is holder]
    lists = [each for each in capture.outside.lists if each.appended is holder]
    return [*owners, *filter(None, map(capture.outside.origin, [holder, *lists]))]


def _reaches(real: Any, targets: list[Any]) -> bool:
    """Whether a real object holds one of the targets, or an array that overlaps one."""
    waiting, seen = [real], set()
    ids, arrays = set(map(id, targets)), [x for x in targets if type(x) is np.ndarray]
    while waiting:
        if id(item := waiting.pop()) in seen:
            continue
        seen.add(id(item))
        if id(item) in ids:
            return True
        if type(item) is np.ndarray:
            if any(np.may_share_memory(item, array) for array in arrays):
                return True
        elif isinstance(item, list | tuple | dict):
            waiting += item.values() if isinstance(item, dict) else item
        elif not libraries.is_literal(item) and libraries.is_plain(type(item)):
            waiting += getattr(item, "__dict__", {}).values()
    return False
