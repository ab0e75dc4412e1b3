"""SciPy's banded and tridiagonal solves. LAPACK takes what the native elimination distrusts."""

from functools import partial
from typing import Any

import numpy as np

from tenfuse.cost_model.fixed import MAX_BAND_WINDOW
from tenfuse.decompositions.basics import Array, cast, full
from tenfuse.decompositions.creation import counting
from tenfuse.decompositions.extents import conform
from tenfuse.decompositions.lapack.factors import (
    fitted,
    lapack_dtype,
    require_finite,
    require_success,
    solution,
    system,
    transposed,
)
from tenfuse.decompositions.lapack.gufuncs import expect, may_equal, operand, over_batch
from tenfuse.decompositions.regions import branch
from tenfuse.ir.dtypes import FLOAT64, INT64, DType
from tenfuse.ir.sizes import provably_le
from tenfuse.ops.linalg import BandedFactors, BandedSolve, Lapack
from tenfuse.tracing.number import FakeNumber


def _substituted(op: BandedFactors, factors: Array, columns: Array) -> Array:
    """Each column is an item of the batch, so columns share vectors and threads."""
    solve = BandedSolve(op.dtype, op.lower, op.upper)
    return over_batch(solve, factors[..., None, :, :], columns)[0]


def _no_failures(x: Array) -> Array:
    return full(x.extents[:-2], np.int32(0))


def solve_banded(
    l_and_u: Any,
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    expect(type(l_and_u) in (tuple, list) and [*map(type, l_and_u)] == [int, int])
    (lower, upper), (ab, b) = l_and_u, system(ab, b, is_square=False)
    expect(min(l_and_u) >= 0 and ab.extents[-2] == lower + upper + 1 and ab.extents[-1] != 1)
    expect(not (overwrite_ab or overwrite_b))
    ab, b = (x if x.dtype.kind in "fc" else cast(x, FLOAT64) for x in (ab, b))
    dtype, n = lapack_dtype(ab, b), ab.extents[-1]
    expect(dtype == b.dtype or provably_le(2, n))  # SciPy divides a lone row of `b` in place.
    require_finite(check_finite, ab, b)
    bands, columns = cast(ab, dtype), transposed(fitted(b, n), dtype)

    def by_lapack() -> list[Array]:
        if lower == upper == 1:
            diagonals = bands[..., 2, :-1], bands[..., 1, :], bands[..., 0, 1:]
            x, info = over_batch(Lapack(dtype, "gtsv"), *diagonals, columns)[3:]
        else:
            roomy = np.pad(bands, [*[(0, 0)] * (ab.ndim - 2), (lower, 0), (0, 0)])
            _, x, _, info = over_batch(Lapack(dtype, "gbsv", "", lower, upper), roomy.mT, columns)
        if not provably_le(2, n):
            with np.errstate(all="ignore"):
                x = np.where(ab.shape[-1] == 1, columns / bands[..., upper, None, :], x)
        return [x, info * ((ab.shape[-1] > 1) & (b.size > 0))]

    def natively() -> list[Array]:
        return [x := _substituted(op, factors, columns), _no_failures(x)]

    if dtype.kind == "c" or (lower + 1) * (lower + upper + 1) > MAX_BAND_WINDOW:
        x, info = by_lapack()
    else:
        factors, is_doubtful = over_batch(op := BandedFactors(dtype, lower, upper), bands)
        x, info = branch(is_doubtful, by_lapack, natively)
    require_success(info, "singular matrix")
    return solution(x, b)


def _gtsv(
    dtype: DType,
    dl: Any,
    d: Any,
    du: Any,
    b: Any,
    overwrite_dl: int = 0,
    overwrite_d: int = 0,
    overwrite_du: int = 0,
    overwrite_b: int = 0,
) -> Any:
    given = dl, d, du, b = [operand(x, 1) for x in (dl, d, du, b)]
    expect(not (overwrite_dl or overwrite_d or overwrite_du or overwrite_b))
    expect(dl.ndim == d.ndim == du.ndim == 1 and b.ndim <= 2)
    expect(lapack_dtype(*given).kind in (dtype.kind, "f"))
    n = d.extents[0]
    expect(all(may_equal(x.extents[0], m) for x, m in ((dl, n - 1), (du, n - 1), (b, n))))
    short, message = d[1:].extents, "a diagonal has the wrong length"
    dl, du = (conform(cast(x, dtype), short, message) for x in (dl, du))
    d, columns = cast(d, dtype), transposed(fitted(b, n), dtype)

    def by_lapack() -> list[Array]:
        return over_batch(Lapack(dtype, "gtsv"), dl, d, du, columns)

    def natively() -> list[Array]:
        """The last of `dl` stays, since U's third diagonal is shorter."""
        x, is_last = _substituted(op, factors, columns), counting(*short) == dl.size - 1
        third = np.where(is_last, dl, conform(factors[:-1, 2], short, message))
        return [third, factors[:, 0], conform(factors[:-1, 1], short, message), x, _no_failures(x)]

    if dtype.kind == "c":
        *diagonals, x, info = by_lapack()
    else:
        rows: list[Array] = [np.pad(du, (1, 0)), d, np.pad(dl, (0, 1))]
        padded = [conform(row, (n,), message) for row in rows]
        factors, is_doubtful = over_batch(op := BandedFactors(dtype, 1, 1), np.stack(padded))
        *diagonals, x, info = branch(is_doubtful, by_lapack, natively)
    return *diagonals, solution(x, b), FakeNumber(cast(info, INT64).value)


ROUTINES = {f"{prefix}gtsv": partial(_gtsv, np.dtype(char)) for prefix, char in zip("sdcz", "fdFD")}
