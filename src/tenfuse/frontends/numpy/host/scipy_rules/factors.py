"""The rules for SciPy's factorisations and eigenvalue problems."""

from typing import Any

import numpy as np

from tenfuse.decompositions.basics import Array, as_array
from tenfuse.decompositions.lapack import definite, factors
from tenfuse.decompositions.lapack.derivatives import numpy_rules, spectra, triangular
from tenfuse.decompositions.lapack.derivatives.matrices import (
    dagger,
    hermitian,
    inexact,
    offsets,
    triangle,
)
from tenfuse.decompositions.lapack.derivatives.polar import polar_factor
from tenfuse.decompositions.lapack.derivatives.rules import Rule, constant, like
from tenfuse.decompositions.lapack.derivatives.solves import LOWER, UPPER, solved
from tenfuse.decompositions.lapack.gufuncs import expect, operand, square
from tenfuse.decompositions.slicing import span
from tenfuse.ir.sizes import minimum


def cholesky(factor: Array, a: Any, lower: bool = False, *_: Any, **__: Any) -> Array:
    return triangular.cholesky_of_triangle(inexact(square(a)), factor, bool(lower))


def cho_factor(results: Any, a: Any, lower: bool = False, *_: Any, **__: Any) -> Any:
    (known, flag), a = results, inexact(square(a))
    factor = cholesky(triangle(known, bool(lower)), a, lower)
    rest = a if definite.conventions().keeps_rest else 0
    return like(known, np.where(offsets(a) <= 0 if lower else offsets(a) >= 0, factor, rest)), flag


def lu_factor(results: Any, a: Any, *_: Any, **__: Any) -> Any:
    (both, pivots), a = results, inexact(operand(a, 2))
    order = triangular.row_order(pivots, a.extents[-2])
    return triangular.lu(triangular.rows_at(a, order), both), pivots


def lu(results: Any, a: Any, permute_l: bool = False, *_: Any, **__: Any) -> Any:
    a = inexact(operand(a, 2))
    both, pivots = factors.lu_factor(constant(a), check_finite=False)
    order = triangular.row_order(pivots, a.extents[-2])
    both, count = triangular.lu(triangular.rows_at(a, order), both), minimum(*a.extents[-2:])
    lower = span(triangle(both, True, unit=True), a.ndim - 1, 0, count)
    upper = like(results[-1], span(np.triu(both), a.ndim - 2, 0, count))
    if permute_l:
        return like(results[0], triangular.rows_at(lower, order.argsort(-1))), upper
    return constant(results[0]), like(results[1], lower), upper


def qr(
    results: Any,
    a: Any,
    overwrite_a: bool = False,
    lwork: Any = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> Any:
    expect(mode in ("full", "economic", "r"))
    a, order = inexact(operand(a, 2)), results[-1:] if pivoting else ()
    a = triangular.rows_at(a.mT, np.clip(results[-1], 0, a.shape[-1] - 1)).mT if pivoting else a
    if mode == "r" and not isinstance(results, tuple | list):  # As it is for a batch.
        return triangular.qr(a, None, results)[1]
    if mode == "r":
        return triangular.qr(a, None, results[0])[1], *order
    return *triangular.qr(a, *results[:2]), *order


def svd(
    results: Any, a: Any, full_matrices: bool = True, compute_uv: bool = True, *_: Any, **__: Any
) -> Any:
    return numpy_rules.svd(results, a, full_matrices, compute_uv)


def svdvals(values: Array, a: Any, *_: Any, **__: Any) -> Array:
    return numpy_rules.svdvals(values, operand(a, 2))


def polar(results: Any, a: Any, side: str = "right") -> Any:
    a = inexact(operand(a, 2))
    u = polar_factor(a, results[0])
    return u, like(results[1], dagger(u) @ a if side == "right" else a @ dagger(u))


def orthogonal_procrustes(results: Any, A: Any, B: Any, check_finite: bool = True) -> Any:
    overlaps = inexact(dagger(operand(A, 2)) @ operand(B, 2))
    rotation = polar_factor(overlaps, results[0])
    return rotation, like(results[1], (rotation.conj() * overlaps).real.sum((-2, -1)))


def eigh(results: Any, a: Any, b: Any = None, *, lower: bool = True, **options: Any) -> Any:
    """The generalised problem is reduced to a standard one, as LAPACK does it."""
    kind, lower = options.get("type", 1), bool(lower)
    expect(type(kind) is int)
    a = hermitian(inexact(square(a)), lower)
    if b is not None:
        factor = triangular.cholesky(hermitian(inexact(square(b)), lower))
        if kind == 1:
            a = solved(factor, dagger(solved(factor, a, LOWER)), LOWER)
        else:
            a = dagger(factor) @ a @ factor
        a = (a + dagger(a)) * 0.5
    if not isinstance(results, tuple | list):
        return spectra.eigvalsh(a, results)
    values, known = results
    if b is None:
        return spectra.eigh(a, (values, known), lower)
    reduced = solved(factor, known, LOWER) if kind == 3 else dagger(factor) @ known
    values, reduced = spectra.eigh(a, (values, reduced), lower)
    vectors = factor @ reduced if kind == 3 else solved(dagger(factor), reduced, UPPER)
    return values, like(known, vectors)


def eigh_tridiagonal(results: Any, d: Any, e: Any, *_: Any, **__: Any) -> Any:
    d, e = as_array(d), as_array(e)
    expect(d.ndim == e.ndim == 1)
    steps, below = offsets(d[:, None] * d), np.pad(e, (0, 1))
    return eigh(results, np.where(steps == 0, d, np.where(steps == -1, below, 0)))


def eig(
    results: Any,
    a: Any,
    b: Any = None,
    left: bool = False,
    right: bool = True,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    expect(not left)
    if not right:
        return eigvals(results, a, b)
    expect(b is None)
    return numpy_rules.eig(results, a)


def eigvals(
    values: Array, a: Any, b: Any = None, overwrite_a: bool = False, check_finite: bool = True
) -> Array:
    a = inexact(square(a))
    return spectra.eigvals(a if b is None else solved(inexact(square(b)), a), values)


RULES: dict[str, Rule] = {
    **{rule.__name__: rule for rule in (cholesky, cho_factor, lu_factor, lu, qr, svd, svdvals)},
    **{rule.__name__: rule for rule in (polar, orthogonal_procrustes, eig, eigvals)},
    **dict.fromkeys(["eigh", "eigvalsh"], eigh),
    **dict.fromkeys(["eigh_tridiagonal", "eigvalsh_tridiagonal"], eigh_tridiagonal),
}
