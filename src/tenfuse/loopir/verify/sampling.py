"""Chooses the cases that are tried: run-time sizes, trips of loops, and splits among threads."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import TypeAlias

# A value for a symbol that comes from data, given its least and greatest.
Guess: TypeAlias = Callable[[float, float], int]

_FAR = 1 << 31  # Values stay within this, so that no address overflows.
_FIRST_TRIPS = 2  # On the main thread.
_FIRST_TRIPS_OF_A_THREAD = 12
_STRIDE = 8  # Trips this far apart, against as many neighbouring tasks, try every distance.


def _nearest(wanted: float, low: float, high: float) -> int:
    return int(min(max(wanted, low), high))


def _odd(low: float, high: float) -> int:
    return _nearest(int(min(high, 1500) * 2 / 3) | 1, low, high)


GUESSES: dict[str, Guess] = {
    "odd": _odd,
    "small": lambda low, high: _nearest(3, low, high),
    "least": lambda low, high: _nearest(-_FAR, low, high),
    "greatest": lambda low, high: _nearest(_FAR, low, high),
}


def sampled_trips(count: int | None, affordable: int | None = None) -> list[int]:
    """Trips counted from zero. With no `count`, a loop's last trip is not known.

    A loop in a task says how many trips are `affordable`, and takes about that many.
    """
    first = _FIRST_TRIPS if affordable is None else _FIRST_TRIPS_OF_A_THREAD
    if count is None or count > _FAR:
        return list(range(first))
    if count <= max(2 * first, affordable or 0):
        return list(range(count))
    strides = range(2 * _STRIDE, count - 1, _STRIDE)[: max((affordable or 0) - first, 0)]
    return [*range(first), *strides, count - 1]


def thread_ranges(count: int) -> list[range]:
    """All the tasks, split so that the first two, the middle one and the last each stand alone."""
    count = min(count, _FAR)
    cuts = {0, 1, 2, _STRIDE, count // 2, count // 2 + 1, count - 1, count}
    return [range(*ends) for ends in pairwise(sorted(cut for cut in cuts if 0 <= cut <= count))]
