"""SciPy's triangular solves and LU factors, and what all its solves share.

Results lie in Fortran's order, as LAPACK leaves them. A call that may overwrite an argument is left
to SciPy, which does so only for some layouts.
"""

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from tenfuse.decompositions.basics import Array, cast, check, scalar_if_0d
from tenfuse.decompositions.creation import counting
from tenfuse.decompositions.lapack.gufuncs import (
    expect,
    may_equal,
    operand,
    over_batch,
    with_rows,
)
from tenfuse.ir.dtypes import FLOAT32, DType
from tenfuse.ir.sizes import provably_le
from tenfuse.ops.linalg import Lapack
from tenfuse.tracing.array import FakeArray

_INT32 = np.dtype(np.int32)
_TRANSPOSITIONS = {0: "N", 1: "T", 2: "C", "N": "N", "T": "T", "C": "C"}


def lapack_dtype(*arrays: FakeArray) -> DType:
    """That of the routine which SciPy picks for these arrays."""
    import scipy.linalg

    takes_batches = np.lib.NumpyVersion(scipy.__version__) >= "1.16.0"
    has_long_integers = getattr(scipy.linalg.lapack, "HAS_ILP64", False)
    expect(not has_long_integers and (takes_batches or all(x.ndim <= 2 for x in arrays)))
    return np.result_type(FLOAT32, *(np.result_type(FLOAT32, x.dtype) for x in arrays))


def require_finite(is_wanted: bool, *arrays: FakeArray) -> None:
    for x in arrays if is_wanted else ():
        check(np.isfinite(x), ValueError, "array must not contain infs or NaNs")


def require_success(info: Array, message: str, less: int = 0) -> None:
    """Raises `LinAlgError`, with the first `info` of a batch that is not zero in the message."""
    if info.ndim:
        info = np.append(info, info.dtype.type(0))
        info = info[(info != 0).argmax()]
    check(info == 0, LinAlgError, message, *[info - less] * message.count("{}"))


def transposed(x: Array, dtype: DType) -> Array:
    """Matrices as LAPACK takes them. A vector counts as a column."""
    return cast(x[None] if x.ndim == 1 else x.mT, dtype)


def solution(x: Array, b: Array) -> Array:
    """The inverse of `transposed`, for a result that has the form of `b`."""
    return x[..., 0, :] if b.ndim == 1 else x.mT


def fitted(b: Array, rows: Any) -> Array:
    message = "the shapes of the matrix and the right-hand side are incompatible"
    return (
        with_rows(b[:, None], rows, message)[:, 0] if b.ndim == 1 else with_rows(b, rows, message)
    )


def system(a: Any, b: Any, is_square: bool = True) -> tuple[Array, Array]:
    """A matrix and a right-hand side that may fit it."""
    a, b = operand(a, 2), operand(b, 1)
    expect(may_equal(a.extents[-1], b.extents[-2 if b.ndim > 1 else 0]))
    expect(not is_square or a.extents[-2] == a.extents[-1])
    return a, b


def lies_in_rows(a: Array) -> bool:
    """Whether LAPACK could read the transposes of these real matrices with no copy."""
    return a.dtype.kind != "c" and a.steps[-1] == 1


def solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    a, b = system(a, b)
    expect(type(trans) in (int, bool, str) and trans in _TRANSPOSITIONS and not overwrite_b)
    dtype, how, is_lower = lapack_dtype(a, b), _TRANSPOSITIONS[trans], bool(lower)
    diagonal = "U" if unit_diagonal else "N"
    require_finite(check_finite, a, b)
    if lies_in_rows(a):
        a, is_lower, how = a.mT, not is_lower, "T" if how == "N" else "N"
    op = Lapack(dtype, "trtrs", "UL"[is_lower] + how + diagonal)
    x, info = over_batch(op, transposed(a, dtype), transposed(fitted(b, a.extents[-1]), dtype))
    require_success(
        info * (b.size > 0), "singular matrix: resolution failed at diagonal {}", less=1
    )
    return solution(x, b)


def lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    """The factors and the pivots. SciPy also warns if a pivot is zero."""
    a = operand(a, 2)
    expect(not overwrite_a)
    op = Lapack(lapack_dtype(a), "getrf")
    require_finite(check_finite, a)
    factors, pivots, _ = over_batch(op, transposed(a, op.dtype))
    return factors.mT, pivots - 1


def lu_solve(
    lu_and_piv: Any, b: Any, trans: int = 0, overwrite_b: bool = False, check_finite: bool = True
) -> Array:
    expect(type(lu_and_piv) is tuple and len(lu_and_piv) == 2 and not overwrite_b)
    (lu, b), pivots = system(lu_and_piv[0], b), operand(lu_and_piv[1], 1)
    expect(type(trans) is int and trans in _TRANSPOSITIONS)
    expect(pivots.dtype.kind == "i" and pivots.extents[-1] == lu.extents[-1])
    op = Lapack(lapack_dtype(lu, b), "getrs", _TRANSPOSITIONS[trans])
    require_finite(check_finite, b)
    rows = np.clip(cast(pivots, _INT32) + 1, 1, lu.shape[-1])  # LAPACK does not check them.
    given = transposed(fitted(b, lu.extents[-1]), op.dtype)
    return solution(over_batch(op, transposed(lu, op.dtype), rows, given)[0], b)


def det(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    """SciPy factors the transpose, and multiplies the pivots."""
    a = operand(a, 2)
    expect(a.dtype.char in "dD" and a.extents[-2] == a.extents[-1] and not overwrite_a)
    expect(provably_le(2, a.extents[-1]))  # A lone element is given as a view.
    lu, pivots = lu_factor(a.mT, check_finite=check_finite)
    with np.errstate(all="ignore"):
        diagonal = np.diagonal(lu, 0, -2, -1)
        product = np.where(pivots == counting(a.extents[-1]), diagonal, -diagonal).prod(-1)
        return scalar_if_0d(np.where((diagonal == 0).any(-1), 0, product))


FUNCTIONS = (solve_triangular, lu_factor, lu_solve, det)
