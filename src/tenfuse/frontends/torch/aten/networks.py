"""Matrix products and attention."""

import math
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import Array, widened
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.torch.aten.conventions import aten, converted
from tenfuse.frontends.torch.aten.movement import counting
from tenfuse.frontends.torch.aten.pointwise import gelu, relu
from tenfuse.frontends.torch.aten.reductions import layer_norm, softmax


@aten("mm.default bmm.default mv dot")
def product(a: Array, b: Array) -> Array:
    return widened(a) @ widened(b)


def _add_scaled(addend: Array, term: Array, beta: Any, alpha: Any) -> Array:
    """A `beta` of zero drops the addend, with any NaN in it."""
    if alpha != 1:
        term = term * converted(alpha, term.dtype)
    if beta == 0:
        return term
    return term + (widened(addend) if beta == 1 else widened(addend) * converted(beta, term.dtype))


@aten("addmm.default baddbmm.default addmv")
def add_product(addend: Array, a: Array, b: Array, *, beta: Any = 1, alpha: Any = 1) -> Array:
    return _add_scaled(addend, product(a, b), beta, alpha)


@aten("addbmm")
def add_products(addend: Array, a: Array, b: Array, *, beta: Any = 1, alpha: Any = 1) -> Array:
    return _add_scaled(addend, product(a, b).sum(0), beta, alpha)


def _for_each_head(shared: Array, query: Array) -> Array:
    """Keys or values, of which each may serve several of the query's heads."""
    group = query.shape[1] // shared.shape[1]
    return widened(shared if group == 1 else shared.repeat(group, axis=1))


def _scores(query: Array, key: Array, is_causal: bool, mask: Array, scale: float) -> Array:
    scores = product(query, _for_each_head(key, query).mT) * scale
    if is_causal:
        rows, columns = map(counting, scores.shape[-2:])
        scores = np.where(columns <= rows[:, None], scores, -math.inf)
    return scores if mask is None else scores + widened(mask)


def _scale(query: Array, scale: float | None) -> float:
    return 1 / math.sqrt(query.shape[-1]) if scale is None else scale


@aten("_scaled_dot_product_flash_attention_for_cpu")
def attention(
    query: Array,
    key: Array,
    value: Array,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Array = None,
    scale: float | None = None,
) -> tuple[Array, Array]:
    """The result, and the logarithm of each row's sum. A row that is all masked gives zeros."""
    if dropout_p:
        raise UnsupportedError("attention with dropout")
    scores = _scores(query, key, is_causal, attn_mask, _scale(query, scale))
    peak = scores.max(-1, keepdims=True)
    peak = np.where(peak == -math.inf, 0, peak)
    weights = np.exp(scores - peak)
    total = weights.sum(-1, keepdims=True)
    total = np.where(total == 0, 1, total)
    return weights @ _for_each_head(value, query) / total, (peak + np.log(total))[..., 0]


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

    gradient, scale = widened(gradient), _scale(query, scale)
    weights = np.exp(_scores(query, key, is_causal, attn_mask, scale) - log_total[..., None])
    expected = (gradient * widened(result)).sum(-1, keepdims=True)
    of_scores = weights * (gradient @ _for_each_head(value, query).mT - expected) * scale
    return (
        of_scores @ _for_each_head(key, query),
        over_heads(product(of_scores.mT, query)),
        over_heads(weights.mT @ gradient),
    )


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

    def linear(x: Array, weight: Array, bias: Array) -> Array:
        return add_product(bias, x, weight.T)

    def attend(x: Array) -> Array:
        qkv = linear(x, qkv_weight, qkv_bias).reshape(*x.shape[:2], 3, heads, width // heads)
        query, key, value = qkv.transpose(2, 0, 3, 1, 4)
        scores = _scores(query, key, False, None, _scale(query, None))
        if mask is not None:  # Type 1 hides keys, for each sequence.
            hidden = mask[:, None, None] if mask_type == 1 else mask
            scores = np.where(hidden != 0, -math.inf, scores)
        mixed = (softmax(scores, -1) @ value).swapaxes(1, 2).reshape(x.shape)
        return linear(mixed, out_weight, out_bias)

    def feed_forward(x: Array) -> Array:
        inner = linear(x, *up)
        return linear(gelu(inner) if use_gelu else relu(inner), *down)

    for block, (weight, bias) in zip((attend, feed_forward), norms):
        if norm_first:
            x = widened(x) + block(layer_norm(x, [width], weight, bias, eps)[0])
        else:
            x = layer_norm(widened(x) + block(x), [width], weight, bias, eps)[0]
    return x
