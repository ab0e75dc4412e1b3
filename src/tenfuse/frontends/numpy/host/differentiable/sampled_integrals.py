"""Rules for the integrals of samples, in `scipy.integrate`."""

from __future__ import annotations

from typing import Any

import numpy as np

from tenfuse.decompositions.basics import Array, as_array, cast
from tenfuse.frontends.numpy.host.differentiable.rules import fixed_shape, formula, insist
from tenfuse.ir.dtypes import FLOAT64
from tenfuse.tracing import dispatch

_HOME = "scipy.integrate"


def _samples(y: Any, x: Any, dx: Any, axis: int) -> tuple[Array, Any]:
    """The samples and the steps between them, along the last axis."""
    y = np.moveaxis(as_array(y), axis, -1)
    if x is None:
        insist(np.ndim(dx) == 0)
        return y, dx
    x = as_array(x)
    insist(x.ndim in (1, y.ndim))
    x = np.moveaxis(x, axis, -1) if x.ndim > 1 else x
    insist(x.extents[-1] == y.extents[-1])
    return y, np.diff(x)


@formula(_HOME, "trapezoid")
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Array:
    total = dispatch.call(np.trapezoid, y, x, dx, axis)
    insist(total.dtype == np.result_type(as_array(y).dtype, 1.0))  # Else SciPy's versions differ.
    return total


@formula(_HOME, "cumulative_trapezoid")
def _cumulative(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None) -> Array:
    y, steps = _samples(y, x, dx, axis)
    insist(y.extents[-1] != 0 and (initial is None or initial == 0))
    totals = np.cumsum(steps * (y[..., 1:] + y[..., :-1]) / 2.0, -1)
    if initial is not None:
        totals = np.pad(totals, [(0, 0)] * (y.ndim - 1) + [(1, 0)])
    return np.moveaxis(totals, -1, axis).copy()


def _ratio(a: Any, b: Any) -> Array:
    """A step of no length gives zero."""
    return np.where(b != 0, a / np.where(b != 0, b, 1), 0)


@formula(_HOME, "simpson")
def _simpson(y: Any, x: Any = None, *, dx: Any = 1.0, axis: int = -1) -> Array:
    """A parabola for each pair of steps. A step that is left over uses the last three samples."""
    y, steps = _samples(y, x, dx, axis)
    n = fixed_shape(y)[-1]
    insist(n > 2 and y.dtype.char in "dD")
    steps, end = (
        np.broadcast_to(cast(steps, FLOAT64), (*np.shape(steps)[:-1], n - 1)),
        n - 2 + n % 2,
    )
    a, b = steps[..., 0:end:2], steps[..., 1:end:2]
    left, middle, right = y[..., 0:end:2], y[..., 1:end:2], y[..., 2 : end + 1 : 2]
    terms = (
        left * (2 - _ratio(b, a))
        + middle * _ratio((a + b) ** 2, a * b)
        + right * (2 - _ratio(a, b))
    )
    total = np.sum((a + b) / 6 * terms, -1)
    if n % 2:
        return total
    a, b = steps[..., -2], steps[..., -1]
    last = _ratio(2 * b + 3 * a, a + b) * y[..., -1] + _ratio(b + 3 * a, a) * y[..., -2]
    return total + b / 6 * (last - _ratio(b * b, a * (a + b)) * y[..., -3])
