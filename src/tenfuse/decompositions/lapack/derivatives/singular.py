"""Singular values and vectors. As for eigenvalues, the vectors of a repeated one get NaN."""

import numpy as np

from tenfuse.decompositions.basics import Array
from tenfuse.decompositions.lapack.derivatives.couplings import guarded
from tenfuse.decompositions.lapack.derivatives.gaps import (
    has_repeats,
    is_negligible,
    is_own,
    once_differentiable,
    reciprocal_gaps,
)
from tenfuse.decompositions.lapack.derivatives.matrices import (
    dagger,
    is_complex,
    nan_if,
    product,
    weighted,
)
from tenfuse.decompositions.lapack.derivatives.pseudoinverses import null_vectors
from tenfuse.decompositions.lapack.derivatives.rules import (
    like,
    with_pullbacks,
)
from tenfuse.decompositions.lapack.derivatives.spectra import (
    decomposed,
    is_row,
    keeping_real,
    turning,
)
from tenfuse.decompositions.slicing import span
from tenfuse.ir.sizes import provably_le


def svd(a: Array, known: tuple[Array, Array, Array] | None = None) -> list[Array]:
    """`(u, values, vh)`. The `known` ones may be full, and else they are thin."""
    u, values, vh = known or decomposed("svd_s", a)
    count, last = values.extents[-1], a.ndim - 1
    thin = [span(u, last, 0, count), values, span(dagger(vh), last, 0, count)]
    left, values, right = with_pullbacks(a, thin, _of_left, _of_values, _of_right)
    if known:
        values, left, right = guarded(a, values, left, right)
    u = _completed(u, a, left, values, right)
    vh = dagger(_completed(dagger(vh), dagger(a), right, values, left))
    return [u, values, vh]


def singular_values(a: Array, known: Array) -> Array:
    def pullback(seed: Array, a: Array, _: Array) -> Array:
        u, values, vh = svd(a)
        return _of_values(seed, a, u, values, dagger(vh))

    return with_pullbacks(a, [known], pullback)[0]


def _over(seed: Array, values: Array) -> Array:
    """Each column over its singular value, or NaN if that is zero and the column is not."""
    is_zero = is_negligible(values)
    return weighted(
        seed, nan_if(is_zero, 1 / np.where(is_zero, 1, values), values.dtype)[..., None, :]
    )


def _of_values(seed: Array, a: Array, u: Array, values: Array, v: Array) -> Array:
    fails = has_repeats(values)
    if a.extents[-2] != a.extents[-1] or is_complex(a):  # Zero is then a repeated value too.
        fails |= is_negligible(values).any(-1)[..., None, None]
    adjoint = product(weighted(seed[..., None, :], u), dagger(v), seed=0)
    return once_differentiable(fails, adjoint, a)


def _of_left(seed: Array, a: Array, u: Array, values: Array, v: Array) -> Array:
    return _of_vectors(seed, u, values, v, a.shape[-2] < a.shape[-1])


def _of_right(seed: Array, a: Array, u: Array, values: Array, v: Array) -> Array:
    return dagger(_of_vectors(seed, v, values, u, a.shape[-2] >= a.shape[-1]))


def _of_vectors(seed: Array, u: Array, values: Array, v: Array, is_anchor: Array) -> Array:
    """The adjoint of `a` from that of `u`.

    A pair of complex vectors has one free phase. LAPACK makes the first element of one of them, the
    anchor, real: that of the right vector, unless the matrix is wide.
    """
    if not is_complex(u):
        return _at_fixed_phase(seed, u, values, v) @ dagger(v)
    turn = turning(seed, u)
    own, other = np.where(is_anchor, turn, 0), np.where(is_anchor, 0, turn)
    left = _at_fixed_phase(seed + keeping_real(own, u, is_row(u, True)), u, values, v)
    right = _at_fixed_phase(keeping_real(other, v, is_row(v, True)), v, values, u)
    return (left + 1j * u * _over(other, values)) @ dagger(v) + u @ dagger(right)


def _at_fixed_phase(seed: Array, u: Array, values: Array, v: Array) -> Array:
    """The adjoint of `a @ v`, if each column of `u` changes at right angles to itself."""
    sums = np.where(is_own(values), 1, values[..., None] + values[..., None, :])
    inner = weighted(dagger(u) @ seed, reciprocal_gaps(values, values, is_own(values)) / sums)
    # Both terms are scaled first, so that in forward mode a NaN stays in its own column.
    found = u @ (weighted(inner, values[..., None, :]) + dagger(weighted(inner, values[..., None])))
    if provably_le(u.extents[-2], v.extents[-2]):
        return found
    outside = _over(np.where(u.shape[-2] > v.shape[-2], seed, 0), values)
    return found + outside - u @ (dagger(u) @ outside)


def _completed(whole: Array, a: Array, u: Array, values: Array, v: Array) -> Array:
    """`u`, and then the further columns of `whole`."""
    count = values.extents[-1]
    if whole.extents[-1] == count:
        return u
    rest = span(whole, a.ndim - 1, count, whole.extents[-1] - count)
    rest = null_vectors(dagger(a), rest, _over(u, values) @ dagger(v))
    return like(whole, np.concatenate([u, rest], -1))
