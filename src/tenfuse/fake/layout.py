"""Where the elements of a window lie in memory, and what NumPy concludes from that."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

from tenfuse.ir.indexing import IndexMap, axes_of
from tenfuse.ir.sizes import Shape, Size, Symbol, dot, interval, product, substitute


@lru_cache(maxsize=4096)
def window_strides(window: IndexMap, base_strides: Shape) -> Shape:
    """The window's strides in elements. An axis of length one has stride 0."""
    offset = dot(window.index, base_strides)
    origin: dict[Symbol, Size] = dict.fromkeys(axes_of(window.shape), 0)
    start = substitute(offset, origin)
    return tuple(substitute(offset, {**origin, axis: 1}) - start for axis in origin)


def is_packed(shape: Shape, strides: Shape) -> bool:
    """Whether the elements follow each other in C order, with no gaps."""
    return 0 in shape or all(
        extent == 1 or stride == product(shape[axis + 1 :])
        for axis, (extent, stride) in enumerate(zip(shape, strides))
    )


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
    return [max(map(abs, interval(stride))) for stride in strides]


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
    """The axes from outermost to innermost as a ufunc visits them, and lays out its result.

    An axis moves inwards past another only if every operand that runs along both agrees.
    """
    operands = [[0.0] * (rank - len(strides)) + _magnitudes(strides) for strides in operand_strides]
    inner_first: list[int] = []
    for axis in reversed(range(rank)):
        place = len(inner_first)
        for position, other in reversed(list(enumerate(inner_first))):
            votes = [steps[axis] < steps[other] for steps in operands if steps[axis] * steps[other]]
            if not all(votes):
                break
            if votes:
                place = position
        inner_first.insert(place, axis)
    return tuple(reversed(inner_first))


def inverse(order: Sequence[int]) -> tuple[int, ...]:
    """The transposition that undoes `order`."""
    return tuple(order.index(axis) for axis in range(len(order)))
