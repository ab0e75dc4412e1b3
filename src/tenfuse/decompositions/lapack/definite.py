"""SciPy's Cholesky factors, and its solves with them."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from tenfuse.decompositions.basics import Array, as_array, known
from tenfuse.decompositions.lapack.factors import (
    fitted,
    lapack_dtype,
    lies_in_rows,
    require_finite,
    require_success,
    solution,
    system,
    transposed,
)
from tenfuse.decompositions.lapack.gufuncs import expect, operand, over_batch
from tenfuse.ops.linalg import Lapack


class _Conventions(NamedTuple):
    """What changes between SciPy's versions."""

    is_fortran: bool  # The order of a factor.
    keeps_rest: bool  # Whether `cho_factor` leaves the other triangle as it was, and not as zeros.
    gives_array: bool  # Whether it returns `lower` as an array.
    failure: str  # The message, with `{}` for the minor.


@cache
def conventions() -> _Conventions:
    from scipy.linalg import cho_factor

    factor, lower = cho_factor(np.array([[4.0, 2], [1, 5]]))
    try:
        cho_factor(np.diag([1.0] * 6 + [-1]))
    except np.linalg.LinAlgError as error:
        failure = str(error).replace("7", "{}")
    return _Conventions(np.isfortran(factor), factor[1, 0] == 1, type(lower) is not bool, failure)


def _factor(a: Any, lower: bool, overwrite_a: bool, check_finite: bool, keeps_rest: bool) -> Array:
    """For a result in C order, LAPACK factors the other triangle of the transpose."""
    a, is_fortran = operand(a, 2), conventions().is_fortran
    expect(a.extents[-2] == a.extents[-1] and not overwrite_a)
    is_lower = bool(lower) == is_fortran
    op = Lapack(lapack_dtype(a), "potrf", "L" if is_lower else "U")
    require_finite(check_finite, a)
    columns, info = over_batch(op, transposed(a if is_fortran else a.mT, op.dtype))
    require_success(info, conventions().failure)
    if not keeps_rest:
        columns = np.triu(columns) if is_lower else np.tril(columns)
    return columns.mT if is_fortran else columns


def cholesky(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Array:
    return _factor(a, lower, overwrite_a, check_finite, keeps_rest=False)


def cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    expect(operand(a, 2).ndim == 2)  # For a batch, `lower` is repeated.
    factor = _factor(a, lower, overwrite_a, check_finite, conventions().keeps_rest)
    return factor, as_array(lower) if conventions().gives_array else lower


def cho_solve(
    c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Array:
    expect(type(c_and_lower) is tuple and len(c_and_lower) == 2 and not overwrite_b)
    (c, b), flag = system(c_and_lower[0], b), as_array(c_and_lower[1])
    expect(flag.ndim == 0 and flag.dtype.kind in "bi")
    dtype = lapack_dtype(c, b)
    require_finite(check_finite, b, c)
    if (is_lower := known(flag)) is None:
        c, is_lower = np.where(flag, c, c.conj().mT), True
    if lies_in_rows(c):
        c, is_lower = c.mT, not is_lower
    op = Lapack(dtype, "potrs", "L" if is_lower else "U")
    x, _ = over_batch(op, transposed(c, dtype), transposed(fitted(b, c.extents[-1]), dtype))
    return solution(x, b)


FUNCTIONS = (cholesky, cho_factor, cho_solve)
