"""Piecewise polynomials on arrays. Knots are a vector, and data has them along its first axis."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any, TypeAlias

import numpy as np

from tenfuse.decompositions.basics import Array, as_array, cast, full
from tenfuse.decompositions.searching import picked
from tenfuse.frontends.numpy.host.differentiable.rules import insist, positions
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.ir.dtypes import INT64

# From points and the order of a derivative to the values there, with the points' axes first.
Curve: TypeAlias = Callable[[Array, int], Array]


def beside(x: Any, values: Array) -> Array:
    """`x`, with further axes so that it lines up with the first ones of `values`."""
    x = as_array(x)
    return x[(..., *(None,) * (values.ndim - x.ndim))]


def _interval(knots: Array, x: Array, first: int, last: Any, side: Any = "right") -> Array:
    return cast(np.clip(np.searchsorted(knots, x, side) - 1, first, last), INT64)


def _basis(knots: Array, degree: int, x: Array, order: int = 0) -> tuple[Array, list[Array]]:
    """The first B-spline that is not zero at `x`, and the values from it on, by Cox and de Boor."""
    place = _interval(knots, x, degree, knots.shape[0] - degree - 2)
    values = [np.full_like(x, order <= degree)]
    for j in range(1, degree + 1):
        terms, values = values, [np.zeros_like(x)]
        for m, term in enumerate(terms, 1):
            low, high = picked(knots, place + (m - j)), picked(knots, place + m)
            share = np.where(high == low, 0, term / (high - low))
            down, up = (-j, j) if j > degree - order else (high - x, x - low)
            values[-1:] = values[-1] + share * down, share * up
    return place - degree, values


def b_spline(knots: Array, coefficients: Array, degree: int) -> Curve:
    def curve(x: Array, order: int) -> Array:
        first, weights = _basis(knots, degree, x, order)
        rows = (coefficients[first + k] for k in range(degree + 1))
        head, *rest = (beside(weight, as_array(row)) * row for weight, row in zip(weights, rows))
        return as_array(sum(rest, head))

    return curve


def through(x: Array, y: Array, degree: int) -> tuple[Array, Array]:
    """The knots and coefficients of the spline through the points, with not-a-knot ends."""
    insist(degree >= 1)
    inner, skipped = x if degree % 2 else (x[1:] + x[:-1]) / 2, (degree + 1) // 2
    ends = [np.repeat(end, degree + 1) for end in (x[:1], x[-1:])]
    knots = np.concatenate([ends[0], inner[skipped:-skipped], ends[1]])
    if degree == 1:
        return knots, y
    first, weights = _basis(knots, degree, x)
    columns = first + np.arange(degree + 1)[:, None]
    bands = full((2 * degree + 1, *x.extents), 0.0)
    rows = np.clip(degree + positions(x.extents[0]) - columns, 0, 2 * degree)
    np.add.at(bands, (rows, columns), np.stack(weights))
    return knots, solve_banded(degree, bands, y)


def solve_banded(width: int, bands: Array, b: Array) -> Array:
    solve, call = (
        importlib.import_module("scipy.linalg").solve_banded,
        current_context().evaluator.call,
    )
    flat = b.reshape(b.shape[0], -1)
    return call(solve, (width, width), bands, flat, check_finite=False).reshape(b.shape)


def in_powers(knots: Array, coefficients: Sequence[Array], side: str = "right") -> Curve:
    """Each piece is a polynomial in the distance from its first knot, highest power first."""

    def curve(x: Array, order: int) -> Array:
        place = _interval(knots, x, 0, knots.shape[0] - 2, side)
        offset, total = x - picked(knots, place), None
        for power, column in reversed(list(enumerate(coefficients[::-1]))[order:]):
            term = picked(column, place) * math.perm(power, order)
            total = term if total is None else total * beside(offset, term) + term
        insist(total is not None)
        return as_array(total)

    return curve


def _secants(x: Array, y: Array) -> tuple[Array, Array]:
    steps = beside(np.diff(x), y)
    return steps, np.diff(y, axis=0) / steps


def linear(x: Array, y: Array) -> Curve:
    return in_powers(x, [_secants(x, y)[1], y[:-1]], "left")


def hermite(x: Array, y: Array, slopes: Array) -> Curve:
    steps, secants = _secants(x, y)
    bend = (slopes[:-1] + slopes[1:] - 2 * secants) / steps
    return in_powers(x, [bend / steps, (secants - slopes[:-1]) / steps - bend, slopes[:-1], y[:-1]])


def smooth_slopes(x: Array, y: Array, ends: Sequence[tuple[int, Any]]) -> Array:
    """Those of the cubic spline that has, at each end, a derivative of a given order and value.

    Order 3 stands for not-a-knot, where the last two pieces have the same third derivative.
    """
    (steps, secants), h = _secants(x, y), np.diff(x)
    bands, sums = full((3, *x.extents), 0.0), np.zeros_like(y)
    bands[0, 2:], bands[1, 1:-1], bands[2, :-2] = h[:-1], 2 * (h[:-1] + h[1:]), h[1:]
    sums[1:-1] = 3 * (steps[1:] * secants[:-1] + steps[:-1] * secants[1:])
    for (order, value), end, sign in zip(ends, (0, -1), (-1, 1)):
        neighbour, near, far = (0, 1) if end == 0 else (2, -2), h[end], h[end - sign]
        if order == 3:
            bands[1, end], bands[neighbour] = far, near + far
            both = (3 * near + 2 * far) * far * secants[end] + near * near * secants[end - sign]
            sums[end] = both / (near + far)
        else:
            bands[1, end], bands[neighbour] = order, order - 1
            sums[end] = value if order == 1 else 3 * secants[end] + sign * value * near / 2
    return solve_banded(1, bands, sums)


def monotone_slopes(x: Array, y: Array) -> Array:
    """PCHIP's: a weighted harmonic mean of the secants on both sides, or zero at a turn."""
    h, m = _secants(x, y)
    insist(y.shape[0] > 2)
    left, right, agree = (
        2 * h[1:] + h[:-1],
        h[1:] + 2 * h[:-1],
        np.sign(m[1:]) * np.sign(m[:-1]) > 0,
    )
    inner = np.where(agree, (left + right) / (left / m[:-1] + right / m[1:]), 0)

    def end(near: int, far: int) -> Array:
        slope = ((2 * h[near] + h[far]) * m[near] - h[near] * m[far]) / (h[near] + h[far])
        overshoots = (np.sign(m[near]) != np.sign(m[far])) & (abs(slope) > 3 * abs(m[near]))
        slope = np.where(overshoots, 3 * m[near], slope) * (np.sign(slope) == np.sign(m[near]))
        return as_array(slope)[None]

    return np.concatenate([end(0, 1), inner, end(-1, -2)])


def multilinear(grid: Sequence[Array], values: Array, points: Sequence[Array]) -> Array:
    """Each axis of the grid may rise or fall."""
    sides = []
    for knots, x in zip(grid, points, strict=True):
        sign = np.sign(knots[-1] - knots[0])
        place = _interval(sign * knots, sign * x, 0, knots.shape[0] - 2)
        low, high = picked(knots, place), picked(knots, place + 1)
        sides.append([(place, 1 - (share := (x - low) / (high - low))), (place + 1, share)])
    total: Any = 0
    for corner in product(*sides):
        places, shares = zip(*corner)
        value = as_array(values[places])
        total = total + value * beside(math.prod(shares), value)
    return as_array(total)
