"""Determinants, whose first two derivatives are right for singular matrices too."""

from typing import Any

import numpy as np

from tenfuse.decompositions.basics import Array
from tenfuse.decompositions.lapack.derivatives.matrices import (
    conj,
    dagger,
    diagonal,
    is_complex,
    is_finite,
    nan_if,
    offsets,
    or_identity,
    weighted,
)
from tenfuse.decompositions.lapack.derivatives.rules import constant, like, with_pullback
from tenfuse.decompositions.lapack.derivatives.solves import inverse
from tenfuse.decompositions.lapack.derivatives.spectra import decomposed
from tenfuse.decompositions.lapack.gufuncs import gufunc
from tenfuse.decompositions.regions import branch


def log_determinant(a: Array, known: Array = None) -> Array:
    """The logarithm of the determinant's magnitude."""
    return with_pullback(gufunc("slogdet", a)[1] if known is None else known, _logarithm, a)


def _logarithm(seed: Array, _: Array, a: Array) -> list[Array]:
    """A singular matrix has no slope, but it may be one that the loss leaves out."""
    return [weighted(seed[..., None, None], dagger(inverse(a)))]


def determinant_sign(a: Array, known: Array) -> Array:
    def pullback(seed: Array, sign: Array, a: Array) -> list[Array]:
        return _logarithm(1j * weighted(seed, conj(sign)).imag, sign, a)

    return with_pullback(known, pullback, a) if is_complex(a) else constant(known)


def determinant(a: Array, known: Array) -> Array:
    def pullback(seed: Array, det: Array, a: Array) -> list[Array]:
        seed = weighted(seed[..., None, None], nan_if(~is_finite(a), 1, a.dtype))
        return [seed * conj(_cofactors(or_identity(is_finite(a), a), constant(det)))]

    if a.extents[-1] in (1, 2, 3):
        return like(known, _expanded(a, [*range(a.shape[-1])]))
    return with_pullback(known, pullback, a)


def _expanded(a: Array, columns: list[int]) -> Array:
    """Laplace's expansion of the minor in the first rows and these columns."""
    row, total = len(columns) - 1, None
    for k, column in reversed([*enumerate(columns)]):
        term = a[..., row, column]
        term = term * _expanded(a, columns[:k] + columns[k + 1 :]) if row else term
        total = term if total is None else total - term if (row + k) % 2 else total + term
    return total


def _cofactors(a: Array, det: Array) -> Array:
    """The derivative of `det`: from the inverse if there is one, and else from the slower SVD."""

    def by_singular_values() -> list[Array]:
        sign, u, values, vh = _singular_values(a)
        others = np.where(offsets(a) == 0, 1, values[..., None, :]).prod(-1)
        return [np.where(is_usual, usual, sign * conj((u * others[..., None, :]) @ vh))]

    def pullback(seed: Array, _: Array, a: Array, det: Array) -> list[Array]:
        return [conj(_curvature(a, conj(seed), det))]

    usual = det[..., None, None] * inverse(a).mT
    is_usual = (abs(det) >= np.finfo(det.dtype).tiny)[..., None, None] & is_finite(usual)
    (known,) = branch(is_usual.all(), lambda: [usual], by_singular_values)
    return with_pullback(known, pullback, a, det)


def _singular_values(a: Array) -> Any:
    """`(det(u @ vh), u, values, vh)` of the SVD."""
    u, values, vh = decomposed("svd_s", a)
    return gufunc("slogdet", u @ vh)[0][..., None, None], u, values, vh


def _trace(a: Array) -> Array:
    return diagonal(a).sum(-1)[..., None, None]


def _curvature(a: Array, direction: Array, det: Array) -> Array:
    """The second derivative of `det` along `direction`.

    The formula with an inverse loses digits near a singular matrix. The formula for a diagonal
    matrix needs only the products of all singular values but two, so there the SVD is used.
    """

    def by_inverse() -> list[Array]:
        g = inverted @ direction
        return [det[..., None, None] * (_trace(g) * inverted - g @ inverted).mT]

    def by_singular_values() -> list[Array]:
        (sign, u, values, vh), same = _singular_values(a), offsets(a) == 0
        others = np.where(same[:, None] | same, 1, values[..., None, None, :]).prod(-1)
        others, turned = np.where(same, 0, others), dagger(u) @ direction @ dagger(vh)
        along = (others * diagonal(turned)[..., None, :]).sum(-1, keepdims=True)
        return [sign * conj(u) @ np.where(same, along, -others * turned.mT) @ conj(vh)]

    def pullback(seed: Array, _: Array, a: Array, direction: Array, det: Array) -> list[Array]:
        inverted, seed = inverse(a), conj(seed)
        g, k = inverted @ direction, inverted @ seed
        of_g, of_k, of_both = map(_trace, (g, k, g @ k))
        terms = (g @ k + k @ g - of_k * g - of_g * k) @ inverted
        terms += (of_g * of_k - of_both) * inverted
        third = determinant(a, det)[..., None, None] * terms.mT
        return [conj(third), conj(_curvature(a, seed, det))]

    inverted = inverse(a)
    condition = abs(a).max((-2, -1), initial=0) * abs(inverted).max((-2, -1), initial=0)
    limits = np.finfo(a.dtype)
    is_usual = (condition < limits.eps**-0.25) & (abs(det) >= limits.tiny) & np.isfinite(det)
    (known,) = branch(is_usual.all(), by_inverse, by_singular_values)
    return with_pullback(known, pullback, a, direction, det)
