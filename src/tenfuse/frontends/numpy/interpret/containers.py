"""Gives Python's own tuples, dicts and sets run-time keys, and makes the standard containers."""

from __future__ import annotations

import bisect
import heapq
import operator
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from functools import partial
from typing import Any

from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.interpret import prelude
from tenfuse.frontends.numpy.interpret.current import current_interpreter
from tenfuse.frontends.numpy.interpret.scalars import truth
from tenfuse.frontends.numpy.values import list_methods
from tenfuse.frontends.numpy.values.characters import character_at, code_points, has_characters
from tenfuse.frontends.numpy.values.containers import DICTS, leaves
from tenfuse.frontends.numpy.values.list_methods import entries_from
from tenfuse.frontends.numpy.values.list_outputs import list_as_array
from tenfuse.frontends.numpy.values.proxies import GrowingList, LongTuple, ObjectProxy, type_of
from tenfuse.frontends.numpy.values.queues import Queue
from tenfuse.frontends.numpy.values.segments import require
from tenfuse.frontends.numpy.values.tables import TABLES, DictTable, SetTable
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.operand import Fake

_KEYED = (*DICTS, set)


def _is_late(key: Any) -> bool:
    return any(isinstance(leaf, Fake | GrowingList) for leaf in leaves(key))


def note_key(container: Any, key: Any) -> None:
    """Has a plain dict or set made anew as a table, if it is about to get a run-time key."""
    if type(container) in _KEYED and _is_late(key):
        lists = current_interpreter().lists
        lists.hold_as_data(lists.site_of(container))


def are_like_tuples(a: Any, b: Any) -> bool:
    return isinstance(a, tuple) and isinstance(b, tuple) and len(a) == len(b)


def compared(order: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    """`order(left, right)`. Of two tuples, the first items that differ decide."""
    if not (are_like_tuples(left, right) and _is_late((left, right))):
        return order(left, right)
    first, rival = left[0], right[0]
    if first is rival or len(left) == 1:
        is_tie = first is rival
    else:
        is_tie = truth(compared(operator.eq, first, rival))
    return current_interpreter().choose(
        is_tie, lambda: compared(order, left[1:], right[1:]), lambda: compared(order, first, rival)
    )


def _as_index(key: Any) -> Any:
    """A list that is held as data, as an array's index."""
    if type(key) is tuple:
        return tuple(map(_as_index, key))
    if isinstance(key, GrowingList) and key.has_chunks:
        return key.refuse() if type_of(key) is tuple else list_as_array(key, has_dtype=True)
    return key


def by_code_points(owner: Any, key: Any) -> tuple[Any, Any]:
    """For a look-up of run-time characters: a copy of a dict that is keyed by ints, and the key."""
    if type(owner) not in (dict, DictTable) or not has_characters(key):
        return owner, key
    table = DictTable()
    for known, value in owner.items():
        codes = code_points(known)
        if isinstance(known, tuple) == isinstance(key, tuple) and codes is not None:
            table[codes] = value
    return table, code_points(key)


def item(owner: Any, key: Any) -> Any:
    """`owner[key]`."""
    if isinstance(owner, FakeArray):
        return owner[_as_index(key)]
    if (type(owner) is list or isinstance(owner, tuple | range)) and _is_late(key):
        if isinstance(key, slice) and isinstance(owner, tuple):
            return LongTuple(owner)[key]
        return GrowingList(entries_from(owner))[key]
    if type(owner) is str and isinstance(key, Fake):
        return character_at(owner, key)
    owner, key = by_code_points(owner, key)
    if type(owner) in DICTS and _is_late(key):
        list_methods.prefer_unrolling(key, list(owner.values()))
    note_key(owner, key)
    return owner[key]


class Items:
    """The target of a store or a deletion."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner

    def __getitem__(self, key: Any) -> Any:
        return item(self.owner, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        note_key(self.owner, key)
        self.owner[_as_index(key) if isinstance(self.owner, FakeArray) else key] = value

    def __delitem__(self, key: Any) -> None:
        note_key(self.owner, key)
        del self.owner[key]


def method(owner: Any, name: str) -> Any:
    """An attribute whose name is that of a container's method that may get run-time keys."""
    if isinstance(owner, FakeArray) and name == "tolist":
        return partial(list_methods.to_list, owner)
    if type(owner) is tuple and name in ("index", "count"):
        return getattr(LongTuple(owner), name)
    if owner is dict and name == "fromkeys":
        return _from_keys
    if type(owner) in _KEYED and hasattr(owner, name):
        return partial(_keyed_method, owner, name)
    return current_interpreter().attributes.get(owner, name)


def _keyed_method(owner: Any, name: str, /, *args: Any, **keywords: Any) -> Any:
    if name == "get" and args and has_characters(args[0]):
        table, key = by_code_points(owner, args[0])
        return table.get(key, *args[1:])
    if name == "copy":
        return new_keyed(type(owner), owner, *args, **keywords)
    if name == "update" and args and not isinstance(args[0], dict | set):
        args = (_listed(args[0]), *args[1:])
        note_key(owner, _keys_among(type(owner), args[0]))
    elif name != "update":
        note_key(owner, args[:1])
    return getattr(owner, name)(*args, **keywords)


def _listed(items: Any) -> GrowingList:
    """The keys that a set gets, or the pairs that a dict gets."""
    if isinstance(items, dict | DictTable):
        items = items.items()
    elif isinstance(items, ObjectProxy) and current_interpreter().attributes.special(items, "keys"):
        raise UnsupportedError("a dict made from an object of the user's: pass its items()")
    return GrowingList(entries_from(unordered(items)))


def _keys_among(kind: type, items: GrowingList) -> Any:
    if kind is set or items.has_chunks:
        return items
    return [pair[0] for pair in items]


def new_keyed(kind: type, items: Any = (), /, **named: Any) -> Any:
    """`dict(items)` or `set(items)`."""
    lists = current_interpreter().lists
    is_table = bool(lists.group_of(lists.here()))
    if not isinstance(items, dict | set) or (kind is set) != isinstance(items, set):
        is_mapping = isinstance(items, dict | DictTable)
        items = _listed(items.keys() if kind is set and is_mapping else items)
        is_table = is_table or _is_late(_keys_among(kind, items))
    if not (is_table and current_interpreter().inputs.plan.lists_grow):
        return lists.made_here(kind(items, **named))
    table: Any = TABLES[kind]()
    table.update(items, **named)
    return table


def displayed(container: Any) -> Any:
    """The value of a display, which Python has evaluated."""
    lists = current_interpreter().lists
    if lists.group_of(lists.here()):
        return new_keyed(type(container), container)
    return lists.made_here(container)


def _from_keys(keys: Any, value: Any = None, /) -> Any:
    pairs = GrowingList()
    current_interpreter().call(
        prelude.pair_with,
        pairs,
        _listed(keys.keys() if isinstance(keys, dict | DictTable) else keys),
        value,
    )
    return new_keyed(dict, pairs)


def _require_tables(kind: type) -> Any:
    if not current_interpreter().inputs.plan.lists_grow:
        raise UnsupportedError(f"this use of a {kind.__name__} is not supported")
    return TABLES[kind]() if kind in TABLES else None


def _default_dict(factory: Any = None, /, *items: Any, **named: Any) -> Any:
    table = _require_tables(defaultdict)
    table.default_factory = factory
    table.update(*items, **named)
    return table


def _counter(*items: Any, **named: Any) -> Any:
    table = _require_tables(Counter)
    table.update(*items, **named)
    return table


def _deque(iterable: Any = (), maxlen: Any = None) -> Queue:
    _require_tables(deque)
    entries = entries_from(iterable)
    if maxlen is not None:
        require(maxlen >= 0, ValueError, "maxlen must be non-negative")
        items = GrowingList(entries)
        entries = entries_from(items[current_interpreter().call(max, items.length - maxlen, 0) :])
    return Queue(lambda: entries, maxlen)


def unordered(items: Any) -> Any:
    """`items`, for a use in which their order does not matter."""
    return items.unordered() if isinstance(items, SetTable) else items


def _tuple(items: Any = (), /) -> Any:
    if type_of(items) is tuple:
        return items
    made = LongTuple(entries_from(items))
    return made if made.has_chunks else tuple(made)


def _sorted(items: Any, /, *, key: Any = None, reverse: Any = False) -> Any:
    found = GrowingList(entries_from(unordered(items) if key is None else items))
    found.sort(key=key, reverse=reverse)
    return current_interpreter().lists.new(found.entries)


def _followed(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    return current_interpreter().call(function, *args, **keywords)


_IN_PRELUDE: tuple[Any, ...] = (
    *(heapq.heappush, heapq.heappop, heapq.heapify, heapq.heapreplace, heapq.heappushpop),
    *(bisect.bisect_left, bisect.bisect_right, bisect.insort_left, bisect.insort_right),
)
CONTAINER_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    list: lambda items=(), /: current_interpreter().lists.new(entries_from(items)),
    tuple: _tuple,
    sorted: _sorted,
    **{kind: partial(new_keyed, kind) for kind in (dict, OrderedDict, set)},
    defaultdict: _default_dict,
    Counter: _counter,
    deque: _deque,
    **{each: partial(_followed, vars(prelude)[each.__name__]) for each in _IN_PRELUDE},
}
