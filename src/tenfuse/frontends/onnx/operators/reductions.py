"""Sums, extremes and their kin along axes."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from tenfuse.decompositions import networks
from tenfuse.decompositions.basics import Array, cast, full, reshaped, widened
from tenfuse.decompositions.creation import counting
from tenfuse.decompositions.slicing import along
from tenfuse.frontends.onnx.data_propagation import numbers
from tenfuse.frontends.onnx.operators.conventions import (
    arithmetic,
    axes_from,
    axes_of,
    axis_of,
    expand_function,
    on_axis,
)
from tenfuse.ir.dtypes import BOOL, FLOAT32, FLOAT64, HALVES, kind
from tenfuse.ir.graph import Value
from tenfuse.ops import Cast, Reduce, View
from tenfuse.ops.index_maps import is_reshape
from tenfuse.ops.reduction import identity
from tenfuse.passes.matching import operands_of
from tenfuse.tracing.array import FakeArray

Axes: TypeAlias = tuple[int, ...]

expand_function("LogCumSumExp")


def _total(x: Array, axes: Axes) -> Array:
    return x.sum(axes, x.dtype, keepdims=True)


def _extreme(ufunc: np.ufunc, x: Array, axes: Axes) -> Array:
    if all((x.shape[axis] > 0) is True for axis in axes):
        return ufunc.reduce(x, axes, keepdims=True)
    least = ufunc is np.minimum if x.dtype == BOOL else identity(ufunc.__name__, x.dtype)[()]
    return ufunc.reduce(x, axes, keepdims=True, initial=least)


def _real(x: Array) -> Array:
    return x if kind(x.dtype) == "f" else cast(x, FLOAT64)


def _log_sum_exp(x: Array, axes: Axes) -> Array:
    peak = _extreme(np.maximum, _real(x), axes)
    peak = np.where(abs(peak) == math.inf, 0, peak)
    return np.log(_total(np.exp(x - peak), axes)) + peak


_REDUCERS: dict[str, Callable[[Array, Axes], Array]] = {
    "Sum": _total,
    "SumSquare": lambda x, axes: _total(x * x, axes),
    "L1": lambda x, axes: _total(abs(x), axes),
    "L2": lambda x, axes: np.sqrt(_total(_real(x) ** 2, axes)),
    "LogSum": lambda x, axes: np.log(_total(_real(x), axes)),
    "LogSumExp": _log_sum_exp,
    "Mean": networks.average,
    "Prod": lambda x, axes: x.prod(axes, x.dtype, keepdims=True),
    "Max": lambda x, axes: _extreme(np.maximum, x, axes),
    "Min": lambda x, axes: _extreme(np.minimum, x, axes),
}


def _reduction(reducer: Callable[[Array, Axes], Array]) -> Callable[..., Array]:
    def rule(
        x: Array, axes: Array = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Array:
        axes = () if axes is None else axes_of(x, axes)
        axes = axes if axes or noop_with_empty_axes else tuple(range(x.ndim))
        result = reducer(x, axes)
        return result if keepdims else np.squeeze(result, axes)

    return rule


def _position(function: Callable[..., Array]) -> Callable[..., Array]:
    def rule(x: Array, /, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Array:
        if select_last_index:
            return x.shape[axis] - 1 - rule(np.flip(x, axis), axis, keepdims)
        return function(x, axis, keepdims=bool(keepdims))

    return rule


def _running(ufunc: np.ufunc) -> Callable[..., Array]:
    def rule(x: Array, axis: Array, /, exclusive: int = 0, reverse: int = 0) -> Array:
        axis = axis_of(x, *numbers(axis, "the axis"))
        x = np.flip(x, axis) if reverse else x
        wide = widened(x)
        result = cast(ufunc.accumulate(wide, axis, wide.dtype), x.dtype)
        if exclusive:
            shifted = full(x.extents, cast(ufunc.identity, x.dtype))
            along(shifted, axis, slice(1, None)).assign(along(result, axis, slice(-1)))
            result = shifted
        return np.flip(result, axis) if reverse else result

    return rule


for _name, _reducer in _REDUCERS.items():
    arithmetic(f"Reduce{_name}")(_reduction(_reducer))
arithmetic("ArgMax")(_position(np.argmax))
arithmetic("ArgMin")(_position(np.argmin))
arithmetic("CumSum")(_running(np.add))
arithmetic("CumProd")(_running(np.multiply))


def _normalised_axes(x: Array, axis: int, node: Any) -> Axes:
    """Before opset 13, all the axes from `axis` on count as one."""
    return (axis_of(x, axis),) if node.opset >= 13 else axes_from(x, axis)


@arithmetic("Softmax")
def softmax(x: Array, /, axis: int, node: Any) -> Array:
    return networks.softmax(x, _normalised_axes(x, axis, node))


def _log_of_total(shifted: Array, axes: Axes) -> Array:
    """`log(sum(exp(shifted)))`. ONNX wants it accurate even if one term, a 1, dwarfs the rest."""
    is_peak = shifted == 0
    others = _total(np.where(is_peak, 0, np.exp(shifted)), axes)
    peaks = _total(cast(is_peak, shifted.dtype), axes)
    return np.where(peaks > 0, np.log1p(others + (peaks - 1)), np.log(others))


def _uncast(value: Value) -> Value:
    """A half before it was rounded and widened again."""
    while (node := value.node) and isinstance(node.op, Cast):
        if not {value.dtype, node.inputs[0].dtype} <= {*HALVES, FLOAT32}:
            break
        value = node.inputs[0]
    return value


@arithmetic("Log")
def logarithm(x: Array, /) -> Array:
    """Makes a log-softmax that is written out in several nodes as accurate as the operator."""
    total = _uncast(x.value)
    node = total.node
    if node and isinstance(node.op, View) and is_reshape(node.op.index_map, node.inputs[0].shape):
        node = node.inputs[0].node
    if node and isinstance(node.op, Reduce) and node.op.combine == "add":
        for shifted in operands_of(_uncast(node.inputs[0]), "exp"):
            if shifted.dtype == x.dtype and operands_of(_uncast(shifted), "subtract"):
                return reshaped(_log_of_total(FakeArray.holding(shifted), node.op.axes), x.extents)
    return np.log(x)


@arithmetic("LogSoftmax")
def log_softmax(x: Array, /, axis: int, node: Any) -> Array:
    axes = _normalised_axes(x, axis, node)
    shifted = x - _extreme(np.maximum, x, axes)
    return shifted - _log_of_total(shifted, axes)


@arithmetic("Hardmax")
def hardmax(x: Array, /, axis: int, node: Any) -> Array:
    axes = _normalised_axes(x, axis, node)
    axis = axes[0]
    rows = x.reshape(*x.shape[:axis], -1) if len(axes) > 1 else x
    places = on_axis(counting(rows.extents[axis]), axis, rows.ndim)
    return cast(places == rows.argmax(axis, keepdims=True), x.dtype).reshape(x.shape)
