"""Factorisations of stacks of small matrices, as loops that take one column of all at a time."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import Array, cast, full, widened
from tenfuse.decompositions.creation import counting
from tenfuse.decompositions.extents import common_shape, stretch
from tenfuse.decompositions.regions import loop
from tenfuse.decompositions.sorting import in_each_row
from tenfuse.errors import UnsupportedError
from tenfuse.ir.estimates import estimate
from tenfuse.ir.sizes import Size, interval, minimum, symbols_in
from tenfuse.tracing.placeholder import DimSymbol

# Every step passes over the whole matrix, so LAPACK's blocked methods are far faster on large ones.
_MOST_STEPS = 128


def _stepped(step: Callable[..., Sequence[Array]], state: Sequence[Array], count: Size) -> Any:
    is_guess = any(isinstance(s, DimSymbol) and s.dim.typical is None for s in symbols_in(count))
    if (interval(count)[0] if is_guess else estimate(count)) > _MOST_STEPS:
        raise UnsupportedError(f"matrices of an order above {_MOST_STEPS} are not factorised")
    if count == 0:
        return state
    return loop(lambda *given: (True, step(*given), []), state, count)[0]


def _grid(a: Array) -> tuple[Array, Array]:
    """Each element's row and column."""
    return counting(a.extents[-2])[:, None], counting(a.extents[-1])


def adjoint(a: Array) -> Array:
    return np.conjugate(a.mT)


def identity_like(a: Array) -> Array:
    return stretch(cast(np.equal(*_grid(a)), a.dtype), a.extents)


def first_failure(fails: Array) -> Array:
    """LAPACK's `info`: the first place on the last axis, counted from one, or else zero."""
    count = fails.shape[-1] + 1
    return np.where(fails, counting(fails.extents[-1]) + 1, count).min(-1, initial=count) % count


def cholesky(a: Array) -> tuple[Array, Array]:
    """The lower factor, from the lower triangle, and the first minor that is not positive."""
    row, column = _grid(a)

    def step(k: Any, a: Array) -> list[Array]:
        pivot = a[..., k, k, None, None].real
        factor = np.where(row == k, np.sqrt(pivot), a[..., k, None] / np.sqrt(pivot))
        return [
            np.where(column < k, a, np.where(column == k, factor, a - factor * adjoint(factor)))
        ]

    (lower,) = _stepped(step, [widened(a)], a.extents[-1])
    return np.tril(lower), first_failure(~(np.diagonal(lower, 0, -2, -1).real > 0))


def _exchanged(a: Array, k: Any, other: Array) -> Array:
    """Each matrix with its row `k` and its row `other` exchanged."""
    row, other = _grid(a)[0], other[..., None, None]
    picked = in_each_row(a.mT, stretch(other, (*a.extents[:-2], a.extents[-1], 1))).mT
    return np.where(row == k, picked, np.where(row == other, a[..., k, None, :], a))


def lu(a: Array) -> tuple[Array, Array]:
    """Both factors in one matrix, and for each step, the row that was exchanged with its own."""
    (row, column), count = _grid(a), minimum(*a.extents[-2:])

    def step(k: Any, a: Array, pivots: Array) -> list[Array]:
        size = abs(a.real) + abs(a.imag) if a.dtype.kind == "c" else abs(a)
        best = np.where(row[:, 0] < k, -1, size[..., k]).argmax(-1)
        a = _exchanged(a, k, best)
        pivot = a[..., k, k, None, None]
        factor = a[..., k, None] / np.where(pivot == 0, 1, pivot)
        rest = np.where(column == k, factor, a - factor * a[..., k, None, :])
        pivots = np.where(counting(count) == k, best[..., None], pivots)
        return [np.where((row > k) & (column >= k), rest, a), pivots]

    return tuple(_stepped(step, [widened(a), full((*a.extents[:-2], count), 0)], count))


def exchanged(a: Array, pivots: Array, undo: bool = False) -> Array:
    """`a` with the exchanges of `lu` made in its rows."""

    def step(k: Any, a: Array) -> list[Array]:
        k = pivots.shape[-1] - 1 - k if undo else k
        return [_exchanged(a, k, pivots[..., k])]

    return _stepped(step, [_in_batch_of(pivots[..., None], a)], pivots.extents[-1])[0]


def _in_batch_of(a: Array, b: Array) -> Array:
    return stretch(b, (*common_shape([a.extents[:-2], b.extents[:-2]]), *b.extents[-2:]))


def solve_triangular(a: Array, b: Array, upper: bool, unit: bool = False) -> Array:
    """The `x` of `a @ x = b`. With `unit`, the diagonal counts as ones."""
    a, row = widened(a), _grid(b)[0]

    def step(k: Any, b: Array) -> list[Array]:
        k = a.shape[-1] - 1 - k if upper else k
        found = b[..., k, None, :] if unit else b[..., k, None, :] / a[..., k, k, None, None]
        rest = np.where(row < k if upper else row > k, b - a[..., k, None] * found, b)
        return [np.where(row == k, found, rest)]

    return _stepped(step, [_in_batch_of(a, widened(b))], a.extents[-1])[0]


def solve_lu(factors: Array, pivots: Array, b: Array, with_adjoint: bool = False) -> Array:
    if with_adjoint:
        b = solve_triangular(adjoint(factors), b, upper=False)
        return exchanged(solve_triangular(adjoint(factors), b, True, unit=True), pivots, undo=True)
    b = solve_triangular(factors, exchanged(b, pivots), upper=False, unit=True)
    return solve_triangular(factors, b, upper=True)


def _reflected(a: Array, vector: Array, scale: Array) -> Array:
    return a - scale * vector * (np.conjugate(vector) * a).sum(-2, keepdims=True)


def householder(a: Array) -> tuple[Array, Array]:
    """R with the reflections below it, and their scales, with LAPACK's choice of signs."""
    (row, column), count, a = _grid(a), minimum(*a.extents[-2:]), widened(a)

    def step(k: Any, a: Array, scales: Array) -> list[Array]:
        head, tail = a[..., k, k, None, None], np.where(row > k, a[..., k, None], 0)
        largest = abs(tail).max(-2, keepdims=True)
        shares = abs(tail) / np.where(largest == 0, 1, largest)  # Their squares cannot overflow.
        length = np.hypot(abs(head), largest * np.sqrt((shares**2).sum(-2, keepdims=True)))
        is_done = (largest == 0) & (head == head.real)
        top = np.where(is_done, head, -np.copysign(length, head.real))
        scale = np.where(is_done, 0, (top - head) / top)
        vector = np.where(row == k, 1, np.where(is_done, 0, tail / (head - top)))
        rest = np.where(
            column == k, np.where(row == k, top, vector), _reflected(a, vector, np.conjugate(scale))
        )
        scales = np.where(counting(count) == k, scale[..., 0], scales)
        return [np.where((row >= k) & (column >= k), rest, a), scales]

    return tuple(_stepped(step, [a, full((*a.extents[:-2], count), cast(0, a.dtype))], count))


def reflections(vectors: Array, scales: Array, columns: Size) -> Array:
    """The first `columns` of the product of the reflections that `householder` gives."""
    vectors, scales, row = widened(vectors), widened(scales), _grid(vectors)[0]

    def step(trip: Any, q: Array) -> list[Array]:
        k = scales.shape[-1] - 1 - trip
        vector = np.where(row > k, vectors[..., k, None], row == k)
        return [_reflected(q, vector, scales[..., k, None, None])]

    start = identity_like(full((*vectors.extents[:-1], columns), cast(0, vectors.dtype)))
    return _stepped(step, [start], scales.extents[-1])[0]


def exponential(a: Array) -> Array:
    """Taylor's series for each matrix, halved until it is small, and then squared as often."""
    norm = abs(a).sum(-2, keepdims=True).max(-1, keepdims=True)
    halvings = np.where(np.isfinite(norm), np.maximum(np.ceil(np.log2(norm)), 0), 0)
    small, one = np.where(np.isfinite(norm), a * np.exp2(-halvings), np.nan), identity_like(a)
    (result,) = _stepped(lambda k, total: [one + small @ total / (18 - k)], [one], 18)

    def squared(k: Any, power: Array) -> tuple[Array, list[Array], list[Array]]:
        return (k + 1 < halvings).any(), [np.where(k < halvings, power @ power, power)], []

    return loop(squared, [result], None)[0][0]
