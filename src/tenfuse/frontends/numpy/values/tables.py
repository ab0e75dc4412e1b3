"""Dicts and sets whose keys are run-time values, with the methods of Python's own."""

from __future__ import annotations

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, NoReturn

from tenfuse.decompositions.basics import check
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.values import list_methods, list_prelude, segments
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.guards import MISSING
from tenfuse.frontends.numpy.values.hash_table import HashTable, choose, is_hashed, within
from tenfuse.frontends.numpy.values.locations import contents_differ
from tenfuse.frontends.numpy.values.proxies import (
    LONG,
    Collection,
    DynamicContainer,
    GrowingList,
)
from tenfuse.frontends.numpy.values.segments import read, write
from tenfuse.ir.sizes import Size
from tenfuse.pytree import SEQUENCES
from tenfuse.tracing.number import number


def _each(action: Callable[[Any], Any], items: Any) -> None:
    current_context().evaluator.call(list_prelude.for_each, action, items)


class Table(Collection):
    """What dicts and sets share. One that stands for a `real` one reads that only when it must."""

    def __init__(self, real: Any = None) -> None:
        self._real = real
        self._opened = None if real else HashTable([], [])
        current_context().lists.has_chunks = True

    @property
    def _table(self) -> HashTable:
        if self._opened is None:
            context = current_context()
            keys, values = self._real.entries()
            with context.inside(context.graph):
                self._opened = HashTable(keys, values)
            self.discover()
        return self._opened

    @property
    def parts(self) -> Sequence[GrowingList]:
        return self._opened.parts if self._opened else ()

    @property
    def length(self) -> Any:
        if self._opened is None:
            return number(self._real.count)
        table = self._table
        return table.keys.length - table.deleted[0] if table.has_gaps else table.keys.length

    def _peek(self, key: Any) -> tuple[Any, ...] | None:
        """The value in a tuple, or none. None if that takes more than reading one real entry."""
        return self._real.peek(key) if self._opened is None else None

    def contains(self, key: Any) -> Any:
        found = self._real.contains(key) if self._opened is None else None
        return self._table.find(key) >= 0 if found is None else found

    def _require(self, key: Any) -> Any:
        found = self._table.find(key)
        context, is_found = current_context(), found >= 0
        if context.inputs.plan.frozen and is_found is not False:  # An engine can save only checks.
            parts = [x for x in SEQUENCES.leaves(key) if is_hashed(x)]
            check(is_found, KeyError, ", ".join(["{}"] * len(parts)), *parts)
        else:
            context.evaluator.choose(is_found, lambda: None, lambda: segments.throw(KeyError(key)))
        return found

    def clear(self) -> None:
        for items in self._table.parts:
            items.replace([0] if items is self._table.deleted else [])
        self._table.rebuild()

    def _blank(self) -> Any:
        twin = type(self)()
        vars(twin).update({name: x for name, x in vars(self).items() if name == "default_factory"})
        return twin

    def joined(self, parts: Sequence[GrowingList]) -> Any:
        twin = self._blank()
        twin.is_joined, table = True, twin._table
        table.keys, table.values, table.heads, table.links, table.live, table.deleted = parts
        return twin

    def copy(self) -> Any:
        twin = self._blank()
        for ours, theirs in zip(self._table.parts, twin._table.parts):
            theirs.replace(segments.shared(ours.entries))
        return twin

    def _listed(self, items: GrowingList) -> GrowingList:
        return GrowingList(self._table.compacted(items))

    def _entries(
        self, item: Callable[[Any, Callable[[], Any]], Any]
    ) -> tuple[Size, Callable[[Size], Any]]:
        """For a loop: `item` makes what it gets of a key and a way to read the value."""
        table = self._table
        state, count, places = table.state, table.keys.extent, None
        if table.has_gaps and table.is_literal:
            places = [at for at, is_live in enumerate(table.live) if is_live]
            count = len(places)
        elif table.has_gaps:
            places = table.positions()
            count = places.extents[0]

        def entry(index: Size) -> Any:
            if contents_differ(table.state, state):
                raise UnsupportedError(
                    "a dict gains or loses keys in a loop over it: loop over a list of them"
                )
            at = index if places is None else within(places[number(index)], table.keys.extent)
            key = read(table.keys.entries, at)
            if not any(key is known for known in state):  # Such a key would outlive `at`.
                table.note(key, at)
            return item(key, lambda: read(table.values.entries, at))

        return count, entry


class TableView(DynamicContainer):
    """`keys()`, `values()` or `items()`."""

    def __init__(self, table: DictTable, item: Callable[[Any, Callable[[], Any]], Any]) -> None:
        self._table, self._item = table, item

    @property
    def parts(self) -> Sequence[GrowingList]:
        return self._table.parts

    @property
    def length(self) -> Any:
        return self._table.length

    @property
    def is_indexable(self) -> bool:
        table = self._table._table
        count = table.keys.extent
        if isinstance(count, int) and count <= 4 and not table.has_gaps:
            return False
        return not table.is_literal or (len(table.keys) > LONG and all(map(is_hashed, table.keys)))

    def indexed(self) -> tuple[Size, Callable[[Size], Any]]:
        return self._table._entries(self._item)

    def contains(self, item: Any) -> Any:
        if self._item is _key:
            return self._table.contains(item)
        return list_methods.contains(GrowingList(list_methods.entries_from(self)), item)


def _key(key: Any, value: Callable[[], Any]) -> Any:
    return key


class DictTable(Table):
    _stands_for: ClassVar[type] = dict

    def keys(self) -> TableView:
        return TableView(self, _key)

    def values(self) -> TableView:
        return TableView(self, lambda key, value: value())

    def items(self) -> TableView:
        return TableView(self, lambda key, value: (key, value()))

    @property
    def is_indexable(self) -> bool:
        return self.keys().is_indexable

    def indexed(self) -> tuple[Size, Callable[[Size], Any]]:
        return self._entries(_key)

    def _value(self, found: Any) -> Any:
        return read(self._table.values.entries, self._table.at(found))

    def __getitem__(self, key: Any) -> Any:
        if found := self._peek(key):
            return found[0]
        if found is not None and not is_hashed(key):
            segments.throw(KeyError(key))
        if not self._table.values.has_chunks:
            list_methods.prefer_unrolling(key, self._table.values.entries)
        at = self._table.at(self._require(key))
        self._table.note(key, at, current_context().region)
        return self._value(number(at))

    def get(self, key: Any, default: Any = None, /) -> Any:
        if (peeked := self._peek(key)) is not None:
            return peeked[0] if peeked else default
        found = self._table.find(key)
        return choose(found >= 0, lambda: self._value(found), lambda: default)

    def __setitem__(self, key: Any, value: Any) -> None:
        table, found = self._table, self._table.find(key)
        choose(
            found >= 0,
            lambda: write(self._table.values, table.at(found), value),
            lambda: self._table.insert(key, value),
        )

    def _get_or_add(self, key: Any, make: Callable[[], Any]) -> Any:
        found = self._table.find(key)

        def added() -> Any:
            self._table.insert(key, current_context().evaluator.call(make))
            return self._table.keys.length - 1

        at = self._table.at(choose(found >= 0, lambda: found, added))
        self._table.note(key, at, current_context().region)
        return self._value(number(at))

    def setdefault(self, key: Any, default: Any = None, /) -> Any:
        return self._get_or_add(key, lambda: default)

    def pop(self, key: Any, default: Any = MISSING, /) -> Any:
        found = self._require(key) if default is MISSING else self._table.find(key)

        def taken() -> Any:
            value = self._value(found)
            self._table.delete(found)
            return value

        return choose(default is MISSING or found >= 0, taken, lambda: default)

    def __delitem__(self, key: Any) -> None:
        self._table.delete(self._require(key))

    def _add_pair(self, pair: Any) -> None:
        key, value = pair
        self[key] = value

    def update(self, pairs: Any = (), /, **named: Any) -> None:
        _each(self._add_pair, pairs.items() if isinstance(pairs, dict | DictTable) else pairs)
        _each(self._add_pair, named.items())

    def leaving(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        table = self._table
        return partial(_real_dict, self._stands_for), (
            self._listed(table.keys),
            self._listed(table.values),
        )


class OrderedTable(DictTable):
    _stands_for = OrderedDict


class DefaultTable(DictTable):
    _stands_for = defaultdict
    default_factory: Any = None

    def __getitem__(self, key: Any) -> Any:
        if self.default_factory is None or self._peek(key):
            return super().__getitem__(key)
        return self._get_or_add(key, self.default_factory)

    def leaving(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        make, parts = super().leaving()
        return make, parts if self._real else (*parts, self.default_factory)


class CounterTable(DictTable):
    _stands_for = Counter

    def __getitem__(self, key: Any) -> Any:
        return self.get(key, 0)

    def __delitem__(self, key: Any) -> None:
        self.pop(key, 0)

    def _add_pair(self, pair: Any) -> None:
        key, count = pair
        self[key] = count + self[key]

    def _count(self, key: Any) -> None:
        self[key] += 1

    def update(self, items: Any = (), /, **named: Any) -> None:
        if isinstance(items, dict | DictTable):
            is_empty = (self.length == 0) is True
            _each(super()._add_pair if is_empty else self._add_pair, items.items())
        elif items is not None:
            _each(self._count, items)
        super().update(named)

    def total(self) -> Any:
        return current_context().evaluator.call(sum, self.values())

    def most_common(self, n: Any = None) -> Any:
        pairs = current_context().lists.new(list_methods.entries_from(self.items()))
        pairs.sort(key=_second, reverse=True)
        return pairs if n is None else pairs[: current_context().evaluator.call(max, n, 0)]


def _second(pair: Any) -> Any:
    return pair[1]


def _on_sets(method: Callable[..., Any]) -> Callable[..., Any]:
    """An operator, which unlike the method takes only a set."""
    return lambda ours, theirs: (
        method(ours, theirs) if isinstance(theirs, SetTable | set | frozenset) else ours.refuse()
    )


class SetTable(Table):
    """A set has no order that compiled code could follow, so it cannot be looped over."""

    _stands_for = set
    is_indexable = False

    def indexed(self) -> NoReturn:
        raise UnsupportedError("a loop over a set that holds run-time values: loop over sorted(it)")

    def unordered(self) -> GrowingList:
        return self._listed(self._table.keys)

    def add(self, key: Any, /) -> None:
        choose(self._table.find(key) < 0, lambda: self._table.insert(key, None))

    def update(self, *others: Any) -> None:
        for keys in others:
            _each(self.add, keys.unordered() if isinstance(keys, SetTable) else keys)

    def discard(self, key: Any, /) -> None:
        found = self._table.find(key)
        choose(found >= 0, lambda: self._table.delete(found))

    def remove(self, key: Any, /) -> None:
        self._table.delete(self._require(key))

    def union(self, *others: Any) -> Any:
        made = self.copy()
        made.update(*others)
        return made

    def _filtered(self, others: Any, are_kept: bool) -> SetTable:
        rival, made = SetTable(), SetTable()
        if isinstance(others, SetTable):
            rival = others
        else:
            rival.update(others)
        _each(partial(made._add_if, rival, are_kept), self.unordered())
        return made

    def _add_if(self, rival: SetTable, is_in: bool, key: Any) -> None:
        choose(rival.contains(key) == is_in, lambda: self.add(key))

    def intersection(self, others: Any, /) -> SetTable:
        return self._filtered(others, True)

    def difference(self, others: Any, /) -> SetTable:
        return self._filtered(others, False)

    def issubset(self, others: Any, /) -> Any:
        return self.difference(others).length == 0

    def isdisjoint(self, others: Any, /) -> Any:
        return self.intersection(others).length == 0

    def _equals(self, others: Any) -> Any:
        count = others.length if isinstance(others, SetTable) else len(others)
        return choose(self.length == count, lambda: self.issubset(others), lambda: False)

    def _absorb(self, others: Any) -> SetTable:
        self.update(others)
        return self

    def _shed(self, others: Any) -> SetTable:
        _each(self.discard, others.unordered() if isinstance(others, SetTable) else others)
        return self

    __or__, __and__, __sub__ = map(_on_sets, (union, intersection, difference))
    __le__, __eq__, __ior__, __isub__ = map(_on_sets, (issubset, _equals, _absorb, _shed))
    __ne__ = _on_sets(lambda self, others: self._equals(others) ^ True)

    def leaving(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return set, (self.unordered(),)


def _real_dict(kind: Any, keys: list[Any], values: list[Any], *settings: Any) -> Any:
    made = kind(*settings)
    made.update(dict(zip(keys, values)))
    return made


TABLES: dict[type, type[Table]] = {
    table._stands_for: table
    for table in (DictTable, OrderedTable, DefaultTable, CounterTable, SetTable)
}
