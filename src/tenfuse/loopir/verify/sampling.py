"""Chooses the cases that are tried: run-time sizes, trips of loops, and splits among threads."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import TypeAlias

from tenfuse.loopir.expressions import Apply, Literal, Position, in_order
from tenfuse.loopir.statements import Assert, Stmt

# A value for a symbol that comes from data, given its least and greatest.
Guess: TypeAlias = Callable[[float, float], int]

_FAR = 1 << 31  # Values stay within this, so that no address overflows.
_FIRST_TRIPS = 2  # On the main thread.
_FIRST_TRIPS_OF_A_THREAD = 12
_STRIDE = 8  # Trips this far apart, against as many neighbouring tasks, try every distance.


def _nearest_to(wanted: int) -> Guess:
    return lambda low, high: int(min(max(wanted, low), high))


def _large_and_odd(low: float, high: float) -> int:
    return _nearest_to(int(min(high, 1500) * 2 / 3) | 1)(low, high)


def guesses_for(stmts: Iterable[Stmt]) -> list[Guess]:
    """The usual guesses, and some sizes that checks ask for, without which they end every run."""
    tests = in_order(stmt.condition for stmt in stmts if isinstance(stmt, Assert))
    wanted = Counter(
        int(number.value)
        for test in tests
        if isinstance(test, Apply) and test.function == "equal"
        for size, number in (test.operands, test.operands[::-1])
        if isinstance(size, Position) and isinstance(number, Literal) and 1 < number.value < _FAR
    )
    sizes = dict.fromkeys([3, -_FAR, _FAR, *(size for size, _ in wanted.most_common(2))])
    return [_large_and_odd, *map(_nearest_to, sizes)]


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
