"""Finite differences and the trapezoid rule."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tenfuse.decompositions.basics import Array, as_array, cast, is_inexact, python_type
from tenfuse.decompositions.extents import as_axes, require
from tenfuse.decompositions.registry import register_decomposition
from tenfuse.decompositions.slicing import along
from tenfuse.errors import UnsupportedError
from tenfuse.ir.dtypes import BOOL, FLOAT64


def _neighbours(a: Array, axis: int) -> tuple[Array, Array]:
    return along(a, axis, slice(1, None)), along(a, axis, slice(-1))


@register_decomposition(np.diff)
def diff(a: Array, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Array:
    if operator.index(n) <= 0:
        require(n == 0, ValueError, "order must be non-negative but got {}", n)
        return a
    a = as_array(a)
    axis = normalize_axis_index(axis, a.ndim)
    if prepend is not None or append is not None:
        edge = [1 if other == axis else length for other, length in enumerate(a.shape)]
        pieces = [as_array(x) for x in (prepend, a, append) if x is not None]
        a = np.concatenate([x if x.ndim else np.broadcast_to(x, edge) for x in pieces], axis)
    for _ in range(n):
        a = (np.not_equal if a.dtype == BOOL else np.subtract)(*_neighbours(a, axis))
    return a


@register_decomposition(np.ediff1d)
def ediff1d(ary: Array, to_end: Any = None, to_begin: Any = None) -> Array:
    steps: Array = np.subtract(*_neighbours(as_array(ary).ravel(), 0))
    if to_end is None and to_begin is None:
        return steps
    pieces = [as_array(x).ravel() for x in (to_begin, steps, to_end) if x is not None]
    return np.concatenate(pieces, dtype=steps.dtype)


@register_decomposition(np.unwrap)
def unwrap(p: Array, discont: Any = None, axis: int = -1, *, period: Any = 2 * np.pi) -> Array:
    p, half = as_array(p), period / 2
    jumps = diff(p, axis=axis)
    if not is_inexact(np.result_type(jumps, period)):
        raise UnsupportedError("numpy.unwrap of integers with an integer period is not supported")
    wrapped = (jumps + half) % period - half
    wrapped = np.where((wrapped == -half) & (jumps > 0), half, wrapped)
    correction = np.where(abs(jumps) < (half if discont is None else discont), 0, wrapped - jumps)
    result = p.astype(correction.dtype)
    tail = along(result, normalize_axis_index(axis, p.ndim), slice(1, None))
    tail += correction.cumsum(axis)
    return result


@register_decomposition(np.gradient)
def gradient(f: Array, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    f = as_array(f)
    f, axes = f if is_inexact(f.dtype) else cast(f, FLOAT64), as_axes(axis, f.ndim)
    spacings = [x if python_type(x) else as_array(x) for x in varargs or (1.0,)]
    if len(spacings) == 1 and not np.ndim(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes) or edge_order not in (1, 2):
        raise ValueError("there must be a spacing for each axis, and an edge order of 1 or 2")
    slopes = [_slope(f, n, spacing, edge_order) for n, spacing in zip(axes, spacings)]
    return slopes[0] if len(axes) == 1 else tuple(slopes)


def _slope(f: Array, axis: int, spacing: Any, edge_order: int) -> Array:
    message = "Shape of array too small to calculate a numerical gradient"
    require(f.shape[axis] > edge_order, ValueError, message)
    result = np.empty_like(f)
    out, f = np.moveaxis(result, axis, -1), np.moveaxis(f, axis, -1)
    if np.ndim(spacing):
        if spacing.ndim != 1:
            raise ValueError("distances must be either scalars or 1d")
        message = "when 1d, distances must match the length of the corresponding dimension"
        require(spacing.size == f.shape[-1], ValueError, message)
        gaps = diff(spacing if is_inexact(spacing.dtype) else cast(spacing, FLOAT64))
        back, ahead = gaps[:-1], gaps[1:]
        out[..., 1:-1] = (
            -ahead / (back * (back + ahead)) * f[..., :-2]
            + (ahead - back) / (back * ahead) * f[..., 1:-1]
            + back / (ahead * (back + ahead)) * f[..., 2:]
        )
        end_gaps = [[gaps[n] for n in places[:edge_order]] for places in ((0, 1), (-1, -2))]
    else:
        out[..., 1:-1] = (f[..., 2:] - f[..., :-2]) / (2.0 * spacing)
        end_gaps = [[spacing] * edge_order] * 2
    for (end, inward), (near, *far) in zip(((0, 1), (-1, -1)), end_gaps):
        f0, f1 = f[..., end], f[..., end + inward]
        if far:
            both, f2 = near + far[0], f[..., end + 2 * inward]
            weights = (
                -(near + both) / (near * both),
                both / (near * far[0]),
                -near / (far[0] * both),
            )
            out[..., end] = (weights[0] * f0 + weights[1] * f1 + weights[2] * f2) * inward
        else:
            out[..., end] = (f1 - f0 if inward > 0 else f0 - f1) / near
    return result


@register_decomposition(np.trapezoid)
def trapezoid(y: Array, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Array:
    y = as_array(y)
    place = normalize_axis_index(axis, y.ndim)
    if x is not None and as_array(x).ndim == 1:
        dx = diff(x)[(..., *(None,) * (y.ndim - 1 - place))]
    elif x is not None:
        dx = diff(x, axis=axis)
    return (dx * np.add(*_neighbours(y, place)) / 2.0).sum(axis)
