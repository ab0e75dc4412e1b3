"""The functions of `np.linalg` that rest on eigenvalues, singular values or reflections."""

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from tenfuse.decompositions.basics import Array, as_array, cast, check, laid_out, memory_order
from tenfuse.decompositions.extents import bind, require
from tenfuse.decompositions.lapack.derivatives import numpy_rules
from tenfuse.decompositions.lapack.derivatives.rules import differentiated_by
from tenfuse.decompositions.lapack.derivatives.solves import inverse
from tenfuse.decompositions.lapack.gufuncs import (
    common_dtype,
    expect,
    gufunc,
    may_equal,
    operand,
    square,
    with_rows,
)
from tenfuse.decompositions.slicing import span
from tenfuse.ir.dtypes import FLOAT64, part_dtype
from tenfuse.ir.sizes import maximum, minimum, provably_le
from tenfuse.tracing.number import number

_EighResult, _EigResult, _SVDResult, _QRResult = list[Any](
    type(function([[1]]))
    for function in (np.linalg.eigh, np.linalg.eig, np.linalg.svd, np.linalg.qr)
)
_NO_EIGENVALUES, _NO_SVD = "Eigenvalues did not converge", "SVD did not converge"
_NO_QR = "Incorrect argument found while performing QR factorization"
_ABSENT: Any = object()
# Before NumPy 2.5, a real matrix's eigenvalues have a real dtype if they all happen to be real.
EIGENVALUES_MAY_BE_REAL = np.linalg.eigvals([[1]]).dtype.kind == "f"


def _hermitian(name: str, a: Any, triangle: Any) -> list[Array]:
    expect(isinstance(triangle, str) and triangle.upper() in ("L", "U"))
    name += "_lo" if triangle.upper() == "L" else "_up"
    return gufunc(name, square(a), failure=_NO_EIGENVALUES)


@differentiated_by(numpy_rules.eigh)
def eigh(a: Any, UPLO: str = "L") -> Any:
    return _EighResult(*_hermitian("eigh", a, UPLO))


@differentiated_by(numpy_rules.eigvalsh)
def eigvalsh(a: Any, UPLO: str = "L") -> Array:
    return _hermitian("eigvalsh", a, UPLO)[0]


def _general(name: str, a: Any) -> list[Array]:
    a = square(a)
    check(is_finite := np.isfinite(a).all(), LinAlgError, "Array must not contain infs or NaNs")
    # The routine may run ahead of that check, and LAPACK prints a complaint about a NaN.
    return gufunc(name, np.where(is_finite, a, a.dtype.type(0)), failure=_NO_EIGENVALUES)


@differentiated_by(numpy_rules.eig)
def eig(a: Any) -> Any:
    """Its results are always complex, as are those of `eigvals`."""
    return _EigResult(*_general("eig", a))


@differentiated_by(numpy_rules.eigvals)
def eigvals(a: Any) -> Array:
    return _general("eigvals", a)[0]


@differentiated_by(numpy_rules.svd)
def svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    expect(not hermitian)
    if not compute_uv:
        return svdvals(a)
    name = "svd_f" if full_matrices else "svd_s"
    return _SVDResult._make(gufunc(name, operand(a, 2), failure=_NO_SVD, is_verbatim=True))


@differentiated_by(numpy_rules.svdvals)
def svdvals(x: Any, /) -> Array:
    return gufunc("svd", operand(x, 2), failure=_NO_SVD)[0]


@differentiated_by(numpy_rules.qr)
def qr(a: Any, mode: str = "reduced") -> Any:
    a = operand(a, 2)
    (rows, columns), dtype = a.extents[-2:], common_dtype(a)
    expect(isinstance(mode, str) and mode in ("reduced", "complete", "r"))
    is_tall = mode == "complete" and not provably_le(rows, columns)
    expect(not is_tall or provably_le(columns, rows))
    reflectors, scales = gufunc(
        "qr_r_raw", a.astype(np.result_type(dtype, FLOAT64)), failure=_NO_QR
    )
    kept = rows if is_tall else minimum(rows, columns)
    top = span(laid_out(reflectors, memory_order(a)), a.ndim - 2, 0, kept)
    r = np.triu(top).astype(dtype, copy=False)
    if mode == "r":
        return r
    (q,) = gufunc("qr_complete" if is_tall else "qr_reduced", reflectors, scales, failure=_NO_QR)
    return _QRResult(q.astype(dtype, copy=False), r)


@differentiated_by(numpy_rules.lstsq)
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    """Its residuals have a run-time size: there are none unless `a` is tall and of full rank."""
    a, b = operand(a, 2), operand(b, 1)
    columns = b[:, None] if b.ndim == 1 else b
    expect(a.ndim == columns.ndim == 2 and may_equal(a.extents[0], b.extents[0]))
    (m, n), count = a.extents, columns.extents[1]
    expect(provably_le(1, count) and (rcond is None or as_array(rcond).ndim == 0))
    require(a.shape[0] == b.shape[0], LinAlgError, "Incompatible dimensions")
    limit = cast(
        float(np.finfo(float).eps) * number(maximum(m, n)) if rcond is None else rcond, FLOAT64
    )
    failure = f"{_NO_SVD} in Linear Least Squares"
    x, residuals, rank, values = gufunc(
        "lstsq", a, with_rows(columns, m, ""), limit, failure=failure
    )
    x = np.where(number(m) > 0, x[:, 0] if b.ndim == 1 else x, 0)
    has_residuals = (rank == number(n)) & (number(m) > number(n))
    kept = 0 if provably_le(m, n) else bind(has_residuals * number(count), 0, count)
    return x, span(residuals, 0, 0, kept), rank, values


@differentiated_by(numpy_rules.pinv)
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = _ABSENT) -> Array:
    a = operand(a, 2)
    expect(not hermitian and (rtol is _ABSENT or (rcond is None and rtol is not None)))
    limit = as_array(rcond if rcond is not None else 1e-15 if rtol is _ABSENT else rtol)
    u, values, vh = gufunc("svd_s", a.conj() if a.dtype.kind == "c" else a, failure=_NO_SVD)
    with np.errstate(all="ignore"):
        is_kept = values > limit[..., None] * values.max(-1, keepdims=True, initial=0)
        return vh.mT @ (np.where(is_kept, 1 / values, 0)[..., None] * u.mT)


def matrix_rank(
    A: Any,
    tol: Any = None,
    hermitian: bool = False,
    *,
    rtol: Any = None,
) -> Array:
    a = operand(A, 2)
    expect(not hermitian and (tol is None or rtol is None))
    given = None if tol is None and rtol is None else as_array(rtol if tol is None else tol)
    values = svdvals(a)
    usual = number(maximum(*a.extents[-2:])) * float(np.finfo(values.dtype).eps)
    limit = usual if given is None else given[..., None]
    if tol is None:
        limit = values.max(-1, keepdims=True, initial=0) * limit
    return np.count_nonzero(values > limit, axis=-1)


def cond(x: Any, p: Any = None) -> Array:
    x = operand(x, 2)
    expect(
        p is None or (type(p) in (int, float, str) and p in (2, -2, 1, -1, np.inf, -np.inf, "fro"))
    )
    expect(p in (None, 2, -2) or x.dtype.kind != "c")  # Its dtype depends on NumPy's version.
    x = x if p in (None, 2, -2) else square(x)
    is_filled = (x.shape[-2] > 0) & (x.shape[-1] > 0)
    require(is_filled, LinAlgError, "cond is not defined on empty arrays")
    with np.errstate(all="ignore"):
        if p in (None, 2, -2):
            values = svdvals(x)
            largest, least = values[..., 0], values[..., -1]
            ratio = least / largest if p == -2 else largest / least
        else:
            inverted = inverse(cast(x, FLOAT64))
            ratio = np.linalg.norm(x, p, (-2, -1)) * np.linalg.norm(inverted, p, (-2, -1))
        is_singular = np.isnan(ratio) & ~np.isnan(x).any((-2, -1))
        ratio = np.where(is_singular, np.inf, ratio).astype(part_dtype(common_dtype(x)))
    return ratio if ratio.ndim else ratio[()]


FUNCTIONS = (eigh, eigvalsh, eig, eigvals, svd, svdvals, qr, lstsq, pinv, matrix_rank, cond)
