"""Proxies for caches and tables whose keys hold run-time sizes.

Such a size has no hash, since it may turn out to equal any integer. So an `lru_cache` calls its
function afresh, and a dict compares the key with each that it has. No real cache sees the key.
"""

from __future__ import annotations

import operator
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator, Set
from dataclasses import dataclass
from functools import reduce, wraps
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np

from tenfuse.ir.graph import Value
from tenfuse.ops import HostCall

# Takes a memoised call's arguments and result. What it returns says, when the program ends, whether
# that result is sure to be what the cache would give on every call.
Watch: TypeAlias = Callable[[tuple[Any, ...], Any], Callable[[], bool]]


@dataclass(eq=False)
class SymbolicKey:
    """Stands in a dict for a key that holds run-time numbers."""

    key: Any


def parts_of(key: Any) -> Iterator[Any]:
    """The items of nested tuples."""
    if isinstance(key, tuple):
        for item in key:
            yield from parts_of(item)
    else:
        yield key


def varies(key: Any, symbolic: tuple[type, ...]) -> bool:
    """Whether a key holds run-time numbers, whose types are `symbolic`."""
    return any(isinstance(part, symbolic) for part in parts_of(key))


def are_equal(a: Any, b: Any, symbolic: tuple[type, ...]) -> Any:
    """Whether two keys are equal, as one truth value that may be known only at run time."""
    a, b = (x.key if type(x) is SymbolicKey else x for x in (a, b))
    if isinstance(a, tuple) and isinstance(b, tuple):
        each = [are_equal(x, y, symbolic) for x, y in zip(a, b)]
        if len(a) != len(b) or any(holds is False for holds in each):
            return False
        return reduce(operator.and_, each, True)
    if isinstance(a, symbolic) or isinstance(b, symbolic):
        a, b = (x.item() if isinstance(x, np.generic) else x for x in (a, b))
        return all(isinstance(x, (*symbolic, Real)) for x in (a, b)) and a == b
    return not (isinstance(a, tuple) or isinstance(b, tuple)) and a in {b}


def may_have_sizes_as_keys(table: Any) -> bool:
    def holds_an_int(key: Any) -> bool:
        return any(isinstance(part, Integral) for part in parts_of(key))

    return type(table) in _TABLES and (not table or any(map(holds_an_int, table)))


def empty_table(kind: type, resolve: Callable[[Any, Any], Any]) -> Any:
    """A dict of this `kind`, which uses `resolve(table, key)` in place of each key."""
    table = _TABLES[kind]()
    table.resolve = resolve
    return table


def follow_from(values: Iterable[Value], given: Set[Value]) -> bool:
    """Whether `values` are computed from the `given` ones, sizes and constants alone."""
    pending, seen = list(values), set(given)
    while pending:
        if (value := pending.pop()) not in seen:
            seen.add(value)
            if value.node is None or isinstance(value.node.op, HostCall):
                return False
            pending += value.node.operands()
    return True


class SizeKeys:
    """The proxies for one call, in which a test of a `symbolic` number forks the program."""

    def __init__(self, symbolic: tuple[type, ...], watch: Watch) -> None:
        self._symbolic, self._watch = symbolic, watch
        self._results: list[tuple[str, Callable[[], bool]]] = []
        self._tables: list[tuple[Any, Any, str]] = []  # Each proxy, its dict, and the path.
        self._filled: list[str] = []

    @property
    def unproven(self) -> list[str]:
        """The paths of the caches that might make a later call differ from this one."""
        return [*self._filled, *(path for path, is_settled in self._results if not is_settled())]

    def memo(self, cached: Any, original: Any, path: str) -> Callable[..., Any]:
        """Stands for the `lru_cache` `original`. Keys of plain values go to `cached`."""

        @wraps(original)
        def call(*args: Any, **keywords: Any) -> Any:
            if not varies(key := (*args, *keywords.values()), self._symbolic):
                return cached(*args, **keywords)
            result = original.__wrapped__(*args, **keywords)
            self._results.append((path, self._watch(key, result)))
            return result

        vars(call).update(cache_info=cached.cache_info, cache_clear=cached.cache_clear)
        return call

    def table(self, original: Any, path: str) -> Any:
        """A copy of a dict, if its keys could be sizes; else the dict itself."""
        if not may_have_sizes_as_keys(original):
            return original
        table = empty_table(type(original), self._resolved)
        if type(original) is defaultdict:
            table.default_factory = original.default_factory
        for key, value in original.items():
            type(original).__setitem__(table, key, value)
        self._tables.append((table, original, path))
        return table

    def write_back(self) -> None:
        """Gives each real dict the changes that were made under plain keys."""
        for table, original, path in self._tables:
            plain = [item for item in table.items() if type(item[0]) is not SymbolicKey]
            self._filled += [path] * (len(plain) < len(table))
            if [*map(_identities, plain)] != [*map(_identities, original.items())]:
                original.clear()
                original.update(plain)

    def _resolved(self, table: dict[Any, Any], key: Any) -> Any:
        """The key of `table` that equals `key`, which may be decided at run time; or a new one."""
        if type(key) is SymbolicKey:
            return key
        has_sizes = varies(key, self._symbolic)
        for known in list(dict.keys(table)):
            if (has_sizes or type(known) is SymbolicKey) and are_equal(known, key, self._symbolic):
                return known
        return SymbolicKey(key) if has_sizes else key


def _identities(item: tuple[Any, Any]) -> tuple[int, int]:
    return id(item[0]), id(item[1])


def _resolving(base: type) -> type:
    """A subclass of a dict whose methods pass their key through its `resolve`."""

    def keyed(method: Any) -> Any:
        def call(table: Any, key: Any, *args: Any, **keywords: Any) -> Any:
            return method(table, table.resolve(table, key), *args, **keywords)

        return call

    names = "__getitem__ __setitem__ __delitem__ __contains__ get setdefault pop move_to_end"
    methods = {name: keyed(getattr(base, name)) for name in names.split() if hasattr(base, name)}
    return type(base.__name__, (base,), methods)


_TABLES: dict[type, Any] = {base: _resolving(base) for base in (dict, OrderedDict, defaultdict)}
