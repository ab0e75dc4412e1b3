"""Samples of `scipy.linalg`."""

import numpy as np
import scipy.linalg as la
from support.matrix_samples import Z, definite, regular
from support.rule_samples import composite, sample


def heavy(bands, row):
    return bands + 8 * (np.arange(len(bands)) == row)[:, None]


def structures(a, b):
    a = regular(Z(a))
    return [la.solve(a, b, assume_a=kind, lower=kind == "her") for kind in ("sym", "her", "pos")]


def pivoted(a, b):
    factors = la.lu_factor(Z(a))
    return [factors[0], la.lu_solve(factors, b), la.lu_solve(factors, b, trans=2)]


def some_eigenpairs(a):
    """Rounding decides the signs that this driver gives its vectors."""
    values, vectors = la.eigh(Z(a), subset_by_index=[1, 2])
    return values, vectors * vectors[0].real


def riccati(solve):
    return lambda a, b, q, r, s: solve(a, b, definite(q), definite(r), s=s / 9)


def constructors(c, r):
    made = [la.toeplitz(c, r), la.hankel(c, r), la.circulant(c), la.companion(r)]
    return [*made, la.block_diag(c, made[0], r[0])]


M, B = (3, 3), (3, 2)
SAMPLES = {
    "solve": composite(lambda a, b: la.solve(regular(a), b, transposed=True), M, (3,)),
    "structured solves": composite(structures, (2, 3, 3), B),
    "inv, det and norm": composite(lambda a: [la.inv(regular(a)), la.det(a), la.norm(a[0])], M),
    "solve_triangular": sample(
        lambda a, b: la.solve_triangular(regular(a), b, "T", unit_diagonal=True), (9, 9), (9,)
    ),
    "cho_solve": composite(
        lambda a, b: la.cho_solve(la.cho_factor(regular(Z(a))), b), (2, 9, 9), (9,)
    ),
    "cholesky": composite(
        lambda a: [la.cholesky(regular(a)), la.cho_factor(regular(a), True)[0]], M
    ),
    "lu_solve": composite(pivoted, (2, 3, 3), B),
    "lu": composite(la.lu, (4, 3)),
    "wide lu": composite(lambda a: la.lu(a, permute_l=True), (3, 4)),
    "qr": composite(lambda a: [*la.qr(a, pivoting=True)[:2], *la.qr(a, mode="r")], (4, 3)),
    "svd": composite(lambda a: [*la.svd(a), la.svdvals(a)], B),
    "polar": sample(la.polar, (4, 3)),
    "procrustes": composite(lambda a, b: la.orthogonal_procrustes(a, b), (4, 3), (4, 3)),
    "eigh": composite(some_eigenpairs, (2, 4, 4)),
    "generalised eigh": composite(lambda a, b: la.eigh(a, regular(b), lower=False), M, M),
    "eigvalsh": composite(
        lambda a, b: la.eigvalsh(a, regular(b), type=2, subset_by_index=[1, 2]), M, M
    ),
    "eigh_tridiagonal": composite(
        lambda d, e: la.eigh_tridiagonal(d, e, False, "i", (1, 2)), (4,), (3,)
    ),
    "eig": composite(lambda a, b: [*la.eig(Z(a)), la.eigvals(a[0], regular(b))], (2, 3, 3), M),
    "null_space": composite(lambda a: [la.null_space(a).sum(1), la.orth(a).sum(1)], (2, 3)),
    "pinvh": composite(lambda a: [la.pinvh(a, lower=False), la.pinv(a[1:])], M),
    "lstsq": composite(lambda a, b: la.lstsq(a, b)[:2], (5, 3), (5,)),
    "solve_banded": sample(lambda ab, b: la.solve_banded((2, 1), heavy(ab, 1), b), (4, 5), (5, 2)),
    "cho_solve_banded": composite(
        lambda c, b: la.cho_solve_banded((heavy(c, 0), True), b), B, (2,)
    ),
    "gtsv": composite(lambda a, b: la.lapack.dgtsv(a[0, 1:], a[1] + 5, a[2, 1:], b)[3], M, B),
    "solve_toeplitz": composite(lambda c, r, b: la.solve_toeplitz((c, r), b), (9,), (9,), (9,)),
    "solve_circulant": composite(la.solve_circulant, (3,), B),
    "sylvester": sample(lambda a, b, q: la.solve_sylvester(regular(a), b, q), M, (2, 2), B),
    "lyapunov": composite(lambda a, q: la.solve_continuous_lyapunov(regular(a), q), (9, 9), (9, 9)),
    "discrete lyapunov": composite(lambda a, q: la.solve_discrete_lyapunov(a / 4, q), M, M),
    "discrete are": sample(riccati(la.solve_discrete_are), M, B, M, (2, 2), B),
    "continuous are": composite(riccati(la.solve_continuous_are), M, B, M, (2, 2), B),
    "expm": composite(la.expm, M),
    "sqrtm": composite(lambda a: la.sqrtm(regular(a)), M),
    "logm": composite(lambda a: la.logm(regular(a)), M),
    "constructors": composite(constructors, (3,), (4,)),
}
