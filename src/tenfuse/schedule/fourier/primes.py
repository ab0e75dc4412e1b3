"""A first stage for a prime that is too large to write out: its butterflies are sums over tables.

Opposite points share their cosines and sines, and so do opposite frequencies. So three passes fold
the points, multiply them by two real matrices of half the size, and unfold the frequencies.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TypeAlias

import numpy as np

from tenfuse.ir.sizes import Size, minimum
from tenfuse.loopir.expressions import holds
from tenfuse.schedule.fourier.butterflies import Complex, roots_of_unity
from tenfuse.schedule.fourier.stages import Signal, Stages

_Points: TypeAlias = Iterable[tuple[Size, Complex]]


def summed_prime(n: int, stages: Stages) -> int | None:
    """A prime that suits such a stage, and leaves only small factors of `n`."""
    costs = stages.costs
    if not stages.on_cpu or stages.radices(n) is not None:
        return None
    large = range(costs.max_prime_radix + 1, costs.max_summed_radix + 1)
    return next((p for p in large if n % p == 0 and stages.radices(n // p) is not None), None)


def prime_stage(stages: Stages, signal: Signal, prime: int, rest: int) -> Signal:
    """Makes `rest` interleaved transforms of length `prime`, which then lie by frequency."""
    half, lanes = prime // 2 + 1, stages.lanes
    # A nest sums two vectors at once: of members, of neighbouring transforms, or of frequencies.
    width = 1 if stages.across or rest < 2 * lanes else 2 * lanes
    together = 2 if stages.across else 1
    padded = half + -half % (together if stages.across or width > 1 else 2 * lanes)
    roots = stages.table(roots_of_unity(np.outer(np.arange(half), np.arange(padded)), prime))
    blocks, zero = math.ceil(rest / width), Complex.zero(stages.dtype)

    def place(block: Size, k: Size, within: Size, is_odd: int) -> Size:
        return ((2 * block + is_odd) * padded + k) * width + within

    def unfolded(block: Size, k: Size, within: Size) -> Size:
        return k * rest + minimum(block * width, rest - width) + within  # The last block overlaps.

    def fold(member: Size, block: Size, k: Size, within: Size) -> _Points:
        own, other = (signal(member, unfolded(block, at, within)) for at in (k, prime - k))
        other = other.where(holds(k - 1), zero)
        return (place(block, k, within, 0), own + other), (place(block, k, within, 1), own - other)

    def terms(member: Size, block: Size, group: Size, within: Size, k: Size) -> _Points:
        for s in (group * together + r for r in range(together)):
            for is_odd, factor in enumerate(roots(k, s).parts):
                point = folded(member, place(block, k, within, is_odd))
                yield place(block, s, within, is_odd), point.times(factor)

    def unfold(member: Size, block: Size, s: Size, within: Size) -> _Points:
        even, odd = (sums(member, place(block, s, within, is_odd)) for is_odd in (0, 1))
        # Frequency zero has no opposite: that store goes to a spare row.
        yield unfolded(block, s, within), even - odd.over_i()
        yield unfolded(block, prime - s, within), even + odd.over_i()

    length = 2 * blocks * padded * width
    folded = stages.filled((blocks, half, width), length, fold)
    sums = stages.filled((blocks, padded // together, width), length, terms, summed=half)
    return stages.filled((blocks, half, width), length, unfold, repeats=rest % width > 0)
