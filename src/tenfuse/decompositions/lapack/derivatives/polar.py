"""The unitary factor of the polar decomposition."""

import numpy as np

from tenfuse.decompositions.basics import Array
from tenfuse.decompositions.lapack.derivatives.gaps import (
    is_own,
)
from tenfuse.decompositions.lapack.derivatives.matrices import (
    dagger,
    is_complex,
    nan_if,
    product,
    resolution,
    weighted,
)
from tenfuse.decompositions.lapack.derivatives.rules import (
    with_pullback,
    with_pullbacks,
)
from tenfuse.decompositions.lapack.derivatives.solves import inverse
from tenfuse.decompositions.lapack.derivatives.spectra import (
    decomposed,
)
from tenfuse.decompositions.lapack.gufuncs import expect
from tenfuse.ir.estimates import estimate
from tenfuse.ir.sizes import provably_le


def polar_factor(a: Array, known: Array) -> Array:
    """`u @ vh`, which is smooth also where singular values repeat."""
    if estimate(a.extents[-2]) < estimate(a.extents[-1]):
        return dagger(polar_factor(dagger(a), dagger(known)))

    def pullback(seed: Array, a: Array, w: Array) -> Array:
        root = dagger(w) @ a
        root, inner = (root + dagger(root)) * 0.5, dagger(w) @ seed
        adjoint = w @ _lyapunov(root, inner - dagger(inner))
        if a.extents[-2] == a.extents[-1]:
            return adjoint
        return adjoint + product(seed - w @ inner, inverse(root), seed=0)

    expect(provably_le(a.extents[-1], a.extents[-2]))
    return with_pullbacks(a, [known], pullback)[0]


def _lyapunov(root: Array, skew: Array) -> Array:
    """The `x` of `root @ x + x @ root = skew`, where `root` is positive semidefinite."""

    def pullback(seed: Array, x: Array, root: Array, _: Array) -> list[Array]:
        y = _lyapunov(root, (seed - dagger(seed)) * 0.5)
        return [y @ x + x @ y, y]

    values, vectors = decomposed("eigh_lo", root)
    sums = values[..., None] + values[..., None, :]
    weights = nan_if(sums <= resolution(sums) * values[..., -1:, None], 1 / sums, sums.dtype)
    weights = weights if is_complex(skew) else np.where(is_own(values), 0, weights)
    known = vectors @ weighted(dagger(vectors) @ skew @ vectors, weights) @ dagger(vectors)
    return with_pullback(known, pullback, root, skew)
