"""The iterators of `itertools` and the builtins, as plain Python that a capture follows.

An iterator in a variable is out of reach inside a branch, so each one comes as a function, `items`,
that gives it.
"""

from collections.abc import Callable, Iterator
from typing import Any

REWRITE_AS_USER_CODE = True

Items = Callable[[], Any]
Function = Callable[..., Any]


class Cursor:
    """`iter` of an array or a range. Its position is a number that loops and branches can carry."""

    def __init__(self, item: Function, length: Any) -> None:
        self.item, self.length, self.position = item, length, 0

    def __iter__(self) -> "Cursor":
        return self

    def __next__(self) -> Any:
        if self.position >= self.length:
            raise StopIteration
        self.position += 1
        return self.item(self.position - 1)


def next_or(iterator: Any, default: Any) -> Any:
    try:
        return iterator.__next__()
    except StopIteration:
        return default


def drained(iterator: Any) -> Iterator[Any]:
    """The items of an object that has a `__next__` method."""
    while True:
        try:
            item = iterator.__next__()
        except StopIteration:
            return
        yield item


def first(items: Items, default: tuple[Any, ...]) -> Any:
    for item in items():
        return item
    if not default:
        raise StopIteration
    return default[0]


def reduced(function: Function, items: Items, empty: type[Exception]) -> Any:
    found = False
    for item in items():
        total: Any = function(total, item) if found else item  # noqa: F821
        found = True
    if not found:
        raise empty("the sequence is empty")
    return total


def filtered(element: Function, test: Function, items: Items) -> Iterator[Any]:
    for item in items():
        if test(item):
            yield element(item)


def flattened(element: Function, test: Function, items: Items) -> Iterator[Any]:
    for item in items():
        if test(item):
            yield from element(item)


def zipped(items: Items, row: Function, before: Any, after: Any) -> Iterator[Any]:
    """`zip`, with the least lengths of the sequences `before` and `after` the iterator, or None."""
    if before is not None and before <= 0:
        return
    position = 0
    for item in items():
        if after is not None and position >= after:
            return
        yield row(position, item)
        position += 1  # noqa: SIM113
        if before is not None and position >= before:
            return


def enumerated(items: Items, position: Any) -> Iterator[Any]:
    for item in items():
        yield position, item
        position += 1


def count(start: Any = 0, step: Any = 1) -> Iterator[Any]:
    while True:
        yield start
        start = start + step


def repeat(object: Any, times: Any = None) -> Iterator[Any]:
    if times is None:
        while True:
            yield object
    for _ in range(times):
        yield object


def cycle(items: Any) -> Iterator[Any]:
    while len(items):
        yield from items


def islice(items: Items, start: Any, stop: Any, step: Any) -> Iterator[Any]:
    end = None if stop is None else max(start, stop)
    if end is not None and end == 0:
        return
    position = 0
    for item in items():
        if position >= start and (position - start) % step == 0:
            yield item
        position += 1  # noqa: SIM113
        if end is not None and position >= end:
            return


def pairwise(items: Items) -> Iterator[Any]:
    found = False
    for item in items():
        if found:
            yield previous, item  # type: ignore[has-type]  # noqa: F821
        previous, found = item, True  # noqa: F841


def accumulate(items: Items, function: Function, total: Any) -> Iterator[Any]:
    if found := total is not None:
        yield total
    for item in items():
        total = function(total, item) if found else item
        found = True
        yield total


def takewhile(test: Function, items: Items) -> Iterator[Any]:
    for item in items():
        if not test(item):
            return
        yield item


def dropwhile(test: Function, items: Items) -> Iterator[Any]:
    drops = True
    for item in items():
        if not (drops and test(item)):
            drops = False
            yield item


def product(pools: tuple[Any, ...]) -> Iterator[Any]:
    if not pools:
        yield ()
        return
    for head in pools[0]:
        for rest in product(pools[1:]):
            yield head, *rest


def combinations(item: Function, length: Any, r: int, start: Any, gap: int) -> Iterator[Any]:
    """Each index is at least `gap` more than the one before it."""
    if not r:
        yield ()
        return
    for index in range(start, length):
        head = item(index)
        for rest in combinations(item, length, r - 1, index + gap, gap):
            yield head, *rest
