"""The operations on lists that loop, written so that a capture can keep the loop a loop."""

from collections.abc import Callable, Iterator
from typing import Any

REWRITE_AS_USER_CODE = True  # Unlike the rest of the compiler, these functions get hooks.


def throw(error: Exception) -> None:
    raise error


def for_each(action: Callable[[Any], Any], items: Any) -> None:
    for item in items:
        action(item)


def collect(
    add: Callable[[Any], Any], element: Callable[[Any], Any], test: Any, items: Any
) -> None:
    for item in items:
        if test(item):
            add(element(item))


def find(items: Any, wanted: Any) -> int:
    """The position of the first item that equals `wanted`, or -1."""
    for position, item in enumerate(items):
        if item == wanted:
            return position
    return -1


def count(items: Any, wanted: Any) -> int:
    total = 0
    for item in items:
        if item == wanted:
            total += 1
    return total


def are_equal(first: Any, second: Any, check: Callable[[Any], None]) -> bool:
    if len(first) != len(second):
        return False
    for position, item in enumerate(first):
        if item != second[position]:
            check(item)
            return False
    return True


def map_into(add: Callable[[Any], Any], function: Callable[[Any], Any], items: Any) -> None:
    for item in items:
        add(function(item))


def live_items(items: Any) -> Iterator[Any]:
    at = 0
    while at < len(items):
        yield items[at]
        at += 1
