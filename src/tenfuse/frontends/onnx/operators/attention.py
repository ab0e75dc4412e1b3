"""The Attention operator."""

import math
from typing import Any

import numpy as np

from tenfuse.decompositions.attention import attention as attend
from tenfuse.decompositions.attention import default_scale, for_each_head
from tenfuse.decompositions.basics import Array, as_array, cast, widened
from tenfuse.decompositions.creation import counting
from tenfuse.decompositions.networks import softmax
from tenfuse.decompositions.windows import padded
from tenfuse.frontends.onnx.files import dtype_of
from tenfuse.frontends.onnx.operators.conventions import chosen, onnx
from tenfuse.ir.dtypes import BOOL, FLOAT64


def _by_head(x: Array, heads: int | None) -> Array:
    if x.ndim == 4:
        return x
    if x.ndim != 3 or not heads:
        raise ValueError("the inputs need four axes, or three and the numbers of heads")
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def _hiding(mask: Array, visible: Array) -> Array:
    if mask is None:
        return visible
    return mask & visible if mask.dtype == BOOL else np.where(visible, mask, -math.inf)


def _score_stages(
    query: Array, key: Array, mask: Array, scale: float | None, softcap: float, is_precise: bool
) -> dict[int, Array]:
    """The scores by `qk_matmul_output_mode`: scaled, capped, masked, and after the softmax."""
    query, key = widened(query), widened(for_each_head(key, query.extents[1]))
    scores = query @ key.mT * cast(default_scale(query) if scale is None else scale, query.dtype)
    capped = np.tanh(scores / softcap) * softcap if softcap > 0 else scores
    if mask is None:
        masked = capped
    else:
        masked = _hiding(capped, mask) if mask.dtype == BOOL else capped + cast(mask, capped.dtype)
    weights = softmax(cast(masked, FLOAT64) if is_precise else masked, (3,))
    sees_no_key = (masked == -math.inf).all(3, keepdims=True)
    return {
        0: scores,
        1: capped,
        2: masked,
        3: cast(np.where(sees_no_key, 0, weights), query.dtype),
    }


@onnx("Attention")
def attention(
    query: Array,
    key: Array,
    value: Array,
    mask: Array = None,
    past_key: Array = None,
    past_value: Array = None,
    lengths: Array = None,
    /,
    *,
    node: Any,
    is_causal: int = 0,
    q_num_heads: int | None = None,
    kv_num_heads: int | None = None,
    scale: float | None = None,
    left_window_size: int = -1,
    right_window_size: int = -1,
    softcap: float = 0.0,
    softmax_precision: int = 1,
    qk_matmul_output_mode: int = 0,
) -> Any:
    heads = _by_head(query, q_num_heads)
    key, value, offset = _by_head(key, kv_num_heads), _by_head(value, kv_num_heads), 0
    if past_key is not None:
        key = as_array(np.concatenate([past_key, key], 2))
        value = np.concatenate([past_value, value], 2)
        offset = past_key.shape[2]
    rows, keys = counting(heads.extents[2])[:, None], counting(key.extents[2])
    if mask is not None:
        mask = mask if mask.dtype.kind not in "iu" else cast(mask, query.dtype)
        hidden = False if mask.dtype == BOOL else -math.inf
        mask = padded(mask, [(0, key.extents[2] - mask.extents[-1])], hidden)
    if lengths is not None:
        lengths = lengths[:, None, None, None]
        mask, offset = _hiding(mask, keys < lengths), lengths - heads.shape[2]
        mask = _hiding(mask, keys <= rows + offset) if is_causal else mask
    if left_window_size >= 0:
        mask = _hiding(mask, keys >= rows + offset - left_window_size)
    if right_window_size >= 0:
        mask = _hiding(mask, keys <= rows + offset + right_window_size)
    horizon = offset if is_causal and lengths is None else None
    is_precise = dtype_of(softmax_precision) == FLOAT64
    if softcap > 0 or is_precise or any(node.proto.output[3:]):
        # These options need the scores, which the primitive never stores.
        mask = mask if horizon is None else _hiding(mask, keys <= rows + horizon)
        stages = _score_stages(heads, key, mask, scale, softcap, is_precise)
        result = stages[3] @ widened(for_each_head(value, heads.extents[1]))
        scores = [chosen("qk_matmul_output_mode", qk_matmul_output_mode, stages)]
    else:
        result, scores = attend(heads, key, value, mask, scale=scale, horizon=horizon), []
    if query.ndim == 3:
        result = result.swapaxes(1, 2).reshape(*query.shape[:2], heads.shape[1] * value.shape[3])
    return cast(result, query.dtype), key, value, *(cast(x, query.dtype) for x in scores)
