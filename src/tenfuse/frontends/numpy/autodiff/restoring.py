"""Takes back what a differentiated function did to its arguments, by whichever name it did so."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from tenfuse.frontends.numpy.values import libraries
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.guards import ValueSource
from tenfuse.frontends.numpy.values.locations import (
    ContainerContents,
    Field,
    Location,
    StorageContents,
)
from tenfuse.frontends.numpy.values.proxies import (
    Collection,
    ListProxy,
    MaybeNone,
    MaybeUnbound,
    ObjectProxy,
)
from tenfuse.frontends.numpy.values.sources import NamespaceProxy
from tenfuse.frontends.numpy.values.undo_log import Savepoint
from tenfuse.ir.graph import Value
from tenfuse.ops.index_maps import inverse, repeated_axes, without_axes
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.storage import Storage


class Restorer:
    """Finds all that `arguments` held when `savepoint` was opened, and what of it has changed."""

    def __init__(self, arguments: Any, savepoint: Savepoint) -> None:
        self._savepoint, self._changes = savepoint, savepoint.changes()
        self._owners = {location: _owners_of(location) for location in self._changes}
        self._changed = [source.value for each in self._owners.values() for source in each]
        self.reached: dict[int, Any] = {}
        self.locations: set[Location] = set()
        self.arrays: dict[Storage, list[FakeArray]] = {}
        waiting = [arguments] if self._changes else []
        while waiting:
            if id(item := waiting.pop()) not in self.reached:
                self.reached[id(item)] = item
                waiting += self._held_by(item)

    def _held_by(self, item: Any) -> Iterator[Any]:
        if type(item) is FakeArray and StorageContents(item.storage) in self._changes:
            self.arrays.setdefault(item.storage, []).append(item)
        elif isinstance(item, ListProxy):
            self._old(ContainerContents(item.appended))
            if item.original is None and self._leads_to_change(
                current_context().sources.source_of(item)
            ):
                item.open()
            yield from self._old(ContainerContents(item))
        elif isinstance(item, list | set):
            yield from self._old(ContainerContents(item))
        elif isinstance(item, dict):
            yield from self._old(ContainerContents(item)).values()
        elif isinstance(item, Collection):
            yield from item.parts
        elif isinstance(item, tuple):
            yield from item
        elif isinstance(item, MaybeNone | MaybeUnbound):
            yield item.value
        elif isinstance(item, ObjectProxy):
            yield item.fields
        elif isinstance(item, NamespaceProxy):
            for name, real in list(getattr(item.owner.value, "__dict__", {}).items()):
                if name not in item.current and _reaches(real, self._changed):
                    item.get(name)
            yield from (self._old(Field(item.current, name)) for name in item.current)

    def _leads_to_change(self, source: ValueSource | None) -> bool:
        return source is not None and _reaches([*source.value], self._changed)

    def _old(self, location: Location) -> Any:
        if location in self._changes:
            self.locations.add(location)
        return (
            self._savepoint.before[location]
            if location in self._savepoint.before
            else location.get()
        )

    def restore(self) -> None:
        """Restores the arguments, and guards that no other object is one of them next time."""
        context = current_context()
        for location in self.locations:
            location.set(self._savepoint.before[location])
            for source in self._owners[location]:
                context.sources.keep_distinct(source)
        context.inputs.watched.update(self.arrays)
        for storage, arrays in self.arrays.items():
            old = self._savepoint.before[StorageContents(storage)]
            if _cover(arrays, storage):
                context.before_write(storage)
                storage.value = old
            else:
                for array in arrays:
                    _store_back(array, old)
            context.aliases.propagate_writes()


def _cover(arrays: list[FakeArray], storage: Storage) -> bool:
    """Whether the program can reach nothing of the storage but these arrays' elements."""
    members = {id(array) for _, array in current_context().inputs.members_of(storage)}
    if members and members <= set(map(id, arrays)):
        return True
    return any(not x.part and inverse(x.index_map, storage.value.shape) for x in arrays)


def _store_back(array: FakeArray, old: Value) -> None:
    index_map = without_axes(array.index_map, repeated_axes(array.index_map))
    part = FakeArray(Storage.holding(old), index_map, part=array.part)
    FakeArray(array.storage, index_map, part=array.part).store(part.value)


def _owners_of(location: Location) -> list[ValueSource]:
    """The real objects that a change to `location` would change."""
    context, holder = current_context(), location.holder
    if isinstance(location, StorageContents):
        return [source for source, _ in context.inputs.members_of(holder)]
    owners = [fields.owner for fields in context.sources.namespaces if fields.current is holder]
    lists = [each for each in context.sources.lists if each.appended is holder]
    return [*owners, *filter(None, map(context.sources.source_of, [holder, *lists]))]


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
