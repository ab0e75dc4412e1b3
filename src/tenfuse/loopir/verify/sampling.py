"""Chooses the cases that are tried: run-time sizes, trips of loops, and splits among threads."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeAlias

from tenfuse.ir.estimates import usual_interval
from tenfuse.ir.sizes import Symbol, symbols_in
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.expressions import Apply, Literal, Position, in_order
from tenfuse.loopir.statements import Assert, Stmt
from tenfuse.loopir.verify.integers import Bindings, evaluate, limits_of

# A value for a symbol that comes from data, given its least and greatest.
DataGuess: TypeAlias = Callable[[float, float], int]
# A value for an argument's extent, given its symbol and its number. It is then kept to its range.
_ExtentGuess: TypeAlias = Callable[[Symbol, int], float]

_FAR = 1 << 31  # Values stay within this, so that no address overflows.
_LARGEST_TRIED_LIMIT = 1 << 16  # An extent with a higher limit is tried at `_ROUND` instead.
_ROUND = 64  # It passes most checks that an extent is a multiple of something.
_FIRST_TRIPS = 2  # On the main thread.
_FIRST_TRIPS_OF_A_THREAD = 12
_STRIDE = 8  # Trips this far apart, against as many neighbouring tasks, try every distance.


class Guess(NamedTuple):
    """`sizes` are the values of the program's variables."""

    data: DataGuess
    sizes: dict[Symbol, int]


def guesses_for(inputs: Sequence[Buffer], stmts: Iterable[Stmt]) -> list[Guess]:
    """The usual guesses, and some sizes that checks ask for, without which they end every run."""
    tests = in_order(stmt.condition for stmt in stmts if isinstance(stmt, Assert))
    wanted = Counter(
        int(number.value)
        for test in tests
        if isinstance(test, Apply) and test.function == "equal"
        for size, number in (test.operands, test.operands[::-1])
        if isinstance(size, Position) and isinstance(number, Literal) and 1 < number.value < _FAR
    )
    pairs: list[tuple[DataGuess, _ExtentGuess]] = [
        (_large_and_odd, lambda symbol, k: (int(_typical(symbol) * 2 / 3) + 18 * k) | 1),
        (_nearest_to(3), lambda _, k: (17, 1, 33, 2)[k % 4]),
        (_nearest_to(-_FAR), lambda _, k: (0, 1)[k % 2]),
        (_nearest_to(_FAR), lambda symbol, _: _greatest(symbol)),
        *((_nearest_to(size), _always(size)) for size, _ in wanted.most_common(2)),
    ]
    return [Guess(data, _sizes(inputs, extent)) for data, extent in pairs]


def typical_sizes(inputs: Sequence[Buffer]) -> dict[Symbol, int]:
    return _sizes(inputs, lambda symbol, _: _typical(symbol))


def _nearest_to(wanted: float) -> DataGuess:
    return lambda low, high: int(min(max(wanted, low), high))


def _large_and_odd(low: float, high: float) -> int:
    return _nearest_to(int(min(high, 1500) * 2 / 3) | 1)(low, high)


def _always(size: int) -> _ExtentGuess:
    return lambda *_: size


def _typical(symbol: Symbol) -> float:
    return min(usual_interval(symbol.expr)[1], _FAR)


def _greatest(symbol: Symbol) -> float:
    limit = symbol.interval[1]
    return limit if limit <= _LARGEST_TRIED_LIMIT else _ROUND


def _sizes(inputs: Sequence[Buffer], guess: _ExtentGuess) -> dict[Symbol, int]:
    """Extents by `guess`, and strides that leave a gap after each row."""
    sizes: dict[Symbol, int] = {}
    bindings: Bindings = {}

    def choose(symbol: Symbol, wanted: float) -> None:
        sizes[symbol] = bindings[symbol.key] = _nearest_to(wanted)(*limits_of(symbol, bindings))

    extents = symbols_in(*(n for buffer in inputs for n in buffer.shape))
    for number, symbol in enumerate(sorted(extents, key=lambda each: (each.depth, each.key))):
        choose(symbol, guess(symbol, number))
    for buffer in inputs:
        reach, axes = 0, zip(buffer.shape, buffer.strides)
        for extent, stride in sorted(axes, key=lambda axis: abs(usual_interval(axis[1])[1])):
            for symbol in symbols_in(stride) - extents:
                choose(symbol, max(reach + 2, sizes.get(symbol, 0)))
            reach += max(evaluate(extent, bindings) - 1, 0) * abs(evaluate(stride, bindings))
    return sizes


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
