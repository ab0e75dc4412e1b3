"""Everything that a loop or a branch can change, and journals that can take a change back."""

from __future__ import annotations

from collections.abc import ItemsView, Iterable, Iterator, ValuesView
from dataclasses import dataclass
from functools import partial
from itertools import count
from types import BuiltinMethodType, FunctionType, MethodType, MethodWrapperType
from typing import Any

from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.syntax.rewrite import HOOKS
from tenfuse.frontends.numpy.values.containers import taken_apart
from tenfuse.frontends.numpy.values.locations import (
    Contents,
    Memory,
    Place,
    shallow_copy,
    variables_of,
)
from tenfuse.frontends.numpy.values.proxies import (
    Foreign,
    Instance,
    OrNone,
    OuterList,
    Perhaps,
    Text,
    contents_of,
)
from tenfuse.ir.graph import Graph
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.storage import Storage

_DEEPEST = 64  # Later passes recurse into each region, on Python's stack.


class TooLargeError(UnsupportedError):
    """A limit on the program's size is passed, so that no other way to capture it is tried."""


@dataclass(eq=False)
class Journal:
    """What each place held when a region began."""

    ledger: Ledger
    time: int
    before: dict[Place, Any]
    known: dict[int, Any]  # Every object that the region could reach then, by its id.
    runs_once: bool = False  # Whether the region is a plain call, and no loop or branch.

    def predates(self, storage: Storage) -> bool:
        """Whether `storage` was made before the region began."""
        return self.ledger.times.get(storage.region, self.time) < self.time

    def changes(self) -> dict[Place, Any]:
        return {place: place.get() for place, old in self.before.items() if place.differs(old)}

    def release(self) -> None:
        """Stops recording changes. Those that were made stay."""
        if self in self.ledger.journals:
            self.ledger.journals.remove(self)

    def roll_back(self) -> dict[Place, Any]:
        """Undoes the changes, and returns them."""
        changes = self.changes()
        for place in changes:
            place.set(self.before[place])
        return changes


class Ledger:
    """The open journals, innermost last. Arrays report their writes; all else is compared."""

    def __init__(self, graph: Graph) -> None:
        self.journals: list[Journal] = []
        self._clock = count(1)
        self.times: dict[Graph | None, int] = {graph: 0}
        self._outer: dict[Place, None] = {}
        self._frozen: list[tuple[Place, Any]] = []

    def region(self) -> Graph:
        region = Graph()
        self.times[region] = next(self._clock)
        return region

    def open(self, roots: Iterable[Place]) -> Journal:
        if len(self.journals) == _DEEPEST:
            raise TooLargeError(f"loops and branches are nested more than {_DEEPEST} deep")
        known: dict[int, Any] = {}
        before = {place: place.get() for place in _reachable([*roots, *self._outer], known)}
        self.journals.append(Journal(self, next(self._clock), before, known))
        return self.journals[-1]

    def before_write(self, storage: Storage) -> None:
        for journal in self.journals:
            if journal.predates(storage):
                journal.before.setdefault(Memory(storage), storage.value)

    def discover(self, place: Place) -> None:
        """Adds a place outside the program, which was there all along."""
        self._outer[place] = None
        for journal in self.journals:
            journal.before.setdefault(place, place.get())

    def reopen(self, appended: list[Any], whole: OuterList, original: list[Any]) -> None:
        """A list from outside is read after all: what was appended moves behind its items."""
        tail = Contents(appended)
        if any(tail.differs(each.before[tail]) for each in self.journals if not each.runs_once):
            raise UnsupportedError(
                "a list grows, and is read, in a loop or branch on run-time values"
            )
        list.extend(whole, [*original, *appended])
        for journal in self.journals:
            journal.before[Contents(whole)] = [*original, *journal.before[tail]]
        self.discover(Contents(whole))

    def freeze(self, container: Any) -> None:
        """Notes a container that may or may not be another one, so that neither can change."""
        place = Contents(contents_of(container))
        self._frozen.append((place, place.get()))

    def check_frozen(self) -> None:
        if any(place.differs(old) for place, old in self._frozen):
            raise UnsupportedError("a list, dict or object that was chosen at run time is changed")


def _is_iterator(value: Any) -> bool:
    return isinstance(value, Iterator) and not isinstance(value, Foreign | Instance | OrNone | Text)


def hide_iterators(journal: Journal) -> dict[Place, Any]:
    """Takes iterators out of reach, since advancing one cannot be undone. Returns them."""
    hidden: dict[Place, Any] = {}
    for place, value in journal.before.items():
        if _is_iterator(value):
            hidden[place] = value
            reason = "an iterator, in a loop or branch on run-time values"
            journal.before[place] = Foreign(value, None, reason)
            place.set(journal.before[place])
    return hidden


def _reachable(roots: list[Any], seen: dict[int, Any]) -> Iterator[Place]:
    waiting = roots[::-1]
    while waiting:
        item = waiting.pop()
        if isinstance(item, Place):
            yield item
            item = item.holder if isinstance(item, Contents) else item.get()
        elif _is_iterator(item):  # Only one that has a place of its own can be hidden.
            raise UnsupportedError(
                "an iterator inside another object, at a loop or branch on run-time values"
            )
        if id(item) in seen:
            continue
        seen[id(item)] = item
        if isinstance(item, OuterList) and item.original is None:
            continue
        if isinstance(item, list | dict | set):
            yield Contents(item)
            waiting += item.values() if isinstance(item, dict) else shallow_copy(item)
        elif isinstance(item, FakeArray):
            waiting.append(item.storage)
        elif isinstance(item, OrNone | Perhaps):
            waiting.append(item.value)
        elif isinstance(item, Instance):
            waiting.append(item.fields)
        elif isinstance(item, FunctionType) and HOOKS in item.__globals__:
            waiting += [*variables_of(item), item.__defaults__, item.__kwdefaults__]
        elif isinstance(item, MethodType | BuiltinMethodType | MethodWrapperType):
            waiting.append(item.__self__)
        elif isinstance(item, partial):
            waiting += [item.func, item.args, item.keywords]
        elif isinstance(item, ValuesView | ItemsView):
            waiting += item
        elif parts := taken_apart(item):
            waiting += parts[1]
