"""Rules for the linear and cubic resampling of `scipy.ndimage`. The values are the library's."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import Array, as_array, cast, full
from tenfuse.frontends.numpy.host.differentiable.rules import (
    Plain,
    fixed_shape,
    insist,
    rule,
    with_derivative_of,
)
from tenfuse.frontends.numpy.host.differentiable.splines import solve_banded
from tenfuse.ir.dtypes import FLOAT64, INT64

_HOME = "scipy.ndimage"


def _coefficients(x: Array) -> Array:
    """Those of the cubic B-splines that pass through `x`, mirrored at its edges."""
    for _ in range(x.ndim):
        bands = full((3, x.extents[0]), 1 / 6)
        bands[1], bands[0, 1], bands[2, -2] = 4 / 6, 2 / 6, 2 / 6
        x = np.moveaxis(solve_banded(1, bands, x), 0, -1)
    return x


def _taps(at: Array, length: int, order: int) -> list[tuple[Array, Array]]:
    """The places along one axis that a coordinate reads, each with its weight."""
    last = length - 1
    at = np.where(at > 0, np.where(at <= last, at, last), np.where(at == 0, at, 0))
    place = cast(np.minimum(np.floor(at), last - 1), INT64)
    u = at - place
    if order == 1:
        return [(place, 1 - u), (place + 1, u)]
    v = 1 - u
    weights = v**3 / 6, 2 / 3 - u * u * (1 + v) / 2, 2 / 3 - v * v * (1 + u) / 2, u**3 / 6
    return [(last - abs(last - abs(place + k)), w) for k, w in enumerate(weights, -1)]


def _sampled(
    x: Array,
    coordinates: Sequence[Array],
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
) -> Array:
    insist(output is None and (order, mode) in ((1, "constant"), (1, "nearest"), (3, "constant")))
    insist(x.dtype.char in "fd" and min(shape := fixed_shape(x)) > 1)
    x = _coefficients(cast(x, FLOAT64)) if order == 3 and prefilter else x
    corners = product(*(_taps(at, n, order) for at, n in zip(coordinates, shape, strict=True)))
    total = sum(x[places] * math.prod(weights) for places, weights in (zip(*c) for c in corners))
    for at, n in zip(coordinates, shape) if mode == "constant" else ():
        total = np.where((at >= 0) & (at <= n - 1), total, cval)
    return total


@rule(_HOME, "map_coordinates")
def _mapped(plain: Plain, /, input: Any, coordinates: Any, *args: Any, **keywords: Any) -> Array:
    result, x, at = plain(), as_array(input), cast(as_array(coordinates), FLOAT64)
    along = [at[k] for k in range(x.ndim)]
    return with_derivative_of(_sampled(x, along, *args, **keywords), result)


@rule(_HOME, "shift")
def _shifted(plain: Plain, /, input: Any, shift: Any, *args: Any, **keywords: Any) -> Array:
    result, x = plain(), as_array(input)
    shifts = np.broadcast_to(cast(as_array(shift), FLOAT64), x.ndim)
    along = [grid - shifts[k] for k, grid in enumerate(np.indices(fixed_shape(x), sparse=True))]
    return with_derivative_of(_sampled(x, along, *args, **keywords), result)


@rule(_HOME, "center_of_mass")
def _centre(plain: Plain, /, input: Any) -> tuple[Any, ...]:
    result, x = plain(), as_array(input)
    grids = np.indices(fixed_shape(x), sparse=True)
    return tuple(
        with_derivative_of((x * grid).sum() / x.sum(), y) for grid, y in zip(grids, result)
    )
