"""The factorisations that have a triangular factor: Cholesky's, LU and QR."""

from typing import Any

import numpy as np

from tenfuse.cost_model.fixed import MAX_FACTOR_HALVINGS, MIN_HALVED_ORDER
from tenfuse.decompositions.basics import Array, cast
from tenfuse.decompositions.creation import counting
from tenfuse.decompositions.extents import common_shape, stretch
from tenfuse.decompositions.lapack.derivatives.matrices import (
    dagger,
    diagonal,
    hermitian,
    identity,
    nan_if,
    offsets,
    resolution,
    triangle,
    weighted,
)
from tenfuse.decompositions.lapack.derivatives.rules import like, with_pullbacks
from tenfuse.decompositions.lapack.derivatives.solves import LOWER, UPPER, right_solved, solved
from tenfuse.decompositions.lapack.gufuncs import expect, gufunc
from tenfuse.decompositions.regions import loop
from tenfuse.decompositions.slicing import span
from tenfuse.decompositions.sorting import in_each_row
from tenfuse.ir.dtypes import INT64
from tenfuse.ir.sizes import Size, provably_le


def cholesky(a: Array, known: Array = None) -> Array:
    """The lower factor of Hermitian matrices."""
    known = gufunc("cholesky_lo", a)[0] if known is None else known
    return with_pullbacks(a, [known], lambda seed, _, factor: _of_factor(seed, factor))[0]


def _of_factor(seed: Array, factor: Array, halvings: int = MAX_FACTOR_HALVINGS) -> Array:
    """A large factor is taken by blocks, which leaves out most of the work on its zeros."""
    order = factor.extents[-1]
    if not (halvings and isinstance(order, int) and order >= MIN_HALVED_ORDER):
        inner = hermitian(dagger(factor) @ np.tril(seed), lower=True) * 0.5
        return right_solved(solved(dagger(factor), inner, UPPER), factor, LOWER)
    head, tail = slice(order // 2), slice(order // 2, None)
    first, below = factor[..., head, head], factor[..., tail, head]
    last = _of_factor(seed[..., tail, tail], factor[..., tail, tail], halvings - 1)
    side = right_solved(seed[..., tail, head] * 0.5 - last @ below, first, LOWER)
    top = _of_factor(seed[..., head, head] - 2 * (dagger(side) @ below), first, halvings - 1)
    rows = np.concatenate([top, dagger(side)], -1), np.concatenate([side, last], -1)
    return np.concatenate(rows, -2)


def cholesky_of_triangle(a: Array, known: Array, lower: bool) -> Array:
    """The factor in the triangle of `a` that is read."""
    a = hermitian(a, lower)
    return cholesky(a, known) if lower else dagger(cholesky(a, dagger(known)))


def _halves(a: Array, axis: int, count: Size) -> tuple[Array, Array]:
    axis += a.ndim
    return span(a, axis, 0, count), span(a, axis, count, a.extents[axis] - count)


def _is_tall(a: Array) -> bool:
    """Whether the matrices have no fewer rows than columns. It must not depend on the run."""
    rows, columns = a.extents[-2:]
    expect(provably_le(rows, columns) or provably_le(columns, rows))
    return provably_le(columns, rows)


def row_order(pivots: Array, rows: Size) -> Array:
    """The row of the original matrix in each place, after LAPACK's exchanges."""
    places = counting(rows)

    def step(k: Any, order: Array) -> Any:
        other = np.clip(cast(pivots[..., k, None], INT64), 0, places.size - 1)
        exchanged = np.where(places == other, order[..., k, None], order)
        return True, [np.where(places == k, in_each_row(order, other), exchanged)], []

    return loop(step, [stretch(places, (*pivots.extents[:-1], rows))], pivots.extents[-1])[0][0]


def rows_at(a: Array, order: Array) -> Array:
    batch = common_shape([a.extents[:-2], order.extents[:-1]])
    columns, order = stretch(a, (*batch, *a.extents[-2:])).mT, cast(order, INT64)
    return in_each_row(columns, stretch(order[..., None, :], columns.extents)).mT


def lu(a: Array, known: Array) -> Array:
    """Both factors in one matrix, of matrices whose rows are already in the pivots' order."""

    def pullback(seed: Array, _: Array, both: Array) -> Array:
        lower, upper = dagger(triangle(both, True, unit=True)), dagger(np.triu(both))
        inner = np.where(offsets(both) < 0, lower @ np.tril(seed, -1), np.triu(seed) @ upper)
        return right_solved(solved(lower, inner, UPPER), upper, LOWER)

    rows, columns = a.extents[-2:]
    if rows == columns:
        return with_pullbacks(a, [known], pullback)[0]
    axis, count = (-2, columns) if _is_tall(a) else (-1, rows)
    head, rest = _halves(a, axis, count)
    head = lu(head, _halves(known, axis, count)[0])
    if axis == -2:
        rest = right_solved(rest, np.triu(head), UPPER)
    else:
        rest = solved(triangle(head, True, unit=True), rest, LOWER)
    return like(known, np.concatenate([head, rest], axis))


def qr(a: Array, q: Array, r: Array) -> tuple[Array, Array]:
    """Reduced or complete factors. `q` is None if only `r` is known."""
    rows, columns = a.extents[-2:]
    if not _is_tall(a):
        (head, rest), top = _halves(a, -1, rows), _halves(r, -1, rows)[0]
        q, top = qr(head, q, top)
        return q, like(r, np.concatenate([top, dagger(q) @ rest], -1))
    top, zeros = _halves(r, -2, columns)
    thin = right_solved(a, top, UPPER) if q is None else _halves(q, -1, columns)[0]
    thin, top = with_pullbacks(a, [thin, top], _of_q, _of_r)
    if r.extents[-2] == columns:
        return thin, top
    r = like(r, np.concatenate([top, np.zeros_like(zeros)], -2))
    return q if q is None else like(q, np.concatenate([thin, _complement(thin, q)], -1)), r


def _of_q(seed: Array, _: Array, q: Array, r: Array) -> Array:
    return _over_r(seed - q @ hermitian(dagger(seed) @ q, lower=True), r)


def _of_r(seed: Array, _: Array, q: Array, r: Array) -> Array:
    return _over_r(q @ hermitian(r @ dagger(np.triu(seed)), lower=True), r)


def _over_r(x: Array, r: Array) -> Array:
    """A column that depends on the earlier ones has no derivative, nor has any after it."""
    fails = abs(diagonal(r)) <= resolution(r) * abs(r).max(-2, initial=0)
    fails = (np.cumsum(fails, -1) > 0)[..., None, :]
    x, r = weighted(x, nan_if(fails, 1, r.dtype)), np.where(fails, identity(r), r)
    return right_solved(x, dagger(r), LOWER)


def _complement(thin: Array, whole: Array) -> Array:
    """The last columns of a product of reflections, which its first columns determine."""
    count = thin.extents[-1]
    moved = thin - identity(thin)
    top, bottom = _halves(moved, -2, count)
    return _halves(identity(whole), -1, count)[1] + moved @ solved(dagger(top), dagger(bottom))
