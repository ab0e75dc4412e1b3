"""Captures one call of a function as a graph of its own, inside a larger capture."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tenfuse.autodiff.builder import Builder
from tenfuse.decompositions.basics import as_array, cast
from tenfuse.errors import UnsupportedError
from tenfuse.fake.array import FakeArray, FakeScalar
from tenfuse.fake.number import FakeNumber
from tenfuse.fake.operand import Fake
from tenfuse.fake.storage import Storage
from tenfuse.frontends.numpy.containers import leaves, mapped, refuse_runs
from tenfuse.frontends.numpy.outside import Fields
from tenfuse.frontends.numpy.standins import Instance, session, type_of
from tenfuse.frontends.numpy.state import Memory, Place, temporary
from tenfuse.ir.graph import ArrayType, Graph, Value
from tenfuse.ops import HostCall
from tenfuse.ops.rewriting import Rewriter
from tenfuse.passes import tidy


def is_numeric(leaf: Any) -> bool:
    return isinstance(leaf, Fake | int | float | complex | np.number | np.bool_)


def numbers_in(tree: Any) -> list[Any]:
    return [leaf for leaf in leaves(tree) if is_numeric(leaf)]


def values_in(tree: Any) -> list[Value]:
    return [as_array(leaf).value for leaf in numbers_in(tree)]


def refilled(tree: Any, values: Iterable[Value]) -> Any:
    """`tree` with its arrays and numbers replaced, each by one of the same kind."""
    remaining = iter(values)

    def like(leaf: Any) -> Any:
        if not is_numeric(leaf):
            return leaf
        if type_of(leaf) is np.ndarray:
            return FakeArray.holding(next(remaining))
        return (FakeScalar.holding if issubclass(type_of(leaf), np.generic) else FakeNumber)(
            next(remaining)
        )

    return mapped(like, tree)


def opened(tree: Any) -> Any:
    """`tree` with its dataclasses from outside turned into containers of their fields."""

    def open_(leaf: Any) -> Any:
        if not (isinstance(leaf, Instance) and dataclasses.is_dataclass(leaf.cls)):
            return leaf
        names = [field.name for field in dataclasses.fields(leaf.cls)]
        return Instance(leaf.cls, {n: opened(session().objects.get(leaf, n)) for n in names})

    return mapped(open_, tree)


def fitted(given: Any, type_: ArrayType, role: str) -> Value:
    """A tangent or an adjoint from the user, as a value of the type that it belongs to."""
    array = as_array(given)
    if array.extents != type_.shape:
        raise ValueError(f"{role} has the shape {array.extents}, and must have {type_.shape}")
    value: Value = cast(array, type_.dtype).value
    return value


class Recording:
    """`function(chosen, others)`, as a graph from the numbers in `chosen` to those in its `result`.

    It changes neither argument. Whatever else it changes comes as further results of the graph.
    """

    def __init__(self, function: Callable[[Any, Any], Any], chosen: Any, others: Any = ()) -> None:
        capture, self.arguments = session(), values_in(chosen)
        capture.aliases.settle()
        self._journal = capture.ledger.open([temporary("arguments", others)])
        region = capture.ledger.region()
        region.parameters = [Value(value.type, name=value.name) for value in self.arguments]
        links = capture.aliases.links
        capture.aliases.links = list(links)
        try:
            with capture.inside(region):
                result = function(refilled(chosen, region.parameters), _copied(others))
                self.result = opened(result)
                region.results = values_in(self.result)
                self.count = len(region.results)
                private = set(map(Memory, _storages(others)))
                changes = self._journal.changes().items()
                self._changes = {place: new for place, new in changes if place not in private}
                refuse_runs([self.result, *self._changes.values()])
                region.results += [self._contents(leaf) for leaf in self._escaping()]
        finally:
            self._journal.roll_back()
            capture.ledger.journals.remove(self._journal)
            capture.aliases.links = links
            capture.aliases.written.clear()
        self._own = {*region.parameters, *(v for node in region.walk() for v in node.outputs)}
        self.graph = tidy(region, keep_rules=True)

    def silence(self) -> None:
        """Drops the call's side effects, for a second run."""
        copier = Builder(session().symbol)
        copier.omits = (HostCall,)
        self.graph, self._changes = copier.rewrite(self.graph), {}

    def run(self, graph: Graph, *seeds: Value) -> tuple[Any, list[Value]]:
        """Appends a graph made from this one. Returns the result, and what that graph adds."""
        if not self._own.isdisjoint(graph.captures()):
            raise UnsupportedError("a pullback must get the arrays that it uses as its arguments")
        inliner = Rewriter()
        inliner.region = session().region
        inliner.values.update(zip(graph.parameters, [*self.arguments, *seeds], strict=True))
        results, size = inliner.inline(graph), len(self.graph.results)
        self._apply_changes(results[self.count : size])
        return refilled(self.result, results), results[size:]

    def _escaping(self) -> Iterator[Any]:
        """What the call made and left within the caller's reach, in the order of the changes."""
        for place, new in self._changes.items():
            yield from [new] if isinstance(place, Memory) else self._made(place, new)

    def _made(self, place: Place, new: Any) -> list[Any]:
        old = {id(leaf) for leaf in leaves(self._journal.before[place])}
        made = [leaf for leaf in leaves(new) if isinstance(leaf, Fake) and id(leaf) not in old]
        return [
            x for x in made if not (isinstance(x, FakeArray) and self._journal.predates(x.storage))
        ]

    @staticmethod
    def _contents(leaf: Value | Fake) -> Value:
        return leaf if isinstance(leaf, Value) else leaf.value

    def _apply_changes(self, values: Sequence[Value]) -> None:
        remaining = iter(values)
        for place, new in self._changes.items():
            if isinstance(place, Memory):
                session().before_write(place.holder)
                place.set(next(remaining))
            elif made := {id(x): refilled(x, [next(remaining)]) for x in self._made(place, new)}:
                place.set(mapped(lambda leaf, made=made: made.get(id(leaf), leaf), new))  # type: ignore[misc]
            else:
                place.set(new)


def _copied(tree: Any) -> Any:
    """Arrays in memory of their own, which they share as the originals share theirs."""
    copies: dict[Storage, Storage] = {}

    def copy(leaf: Any) -> Any:
        if type(leaf) is not FakeArray:
            return leaf
        storage = copies.setdefault(leaf.storage, Storage(leaf.storage.value, leaf.storage.strides))
        return FakeArray(storage, leaf.window, leaf.writeable, leaf.part)

    return mapped(copy, tree)


def _storages(tree: Any) -> Iterator[Storage]:
    """The memory that `tree` holds, including that in the attributes that have been read."""
    waiting, seen = [tree], set()
    while waiting:
        for leaf in leaves(waiting.pop()):
            if isinstance(leaf, FakeArray):
                yield leaf.storage
            elif (
                isinstance(leaf, Instance)
                and isinstance(leaf.fields, Fields)
                and id(leaf) not in seen
            ):
                seen.add(id(leaf))
                waiting.append(leaf.fields.loaded)
