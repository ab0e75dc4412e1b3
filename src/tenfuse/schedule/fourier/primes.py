"""A first stage for a prime that is too large to write out: its butterflies are sums over tables.

Opposite points share their cosines and sines, and so do opposite frequencies. So three passes fold
the points, multiply them by two real matrices of half the size, and unfold the frequencies.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from tenfuse.ir.sizes import Size
from tenfuse.loopir.expressions import holds
from tenfuse.schedule.fourier.butterflies import Complex, roots_of_unity
from tenfuse.schedule.fourier.stages import Signal, Stages, radices


def summed_prime(n: int, stages: Stages) -> int | None:
    """A prime that suits such a stage, and leaves only small factors of `n`."""
    costs = stages.costs
    if not stages.sums or radices(n, costs) is not None:
        return None
    large = range(costs.max_prime_radix + 1, costs.max_summed_radix + 1)
    return next((p for p in large if n % p == 0 and radices(n // p, costs) is not None), None)


def prime_stage(stages: Stages, signal: Signal, prime: int, rest: int) -> Signal:
    """Makes `rest` interleaved transforms of length `prime`, which then lie by frequency."""
    half = prime // 2 + 1
    together = 2 if stages.across else 1  # One vector of members leaves registers for more sums.
    padded = half + -half % together
    roots = stages.table(roots_of_unity(np.outer(np.arange(half), np.arange(padded)), prime))
    # Vectors run across the transforms if there are enough, and else along each.
    order = 1 if stages.across or rest >= stages.lanes else -1

    def place(k: Size, j: Size, is_odd: int) -> Size:
        return is_odd * padded * rest + (k * rest + j if order > 0 else j * padded + k)

    def fold(member: Size, *index: Size) -> Iterable[tuple[Size, Complex]]:
        k, j = index[::order]
        opposite = signal(member, (prime - k) * rest + j)
        own, other = signal(member, k * rest + j), opposite.where(holds(k - 1), zero)
        return (place(k, j, 0), own + other), (place(k, j, 1), own - other)

    def terms(member: Size, *index: Size) -> Iterable[tuple[Size, Complex]]:
        (group, j), k = index[:2][::order], index[2]
        for s in (group * together + r for r in range(together)):
            for is_odd, factor in enumerate(roots(k, s).parts):
                yield place(s, j, is_odd), folded(member, place(k, j, is_odd)).times(factor)

    def unfold(member: Size, *index: Size) -> Iterable[tuple[Size, Complex]]:
        s, j = index[::order]
        even, odd = sums(member, place(s, j, 0)), sums(member, place(s, j, 1)).over_i()
        # Frequency zero has no opposite: that store goes to a spare row.
        return (s * rest + j, even - odd), ((prime - s) * rest + j, even + odd)

    zero, length = Complex.zero(stages.dtype), 2 * padded * rest
    folded = stages.filled((half, rest)[::order], length, fold)
    sums = stages.filled((padded // together, rest)[::order], length, terms, summed=half)
    return stages.filled((half, rest)[::order], length, unfold)
