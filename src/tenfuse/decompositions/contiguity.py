"""Where NumPy gives a view if the layout allows, and else a copy. Run-time sizes may decide."""

import math
from collections.abc import Iterable
from itertools import combinations
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import Array
from tenfuse.decompositions.extents import bind
from tenfuse.ir.sizes import Shape, product
from tenfuse.tracing import layout
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.number import FakeNumber, number
from tenfuse.tracing.trace import current_trace

_LONGEST_STEP = 2**40


def is_surely_packed(x: FakeArray, order: str) -> bool:
    return not x.has_guessed_layout and x.as_seen.is_packed(order)


def is_packed(x: FakeArray) -> Any:
    """Whether `x` is C-contiguous, as a real or a fake bool; None if nothing can tell."""
    if x.has_guessed_layout:
        return None
    x = x.as_seen
    if (surely := x.is_packed("C")) or x.is_fixed:
        return surely
    fits: Any = True
    for axis, (length, step) in enumerate(zip(x.shape, x.steps)):
        fits &= (length == 1) | (number(step) == math.prod(x.shape[axis + 1 :]))
    return fits | (x.size == 0)


def reshapes_in_place(x: FakeArray, shape: Shape) -> Any:
    """Whether a reshape is a view, as a real or a fake bool; None if nothing can tell."""
    if x.has_guessed_layout:
        return layout.reshapes_in_place(x.extents, (1,) * x.ndim, shape) or None
    x = x.as_seen
    if (surely := layout.reshapes_in_place(x.extents, x.steps, shape)) or (
        x.is_fixed and all(isinstance(length, int) for length in shape)
    ):
        return surely
    fits: Any = True
    for outer, inner in combinations(range(x.ndim), 2):
        # Only neighbours among the axes that are longer than one can merge.
        pair = (x.shape[outer] == 1) | (x.shape[inner] == 1)
        for between in x.shape[outer + 1 : inner]:
            pair |= between != 1
        for axis in range(len(shape)):
            pair |= number(product(x.extents[:inner])) == number(product(shape[:axis]))
        fits &= pair | (number(x.steps[outer]) == number(x.steps[inner] * x.extents[inner]))
    return fits | (x.size == 0)


def copy_unless(spared: Any, view: FakeArray) -> Array:
    """`view` where `spared` holds, and a C-ordered copy of it elsewhere."""
    if spared is True:
        return view
    copy = FakeArray.holding(view.value)
    copy.storage.order_is_guessed = False
    if spared is not False:
        current_trace().may_share(copy, view, spared)
    return copy


def reshaped_copy_unless(spared: Any, view: FakeArray) -> Array:
    """Like `copy_unless`, for a view that need not be contiguous itself."""
    result = copy_unless(spared, view)
    if isinstance(spared, FakeNumber):
        pairs = zip(view.as_seen.steps, result.steps)
        see_strides(result, [np.where(spared, number(a), number(b)) for a, b in pairs])
    return result


def see_strides(array: FakeArray, steps: Iterable[Any]) -> None:
    """Gives a fresh array the strides that NumPy's has on this run."""
    array.storage.seen_strides = tuple(bind(step, -_LONGEST_STEP, _LONGEST_STEP) for step in steps)


def packed(x: FakeArray, order: str) -> Array:
    """`x` itself if it is contiguous in order "C" or "F", and else a copy that is."""
    view = x if order == "C" else x.T
    if (spared := is_packed(view)) is True:
        return x
    result = copy_unless(spared, view)
    result = result if order == "C" else result.T
    if isinstance(spared, FakeNumber):
        current_trace().may_be(result, x, spared)
    return result
