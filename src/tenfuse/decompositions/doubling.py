"""Algorithms that take one step for each bit of a length, as a binary search does."""

from collections.abc import Callable

import numpy as np

from tenfuse.cost_model.fixed import MAX_CREDIBLE_BOUND
from tenfuse.decompositions.basics import Array, as_array
from tenfuse.decompositions.extents import bind, upper_bound
from tenfuse.decompositions.regions import loop
from tenfuse.ir.sizes import LARGEST_SIZE, Size
from tenfuse.tracing.number import number

_BITS = LARGEST_SIZE.bit_length()


def for_each_power(
    step: Callable[[Array, Size], Array], state: Array, limit: Size, descending: bool = False
) -> Array:
    """Passes `state` through `step` with each power of two up to `limit`.

    A `limit` with a useful bound is unrolled, so `step` must do nothing with a larger power.
    """
    if (most := upper_bound(limit)) < MAX_CREDIBLE_BOUND:
        for bit in range(max(most, 0).bit_length())[:: -1 if descending else 1]:
            state = step(state, 1 << bit)
        return state
    trips = bind((as_array(1 << np.arange(_BITS)) <= number(limit)).sum(), 0, _BITS)

    def trip(done: Array, state: Array) -> tuple[bool, list[Array], list[Array]]:
        bit = as_array(number(trips) - 1 - done if descending else done)
        return True, [step(state, bind(1 << bit, 1, LARGEST_SIZE))], []

    return loop(trip, [state], trips)[0][0]
