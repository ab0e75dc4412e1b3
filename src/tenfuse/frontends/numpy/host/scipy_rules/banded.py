"""The rules for SciPy's banded solves. Their cost is that of the band, and not of the matrix."""

from typing import Any

import numpy as np

from tenfuse.decompositions.basics import Array, as_array
from tenfuse.decompositions.lapack.derivatives.matrices import conj, inexact, is_complex, weighted
from tenfuse.decompositions.lapack.derivatives.rules import Rule, with_pullback
from tenfuse.decompositions.lapack.factors import system
from tenfuse.decompositions.lapack.gufuncs import expect
from tenfuse.frontends.numpy.host.scipy_rules.calls import scipy_call
from tenfuse.ir.indexing import IndexMap, index_of
from tenfuse.ir.sizes import Size


def _padded(x: Array, before: int, after: int) -> Array:
    return np.pad(x, [*[(0, 0)] * (x.ndim - 1), (before, after)])


def _turned(bands: Array, lower: int, upper: int) -> Array:
    """The band of the conjugate transpose."""
    *batch, row, column = index_of(bands.extents)
    skew = IndexMap(bands.extents, (*batch, lower + upper - row, column + row))
    return conj(_padded(bands, lower, upper).view_through(skew))


def _windows(y: Array, lower: int, upper: int) -> Array:
    """For each column of `y`, and each place in a band, the element in that row of the matrix."""
    shape: tuple[Size, ...] = (*y.extents[:-2], y.extents[-1], lower + upper + 1, y.extents[-2])
    *leading, row, column = index_of(shape)
    return _padded(y.mT, upper, lower).view_through(IndexMap(shape, (*leading, column + row)))


def _solved(lower: int, upper: int, bands: Array, b: Array) -> Array:
    return scipy_call("solve_banded", (lower, upper), bands, b, check_finite=False)


def _solution(x: Array, lower: int, upper: int, bands: Array, b: Array) -> Array:
    if b.ndim == 1:
        return _solution(x[..., None], lower, upper, bands, b[:, None])[..., 0]

    def pullback(seed: Array, x: Array, bands: Array, _: Array) -> list[Array]:
        y = _solved(upper, lower, _turned(bands, lower, upper), seed)
        return [-weighted(_windows(y, lower, upper), conj(x).mT[..., None, :]).sum(-3), y]

    return with_pullback(x, pullback, bands, b)


def solve_banded(x: Array, l_and_u: Any, ab: Any, b: Any, *_: Any, **__: Any) -> Array:
    expect([*map(type, l_and_u)] == [int, int])
    ab, b = system(ab, b, is_square=False)
    return _solution(x, l_and_u[0], l_and_u[1], inexact(ab), b)


def _half_band(ab: Any, b: Any, lower: Any) -> tuple[Array, Array, int]:
    """The lower half of a band, the right-hand side, and the diagonals below the main one."""
    ab, b = system(ab, b, is_square=False)
    expect(isinstance(ab.extents[-2], int))
    ab, count = inexact(ab), ab.shape[-2] - 1
    return ab if lower else _turned(ab, 0, count), b, count


def solveh_banded(
    x: Array,
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    lower: bool = False,
    check_finite: bool = True,
) -> Array:
    half, b, count = _half_band(ab, b, lower)
    main = half[..., :1, :].real if is_complex(half) else half[..., :1, :]
    bands = np.concatenate([_turned(half, count, 0)[..., :-1, :], main, half[..., 1:, :]], -2)
    return _solution(x, count, count, bands, b)


def cho_solve_banded(x: Array, cb_and_lower: Any, b: Any, *_: Any, **__: Any) -> Array:
    factor, b, count = _half_band(cb_and_lower[0], b, cb_and_lower[1])
    half = _solved(count, 0, factor, b[:, None] if b.ndim == 1 else b)
    whole = _solution(x[..., None] if b.ndim == 1 else x, 0, count, _turned(factor, count, 0), half)
    return whole[..., 0] if b.ndim == 1 else whole


def gtsv(results: Any, dl: Any, d: Any, du: Any, b: Any, *_: Any, **__: Any) -> Any:
    """The solution has a derivative, and the factors have none."""
    *diagonals, x, info = results
    rows = _padded(as_array(du), 1, 0), as_array(d), _padded(as_array(dl), 0, 1)
    return *diagonals, _solution(x, 1, 1, inexact(np.stack(rows)), as_array(b)), info


RULES: dict[str, Rule] = {
    **{f.__name__: f for f in (solve_banded, solveh_banded, cho_solve_banded)},
    **{f"lapack.{prefix}gtsv": gtsv for prefix in "sdcz"},
}
