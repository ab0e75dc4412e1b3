"""Reductions, running reductions, and the normalisations made of them."""

import math
from functools import partial
from typing import Any

import numpy as np

from tenfuse.decompositions import networks
from tenfuse.decompositions.basics import Array, cast, widened
from tenfuse.decompositions.doubling import for_each_power
from tenfuse.decompositions.slicing import span
from tenfuse.decompositions.windows import padded
from tenfuse.frontends.torch.aten.conventions import aten, converted, reduced_axes
from tenfuse.ir.dtypes import BOOL, FLOAT64, INT64, DType, kind
from tenfuse.ir.sizes import Size


def _summable(x: Array, dtype: DType | None) -> Array:
    return widened(converted(x, dtype or (x.dtype if kind(x.dtype) in "fc" else INT64)))


def _count(x: Array, axes: tuple[int, ...]) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def _total(
    ufunc: np.ufunc, x: Array, dim: Any = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Array:
    x = _summable(x, dtype)
    return ufunc.reduce(x, reduced_axes(x, dim), x.dtype, keepdims=keepdim)


def _running(ufunc: np.ufunc, x: Array, dim: int, *, dtype: DType | None = None) -> Array:
    x = _summable(x, dtype)
    x = cast(x, FLOAT64) if kind(x.dtype) == "f" else x  # PyTorch accumulates in float64.
    return ufunc.accumulate(x, dim, x.dtype) if x.ndim else x


def _extreme(ufunc: np.ufunc, x: Array, dim: Any = None, keepdim: bool = False) -> Array:
    return ufunc.reduce(widened(x), reduced_axes(x, dim), keepdims=keepdim)


def _place(name: str, x: Array, dim: int | None = None, keepdim: bool = False) -> Array:
    return getattr(widened(x), f"arg{name}")(dim, keepdims=keepdim) if x.ndim else 0


def _extreme_and_place(
    ufunc: np.ufunc, name: str, x: Array, dim: int, keepdim: bool = False
) -> tuple[Array, Array]:
    return _extreme(ufunc, x, dim, keepdim), _place(name, x, dim, keepdim)


def _truth(ufunc: np.ufunc, x: Array, dim: Any = None, keepdim: bool = False) -> Array:
    axes = () if dim == [] else reduced_axes(x, dim)
    return ufunc.reduce(cast(x, BOOL), axes, keepdims=keepdim)


_ufunc: np.ufunc
for _name, _ufunc in (("sum", np.add), ("prod", np.multiply)):
    aten(_name)(partial(_total, _ufunc))
    aten(f"cum{_name}")(partial(_running, _ufunc))
for _name, _ufunc in (("max", np.maximum), ("min", np.minimum)):
    aten(f"a{_name} {_name}.default")(partial(_extreme, _ufunc))
    aten(f"arg{_name}")(partial(_place, _name))
    aten(f"{_name}.dim")(partial(_extreme_and_place, _ufunc, _name))
aten("any _is_any_true")(partial(_truth, np.logical_or))
aten("all _is_all_true")(partial(_truth, np.logical_and))


@aten("logcumsumexp _logcumsumexp")
def logcumsumexp(x: Array, dim: int) -> Array:
    """Each round doubles how far back an element has looked."""
    if not x.ndim:
        return x
    rows = np.moveaxis(widened(x), dim, -1)

    def step(rows: Array, power: Size) -> Array:
        earlier = padded(rows, [(power, 0)], -math.inf)
        return np.logaddexp(rows, span(earlier, rows.ndim - 1, 0, rows.extents[-1]))

    return np.moveaxis(for_each_power(step, rows, rows.extents[-1] - 1), -1, dim)


@aten("mean")
def mean(x: Array, dim: Any = None, keepdim: bool = False, *, dtype: DType | None = None) -> Array:
    return _total(np.add, x, dim, keepdim, dtype=dtype) / _count(x, reduced_axes(x, dim))


@aten("var_mean.correction")
def var_mean(
    x: Array, dim: Any = None, *, correction: Any = None, keepdim: bool = False
) -> tuple[Array, Array]:
    axes = reduced_axes(x, dim)
    deviation, middle = networks.centred(widened(x), axes)
    freedom = max(_count(x, axes) - (1 if correction is None else correction), 0)
    squares = abs(deviation) ** 2 if x.dtype.kind == "c" else deviation**2
    variance = squares.sum(axes, keepdims=keepdim) / freedom
    return variance, middle.reshape(variance.shape)


@aten("std_mean.correction")
def std_mean(*args: Any, **settings: Any) -> tuple[Array, Array]:
    variance, middle = var_mean(*args, **settings)
    return np.sqrt(variance), middle


aten("var.correction")(lambda *args, **settings: var_mean(*args, **settings)[0])
aten("std.correction")(lambda *args, **settings: std_mean(*args, **settings)[0])


@aten("_softmax")
def softmax(x: Array, dim: int, half_to_float: bool = False) -> Array:
    return networks.softmax(widened(x), reduced_axes(x, dim))


@aten("_log_softmax")
def log_softmax(x: Array, dim: int, half_to_float: bool) -> Array:
    return networks.log_softmax(widened(x), reduced_axes(x, dim))


@aten("native_layer_norm")
def layer_norm(
    x: Array, shape: list[int], weight: Array, bias: Array, eps: float
) -> tuple[Array, Array, Array]:
    axes = tuple(range(x.ndim - len(shape), x.ndim))
    return networks.layer_norm(widened(x), axes, weight, bias, eps)


@aten("native_group_norm.default")
def group_norm(
    x: Array, weight: Array, bias: Array, batch: Any, channels: Any, area: Any, *settings: Any
) -> tuple[Array, Array, Array]:
    groups, eps = settings
    return networks.group_norm(widened(x), groups, weight, bias, eps)


@aten("native_batch_norm.default")
def batch_norm(
    x: Array, weight: Array, bias: Array, mean: Array, variance: Array, *settings: Any
) -> tuple[Array, Array, Array]:
    """In training it writes to the running statistics, though its schema does not say so."""
    (training, momentum, eps), x, running = settings, widened(x), (mean, variance)
    if training:
        mean, variance = networks.batch_statistics(x)
        count = _count(x, (0, *range(2, x.ndim)))
        for old, new in zip(running, (mean, variance * count / (count - 1))):
            if old is not None:
                old[...] = momentum * new + (1 - momentum) * widened(old)
    result = networks.batch_norm(x, mean, variance, weight, bias, eps)
    return result, mean, 1 / np.sqrt(widened(variance) + eps)


@aten("_native_batch_norm_legit_no_training.default")
def frozen_batch_norm(*args: Any) -> tuple[Array, Array, Array]:
    return batch_norm(*args[:5], False, *args[5:])
