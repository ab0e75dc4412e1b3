"""The rules for SciPy's dense solves, inverses and least squares."""

from dataclasses import replace
from typing import Any

import numpy as np

from tenfuse.decompositions import special_matrices
from tenfuse.decompositions.basics import Array, as_array, scalar_if_0d
from tenfuse.decompositions.lapack.derivatives import (
    numpy_rules,
    pseudoinverses,
    singular,
    triangular,
)
from tenfuse.decompositions.lapack.derivatives.matrices import (
    dagger,
    hermitian,
    inexact,
    offsets,
    symmetric,
    triangle,
)
from tenfuse.decompositions.lapack.derivatives.rules import Rule, constant, like
from tenfuse.decompositions.lapack.derivatives.solves import (
    LOWER,
    UPPER,
    Solver,
    inverse,
    solution,
    solved,
)
from tenfuse.decompositions.lapack.factors import system
from tenfuse.decompositions.lapack.gufuncs import expect, operand
from tenfuse.frontends.numpy.host.scipy_rules.calls import scipy_call
from tenfuse.frontends.numpy.values.variants import Variant


def _assumed(a: Any, assume_a: Any, lower: bool) -> Array:
    """The matrix that SciPy takes `a` for."""
    a = inexact(operand(a, 2))
    expect(assume_a is None or type(assume_a) is str)
    match assume_a:
        case "sym" | "symmetric":
            return symmetric(a, bool(lower))
        case "her" | "hermitian" | "pos" | "positive definite":
            return hermitian(a, bool(lower))
        case "lower triangular" | "upper triangular":
            return triangle(a, assume_a == "lower triangular")
        case "diagonal" | "tridiagonal":
            return np.where(abs(offsets(a)) <= (assume_a == "tridiagonal"), a, 0)
    expect(assume_a in (None, "gen", "general", "banded"))
    return a


def solve(
    x: Array,
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: Any = None,
    transposed: bool = False,
) -> Array:
    a, b = system(_assumed(a, assume_a, lower), b)
    return solution(x, a.mT if transposed else a, b)


def inv(x: Array, a: Any, *_: Any, assume_a: Any = None, lower: bool = False, **__: Any) -> Array:
    expect(assume_a != "diagonal")  # What SciPy then leaves off the diagonal is not documented.
    return inverse(_assumed(a, assume_a, lower), x)


def det(x: Any, a: Any, *_: Any, **__: Any) -> Array:
    return numpy_rules.det(as_array(x), a)


def _turned(a: Array, trans: Any) -> Array:
    expect(type(trans) in (int, bool, str))
    return a.mT if trans in (1, "T") else dagger(a) if trans in (2, "C") else a


def solve_triangular(
    x: Array,
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    *_: Any,
    **__: Any,
) -> Array:
    a, b = system(a, b)
    a = _turned(triangle(inexact(a), bool(lower), bool(unit_diagonal)), trans)
    return solution(x, a, b, LOWER if bool(lower) == (trans in (0, "N")) else UPPER)


def cho_solve(x: Array, c_and_lower: Any, b: Any, *_: Any, **__: Any) -> Array:
    (c, b), flag = system(c_and_lower[0], b), as_array(c_and_lower[1])
    expect(flag.ndim == 0)
    factor = np.tril(np.where(flag, c, dagger(c)))
    half = solved(factor, b[:, None] if b.ndim == 1 else b, LOWER)
    whole = solution(x[..., None] if b.ndim == 1 else x, dagger(factor), half, UPPER)
    return whole[..., 0] if b.ndim == 1 else whole


def lu_solve(x: Array, lu_and_piv: Any, b: Any, trans: int = 0, *_: Any, **__: Any) -> Array:
    both, b = system(lu_and_piv[0], b)
    order = triangular.row_order(operand(lu_and_piv[1], 1), both.extents[-1])
    lower, upper = (_turned(t, trans) for t in (triangle(both, True, unit=True), np.triu(both)))
    y = b[:, None] if b.ndim == 1 else b
    if trans:
        y = triangular.rows_at(solved(lower, solved(upper, y, LOWER), UPPER), order.argsort(-1))
    else:
        y = solved(upper, solved(lower, triangular.rows_at(y, order), LOWER), UPPER)
    return like(x, y[..., 0] if b.ndim == 1 else y)


def _levinson(a: Array, b: Array) -> Array:
    return scipy_call("solve_toeplitz", (a[:, 0], a[0]), b, check_finite=False)


def solve_toeplitz(x: Array, c_or_cr: Any, b: Any, check_finite: bool = True) -> Array:
    a = special_matrices.toeplitz(*c_or_cr if isinstance(c_or_cr, tuple) else [c_or_cr])
    expect(as_array(b).ndim <= 2)
    return solution(x, *system(a, b), Solver(_levinson, _levinson))


def solve_circulant(x: Array, c: Any, b: Any) -> Array:
    c, b = operand(c, 1), operand(b, 1)
    expect(c.ndim == 1 and b.ndim <= 2)
    spectrum = np.fft.fft(c)
    return like(x, np.fft.ifft(np.fft.fft(b.T) / spectrum).T)


def lstsq(
    results: Any,
    a: Any,
    b: Any,
    cond: Any = None,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    lapack_driver: Any = None,
) -> Any:
    (x, residues, rank, values), b = results, operand(b, 1)
    a = inexact(operand(a, 2), b.real)
    # The driver `gelsy` cuts off columns, and not singular values.
    expect(a.ndim == 2 and b.ndim <= 2 and (lapack_driver != "gelsy" or cond is None))
    x = pseudoinverses.least_squares(x, a, b, as_array(rank))
    residues = _residues(residues, a, b, x)
    return x, residues, rank, None if values is None else singular.singular_values(a, values)


def _residues(known: Any, a: Array, b: Array, x: Array) -> Any:
    if isinstance(known, Variant):
        return replace(known, options=tuple(_residues(each, a, b, x) for each in known.options))
    if as_array(known).extents == (0,):
        return constant(known)
    return scalar_if_0d(pseudoinverses.residual_sums(as_array(known), a, b, x))


def _pseudoinverse(results: Any, a: Array) -> Any:
    if isinstance(results, tuple | list):
        return pseudoinverses.pseudoinverse(a, results[0]), results[1]
    return pseudoinverses.pseudoinverse(a, results)


def pinv(results: Any, a: Any, *_: Any, **__: Any) -> Any:
    return _pseudoinverse(results, inexact(operand(a, 2)))


def pinvh(
    results: Any, a: Any, atol: Any = None, rtol: Any = None, lower: bool = True, *_: Any, **__: Any
) -> Any:
    return _pseudoinverse(results, hermitian(inexact(operand(a, 2)), bool(lower)))


def norm(
    x: Any, a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, *_: Any, **__: Any
) -> Array:
    return like(x, np.linalg.norm(as_array(a), ord, axis, keepdims))


RULES: dict[str, Rule] = {
    **{f.__name__: f for f in (solve, inv, det, solve_triangular, cho_solve, lu_solve)},
    **{f.__name__: f for f in (solve_toeplitz, solve_circulant)},
    **{f.__name__: f for f in (lstsq, pinv, pinvh, norm)},
}
