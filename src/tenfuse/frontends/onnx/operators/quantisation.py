"""Integers that stand for floats: `(q - zero) * scale`."""

from typing import Any

import numpy as np

from tenfuse.decompositions.basics import Array, cast, widened
from tenfuse.decompositions.slicing import along
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.onnx.files import dtype_of
from tenfuse.frontends.onnx.operators.conventions import axis_of, on_axis, onnx
from tenfuse.frontends.onnx.operators.convolution import convolution
from tenfuse.ir.dtypes import FLOAT32, FLOAT64, DType

_INT32, _UINT8 = np.dtype(np.int32), np.dtype(np.uint8)


def _spread(setting: Array, x: Array, axis: int, block_size: int = 0) -> Array:
    """A scale or a zero point, such that it broadcasts against `x`."""
    if setting is None or setting.extents in ((), (1,)):
        return None if setting is None else setting.reshape(())
    axis = axis_of(x, axis)
    if block_size:
        return along(setting.repeat(block_size, axis), axis, slice(x.shape[axis]))
    return on_axis(setting, axis, x.ndim) if setting.ndim == 1 else setting


def _centred(x: Array, zero: Array, axis: int, block_size: int = 0) -> Array:
    x = cast(x, _INT32) if x.dtype.kind in "iu" else x
    return x if zero is None else x - _spread(cast(zero, x.dtype), x, axis, block_size)


def _saturated(steps: Array, zero: Array, dtype: DType) -> Array:
    if dtype.kind not in "iu":
        raise UnsupportedError(f"quantising to {dtype} is not supported")
    steps = np.rint(steps) if zero is None else np.rint(steps) + cast(zero, steps.dtype)
    return cast(np.clip(steps, float(np.iinfo(dtype).min), float(np.iinfo(dtype).max)), dtype)


@onnx("QuantizeLinear")
def quantise(
    x: Array,
    scale: Array,
    zero: Array = None,
    /,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,  # `saturate` concerns only the 8-bit floats.
) -> Array:
    dtype = dtype_of(output_dtype) if output_dtype else _UINT8 if zero is None else zero.dtype
    working = (
        dtype_of(precision) if precision else FLOAT64 if scale.dtype == _INT32 else scale.dtype
    )
    scale, zero = (_spread(setting, x, axis, block_size) for setting in (scale, zero))
    steps = widened(cast(x, working)) / widened(cast(scale, working))
    return _saturated(widened(cast(steps, working)), zero, dtype)


@onnx("DequantizeLinear")
def dequantise(
    x: Array,
    scale: Array,
    zero: Array = None,
    /,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Array:
    steps = cast(_centred(x, zero, axis, block_size), FLOAT32)
    result = steps * widened(_spread(scale, x, axis, block_size))
    return cast(result, dtype_of(output_dtype) if output_dtype else scale.dtype)


@onnx("DynamicQuantizeLinear")
def quantise_dynamically(x: Array, /) -> tuple[Array, Array, Array]:
    low, high = x.min(initial=0), x.max(initial=0)
    scale = np.where(high == low, 1, (high - low) / 255)
    zero = _saturated(-low / scale, None, _UINT8)
    return _saturated(x / scale, zero, _UINT8), scale, zero


@onnx("MatMulInteger")
def integer_product(a: Array, b: Array, a_zero: Array = None, b_zero: Array = None, /) -> Array:
    return _centred(a, a_zero, -2) @ _centred(b, b_zero, -1)


@onnx("ConvInteger")
def integer_convolution(
    x: Array, weight: Array, zero: Array = None, weight_zero: Array = None, /, **settings: Any
) -> Array:
    return convolution(_centred(x, zero, 1), _centred(weight, weight_zero, 0), **settings)


def _requantised(total: Array, first: Array, second: Array, scale: Array, zero: Array) -> Array:
    factor = widened(first) * widened(second) / widened(scale)
    return _saturated(cast(total, FLOAT64) * factor, zero, zero.dtype)


@onnx("QLinearMatMul")
def quantised_product(*inputs: Array) -> Array:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
    total = integer_product(a, b, a_zero, b_zero)
    return _requantised(total, _spread(a_scale, a, -2), _spread(b_scale, b, -1), scale, zero)


@onnx("QLinearConv")
def quantised_convolution(*inputs: Array, **settings: Any) -> Array:
    x, x_scale, x_zero, weight, weight_scale, weight_zero, scale, zero, *bias = inputs
    operands = _centred(x, x_zero, 1), _centred(weight, weight_zero, 0)
    total = convolution(*operands, *bias, **settings)
    return _requantised(total, x_scale, _spread(weight_scale, total, 1), scale, zero)
