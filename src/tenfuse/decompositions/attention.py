"""Scaled dot-product attention, for every front end."""

import math
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import Array, cast, primitive, widened
from tenfuse.decompositions.extents import any_size, common_shape, conform, require, stretch
from tenfuse.ir.dtypes import BOOL
from tenfuse.ir.indexing import IndexMap, index_of
from tenfuse.ir.sizes import Size, maximum
from tenfuse.ops.attention import Attention
from tenfuse.tracing.number import number


def attention(
    query: Array,
    key: Array,
    value: Array,
    mask: Array = None,
    *,
    scale: Any = None,
    horizon: Any = None,
    allows_empty: bool = True,
) -> Array:
    """`softmax(scale * query @ key.mT + mask) @ value` on `[*batch, head, token, feature]` arrays.

    The result is float32 or wider. Batch axes broadcast, and a head of keys and values may serve
    several neighbouring heads of queries. A boolean `mask` is true where a key counts. With a
    `horizon`, query `i` sees only the keys up to `i + horizon`, so 0 is causal attention. A query
    that sees no key gives zeros if `allows_empty`, and else NaN.
    """
    query = widened(query)
    key, value = (for_each_head(cast(x, query.dtype), query.extents[-3]) for x in (key, value))
    scale = default_scale(query) if scale is None else scale
    if not isinstance(scale, int | float):
        query, scale = query * cast(scale, query.dtype), 1
    (rows, depth), keys = query.extents[-2:], key.extents[-2]
    key = conform(key, (*key.extents[:-1], depth), "queries and keys differ in their features")
    value = conform(
        value, (*value.extents[:-2], keys, value.extents[-1]), "keys and values differ in number"
    )
    heads = common_shape([x.extents[:-2] for x in (query, key, value)])
    operands = [stretch(x, (*heads, *x.extents[-2:])) for x in (query, key, value)]
    if mask is not None:
        bias = np.where(mask, 0.0, -math.inf) if mask.dtype == BOOL else mask
        message = "a mask of shape {} does not fit attention scores of shape {}"
        operands.append(stretch(cast(bias, query.dtype), (*heads, rows, keys), message))
    op = Attention(float(scale), None if horizon is None else any_size(horizon), allows_empty)
    return primitive(op, *operands).swapaxes(-2, -3)


def default_scale(query: Array) -> Any:
    depth = query.shape[-1]
    return 1 / (math.sqrt(max(depth, 1)) if isinstance(depth, int) else np.sqrt(depth))


def for_each_head(shared: Array, heads: Size) -> Array:
    """Keys or values, with each head repeated for the group of the `heads` that it serves."""
    have = shared.extents[-3]
    if heads in (1, have):
        return shared
    group = maximum(heads // maximum(have, 1), 1)
    message = "{} heads of keys cannot be shared among {} heads of queries"
    require(number(group * have) == number(heads), ValueError, message, *map(number, (have, heads)))
    shape = (*shared.extents[:-3], heads, *shared.extents[-2:])
    *batch, head, token, feature = index_of(shape)
    return shared.view_through(IndexMap(shape, (*batch, head // group, token, feature)))
