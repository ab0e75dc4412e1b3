"""Products, normalisations and losses."""

from typing import Any

import numpy as np

from tenfuse.decompositions import networks
from tenfuse.decompositions.basics import Array, cast, full, widened
from tenfuse.decompositions.creation import counting
from tenfuse.decompositions.extents import conform
from tenfuse.decompositions.regions import loop
from tenfuse.decompositions.windows import padded, sliding_windows
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.onnx.data_propagation import numbers
from tenfuse.frontends.onnx.files import dtype_of
from tenfuse.frontends.onnx.operators.conventions import (
    arithmetic,
    axes_from,
    axis_of,
    chosen,
    expand_function,
    onnx,
)
from tenfuse.ir.dtypes import FLOAT64

expand_function(
    "CausalConvWithState GeGLU GroupedMatMul LinearAttention MeanVarianceNormalization "
    "NegativeLogLikelihoodLoss RotaryEmbedding SoftmaxCrossEntropyLoss SwiGLU"
)
expand_function("FlexAttention", domain="ai.onnx.preview")
arithmetic("MatMul")(lambda a, b, /: a @ b)


@arithmetic("Einsum")
def einsum(*operands: Array, equation: str) -> Array:
    return np.einsum(equation.replace(" ", ""), *operands)


@arithmetic("Gemm")
def gemm(
    a: Array,
    b: Array,
    c: Array = None,
    /,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    result = (a.mT if transA and a.ndim > 1 else a) @ (b.T if transB else b)
    result = result if alpha == 1 else result * alpha
    if c is None or beta == 0:
        return result
    return result + np.broadcast_to(c if beta == 1 else c * beta, result.shape)


@arithmetic("Det")
def determinant(x: Array, /) -> Array:
    """Gaussian elimination. A row that has served as a pivot stays where it is, and is marked."""
    x = conform(x, (*x.extents[:-2], *x.extents[-1:] * 2), "the matrices are not square")
    rows = counting(x.extents[-1])

    def eliminate(k: Any, x: Array, free: Array, total: Array) -> Any:
        column = np.where(free, x[..., k], 0)
        best = np.where(free, abs(column), -1).argmax(-1, keepdims=True)
        pivot = np.take_along_axis(column, best, -1)
        row = np.take_along_axis(x, best[..., None], -2)
        factors = np.where(pivot == 0, 0, column / pivot)
        exchanges = (free & (rows < best)).sum(-1)
        total = total * np.where(exchanges % 2 == 1, -pivot[..., 0], pivot[..., 0])
        return True, (x - factors[..., None] * row, free & (rows != best), total), ()

    state = (x, full(x.extents[:-1], True), full(x.extents[:-2], cast(1, x.dtype)))
    return loop(eliminate, state, x.extents[-1])[0][-1]


@onnx("Dropout")
def dropout(
    x: Array, ratio: Array = None, training_mode: Array = None, *, seed: int = 0
) -> tuple[Array, Array]:
    is_training = training_mode is not None and numbers(training_mode, "the mode")[0]
    if is_training and (ratio is None or numbers(ratio, "the ratio")[0]):
        raise UnsupportedError("dropout in training mode is random; export the model for inference")
    return x, full(x.extents, True)


def _stashed(x: Array, stash_type: int) -> Array:
    """`x` in the dtype for its statistics, which is never narrower than its own or float32."""
    return cast(x, FLOAT64) if dtype_of(stash_type) == FLOAT64 else widened(x)


@onnx("LayerNormalization")
def layer_norm(
    x: Array,
    scale: Array,
    bias: Array = None,
    /,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Array, ...]:
    wide = _stashed(x, stash_type)
    result, *statistics = networks.layer_norm(wide, axes_from(x, axis), scale, bias, epsilon)
    return cast(result, x.dtype), *(cast(each, dtype_of(stash_type)) for each in statistics)


@onnx("RMSNormalization")
def rms_norm(
    x: Array, scale: Array, /, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Array:
    wide = _stashed(x, stash_type)
    return cast(networks.rms_norm(wide, axes_from(x, axis), scale, epsilon), scale.dtype)


@arithmetic("GroupNormalization")
def group_norm(
    x: Array,
    scale: Array,
    bias: Array,
    /,
    node: Any,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Array:
    if node.opset < 21:  # Before opset 21, a group's channels shared their scale and bias.
        scale, bias = (each.repeat(x.shape[1] // len(each)) for each in (scale, bias))
    return networks.group_norm(_stashed(x, stash_type), num_groups, scale, bias, epsilon)[0]


@arithmetic("InstanceNormalization")
def instance_norm(x: Array, scale: Array, bias: Array, /, epsilon: float = 1e-5) -> Array:
    result = networks.standardised(x, tuple(range(2, x.ndim)), epsilon)[0]
    return networks.affine(result, *networks.per_channel(x, scale, bias))


@onnx("BatchNormalization")
def batch_norm(
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    /,
    node: Any,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> tuple[Array, ...]:
    wide, given = widened(x), (mean, variance)
    if node.opset < 14 and any(node.proto.output[1:]):
        raise UnsupportedError("training mode is not supported before opset 14")
    used = networks.batch_statistics(wide) if training_mode else given
    result = cast(networks.batch_norm(wide, *used, scale, bias, epsilon), x.dtype)
    if not training_mode:
        return (result,)
    running = (widened(old) * momentum + new * (1 - momentum) for old, new in zip(given, used))
    return result, *(cast(each, mean.dtype) for each in running)


@arithmetic("LpNormalization")
def unit_norm(x: Array, /, axis: int = -1, p: int = 2) -> Array:
    length = np.linalg.norm(x, chosen("p", p, {1: 1, 2: 2}), axis_of(x, axis), keepdims=True)
    return np.where(length == 0, 0, x / length)


@arithmetic("LRN")
def local_response(
    x: Array, /, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Array:
    squares = padded(np.moveaxis(x * x, 1, -1), [((size - 1) // 2, size // 2)], 0)
    total = np.moveaxis(sliding_windows(squares, [size], [1], [1]).sum(-2), -1, 1)
    return x / (bias + alpha / size * total) ** beta
