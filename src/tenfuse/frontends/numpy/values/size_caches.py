"""Caches in a program that is built ahead of time, where a key may hold run-time sizes.

A memoised function is followed as if it had no cache. A dict takes such a key to be new, so the
program fills the entry; an older entry that the key turns out to equal must agree with it.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tenfuse.capturing.state.size_keys import (
    SymbolicKey,
    are_equal,
    empty_table,
    follow_from,
    parts_of,
    varies,
)
from tenfuse.decompositions.basics import as_array, check, is_inexact
from tenfuse.decompositions.extents import conform
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.values.containers import leaves
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.tracing.array import FakeArray, FakeScalar
from tenfuse.tracing.number import FakeNumber
from tenfuse.tracing.operand import Fake
from tenfuse.tracing.storage import Storage

_SYMBOLIC = (FakeNumber,)
_IMMUTABLE = (type(None), int, float, complex, str, np.generic, FakeNumber, FakeScalar)


class SizeCaches:
    def __init__(self) -> None:
        self.memoised: dict[Storage, str] = {}  # What an `lru_cache` would keep, and its path.
        self.filled: list[str] = []  # The paths of the dicts that calls fill under such keys.
        self._tables: list[tuple[dict[Any, Any], str]] = []
        # Each key that was taken to be new: its dict's id, and the entries that it may equal.
        self._misses: list[tuple[int, SymbolicKey, list[tuple[Any, Any]]]] = []

    def call_memoised(self, function: Any, path: str, args: Any, keywords: Any) -> Any:
        """Calls the function inside an `lru_cache`, whose result must follow from its arguments."""
        key = list(parts_of((*args, *keywords.values())))
        if any(type(part) in (FakeArray, list, dict, set) for part in key):
            raise TypeError(f"an argument of {path} is unhashable")
        result = current_context().evaluator.call(function, *args, **keywords)
        given = {part.value for part in key if isinstance(part, Fake)}
        for part in parts_of(result):
            is_known = isinstance(part, (*_IMMUTABLE, FakeArray))
            if not is_known or (isinstance(part, Fake) and not follow_from([part.value], given)):
                raise UnsupportedError(f"{path} caches more than its arguments decide")
            if type(part) is FakeArray:
                self.memoised[part.storage] = path
        return result

    def table(self, kind: type, path: str) -> dict[Any, Any]:
        """An empty dict of this `kind` that takes run-time sizes in its keys."""
        table: dict[Any, Any] = empty_table(kind, self._resolved)
        self._tables.append((table, path))
        return table

    def _resolved(self, table: dict[Any, Any], key: Any) -> Any:
        if type(key) is SymbolicKey:
            return key
        has_sizes, rivals = varies(key, _SYMBOLIC), []
        for known, entry in dict.items(table):
            if has_sizes or type(known) is SymbolicKey:
                is_same = are_equal(known, key, _SYMBOLIC)
                if is_same is True:
                    return known
                rivals += [(is_same, entry)] * (is_same is not False)
        resolved = SymbolicKey(key) if has_sizes else key
        if has_sizes or rivals:
            self._misses.append((id(table), SymbolicKey(key), rivals))
        return resolved

    def finish_call(self) -> None:
        """Checks each miss against the entries that it may have hit, and drops what it stored."""
        for table, path in self._tables:
            for _, key, rivals in (miss for miss in self._misses if miss[0] == id(table)):
                stored = [x for k, x in dict.items(table) if are_equal(k, key, _SYMBOLIC) is True]
                if rivals and not stored:
                    raise UnsupportedError(f"a look-up in {path} needs a size that varies")
                for is_same, entry in rivals:
                    _require_agreement(is_same, stored[0], entry, path)
            for key in [key for key in table if type(key) is SymbolicKey]:
                del table[key]
                self.filled.append(path)
        self._misses.clear()


def _require_agreement(is_hit: Any, fresh: Any, old: Any, path: str) -> None:
    current_context().evaluator.choose(is_hit, lambda: _compare(fresh, old, path), lambda: None)


def _compare(fresh: Any, old: Any, path: str) -> None:
    message = f"{path} holds another entry for this size than the program computes"
    message = message.replace("{", "{{").replace("}", "}}")
    for new, known in zip(leaves(fresh), leaves(old), strict=True):
        if new is not known:
            new, known = as_array(new), as_array(known)
            new = conform(new, known.extents, message)
            # The old entry has NumPy's rounding of sums and math functions, and the new one ours.
            margin = 0 if not is_inexact(known.dtype) else float(np.finfo(known.dtype).eps) ** 0.5
            scale = np.where(np.isfinite(known), abs(known), 0).max(initial=0) if margin else 0
            check(np.isclose(new, known, 0, margin * scale, equal_nan=True), ValueError, message)
