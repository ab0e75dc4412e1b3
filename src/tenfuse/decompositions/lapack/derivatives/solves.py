"""Inverses, and solves with general and triangular matrices."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tenfuse.decompositions.basics import Array, cast
from tenfuse.decompositions.lapack.derivatives.matrices import (
    dagger,
    inexact,
    is_complex,
    is_tiny,
    product,
)
from tenfuse.decompositions.lapack.derivatives.rules import with_pullback
from tenfuse.decompositions.lapack.gufuncs import common_dtype, gufunc, over_batch
from tenfuse.ops.linalg import Lapack
from tenfuse.runtime import externs


class Solver(NamedTuple):
    """How to solve with matrices of some structure, and with their conjugate transposes."""

    direct: Callable[[Array, Array], Array]
    adjoint: Callable[[Array, Array], Array]


def _eliminated(a: Array, b: Array) -> Array:
    return gufunc("solve", a, b)[0]


def _substituted(lower: bool, a: Array, b: Array) -> Array:
    """By NumPy's own LAPACK, since the program may run where SciPy is absent."""
    dtype, is_turned = common_dtype(a, b), a.steps[-1] == 1 and not is_complex(a)
    op = Lapack(dtype, "trtrs", "UL"[lower != is_turned] + "NT"[is_turned] + "N", is_numpys=True)
    if not externs.exists(op.externs[0]):
        return _eliminated(a, b)
    x, info = over_batch(op, cast(a if is_turned else a.mT, dtype), cast(b.mT, dtype))
    return np.where(info[..., None, None] == 0, x.mT, np.nan)


GENERAL = Solver(_eliminated, _eliminated)
LOWER = Solver(partial(_substituted, True), partial(_substituted, False))
UPPER = Solver(LOWER.adjoint, LOWER.direct)


def _if_used(x: Array, seed: Array, axes: Any) -> Array:
    """`x`, less the infinities and NaNs in matrices or columns that the program leaves out."""
    return np.where(np.isfinite(x) | (seed != 0).any(axes, keepdims=True), x, 0)


def inverse(a: Array, known: Array = None) -> Array:
    def pullback(seed: Array, x: Array, _: Array) -> list[Array]:
        turned = dagger(_if_used(x, seed, (-2, -1)))
        return [-(turned @ seed @ turned)]

    return with_pullback(gufunc("inv", a)[0] if known is None else known, pullback, a)


def solved(a: Array, b: Array, solver: Solver = GENERAL) -> Array:
    """The `x` of `a @ x = b`. A column of zeros gives zeros, whatever `a` holds.

    Tiny matrices are inverted. Then derivatives of all orders share one routine, and are products.
    """
    if is_tiny(a):
        return product(inverse(inexact(a, b.real)), b, seed=1)
    known = np.where((b != 0).any(-2, keepdims=True), solver.direct(a, b), 0)
    return solution(known, a, b, solver)


def right_solved(b: Array, a: Array, solver: Solver) -> Array:
    """The `x` of `x @ a = b`."""
    return dagger(solved(dagger(a), dagger(b), Solver(*solver[::-1])))


def solution(known: Array, a: Array, b: Array, solver: Solver = GENERAL) -> Array:
    """`known`, which solves `a @ x = b` for matrices `b`, or for one vector."""
    if b.ndim == 1:
        return solution(known[..., None], a, b[:, None], solver)[..., 0]

    def pullback(seed: Array, x: Array, a: Array, _: Array) -> list[Array]:
        if is_tiny(a):  # The program may have this very inverse.
            y = dagger(_if_used(inverse(inexact(a, seed.real)), seed, (-2, -1))) @ seed
        else:
            y = solved(dagger(a), seed, Solver(*solver[::-1]))
        return [-y @ dagger(_if_used(x, seed, -2)), y]

    return with_pullback(known, pullback, a, b)
