"""The functions of `np.linalg` that eliminate: solves, inverses, determinants and `cholesky`."""

import math
from typing import Any

import numpy as np

from tenfuse.decompositions import float_errors
from tenfuse.decompositions.basics import Array, cast
from tenfuse.decompositions.lapack.derivatives import numpy_rules
from tenfuse.decompositions.lapack.derivatives.rules import differentiated_by
from tenfuse.decompositions.lapack.gufuncs import (
    expect,
    gufunc,
    may_equal,
    operand,
    over_batch,
    square,
    with_rows,
)
from tenfuse.ops.linalg import Gufunc

_SlogdetResult = type(np.linalg.slogdet([[1]]))
SINGULAR = "Singular matrix"


@differentiated_by(numpy_rules.solve)
def solve(a: Any, b: Any) -> Array:
    a, b = operand(a, 2), operand(b, 1)
    columns = b[:, None] if b.ndim == 1 else b
    expect(may_equal(a.extents[-1], columns.extents[-2]))
    a = square(a)
    columns = with_rows(columns, a.extents[-1], "solve: the operands' core dimensions differ")
    (x,) = gufunc("solve", a, columns, failure=SINGULAR)
    return x[..., 0].copy("K") if b.ndim == 1 else x


@differentiated_by(numpy_rules.inv)
def inv(a: Any) -> Array:
    return gufunc("inv", square(a), failure=SINGULAR)[0]


def inverse(a: Array) -> list[Array]:
    """`inv` of floats with no check, and whether some matrix is singular."""
    op = Gufunc(np.result_type(a.dtype, np.float64), "inv")
    result, is_singular = over_batch(op, cast(a, op.dtype))
    return [numpy_rules.inv(cast(result, a.dtype), a), is_singular]


@differentiated_by(numpy_rules.cholesky)
def cholesky(a: Any, /, *, upper: bool = False) -> Array:
    name = "cholesky_up" if upper else "cholesky_lo"
    return gufunc(name, square(a), failure="Matrix is not positive definite")[0]


@differentiated_by(numpy_rules.det)
def det(a: Any) -> Array:
    """That of integers is often truncated or compared, so it rounds just as NumPy's does."""

    def determinant(a: Array) -> Array:
        return gufunc("det", a, is_verbatim=a.dtype.kind in "biu")[0]

    return float_errors.contracted("det", determinant, [square(a)], (-2, -1))


@differentiated_by(numpy_rules.slogdet)
def slogdet(a: Any) -> Any:
    return _SlogdetResult(*gufunc("slogdet", square(a)))


def tensorinv(a: Any, ind: int = 2) -> Array:
    a = operand(a, 2)
    expect(type(ind) is int and 0 < ind < a.ndim and a.is_fixed)
    order = math.prod(a.shape[ind:])
    expect(a.size == order**2)
    return inv(a.reshape(order, order)).reshape(*a.shape[ind:], *a.shape[:ind])


def tensorsolve(a: Any, b: Any, axes: Any = None) -> Array:
    a, b = operand(a, 2), operand(b, 1)
    if axes is not None:
        expect(type(axes) in (tuple, list) and all(type(k) is int for k in axes))
        expect(len(set(axes) & set(range(a.ndim))) == len(axes))
        a = a.permuted((*(k for k in range(a.ndim) if k not in axes), *axes))
    expect(a.ndim > b.ndim and a.is_fixed and b.is_fixed)
    expect(a.size == b.size**2 and math.prod(a.shape[b.ndim :]) == b.size)
    return solve(a.reshape(b.size, b.size), b.ravel()).reshape(a.shape[b.ndim :])


FUNCTIONS = (solve, inv, cholesky, det, slogdet, tensorinv, tensorsolve)
