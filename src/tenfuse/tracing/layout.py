"""Where the elements of a view lie in memory, and what NumPy concludes from that."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

from tenfuse.ir.indexing import IndexMap, axes_of
from tenfuse.ir.sizes import (
    Expr,
    Interval,
    Shape,
    Size,
    Symbol,
    dot,
    interval,
    product,
    substitute,
    symbols_in,
)


@lru_cache(maxsize=4096)
def strides_through(index_map: IndexMap, base_strides: Shape) -> Shape:
    """The view's strides in elements. An axis of length one has stride 0."""
    offset = dot(index_map.index, base_strides)
    origin: dict[Symbol, Size] = dict.fromkeys(axes_of(index_map.shape), 0)
    start = substitute(offset, origin)
    return tuple(substitute(offset, {**origin, axis: 1}) - start for axis in origin)


def is_packed(shape: Shape, strides: Shape) -> bool:
    """Whether the elements follow each other in C order, with no gaps."""
    return 0 in shape or all(
        extent == 1 or stride == product(shape[axis + 1 :])
        for axis, (extent, stride) in enumerate(zip(shape, strides))
    )


def repeats_elements(shape: Sequence[Any], steps: Sequence[Any]) -> bool:
    """Whether two indices may lead to one element."""
    if not all(isinstance(size, int) for size in (*shape, *steps)):
        return len(shape) > 1
    span = 0
    for step, extent in sorted((abs(step), n) for step, n in zip(steps, shape) if n > 1):
        if step <= span:
            return True
        span += step * (extent - 1)
    return False


def reshapes_in_place(shape: Shape, strides: Shape, new_shape: Shape) -> bool:
    """NumPy's rule for when a reshape is a view: axes that merge must be evenly spaced."""
    if 0 in shape:
        return True
    boundaries = {product(new_shape[:axis]) for axis in range(len(new_shape))}
    long = [axis for axis, extent in enumerate(shape) if extent != 1]
    return all(
        product(shape[:inner]) in boundaries or strides[outer] == strides[inner] * shape[inner]
        for outer, inner in pairwise(long)
    )


def _magnitudes(strides: Shape) -> list[float]:
    return [max(map(abs, _at_greatest(stride))) for stride in strides]


def _at_greatest(size: Size) -> Interval:
    """An interval in which a run-time stride is past the axes that its lower limit spans."""
    limits = {s: _at_greatest(s.low)[1] for s in symbols_in(size) if isinstance(s.low, Expr)}
    raised = {s: int(limit) for s, limit in limits.items() if s.interval[1] < limit < math.inf}
    return interval(substitute(size, raised))


def stride_order(shape: Shape, strides: Shape) -> tuple[int, ...]:
    """The axes from outermost to innermost in a copy that keeps the layout (`order="K"`)."""
    axes = tuple(range(len(shape)))
    if is_packed(shape, strides):
        return axes
    magnitudes = _magnitudes(strides)
    ordered = iter(sorted((a for a in axes if shape[a] != 1), key=lambda a: -magnitudes[a]))
    return tuple(axis if shape[axis] == 1 else next(ordered) for axis in axes)


@lru_cache(maxsize=4096)
def iteration_order(rank: int, operand_strides: tuple[Shape, ...]) -> tuple[int, ...]:
    """The axes from outermost to innermost as a ufunc visits them, and lays out its result."""
    return _agreed_order(range(rank)[::-1], operand_strides, operator.lt)[::-1]


def joining_order(rank: int, operand_strides: tuple[Shape, ...]) -> tuple[int, ...]:
    """Like `iteration_order`, for `concatenate`, which settles ties from the outermost axis."""
    return _agreed_order(range(rank), operand_strides, operator.gt)


def _agreed_order(
    axes: range, operand_strides: tuple[Shape, ...], precedes: Callable[[float, float], bool]
) -> tuple[int, ...]:
    """An axis moves before another only if every operand that runs along both agrees."""
    operands = [[0.0] * (len(axes) - len(each)) + _magnitudes(each) for each in operand_strides]
    order: list[int] = []
    for axis in axes:
        place = len(order)
        for position, other in reversed(list(enumerate(order))):
            votes = [precedes(s[axis], s[other]) for s in operands if s[axis] and s[other]]
            if not all(votes):
                break
            if votes:
                place = position
        order.insert(place, axis)
    return tuple(order)


def inverse(order: Sequence[int]) -> tuple[int, ...]:
    """The transposition that undoes `order`."""
    return tuple(order.index(axis) for axis in range(len(order)))
