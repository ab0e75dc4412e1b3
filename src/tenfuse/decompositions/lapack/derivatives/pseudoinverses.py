"""Pseudoinverses, least squares and null spaces, whose derivatives are at a constant rank."""

import numpy as np

from tenfuse.decompositions.basics import Array
from tenfuse.decompositions.creation import counting
from tenfuse.decompositions.lapack.derivatives.gaps import (
    once_differentiable,
)
from tenfuse.decompositions.lapack.derivatives.matrices import (
    dagger,
    is_complex,
    nan_if,
    product,
    weighted,
)
from tenfuse.decompositions.lapack.derivatives.rules import (
    constant,
    with_pullback,
    with_pullbacks,
)
from tenfuse.decompositions.lapack.derivatives.spectra import (
    decomposed,
)
from tenfuse.decompositions.regions import branch
from tenfuse.decompositions.slicing import span
from tenfuse.ir.estimates import estimate
from tenfuse.ir.sizes import minimum
from tenfuse.tracing.number import number


def pseudoinverse(a: Array, known: Array) -> Array:
    """The `known` one, whatever cut-off gave it."""

    def pullback(seed: Array, a: Array, p: Array) -> Array:
        turned = dagger(p)
        off_range, off_rows = dagger(seed) @ (p @ turned), p @ dagger(seed)
        within = off_rows - off_rows @ (p @ a) - seed @ turned
        return _uncut(turned @ within + off_range - a @ (p @ off_range), a, p)

    if estimate(a.extents[-2]) < estimate(a.extents[-1]):  # No product is then of the longer order.
        return dagger(pseudoinverse(dagger(a), dagger(known)))
    return with_pullbacks(a, [known], pullback)[0]


def _uncut(adjoint: Array, a: Array, p: Array, may_be_cut: Array = None) -> Array:
    """The adjoint of `a`, from that of `a` less the singular values that `p` has dropped.

    The two differ if those are more than rounding errors. Then the second derivative is NaN.
    """

    def corrected() -> list[Array]:
        u, values, vh = decomposed("svd_s", constant(a))
        is_kept = values * (vh.mT * (constant(p) @ u)).sum(-2).real > 0.5
        rows, columns = values[..., None], values[..., None, :]
        is_across = is_kept[..., None] != is_kept[..., None, :]
        ratio = np.where(is_across, np.minimum(rows, columns) / np.maximum(rows, columns), 0)
        inner = dagger(u) @ adjoint @ dagger(vh)
        total = adjoint + u @ (ratio / (1 - ratio**2) * (ratio * inner + dagger(inner))) @ vh
        return [once_differentiable((ratio > noise).any((-2, -1), keepdims=True), total, a)]

    noise = np.finfo(a.dtype).eps ** 0.5
    if may_be_cut is None:
        dropped = abs(a - a @ (p @ a)).max((-2, -1), initial=0)
        may_be_cut = (dropped * abs(p).max((-2, -1), initial=0) > noise / 64).any()
    return branch(may_be_cut, corrected, lambda: [adjoint])[0]


def of_rank(a: Array, rank: Array) -> Array:
    """The pseudoinverse that keeps this many singular values."""
    u, values, vh = decomposed("svd_s", a)
    scales = np.where(counting(values.extents[-1]) < rank, 1 / values, 0)
    return pseudoinverse(a, (dagger(vh) * scales) @ dagger(u))


def least_squares(known: Array, a: Array, b: Array, rank: Array) -> Array:
    """The shortest `x` that brings `a @ x` nearest to `b`."""

    def pullback(seed: Array, x: Array, a: Array, b: Array, rank: Array) -> list[Array]:
        p = of_rank(a, rank)
        y = product(dagger(p), seed, seed=1)
        adjoint = product(b - a @ x, dagger(p @ y), seed=1) - product(y, dagger(x), seed=0)
        adjoint += product(dagger(p) @ x, dagger(seed - dagger(a) @ y), seed=1)
        return [_uncut(adjoint, a, p, rank < number(minimum(*a.extents))), y]

    if b.ndim == 1:
        return least_squares(known[:, None], a, b[:, None], rank)[:, 0]
    return with_pullback(known, pullback, a, b, rank)


def residual_sums(known: Array, a: Array, b: Array, x: Array) -> Array:
    """The sum of squared residuals in each column, or in none. `x` is at their minimum."""

    def pullback(seed: Array, _: Array, a: Array, b: Array, x: Array) -> list[Array]:
        seeds: Array = np.zeros_like(seed, shape=b.shape[1:])
        span(seeds, 0, 0, seed.extents[0])[...] = seed
        y = weighted(2 * seeds, b - a @ x)
        return [-product(y, dagger(x), seed=0), y]

    if b.ndim == 1:
        b, x = b[:, None], x[:, None]
    sums = with_pullback(known if known.ndim else known[None], pullback, a, b, x)
    return sums if known.ndim else sums[0]


def null_vectors(a: Array, known: Array, inverted: Array) -> Array:
    """A basis of the null space of `a`, whose pseudoinverse is `inverted`.

    Only a lone real vector is a function of the matrix, and any other basis gets NaN.
    """

    def pullback(seed: Array, basis: Array, a: Array, inverted: Array) -> list[Array]:
        seed = weighted(seed, nan_if(is_complex(a) or basis.shape[-1] > 1, 1, a.dtype))
        return [-product(dagger(pseudoinverse(a, inverted)), seed, seed=1) @ dagger(basis)]

    return with_pullback(known, pullback, a, constant(inverted))
