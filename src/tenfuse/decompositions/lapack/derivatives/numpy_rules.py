"""The rules for `np.linalg`. Each takes the result, and then the arguments of the call."""

from typing import Any

from tenfuse.decompositions.basics import Array, as_array
from tenfuse.decompositions.lapack.derivatives import (
    determinants,
    matrices,
    pseudoinverses,
    singular,
    solves,
    spectra,
    triangular,
)
from tenfuse.decompositions.lapack.derivatives.matrices import inexact
from tenfuse.decompositions.lapack.gufuncs import expect, operand, square


def _square(a: Any) -> Array:
    return inexact(square(a))


def solve(x: Array, a: Any, b: Any) -> Array:
    return solves.solution(x, _square(a), as_array(b))


def inv(x: Array, a: Any) -> Array:
    return solves.inverse(_square(a), x)


def cholesky(factor: Array, a: Any, /, *, upper: bool = False) -> Array:
    return triangular.cholesky_of_triangle(_square(a), factor, not upper)


def det(x: Array, a: Any) -> Array:
    return determinants.determinant(_square(a), x)


def slogdet(results: Any, a: Any) -> Any:
    a, (sign, logarithm) = _square(a), results
    return determinants.determinant_sign(a, sign), determinants.log_determinant(a, logarithm)


def eigh(results: Any, a: Any, UPLO: str = "L") -> Any:
    lower = UPLO.upper() == "L"
    return spectra.eigh(matrices.hermitian(_square(a), lower), results, lower)


def eigvalsh(values: Array, a: Any, UPLO: str = "L") -> Array:
    return spectra.eigvalsh(matrices.hermitian(_square(a), UPLO.upper() == "L"), values)


def eig(results: Any, a: Any) -> Any:
    return spectra.eig(_square(a), results)


def eigvals(values: Array, a: Any) -> Array:
    return spectra.eigvals(_square(a), values)


def _read(a: Any, hermitian: bool) -> Array:
    return matrices.hermitian(_square(a), lower=True) if hermitian else inexact(operand(a, 2))


def svd(
    results: Any,
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
) -> Any:
    return (singular.svd if compute_uv else singular.singular_values)(_read(a, hermitian), results)


def svdvals(values: Array, a: Any) -> Array:
    return singular.singular_values(inexact(a), values)


def qr(results: Any, a: Any, mode: str = "reduced") -> Any:
    if mode == "r":
        return triangular.qr(inexact(a), None, results)[1]
    expect(mode in ("reduced", "complete"))
    return triangular.qr(inexact(a), *results)


def lstsq(results: Any, a: Any, b: Any, rcond: Any = None) -> Any:
    (x, residuals, rank, values), b = results, operand(b, 1)
    a = inexact(operand(a, 2), b.real)
    x = pseudoinverses.least_squares(x, a, b, rank)
    residuals = pseudoinverses.residual_sums(residuals, a, b, x)
    return x, residuals, rank, singular.singular_values(a, values)


def pinv(
    x: Array, a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = None
) -> Array:
    return pseudoinverses.pseudoinverse(_read(a, hermitian), x)
