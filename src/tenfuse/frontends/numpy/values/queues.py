"""`collections.deque`: a list, of which the first items may be unused."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.values import list_methods, list_prelude, segments
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.list_heap import as_size
from tenfuse.frontends.numpy.values.locations import contents_differ
from tenfuse.frontends.numpy.values.proxies import LONG, Collection, GrowingList
from tenfuse.frontends.numpy.values.segments import position, require
from tenfuse.ir.sizes import Size, maximum
from tenfuse.tracing.number import number


class Queue(Collection):
    """`load` gives its first entries, when they are needed."""

    _stands_for = deque

    def __init__(self, load: Callable[[], list[Any]], maxlen: Any, is_real: bool = False) -> None:
        self._load, self.maxlen = load, maxlen
        self._parts: tuple[GrowingList, ...] = (
            () if is_real else (GrowingList(load()), GrowingList([0]))
        )
        current_context().lists.has_chunks = True

    @property
    def parts(self) -> Sequence[GrowingList]:
        return self._parts

    @property
    def _items(self) -> GrowingList:
        if not self._parts:
            self._parts = GrowingList(self._load()), GrowingList([0])
            self.discover()
        return self._parts[0]

    @property
    def _span(self) -> tuple[Size, Size]:
        """Where the items start, and how many there are."""
        total, start = self._items.extent, as_size(self._parts[1][0])
        return start, maximum(total - start, 0)

    def _keep(self, entries: list[Any], start: Size = 0) -> None:
        self._items.replace(entries)
        self._parts[1][0] = number(start)

    def as_list(self) -> GrowingList:
        start, count = self._span
        entries = self._items.entries
        return GrowingList(
            entries if start == 0 else segments.section(entries, start, start + count)
        )

    @property
    def length(self) -> Any:
        return number(self._span[1])

    @property
    def is_indexable(self) -> bool:
        return self._items.has_chunks or self._span[0] != 0

    def indexed(self) -> tuple[Size, Callable[[Size], Any]]:
        (start, count), state = self._span, self._state()

        def item(index: Size) -> Any:
            if contents_differ(self._state(), state):
                raise UnsupportedError("a deque changes in a loop over it: use a while loop")
            return segments.read(self._items.entries, start + index)

        return count, item

    def _state(self) -> list[Any]:
        return [entry for items in self._parts for entry in items.entries]

    def contains(self, item: Any) -> Any:
        return list_methods.contains(self.as_list(), item)

    def _at(self, index: Any, message: str = "deque index out of range") -> Size:
        start, count = self._span
        return start + position(index, count, message)

    def __getitem__(self, index: Any) -> Any:
        at = self._at(index)
        return segments.read(self._items.entries, at)

    def __setitem__(self, index: Any, item: Any) -> None:
        segments.write(self._items, self._at(index), item)

    def _trim(self, drop: Callable[[], Any]) -> None:
        def dropped() -> None:
            drop()

        if self.maxlen is not None:
            current_context().evaluator.choose(self.length > self.maxlen, dropped, lambda: None)

    def append(self, item: Any, /) -> None:
        self._items.append(item)
        self._trim(self.popleft)

    def appendleft(self, item: Any, /) -> None:
        start, count = self._span

        def with_room() -> None:
            entries = [item, *self._items.entries]
            is_short = isinstance(count, int) and count < LONG
            self._keep(entries if is_short else entries * 2, 0 if is_short else count + 1)

        def in_room() -> None:
            segments.write(self._items, maximum(start - 1, 0), item)
            self._parts[1][0] = number(start - 1)

        current_context().evaluator.choose(number(start) == 0, with_room, in_room)
        self._trim(self.pop)

    def extend(self, items: Any, /) -> None:
        given = GrowingList(list_methods.entries_from(items))
        current_context().evaluator.call(list_prelude.for_each, self.append, given)

    def pop(self) -> Any:
        require(self.length > 0, IndexError, "pop from an empty deque")
        return self._items.pop()

    def popleft(self) -> Any:
        start, at = self._span[0], self._at(0, "pop from an empty deque")
        if start == 0 and not self._items.has_chunks:
            return self._items.pop(0)
        item = segments.read(self._items.entries, at)
        self._parts[1][0] = number(start + 1)
        # Moving the items once half of the list is unused takes constant time on average.
        is_sparse = number(2 * start) > self._items.length + LONG
        current_context().evaluator.choose(
            is_sparse, lambda: self._keep(self.as_list().entries), lambda: None
        )
        return item

    def clear(self) -> None:
        self._keep([])

    def copy(self) -> Queue:
        return Queue(lambda: segments.shared(self.as_list().entries), self.maxlen)

    def leaving(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return deque, (self.as_list(), self.maxlen)
