"""Rules for the linear filters of `scipy.ndimage`, which sum in double precision."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tenfuse.decompositions.basics import Array, as_array, cast
from tenfuse.decompositions.extents import as_extent
from tenfuse.frontends.numpy.host.differentiable.rules import (
    Plain,
    fixed_shape,
    formula,
    insist,
    positions,
    rule,
    with_derivative_of,
)
from tenfuse.frontends.numpy.host.differentiable.stencils import correlated
from tenfuse.ir.dtypes import FLOAT64, INT64
from tenfuse.tracing.number import number
from tenfuse.tracing.operand import Fake

_HOME = "scipy.ndimage"
# `np.pad`'s name for each mode.
_MODES = {
    **dict.fromkeys(("reflect", "grid-mirror"), "symmetric"),
    **dict.fromkeys(("constant", "grid-constant"), "constant"),
    **dict.fromkeys(("wrap", "grid-wrap"), "wrap"),
    "nearest": "edge",
    "mirror": "reflect",
}
_LEAST_SIGMA = 1e-15  # SciPy leaves an axis alone up to this.


def _each(setting: Any, count: int) -> list[Any]:
    """A setting for each of so many axes."""
    is_many = isinstance(setting, list | tuple) or np.ndim(setting) > 0
    insist(not is_many or len(setting) == count)
    return [setting[k] for k in range(count)] if is_many else [setting] * count


def _image(input: Any, output: Any) -> Array:
    x = as_array(input)
    insist(output is None and x.dtype.char in "fd" and x.ndim > 0 and 0 not in x.extents)
    return x


def _axes(x: Array, axes: Any) -> tuple[int, ...]:
    return normalize_axis_tuple(range(x.ndim) if axes is None else axes, x.ndim)


def _filtered(x: Array, weights: Any, mode: str, cval: Any, origins: Any) -> Array:
    weights = as_array(weights)
    insist(weights.dtype.kind != "c" and weights.ndim == x.ndim and mode in _MODES)
    margins = [(m // 2 + k, (m - 1) // 2 - k) for m, k in zip(weights.extents, origins)]
    insist(all(type(n) is not int or n >= 0 for pair in margins for n in pair))
    return cast(correlated(x, cast(weights, FLOAT64), margins, _MODES[mode], cval), x.dtype)


def _mirrored_origin(origin: int, length: int) -> int:
    return -origin - (length % 2 == 0)


def _with_weights(
    is_mirrored: bool,
    plain: Plain,
    /,
    input: Any,
    weights: Any,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Array:
    """The value is the library's, which skips zero weights and any NaN that they would meet."""
    x, weights = _image(input, output), as_array(weights)
    origins = _each(origin, x.ndim)
    if is_mirrored:
        weights, origins = np.flip(weights), [*map(_mirrored_origin, origins, fixed_shape(weights))]
    return with_derivative_of(_filtered(x, weights, mode, cval, origins), plain())


rule(_HOME, "convolve")(partial(_with_weights, True))
rule(_HOME, "correlate")(partial(_with_weights, False))


@formula(_HOME, "correlate1d")
def _along(
    input: Any,
    weights: Any,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Array:
    x, weights = _image(input, output), as_array(weights)
    insist(weights.ndim == 1)
    axis = normalize_axis_index(axis, x.ndim)
    weights = weights[tuple(slice(None) if k == axis else None for k in range(x.ndim))]
    return _filtered(x, weights, mode, cval, [origin * (k == axis) for k in range(x.ndim)])


@formula(_HOME, "convolve1d")
def _convolve1d(input: Any, weights: Any, *args: Any, **keywords: Any) -> Array:
    weights = as_array(weights)
    keywords["origin"] = _mirrored_origin(keywords.get("origin", 0), *fixed_shape(weights))
    return _along(input, weights[::-1], *args, **keywords)


def _uniform1d(input: Any, size: int, *args: Any, **keywords: Any) -> Array:
    insist(size >= 1)
    return _along(input, np.full(size, 1 / size), *args, **keywords)


def _uniform(
    input: Any,
    size: Any = 3,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    x = _image(input, output).copy()
    axes = _axes(x, axes)
    for axis, n, how, shift in zip(axes, *(_each(y, len(axes)) for y in (size, mode, origin))):
        x = _uniform1d(x, n, axis, None, how, cval, shift) if n != 1 else x
    return x


def _running(function: Any, plain: Plain, /, *args: Any, **keywords: Any) -> Array:
    """The value is the library's, whose running sum carries a NaN to the end of its line."""
    return with_derivative_of(function(*args, **keywords), plain())


rule(_HOME, "uniform_filter1d")(partial(_running, _uniform1d))
rule(_HOME, "uniform_filter")(partial(_running, _uniform))


@formula(_HOME, "gaussian_filter1d")
def _gaussian1d(
    input: Any,
    sigma: Any,
    axis: int = -1,
    order: int = 0,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
) -> Array:
    """The weights are a Gaussian's derivative: Hermite's polynomial of that order, times itself."""
    insist(order >= 0)
    sigma = cast(sigma, FLOAT64) if isinstance(sigma, Fake) else float(sigma)
    if radius is None:
        reach = truncate * sigma + 0.5
        radius = cast(reach, INT64) if isinstance(reach, Fake) else int(reach)
    radius = as_extent(radius)
    offsets = positions(2 * radius + 1) - number(radius)
    bell = np.exp(-0.5 / (sigma * sigma) * offsets**2)
    lower, weights = 0, bell / bell.sum()
    for k in range(order):
        lower, weights = weights, (offsets * weights - k * lower) / (sigma * sigma)
    return _along(input, weights, axis, output, mode, cval)


@formula(_HOME, "gaussian_filter")
def _gaussian(
    input: Any,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
    axes: Any = None,
) -> Array:
    x = _image(input, output).copy()
    axes = _axes(x, axes)
    settings = (_each(each, len(axes)) for each in (sigma, order, mode, radius))
    for axis, width, n, how, reach in zip(axes, *settings):
        if isinstance(width, Fake):
            least = np.maximum(width, _LEAST_SIGMA)
            smooth = _gaussian1d(x, least, axis, n, None, how, cval, truncate, radius=reach)
            x = np.where(width > _LEAST_SIGMA, smooth, x)
        elif width > _LEAST_SIGMA:
            x = _gaussian1d(x, width, axis, n, None, how, cval, truncate, radius=reach)
    return x


def _summed_over_axes(x: Array, mode: Any, term: Callable[[int, str], Array]) -> Array:
    first, *others = (term(*pair) for pair in enumerate(_each(mode, x.ndim)))
    return sum(others, first)


@formula(_HOME, "laplace")
def _laplace(input: Any, output: Any = None, mode: Any = "reflect", cval: Any = 0.0) -> Array:
    x = _image(input, output)
    return _summed_over_axes(x, mode, lambda k, how: _along(x, [1, -2, 1], k, None, how, cval))


@formula(_HOME, "gaussian_laplace")
def _gaussian_laplace(
    input: Any, sigma: Any, output: Any = None, mode: Any = "reflect", cval: Any = 0.0
) -> Array:
    x = _image(input, output)
    orders = (2 * np.eye(x.ndim, dtype=int)).tolist()
    return _summed_over_axes(
        x, mode, lambda k, how: _gaussian(x, sigma, orders[k], None, how, cval)
    )


def _edges(
    across: list[int],
    /,
    input: Any,
    axis: int = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
) -> Array:
    x = _image(input, output)
    axis, modes = normalize_axis_index(axis, x.ndim), _each(mode, x.ndim)
    for k in sorted(range(x.ndim), key=lambda k: k != axis):
        x = _along(x, [-1, 0, 1] if k == axis else across, k, None, modes[k], cval)
    return x


formula(_HOME, "sobel")(partial(_edges, [1, 2, 1]))
formula(_HOME, "prewitt")(partial(_edges, [1, 1, 1]))
