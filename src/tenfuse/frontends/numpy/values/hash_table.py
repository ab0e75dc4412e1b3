"""A hash table over lists that are held as data.

Entries lie in the order of insertion, and each bucket is a chain of them, newest first. A deleted
entry stays until the table is rebuilt. Run-time keys are ints, or tuples of them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from operator import and_
from typing import Any

import numpy as np

from tenfuse.decompositions import regions
from tenfuse.decompositions.basics import as_array, cast, check, full
from tenfuse.decompositions.extents import bind
from tenfuse.decompositions.slicing import span
from tenfuse.errors import LimitError, UnsupportedError
from tenfuse.frontends.numpy.values import libraries, segments
from tenfuse.frontends.numpy.values.columns import chunk_of, columns_of, number_phi
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.list_heap import as_size
from tenfuse.frontends.numpy.values.locations import contents_differ
from tenfuse.frontends.numpy.values.phi import ContainerPhi, Phi, ScalarPhi
from tenfuse.frontends.numpy.values.proxies import (
    GrowingList,
)
from tenfuse.frontends.numpy.values.segments import read, write
from tenfuse.frontends.numpy.values.unions import is_number, union_of
from tenfuse.ir.dtypes import INT64
from tenfuse.ir.sizes import Size, maximum
from tenfuse.pytree import SEQUENCES
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.number import FakeNumber, number
from tenfuse.tracing.operand import Fake

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing spreads neighbouring keys evenly.
_HALF = np.uint64(32)
_KEYS = "a dict or set that is keyed by data takes only ints, or like tuples of ints, as keys"


def _is_integer(kind: type) -> bool:
    return issubclass(kind, int | np.integer | np.bool_) and kind is not np.uint64


def is_hashed(key: Any) -> bool:
    """Whether compiled code can hash `key`."""
    if isinstance(key, tuple):
        return bool(key) and all(map(is_hashed, key))
    fits = type(key) is not int or abs(key) < 2**63
    return is_number(key) and fits and all(map(_is_integer, union_of(key).types))


def _parts(key: Any) -> list[Any]:
    return [cast(x, INT64) if isinstance(x, Fake) else np.int64(x) for x in SEQUENCES.leaves(key)]


def _bucket(parts: Sequence[Any], buckets: Size) -> Any:
    """The bucket of a key, or of each row of its columns."""
    mixed: Any = np.uint64(0)
    for part in parts:
        mixed = np.multiply(mixed ^ (mixed >> _HALF) ^ part.astype(np.uint64), _GOLDEN)
    count = (
        np.uint64(buckets)
        if isinstance(buckets, int)
        else as_array(number(buckets)).astype(np.uint64)
    )
    return (np.multiply(mixed >> _HALF, count) >> _HALF).astype(np.int64)


def _key_columns(phi: Phi, columns: Iterator[Any]) -> Iterator[Any]:
    if isinstance(phi, ContainerPhi) and not phi.layout.is_mutable:
        for item in phi.items:
            yield from _key_columns(item, columns)
    elif isinstance(phi, ScalarPhi) and all(map(_is_integer, phi.types)):
        yield cast(next(columns), INT64)
        if len(phi.types) > 1:
            next(columns)
    else:
        raise UnsupportedError(_KEYS)


def within(index: Any, count: Size) -> Size:
    return bind(index, 0, maximum(count - 1, 0)) if isinstance(index, Fake) else int(index)


def _are_equal(a: Any, b: Any) -> Any:
    if not (is_hashed(a) and SEQUENCES.flatten(a)[1] == SEQUENCES.flatten(b)[1]):
        raise UnsupportedError(_KEYS)
    return reduce(and_, (as_array(x) == y for x, y in zip(_parts(a), _parts(b))))


def choose(test: Any, then: Callable[[], Any], otherwise: Callable[[], Any] = lambda: None) -> Any:
    return current_context().evaluator.choose(test, then, otherwise)


class HashTable:
    """`heads` has each bucket's newest entry, and `links` each entry's next older one, or -1."""

    def __init__(self, keys: Sequence[Any], values: Sequence[Any]) -> None:
        self.keys, self.values = GrowingList(keys), GrowingList(values)
        self.heads, self.links, self.live = GrowingList(), GrowingList(), GrowingList()
        self.deleted = GrowingList([0])
        # The keys that are known to be at a position: each with that, the state and the region.
        self._known: list[tuple[list[Any], Size, list[Any], Any]] = []
        self.rebuild()

    @property
    def parts(self) -> tuple[GrowingList, ...]:
        return self.keys, self.values, self.heads, self.links, self.live, self.deleted

    @property
    def has_gaps(self) -> bool:
        return type(self.deleted[0]) is not int or self.deleted[0] > 0

    @property
    def state(self) -> list[Any]:
        """What changes when an entry is added or deleted."""
        return self.keys.entries + self.live.entries

    @property
    def is_literal(self) -> bool:
        return all(map(libraries.is_literal, self.state))

    def compacted(self, items: GrowingList) -> list[Any]:
        """The entries of `keys` or `values`, without the deleted ones."""
        if not self.has_gaps:
            return items.entries
        if self.is_literal and not items.has_chunks:
            return [item for item, is_live in zip(items, self.live) if is_live]
        return segments.rearranged(items.entries, self.positions())

    def positions(self) -> Any:
        return np.flatnonzero(columns_of(segments.whole(self.live.entries))[0])

    def rebuild(self) -> None:
        keys, values = self.compacted(self.keys), self.compacted(self.values)
        self.keys.replace(keys)
        self.values.replace(values)
        self.deleted[0], count = 0, self.keys.extent
        buckets = 4 * count + 8
        if all(map(libraries.is_literal, keys)):
            heads, links = [-1] * (4 * len(keys) + 8), [-1] * len(keys)
            for at, key in enumerate(keys):
                if is_hashed(key):
                    bucket = _bucket(_parts(key), buckets)
                    links[at], heads[bucket] = heads[bucket], at
            self.heads.replace(heads)
            self.links.replace(links)
            self.live.replace([True] * len(keys))
            return
        check(number(count) < 2**29, LimitError, "a dict or set has too many keys")
        chunk = segments.whole(keys)
        places = _bucket(list(_key_columns(chunk.item, iter(columns_of(chunk)))), buckets)

        def link(trip: Any, heads: FakeArray, links: FakeArray) -> Any:
            at = as_size(trip)
            head = span(heads, 0, within(span(places, 0, at, 1)[0], buckets), 1)
            span(links, 0, at, 1).assign(head)
            head.assign(trip)
            return True, (heads, links), ()

        made, _ = regions.loop(link, [full((buckets,), -1), full((count,), -1)], count)
        for items, column in zip((self.heads, self.links), made):
            items.replace([chunk_of(number_phi(int), [column])])
        self.live.replace([chunk_of(number_phi(bool), [full((count,), True)])])

    def note(self, key: Any, at: Size, region: Any = None) -> None:
        """Remembers where `key` is, so that a store under it adds no entry."""
        self._known = [(list(SEQUENCES.leaves(key)), at, self.state, region), *self._known[:8]]

    def find(self, key: Any) -> Any:
        """The position of `key`, or -1."""
        is_literal = libraries.is_literal(key)
        if not (is_literal or is_hashed(key)):
            raise UnsupportedError(_KEYS)
        if is_literal and self.is_literal:
            places = {x: at for at, x in enumerate(self.keys) if self.live[at]}
            return places.get(key, -1)
        if not self.keys.entries:
            return -1
        if not is_hashed(key):
            raise UnsupportedError(_KEYS)
        parts, region = list(SEQUENCES.leaves(key)), current_context().region
        for known, at, state, where in self._known if not is_literal else ():
            is_same = not (contents_differ(known, parts) or contents_differ(state, self.state))
            if is_same and where in (None, region):
                return number(at)
        keys, links, count = self.keys.entries, self.links.entries, self.keys.extent

        def probe(trip: Any, entry: FakeArray) -> Any:
            at = within(entry, count)
            is_hit, older = _are_equal(read(keys, at), key), as_array(read(links, at))
            return ~is_hit & (older >= 0), [np.where(is_hit, entry, older)], ()

        newest = as_array(read(self.heads.entries, self._bucket_of(key)))
        (entry,), _ = regions.loop(probe, [newest], None, newest >= 0)
        found = FakeNumber(entry.value)

        def unless_deleted() -> Any:
            is_live = read(self.live.entries, self.at(found))
            return FakeNumber(as_array(np.where(as_array(is_live), entry, -1)).value)

        return choose(found >= 0, unless_deleted, lambda: -1) if self.has_gaps else found

    def at(self, found: Any) -> Size:
        is_size = isinstance(found, int) or found.symbolic is not None
        return as_size(found) if is_size else within(found, self.keys.extent)

    def _bucket_of(self, key: Any) -> Size:
        return within(_bucket(_parts(key), self.heads.extent), self.heads.extent)

    def insert(self, key: Any, value: Any) -> None:
        """Adds an entry for a key that is not there."""
        choose(self.keys.length >= self.heads.length, lambda: self.rebuild())
        older = -1
        if is_hashed(key):
            bucket = self._bucket_of(key)
            older = read(self.heads.entries, bucket)
            write(self.heads, bucket, self.keys.length)
        for items, item in zip(
            (self.keys, self.values, self.links, self.live), (key, value, older, True)
        ):
            items.append(item)

    def delete(self, found: Any) -> None:
        write(self.live, self.at(found), False)
        self.deleted[0] += 1
