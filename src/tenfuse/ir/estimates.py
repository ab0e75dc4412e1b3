"""What sizes usually are. Estimates steer the tuning of code, and never decide what is legal."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import lru_cache

from tenfuse.cost_model.fixed import MAX_CREDIBLE_BOUND, MAX_TYPICAL_BATCH, UNBOUNDED_ESTIMATE
from tenfuse.ir.extremes import extreme
from tenfuse.ir.sizes import Interval, Shape, Size, Symbol, interval, substitute, symbols_in

_INT64_LIMIT = 2**63


def estimate(size: Size) -> int:
    """The greatest value of `size` when the arguments have their typical sizes.

    A size from data that has no useful bound is guessed.
    """
    if isinstance(size, int):
        return max(size, 0)
    most = usual_interval(size)[1]
    if most >= MAX_CREDIBLE_BOUND and not isinstance(at_typical(size), int):
        return UNBOUNDED_ESTIMATE
    return int(max(most, min(interval(size)[1], 1), 0))


def estimated_count(sizes: Iterable[Size]) -> int:
    """An estimate of the points in a box."""
    return math.prod(map(estimate, sizes))


def is_given(size: Size) -> bool:
    """Whether the arguments' sizes settle `size`, so that it is known when a run begins."""
    return all(symbol.typical is not None for symbol in symbols_in(size))


def depends_on_arguments(size: Size) -> bool:
    return any(symbol.typical is not None for symbol in symbols_in(size))


def has_batch(box: Shape) -> bool:
    """Whether the first of three or more axes is an argument's size that is typically small."""
    is_symbol = len(box) > 2 and any(symbol.expr == box[0] for symbol in symbols_in(box[0]))
    return is_symbol and is_given(box[0]) and estimate(box[0]) <= MAX_TYPICAL_BATCH


def usual_interval(size: Size) -> Interval:
    return interval(at_typical(size))


def usual_extremes(size: Size) -> Interval:
    """As `usual_interval`, but slower, and tight where one symbol's range depends on another."""
    pinned = at_typical(size)
    if pinned == size:
        return interval(size)
    low, high = (extreme(pinned, frozenset(), greatest) for greatest in (False, True))
    return low if isinstance(low, int) else -math.inf, high if isinstance(high, int) else math.inf


def at_typical(size: Size) -> Size:
    """`size` with the arguments' typical sizes in it, and in the ranges of its other symbols."""
    return _pinned(size, None)


def fits_int64(size: Size) -> bool:
    """Whether `size` can overflow only through huge arguments, which a run refuses on entry."""
    low, high = interval(size)
    if -_INT64_LIMIT <= low <= high < _INT64_LIMIT:
        return True
    return max(map(abs, interval(_pinned(size, 2)))) <= 2 * MAX_CREDIBLE_BOUND


@lru_cache(maxsize=1 << 14)
def _pinned(size: Size, value: int | None) -> Size:
    """`size` with each of the arguments' sizes at `value`, or by default at its typical one."""
    values: dict[Symbol, Size] = {}
    for symbol in symbols_in(size):
        limits = symbol.low, symbol.high
        if symbol.typical is not None:
            # A size of one would hide the order of the axes in memory.
            values[symbol] = value or max(symbol.typical, int(min(symbol.interval[1], 2)))
        elif (narrowed := tuple(n if n is None else _pinned(n, value) for n in limits)) != limits:
            values[symbol] = Symbol(symbol.key, narrowed[0], narrowed[1]).expr
    return substitute(size, values)
