"""Eigenvalues and eigenvectors.

The vectors of a repeated eigenvalue have no derivative. Their weights are NaN, which reaches the
result only if their seeds are not zero. Complex vectors keep the phases that LAPACK gives them.
"""

import numpy as np

from tenfuse.decompositions.basics import Array, cast
from tenfuse.decompositions.creation import counting
from tenfuse.decompositions.extents import stretch
from tenfuse.decompositions.lapack.derivatives.couplings import guarded
from tenfuse.decompositions.lapack.derivatives.gaps import (
    are_close,
    has_repeats,
    is_own,
    once_differentiable,
    reciprocal_gaps,
)
from tenfuse.decompositions.lapack.derivatives.matrices import (
    conj,
    dagger,
    is_complex,
    is_finite,
    nan_if,
    or_identity,
    product,
    resolution,
    weighted,
)
from tenfuse.decompositions.lapack.derivatives.rules import (
    constant,
    with_pullbacks,
)
from tenfuse.decompositions.lapack.derivatives.solves import inverse
from tenfuse.decompositions.lapack.gufuncs import gufunc
from tenfuse.decompositions.sorting import in_each_row


def decomposed(name: str, a: Array) -> list[Array]:
    """A gufunc's results, or NaN for a matrix that is not finite, on which LAPACK may never end."""
    keeps = is_finite(a)
    results = gufunc(name, or_identity(keeps, a))
    return [np.where(keeps if x.ndim == a.ndim else keeps[..., 0], x, np.nan) for x in results]


def turning(seed: Array, vectors: Array) -> Array:
    """The adjoint of each vector's phase."""
    return weighted(seed, conj(vectors)).imag.sum(-2, keepdims=True)


def keeping_real(turn: Array, vectors: Array, is_real: Array) -> Array:
    """What the adjoint of their phases adds to that of vectors whose elements `is_real` stay so.

    If such an element is zero, the phase jumps, and it counts as a constant.
    """
    element = np.where(is_real, vectors.real, 0).sum(-2, keepdims=True)
    is_zero = abs(element) < np.finfo(element.dtype).eps ** 0.5
    slope = np.where(is_zero, 0, 1 / np.where(is_zero, 1, element))
    return -1j * np.where(is_real, weighted(turn, slope), 0)


def is_row(vectors: Array, first: bool) -> Array:
    return counting(vectors.extents[-2])[:, None] == (0 if first else vectors.shape[-2] - 1)


def eigh(a: Array, known: tuple[Array, Array] | None = None, lower: bool = True) -> list[Array]:
    """The eigenvalues and eigenvectors of Hermitian matrices. The `known` ones may be only some.

    LAPACK makes the first elements of the vectors real if it reads the `lower` triangle, and else
    the last.
    """

    def of_vectors(seed: Array, a: Array, values: Array, vectors: Array) -> Array:
        if is_complex(vectors):
            seed = seed + keeping_real(turning(seed, vectors), vectors, is_row(vectors, lower))
        every, basis, is_same = values, vectors, is_own(values)
        if values.extents[-1] != a.extents[-1]:
            every, basis = eigh(a)
            nearest = abs(values[..., None, :] - every[..., None]).argmin(-2, keepdims=True)
            is_same = counting(a.extents[-1])[:, None] == nearest
        inner = weighted(dagger(basis) @ seed, reciprocal_gaps(every, values, is_same))
        return basis @ inner @ dagger(vectors)

    factors = known or decomposed("eigh_lo", a)
    values, vectors = with_pullbacks(a, factors, _of_hermitian_values, of_vectors)
    return guarded(a, values, vectors) if known else [values, vectors]


def _of_hermitian_values(seed: Array, a: Array, values: Array, vectors: Array) -> Array:
    adjoint = product(weighted(seed[..., None, :], vectors), dagger(vectors), seed=0)
    return once_differentiable(has_repeats(values), adjoint, a)


def eigvalsh(a: Array, known: Array) -> Array:
    """All the eigenvalues of Hermitian matrices, or some consecutive ones."""

    def pullback(seed: Array, a: Array, some: Array) -> Array:
        values, vectors = eigh(a)
        if some.extents[-1] != a.extents[-1]:
            places = _matching_run(constant(values), constant(some))
            values, vectors = in_each_row(values, places), _columns_at(vectors, places)
        return _of_hermitian_values(seed, a, values, vectors)

    return with_pullbacks(a, [known], pullback)[0]


def _matching_run(values: Array, some: Array) -> Array:
    """The consecutive places in `values` at which `some` lie."""
    steps, count = counting(some.extents[-1]), values.shape[-1]
    runs = counting(values.extents[-1])[:, None] + steps
    errors = abs(values[..., np.minimum(runs, count - 1)] - some[..., None, :])
    start = np.where(runs < count, errors, np.inf).sum(-1).argmin(-1, keepdims=True)
    return np.minimum(start + steps, count - 1)


def _columns_at(vectors: Array, places: Array) -> Array:
    shape = (*vectors.extents[:-1], places.extents[-1])
    return in_each_row(vectors, stretch(places[..., None, :], shape))


def _complex(x: Array) -> Array:
    return cast(x, np.result_type(x.dtype, np.complex64))


def eig(a: Array, known: tuple[Array, Array] | None = None) -> list[Array]:
    """The eigenvalues and right eigenvectors of general matrices, as complex numbers."""
    factors = [*map(_complex, known or decomposed("eig", a))]
    values, vectors = with_pullbacks(a, factors, _of_values, _of_vectors)
    return guarded(a, values, vectors) if known else [values, vectors]


def _left_vectors(vectors: Array) -> tuple[Array, Array]:
    """Those that match the right ones, and for each a weight that is NaN if it is defective."""
    left = dagger(inverse(vectors))
    is_fair = abs(left).max(-2, keepdims=True, initial=0) < 1 / resolution(vectors)
    return left, nan_if(~is_fair, 1, vectors.dtype)


def _of_values(seed: Array, a: Array, values: Array, vectors: Array) -> Array:
    left, weights = _left_vectors(vectors)
    adjoint = weighted(weighted(seed[..., None, :], weights), left) @ dagger(vectors)
    return once_differentiable(has_repeats(values), cast(adjoint, a.dtype), a)


def _of_vectors(seed: Array, a: Array, values: Array, vectors: Array) -> Array:
    """LAPACK scales each vector to length one, and makes its largest element real."""
    along = weighted(seed, conj(vectors)).sum(-2, keepdims=True)
    largest = np.where(vectors.imag == 0, abs(vectors.real), 0).argmax(-2, keepdims=True)
    is_real = counting(a.extents[-1])[:, None] == largest
    seed = seed - vectors * along.real + keeping_real(along.imag, vectors, is_real)
    left, weights = _left_vectors(vectors)
    gaps = conj(reciprocal_gaps(values, values, is_own(values)))
    inner = weighted(dagger(vectors) @ seed, gaps * weights * weights.mT)
    return left @ inner @ dagger(vectors)


def eigvals(a: Array, known: Array) -> Array:
    """The eigenvalues of general matrices. With vectors, LAPACK may find them in another order."""

    def pullback(seed: Array, a: Array, some: Array) -> Array:
        values, vectors = eig(a)
        distances = abs(some[..., None, :] - values[..., None])
        stays = are_close(values, some) & is_own(values)
        picked = counting(a.extents[-1])[:, None] == np.where(stays, -1, distances).argmin(
            -2, keepdims=True
        )
        return _of_values(np.where(picked, seed[..., None, :], 0).sum(-1), a, values, vectors)

    return with_pullbacks(a, [_complex(known)], pullback)[0]
