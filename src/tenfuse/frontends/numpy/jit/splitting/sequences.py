"""A loop's items in a form that can be resumed at any trip, by Python or by compiled code."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

REWRITE_AS_USER_CODE = True  # A capture follows these methods, as it does the user's.


class Indexed:
    length: int

    def item(self, trip: int) -> Any:
        raise NotImplementedError

    def trips(self, first: int, stop: int) -> range:
        """The limits are spelt out so that the compiler can prove indices to be in range."""
        return range(max(first, 0), min(stop, self.length))

    def __iter__(self) -> Iterator[Any]:
        return map(self.item, range(self.length))


class Span(Indexed):
    """A `range`, whose bounds may be run-time values."""

    def __init__(self, *bounds: int) -> None:
        self.length = len(range(*bounds))
        self.start = operator.index(bounds[0]) if len(bounds) > 1 else 0
        self.step = operator.index(bounds[2]) if len(bounds) > 2 else 1

    def item(self, trip: int) -> Any:
        return self.start + self.step * trip


class Rows(Indexed):
    def __init__(self, array: Any) -> None:
        self.array, self.length = array, len(array)

    def item(self, trip: int) -> Any:
        return self.array[trip]


class Zipped(Indexed):
    def __init__(self, *parts: Indexed) -> None:
        self.parts, self.length = parts, min(part.length for part in parts)

    def item(self, trip: int) -> Any:
        return tuple([part.item(trip) for part in self.parts])
