"""Attention, its gradients, and the fused layers that PyTorch's modules use in inference."""

import math
from typing import Any

import numpy as np

from tenfuse.decompositions import networks
from tenfuse.decompositions.attention import attention, default_scale, for_each_head
from tenfuse.decompositions.basics import Array, widened
from tenfuse.decompositions.creation import counting
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.torch.aten.conventions import aten, converted, reduced_axes
from tenfuse.frontends.torch.aten.matmul import add_product, product
from tenfuse.frontends.torch.aten.pointwise import gelu, relu
from tenfuse.frontends.torch.aten.reductions import layer_norm

_PADDED_ROWS = 32  # The memory-efficient CUDA operator returns a multiple of this many sums.


def _scores(query: Array, key: Array, is_causal: bool, mask: Array, scale: Any) -> Array:
    scores = product(query, for_each_head(key, query.extents[-3]).mT)
    scores = scores * (default_scale(query) if scale is None else scale)
    scores = scores if mask is None else scores + widened(mask)
    if is_causal:
        rows, columns = map(counting, scores.extents[-2:])
        return np.where(columns <= rows[:, None], scores, -math.inf)
    return scores


def _log_total(scores: Array) -> Array:
    """The logarithm of each row's sum of exponentials, or zero for a row that is all masked."""
    peak = scores.max(-1, keepdims=True)
    peak = np.where(peak == -math.inf, 0, peak)
    total = np.exp(scores - peak).sum(-1)
    return peak[..., 0] + np.log(np.where(total == 0, 1, total))


@aten("_scaled_dot_product_flash_attention_for_cpu")
def fused_attention(
    query: Array,
    key: Array,
    value: Array,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Array = None,
    scale: float | None = None,
) -> tuple[Array, Array]:
    """The result, and what only the gradients read: the logarithm of each row's sum."""
    if dropout_p:
        raise UnsupportedError("fused attention with dropout")
    result = attention(query, key, value, attn_mask, scale=scale, horizon=0 if is_causal else None)
    return result, _log_total(_scores(query, key, is_causal, attn_mask, scale))


@aten("_scaled_dot_product_efficient_attention")
def efficient_attention(
    query: Array,
    key: Array,
    value: Array,
    attn_bias: Array,
    compute_log_sumexp: bool,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Array, ...]:
    """The last two results are the state of a dropout that does not happen."""
    result, log_total = fused_attention(
        query, key, value, dropout_p, is_causal, attn_mask=attn_bias, scale=scale
    )
    padding = [(0, 0), (0, 0), (0, -query.shape[-2] % _PADDED_ROWS)]
    return result, np.pad(log_total, padding) if compute_log_sumexp else 0, 0, 0


@aten("_scaled_dot_product_flash_attention_for_cpu_backward")
def attention_backward(
    gradient: Array,
    query: Array,
    key: Array,
    value: Array,
    result: Array,
    log_total: Array,
    dropout_p: float,
    is_causal: bool,
    *,
    attn_mask: Array = None,
    scale: float | None = None,
) -> tuple[Array, Array, Array]:
    def over_heads(each: Array) -> Array:
        return each.reshape(*key.shape[:2], -1, *each.shape[2:]).sum(2)

    gradient, heads = widened(gradient), query.extents[-3]
    weights = np.exp(_scores(query, key, is_causal, attn_mask, scale) - log_total[..., None])
    expected = (gradient * widened(result)).sum(-1, keepdims=True)
    of_scores = weights * (product(gradient, for_each_head(value, heads).mT) - expected)
    of_scores = of_scores * (default_scale(query) if scale is None else scale)
    return (
        product(of_scores, for_each_head(key, heads)),
        over_heads(product(of_scores.mT, query)),
        over_heads(weights.mT @ gradient),
    )


@aten("_safe_softmax")
def safe_softmax(x: Array, dim: int, dtype: Any = None) -> Array:
    """A row that is all -inf gives zeros."""
    x = widened(x if dtype is None else converted(x, dtype))
    axes = reduced_axes(x, dim)
    return np.where(x.max(axes, keepdims=True) == -math.inf, 0, networks.softmax(x, axes))


def _linear(x: Array, weight: Array, bias: Array) -> Array:
    return add_product(bias, x, weight.T)


@aten("_native_multi_head_attention")
def multi_head_attention(
    query: Array,
    key: Array,
    value: Array,
    width: int,
    heads: int,
    qkv_weight: Array,
    qkv_bias: Array,
    out_weight: Array,
    out_bias: Array,
    mask: Array = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Array, Array]:
    """What `nn.MultiheadAttention` becomes in inference. Nonzero elements of `mask` hide keys."""
    if query.value is key.value is value.value:
        projected = np.split(_linear(query, qkv_weight, qkv_bias), 3, axis=-1)
    else:
        parts = np.split(qkv_weight, 3), np.split(qkv_bias, 3)
        projected = list(map(_linear, (query, key, value), *parts))
    q, k, v = (x.reshape(*x.shape[:2], heads, width // heads).swapaxes(1, 2) for x in projected)
    if mask is not None:  # Type 1 hides keys, for each sequence.
        mask = np.where((mask[:, None, None] if mask_type == 1 else mask) != 0, -math.inf, 0.0)
        mask = mask.astype(q.dtype)
    mixed = attention(q, k, v, mask, allows_empty=False).swapaxes(1, 2).reshape(query.shape)
    weights = networks.softmax(_scores(q, k, False, mask, None), (3,)) if need_weights else 0
    if need_weights and average_attn_weights:
        weights = np.mean(weights, axis=1)
    return _linear(mixed, out_weight, out_bias), weights


@aten("_transformer_encoder_layer_fwd")
def encoder_layer(
    x: Array,
    width: int,
    heads: int,
    qkv_weight: Array,
    qkv_bias: Array,
    out_weight: Array,
    out_bias: Array,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    *rest: Any,
) -> Array:
    """What `nn.TransformerEncoderLayer` becomes in inference."""
    norms, up, down = (rest[0:2], rest[2:4]), rest[4:6], rest[6:8]
    mask, mask_type = (*rest[8:], None, None)[:2]

    def attend(x: Array) -> Array:
        weights = qkv_weight, qkv_bias, out_weight, out_bias
        masking = mask, False, False, mask_type
        return multi_head_attention(x, x, x, width, heads, *weights, *masking)[0]

    def feed_forward(x: Array) -> Array:
        inner = _linear(x, *up)
        return _linear(gelu(inner) if use_gelu else relu(inner), *down)

    for block, (weight, bias) in zip((attend, feed_forward), norms):
        if norm_first:
            x = widened(x) + block(layer_norm(x, [width], weight, bias, eps)[0])
        else:
            x = layer_norm(widened(x) + block(x), [width], weight, bias, eps)[0]
    return x
