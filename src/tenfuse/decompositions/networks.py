"""Activations and normalisations, for every front end. Operands are float32 or wider."""

import math

import numpy as np

from tenfuse.decompositions.basics import Array, apply, widened
from tenfuse.ir.sizes import provably_le


def sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


def silu(x: Array) -> Array:
    return x / (1 + np.exp(-x))


def gelu(x: Array, approximate: str = "none") -> Array:
    if approximate == "tanh":
        return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    if approximate != "none":
        raise ValueError(f"GELU is approximated by 'none' or 'tanh', not by {approximate!r}")
    return 0.5 * x * (1 + apply("erf", x * math.sqrt(0.5)))


def _below_peak(x: Array, axes: tuple[int, ...]) -> Array:
    if 0 in x.extents:
        return x
    may_be_empty = not all(provably_le(1, x.extents[axis]) for axis in axes)
    return x - x.max(axes, keepdims=True, **{"initial": -math.inf} if may_be_empty else {})


def softmax(x: Array, axes: tuple[int, ...]) -> Array:
    weights = np.exp(_below_peak(x, axes))
    return weights / weights.sum(axes, keepdims=True)


def log_softmax(x: Array, axes: tuple[int, ...]) -> Array:
    shifted = _below_peak(x, axes)
    return shifted - np.log(np.exp(shifted).sum(axes, keepdims=True))


def average(x: Array, axes: tuple[int, ...]) -> Array:
    """The mean, with its axes kept."""
    return x.sum(axes, keepdims=True) / math.prod(x.shape[axis] for axis in axes)


def centred(x: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
    """`x` less its mean, and the mean with its axes kept.

    Measuring from one of the elements keeps a large mean's rounding out of a small spread.
    """
    if 0 in x.extents:
        return x, average(x, axes)
    first = x[tuple(slice(1) if axis in axes else slice(None) for axis in range(x.ndim))]
    shifted = x - first
    rest = average(shifted, axes)
    return shifted - rest, first + rest


def standardised(x: Array, axes: tuple[int, ...], eps: float) -> tuple[Array, Array, Array]:
    """`x` with mean 0 and variance 1, and the mean and the scale that it took, with axes kept."""
    deviation, middle = centred(x, axes)
    scale = 1 / np.sqrt(average(deviation**2, axes) + eps)
    return deviation * scale, middle, scale


def affine(x: Array, weight: Array, bias: Array) -> Array:
    """`x * weight + bias`, either of which may be None."""
    x = x if weight is None else x * widened(weight)
    return x if bias is None else x + widened(bias)


def per_channel(x: Array, *vectors: Array) -> list[Array]:
    """Vectors that broadcast along the second axis of `x`. None stays None."""
    return [None if v is None else widened(v).reshape(-1, *[1] * (x.ndim - 2)) for v in vectors]


def layer_norm(
    x: Array, axes: tuple[int, ...], weight: Array, bias: Array, eps: float
) -> tuple[Array, Array, Array]:
    result, middle, scale = standardised(x, axes, eps)
    return affine(result, weight, bias), middle, scale


def rms_norm(x: Array, axes: tuple[int, ...], weight: Array, eps: float) -> Array:
    return affine(x * (1 / np.sqrt(average(x**2, axes) + eps)), weight, None)


def group_norm(
    x: Array, groups: int, weight: Array, bias: Array, eps: float
) -> tuple[Array, Array, Array]:
    """The result, and the mean and the scale for each item of the batch and each group."""
    batch, channels, *space = x.shape
    grouped = x.reshape(batch, groups, channels // groups, *space)
    result, middle, scale = standardised(grouped, tuple(range(2, grouped.ndim)), eps)
    result = affine(result.reshape(x.shape), *per_channel(x, weight, bias))
    return result, middle.reshape(batch, groups), scale.reshape(batch, groups)


def batch_statistics(x: Array) -> tuple[Array, Array]:
    """Each channel's mean, and its variance with no correction."""
    axes = (0, *range(2, x.ndim))
    deviation, middle = centred(x, axes)
    return middle.reshape(-1), average(deviation**2, axes).reshape(-1)


def batch_norm(
    x: Array, mean: Array, variance: Array, weight: Array, bias: Array, eps: float
) -> Array:
    mean, variance, weight, bias = per_channel(x, mean, variance, weight, bias)
    return affine(x - mean, affine(1 / np.sqrt(variance + eps), weight, None), bias)
