"""Factorisations and solvers. Pivots count from one, as LAPACK's do."""

from typing import Any

import numpy as np
import torch

from tenfuse.decompositions import factorisations as dense
from tenfuse.decompositions.basics import Array, cast, check, full
from tenfuse.decompositions.creation import counting
from tenfuse.decompositions.factorisations import adjoint
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.torch.aten.conventions import aten
from tenfuse.ir.dtypes import FLOAT64, INT64


@aten("_linalg_check_errors")
def require_success(info: Array, name: str, *, is_matrix: bool = True) -> None:
    if 0 in info.extents:
        return
    if "cholesky" in name:
        cause = "the input is not positive-definite (the leading minor of order {} is not)"
    else:
        cause = "the input matrix is singular (diagonal element {} of its factor is zero)"
    check(info == 0, torch.linalg.LinAlgError, f"{name}: {cause}", info.max())  # type: ignore[attr-defined]


def _diagonal(a: Array) -> Array:
    return np.diagonal(a, 0, -2, -1)


@aten("linalg_cholesky_ex")
def cholesky(a: Array, *, upper: bool = False, check_errors: bool = False) -> tuple[Array, Array]:
    lower, info = dense.cholesky(adjoint(a) if upper else a)
    if check_errors:
        require_success(info, "torch.linalg.cholesky_ex")
    return adjoint(lower) if upper else lower, info


aten("cholesky")(lambda a, upper=False: cholesky(a, upper=upper, check_errors=True)[0])


@aten("cholesky_solve")
def cholesky_solve(b: Array, factor: Array, upper: bool = False) -> Array:
    lower = adjoint(factor) if upper else factor
    return dense.solve_triangular(adjoint(lower), dense.solve_triangular(lower, b, False), True)


@aten("cholesky_inverse")
def cholesky_inverse(factor: Array, upper: bool = False) -> Array:
    require_success(dense.first_failure(_diagonal(factor) == 0), "inverse from a factor")
    return cholesky_solve(dense.identity_like(factor), factor, upper)


@aten("linalg_solve_triangular")
def solve_triangular(
    a: Array, b: Array, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Array:
    if left:
        return dense.solve_triangular(a, b, upper, unitriangular)
    return dense.solve_triangular(a.mT, b.mT, not upper, unitriangular).mT


@aten("triangular_solve")
def triangular_solve(
    b: Array, a: Array, upper: bool = True, transpose: bool = False, unit: bool = False
) -> tuple[Array, Array]:
    x = dense.solve_triangular(a.mT if transpose else a, b, upper != transpose, unit)
    return x, np.broadcast_to(a, (*x.shape[:-2], *a.shape[-2:]))


@aten("linalg_lu_factor_ex")
def lu_factor(a: Array, *, pivot: bool = True, check_errors: bool = False) -> Any:
    if not pivot:
        raise UnsupportedError("it is compiled only with pivoting")
    factors, pivots = dense.lu(a)
    info = dense.first_failure(_diagonal(factors) == 0)
    if check_errors:
        require_success(info, "torch.linalg.lu_factor_ex")
    return factors, pivots + 1, info


def _given_pivots(pivots: Array, factors: Array) -> Array:
    fits = (pivots >= 1) & (pivots <= factors.shape[-2])
    check(fits, RuntimeError, "pivots must lie between 1 and the number of rows")
    return cast(pivots, INT64) - 1


@aten("lu_unpack")
def lu_unpack(factors: Array, pivots: Array, data: bool = True, permutation: bool = True) -> Any:
    count, rows, order = _diagonal(factors).shape[-1], factors.extents[-2], 0
    if permutation:
        one = dense.identity_like(full((rows, rows), 0))
        order = dense.exchanged(one, _given_pivots(pivots, factors), undo=True)
    lower = np.tril(factors, -1) + dense.identity_like(factors)
    return order, lower[..., :count], np.triu(factors)[..., :count, :]


aten("linalg_lu")(lambda a, **settings: lu_unpack(*lu_factor(a, **settings)[:2]))


@aten("linalg_lu_solve")
def lu_solve(
    factors: Array, pivots: Array, b: Array, *, left: bool = True, adjoint: bool = False
) -> Array:
    pivots = _given_pivots(pivots, factors)
    if left:
        return dense.solve_lu(factors, pivots, b, adjoint)
    return dense.adjoint(dense.solve_lu(factors, pivots, dense.adjoint(b), not adjoint))


@aten("_linalg_solve_ex")
def solve(a: Array, b: Array, *, left: bool = True, check_errors: bool = False) -> Any:
    factors, pivots, info = lu_factor(a, check_errors=check_errors)
    if b.ndim == 1 or b.extents == a.extents[:-1]:
        return lu_solve(factors, pivots, b[..., None])[..., 0], factors, pivots, info
    return lu_solve(factors, pivots, b, left=left), factors, pivots, info


@aten("linalg_inv_ex")
def inverse(a: Array, *, check_errors: bool = False) -> tuple[Array, Array]:
    result, *_, info = solve(a, dense.identity_like(a), check_errors=check_errors)
    return result, info


def _parity(pivots: Array, like: Array) -> Array:
    return cast(1 - (pivots != counting(pivots.extents[-1]) + 1).sum(-1) % 2 * 2, like.dtype)


@aten("_linalg_det")
def determinant(a: Array) -> Any:
    factors, pivots, _ = lu_factor(a)
    return _parity(pivots, factors) * _diagonal(factors).prod(-1), factors, pivots


@aten("_linalg_slogdet")
def log_determinant(a: Array) -> Any:
    factors, pivots, _ = lu_factor(a)
    sign = _parity(pivots, factors) * np.sign(_diagonal(factors)).prod(-1)
    return sign, np.log(abs(_diagonal(factors))).sum(-1), factors, pivots


@aten("linalg_qr")
def qr(a: Array, mode: str = "reduced") -> tuple[Array, Array]:
    vectors, scales = dense.householder(a)
    whole = mode == "complete"
    q = dense.reflections(vectors, scales, a.extents[-2] if whole else scales.extents[-1])
    return q, np.triu(vectors if whole else vectors[..., : scales.shape[-1], :])


aten("linalg_householder_product")(lambda a, scales: dense.reflections(a, scales, a.extents[-1]))
# Each squaring doubles the error.
aten("linalg_matrix_exp")(lambda a: dense.exponential(cast(a, np.result_type(a.dtype, FLOAT64))))
