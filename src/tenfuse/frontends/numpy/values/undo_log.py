"""The undo log, which takes back what a loop's body or a branch's arm did to the state."""

from __future__ import annotations

from collections.abc import ItemsView, Iterable, Iterator, ValuesView
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from types import BuiltinMethodType, FunctionType, MethodType, MethodWrapperType
from typing import Any

from tenfuse.errors import FinalRefusal, UnsupportedError
from tenfuse.frontends.numpy.syntax.nodes import HOOKS
from tenfuse.frontends.numpy.values.containers import split_container
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.locations import (
    ContainerContents,
    Location,
    StorageContents,
    shallow_copy,
    variables_of,
)
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.frontends.numpy.values.proxies import (
    DeferredString,
    DynamicContainer,
    HeapList,
    ListProxy,
    MaybeNone,
    MaybeUnbound,
    ObjectProxy,
    contents_of,
    length_of,
)
from tenfuse.frontends.numpy.values.variants import Variant
from tenfuse.ir.graph import Graph
from tenfuse.ir.sizes import Size
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.storage import Storage

_DEEPEST = 64  # Later passes recurse into each region, on Python's stack.


class TooLargeError(FinalRefusal):
    """The program is past a limit on its size, so no other way to capture it is tried."""


@dataclass(eq=False)
class Savepoint:
    """What each location held when a region began."""

    undo_log: UndoLog
    time: int
    before: dict[Location, Any]
    known: dict[int, Any]  # Every object that the region could reach then, by its id.
    outer: Graph = field(default_factory=lambda: current_context().region)  # Where it began.
    runs_once: bool = False  # Whether the region is a plain call, and no loop or branch.
    is_call: bool = True  # A loop or a branch says otherwise, by calling `hide_iterators`.
    is_branch: bool = False  # Whether the region runs at most once.
    kept: frozenset[Storage] = frozenset()  # The arrays that lists held copies of then.
    hidden: dict[Location, Any] = field(default_factory=dict)  # What `hide_iterators` has taken.

    def predates(self, storage: Storage) -> bool:
        """Whether `storage` was made before the region began."""
        return self.undo_log.times.get(storage.region, self.time) < self.time

    def changes(self) -> dict[Location, Any]:
        return {
            location: location.get()
            for location, old in self.before.items()
            if location.differs(old)
        }

    def hide_iterators(self) -> None:
        """Takes iterators out of reach until `release`, since advancing one cannot be undone."""
        self.is_call = False
        for location, value in self.before.items():
            if _is_iterator(value):
                self.hidden[location] = value
                reason = "an iterator, in a loop or branch on run-time values"
                self.before[location] = OpaqueObject(value, None, reason)
                location.set(self.before[location])

    def release(self) -> None:
        """Stops recording changes, and gives the hidden iterators back. Other changes stay."""
        if self in self.undo_log.savepoints:
            self.undo_log.savepoints.remove(self)
        for location, iterator in self.hidden.items():
            if location.get() is self.before[location]:
                location.set(iterator)

    def roll_back(self) -> dict[Location, Any]:
        """Undoes the changes, and returns them."""
        changes = self.changes()
        for location in changes:
            location.set(self.before[location])
        return changes


class UndoLog:
    """The open savepoints, innermost last.

    Arrays report their writes. Changes to all other locations are found by comparison.
    """

    def __init__(self, graph: Graph) -> None:
        self.savepoints: list[Savepoint] = []
        self._clock = count(1)
        self.times: dict[Graph | None, int] = {graph: 0}
        self._outer: dict[Location, None] = {}
        self._frozen: list[tuple[Location, Any]] = []
        self._lengths: list[tuple[list[Any], Size]] = []

    def region(self) -> Graph:
        region = Graph()
        self.times[region] = next(self._clock)
        return region

    def open(self, roots: Iterable[Location]) -> Savepoint:
        if len(self.savepoints) == _DEEPEST:
            raise TooLargeError(f"loops and branches are nested more than {_DEEPEST} deep")
        known: dict[int, Any] = {}
        before = {
            location: location.get() for location in _reachable([*roots, *self._outer], known)
        }
        self.savepoints.append(Savepoint(self, next(self._clock), before, known))
        self.savepoints[-1].kept = frozenset(current_context().aliases.kept)
        return self.savepoints[-1]

    def before_write(self, storage: Storage) -> None:
        for savepoint in self.savepoints:
            if savepoint.predates(storage):
                savepoint.before.setdefault(StorageContents(storage), storage.value)

    def discover(self, location: Location) -> None:
        """Adds a location in a real object, which the open savepoints did not know of until now."""
        self._outer[location] = None
        for savepoint in self.savepoints:
            savepoint.before.setdefault(location, location.get())

    def discover_list(self, items: list[Any]) -> None:
        self.discover(ContainerContents(items))

    def reopen(self, appended: list[Any], whole: ListProxy, original: list[Any]) -> None:
        """Loads a `ListProxy`: what has been appended to it moves behind its real items."""
        tail = ContainerContents(appended)
        list.extend(whole, [*original, *tail.get()])
        for savepoint in self.savepoints:
            savepoint.before[ContainerContents(whole)] = [*original, *savepoint.before[tail]]
        self.discover(ContainerContents(whole))

    def freeze(self, container: Any) -> None:
        """Notes a container that must not change from now on, as when it may be another one."""
        location = ContainerContents(contents_of(container))
        self._frozen.append((location, location.get()))

    def freeze_length(self, items: list[Any]) -> None:
        self._lengths.append((items, length_of(items)))

    def check_frozen(self) -> None:
        if changed := [location.holder for location, old in self._frozen if location.differs(old)]:
            current_context().lists.share(changed)
            raise UnsupportedError("a list, dict or object that was chosen at run time is changed")
        if any(length_of(items) != length for items, length in self._lengths):
            raise UnsupportedError("a list changes its length after a short loop over it")


def _is_iterator(value: Any) -> bool:
    return isinstance(value, Iterator) and not isinstance(
        value, OpaqueObject | ObjectProxy | MaybeNone | DeferredString | Variant
    )


def _reachable(roots: list[Any], seen: dict[int, Any]) -> Iterator[Location]:
    waiting = roots[::-1]
    while waiting:
        item = waiting.pop()
        if isinstance(item, Location):
            yield item
            item = item.holder if isinstance(item, ContainerContents) else item.get()
        elif _is_iterator(item):  # Only an iterator in a location of its own can be hidden.
            raise UnsupportedError(
                "an iterator inside another object, at a loop or branch on run-time values"
            )
        if id(item) in seen:
            continue
        seen[id(item)] = item
        if isinstance(item, HeapList) or (isinstance(item, ListProxy) and item.original is None):
            continue
        if isinstance(item, list | dict | set):
            yield ContainerContents(item)
            waiting += item.values() if isinstance(item, dict) else shallow_copy(item)
        elif isinstance(item, DynamicContainer):
            waiting += item.parts
        elif isinstance(item, FakeArray):
            waiting.append(item.storage)
        elif isinstance(item, MaybeNone | MaybeUnbound):
            waiting.append(item.value)
        elif isinstance(item, Variant):
            waiting += item.options
        elif isinstance(item, ObjectProxy):
            waiting.append(item.fields)
        elif isinstance(item, FunctionType) and HOOKS in item.__globals__:
            waiting += [*variables_of(item), item.__defaults__, item.__kwdefaults__]
        elif isinstance(item, MethodType | BuiltinMethodType | MethodWrapperType):
            waiting.append(item.__self__)
        elif isinstance(item, partial):
            waiting += [item.func, item.args, item.keywords]
        elif isinstance(item, ValuesView | ItemsView):
            waiting += item
        elif parts := split_container(item):
            waiting += parts[1]
