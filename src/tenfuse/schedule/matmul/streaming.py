"""Finds the products that are better made a few rows at a time, in step with their neighbours.

Where weights come packed and rows are many, a thread can take some rows through layer after layer,
and what lies between the layers never leaves its cache.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from tenfuse.cost_model.cpu import CpuCostModel
from tenfuse.ir.estimates import estimate, has_batch
from tenfuse.ir.sizes import interval
from tenfuse.loopir.expressions import Load
from tenfuse.loopir.statements import Nest
from tenfuse.schedule.matmul.blocking import is_packed
from tenfuse.schedule.matmul.epilogues import plain_epilogue
from tenfuse.schedule.matmul.factors import kept_axes_in
from tenfuse.schedule.matmul.matching import MatMulNest, is_matmul, orientations


class Stream(NamedTuple):
    axes: int  # How many of the nest's first axes count rows.
    rows: int  # The fewest rows that repay reading the weights through.


def with_weights(nest: Nest, costs: CpuCostModel) -> MatMulNest | None:
    """`nest` as a product whose `y` is packed already."""
    if len(nest.stores) > 1 or not is_matmul(nest):
        return None
    return next((p for p in orientations(nest, plain_epilogue(nest)) if is_packed(p, costs)), None)


def as_stream(nest: Nest, costs: CpuCostModel) -> Stream | None:
    product = with_weights(nest, costs)
    if product is None:
        return None
    assert isinstance(product.y, Load)
    near = product.y.buffer.usual_bytes <= costs.matmul.near_weight_bytes
    rows = costs.matmul.rows_for_near_weights if near else costs.matmul.rows_for_far_weights
    factors = nest.stores[0].value.operands
    weights = next(f for f in factors if isinstance(f, Load) and f.buffer is product.y.buffer)
    axes = min(kept_axes_in(nest, weights))
    # An image has many rows at any likely size, but a plain list of rows may have only one.
    lengths = nest.extents[has_batch(nest.extents) : axes]
    is_image = axes > 1 and len(nest.along) + len(lengths) > 2
    count = math.prod(estimate(n) if is_image else interval(n)[0] for n in lengths)
    return Stream(axes, rows) if count >= costs.threads.min_matmul_tasks * rows else None
