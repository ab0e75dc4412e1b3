"""The gaps between eigenvalues or singular values, and which of those count as repeated."""

import numpy as np

from tenfuse.decompositions.basics import Array
from tenfuse.decompositions.creation import counting
from tenfuse.decompositions.extents import stretch
from tenfuse.decompositions.lapack.derivatives.matrices import (
    is_complex,
    nan_if,
    resolution,
    weighted,
)
from tenfuse.decompositions.lapack.derivatives.rules import (
    also_depending,
)


def are_close(values: Array, others: Array) -> Array:
    """For each of `values`, by rows, which of `others` it equals but for rounding."""
    scale = abs(values).max(-1, initial=0)[..., None, None]
    return abs(others[..., None, :] - values[..., None]) <= resolution(values) * scale


def is_own(values: Array) -> Array:
    return (places := counting(values.extents[-1]))[:, None] == places


def reciprocal_gaps(values: Array, others: Array, is_same: Array) -> Array:
    """`1 / (others[j] - values[i])`: zero where these are one eigenvalue, and NaN for a repeat."""
    close = are_close(values, others)
    gaps = np.where(close | is_same, 1, others[..., None, :] - values[..., None])
    return np.where(is_same, 0, np.where(close, np.nan, 1 / gaps))


def is_repeated(values: Array) -> Array:
    return (are_close(values, values) & ~is_own(values)).any(-1)


def has_repeats(values: Array) -> Array:
    return is_repeated(values).any(-1)[..., None, None]


def is_negligible(values: Array) -> Array:
    return abs(values) <= resolution(values) * abs(values).max(-1, keepdims=True, initial=0)


def once_differentiable(fails: Array, adjoint: Array, a: Array) -> Array:
    """`adjoint`, whose own derivative along `a` is NaN for the matrices that fail.

    The second derivative at a repeated value is a limit of zero over zero. Where the seed is zero
    too, as it is at a minimum, the vectors' NaN would not reach the result.
    """

    def pullback(seed: Array, _: Array, a: Array, poison: Array) -> list[Array]:
        total = weighted(seed, poison).sum((-2, -1), keepdims=True)
        total = (total.real + total.imag) * (1 + 1j) if is_complex(total) else total
        return [weighted(stretch(total, a.extents), poison)]

    return also_depending(adjoint, pullback, a, nan_if(fails, 0, a.dtype))
