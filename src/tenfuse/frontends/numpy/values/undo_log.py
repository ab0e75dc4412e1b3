"""Everything that a loop or a branch can change, and journals that can take a change back."""

from __future__ import annotations

from collections.abc import ItemsView, Iterable, Iterator, ValuesView
from dataclasses import dataclass
from functools import partial
from itertools import count
from types import BuiltinMethodType, CellType, FunctionType, MethodType, MethodWrapperType
from typing import Any

from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.syntax.rewrite import HOOKS
from tenfuse.frontends.numpy.values.containers import taken_apart
from tenfuse.frontends.numpy.values.guards import MISSING
from tenfuse.frontends.numpy.values.proxies import (
    Foreign,
    Instance,
    OrNone,
    OuterList,
    Perhaps,
    Text,
)
from tenfuse.ir.graph import Graph
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.storage import Storage

DEAD: Any = object()  # The value of a variable that nothing will read.
_DEEPEST = 64  # Later passes recurse into each region, on Python's stack.


class TooLargeError(UnsupportedError):
    """A limit on the program's size is passed, so that no other way to capture it is tried."""


class Place:
    """Something with a value that can be replaced. Places are equal if they hold the same thing."""

    def __init__(self, holder: Any, name: str | None = None) -> None:
        self.holder, self.name = holder, name

    def __hash__(self) -> int:
        return id(self.holder)

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, Place) and self.holder is other.holder and self.name == other.name

    def get(self) -> Any:
        raise NotImplementedError

    def set(self, value: Any) -> None:
        raise NotImplementedError

    def differs(self, old: Any) -> bool:
        return self.get() is not old


class Variable(Place):
    def get(self) -> Any:
        try:
            return self.holder.cell_contents
        except ValueError:
            return MISSING

    def set(self, value: Any) -> None:
        self.holder.cell_contents = value
        if value is MISSING:
            del self.holder.cell_contents


class Field(Place):
    def get(self) -> Any:
        return self.holder[self.name]

    def set(self, value: Any) -> None:
        self.holder[self.name] = value


class Memory(Place):
    def get(self) -> Any:
        return self.holder.value

    def set(self, value: Any) -> None:
        self.holder.value = value


class Contents(Place):
    """All of a list, dict or set. Its value is a shallow copy."""

    def get(self) -> Any:
        return _copied(self.holder)

    def set(self, value: Any) -> None:
        (list if isinstance(value, list) else type(value)).clear(self.holder)
        (self.holder.extend if isinstance(value, list) else self.holder.update)(value)

    def differs(self, old: Any) -> bool:
        return contents_differ(self.get(), old)


def _copied(container: Any) -> Any:
    """A list is copied as it is stored, runs and all."""
    return list.copy(container) if isinstance(container, list) else container.copy()


def contents_differ(new: Any, old: Any) -> bool:
    if isinstance(old, dict):
        new, old = [*new, *new.values()], [*old, *old.values()]
    return len(new) != len(old) or any(a is not b for a, b in zip(new, old))


def variables_of(*functions: Any) -> list[Variable]:
    return [
        Variable(cell, name)
        for function in functions
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ())
    ]


def temporary(name: str, value: Any = DEAD) -> Variable:
    return Variable(CellType(value), name)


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
        place = Contents(container.fields if isinstance(container, Instance) else container)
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
            waiting += item.values() if isinstance(item, dict) else _copied(item)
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
