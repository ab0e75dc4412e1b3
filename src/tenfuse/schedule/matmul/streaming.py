"""Finds the products that are better made a few rows at a time, in step with their neighbours.

Where weights come packed and rows are many, a thread can take some rows through layer after layer,
and what lies between the layers never leaves its cache.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from tenfuse.ir.sizes import interval
from tenfuse.loopir.expressions import Load
from tenfuse.loopir.statements import Nest
from tenfuse.schedule.machine import Machine
from tenfuse.schedule.matmul.blocking import is_packed
from tenfuse.schedule.matmul.epilogues import plain_epilogue
from tenfuse.schedule.matmul.factors import kept_axes_in
from tenfuse.schedule.matmul.matching import MatMulNest, is_matmul, orientations

FEWEST_TASKS = 14  # With fewer, threads share the columns better than the rows.
_ROWS_FOR_NEAR_WEIGHTS = 12  # That stay in a core's own cache.
_ROWS_FOR_FAR_WEIGHTS = 48


class Stream(NamedTuple):
    axes: int  # How many of the nest's first axes count rows.
    rows: int  # The fewest that repay reading the weights through.


def with_weights(nest: Nest, machine: Machine) -> MatMulNest | None:
    """`nest` as a product whose `y` is packed already."""
    if len(nest.stores) > 1 or not is_matmul(nest):
        return None
    return next(
        (p for p in orientations(nest, plain_epilogue(nest)) if is_packed(p, machine)), None
    )


def as_stream(nest: Nest, machine: Machine) -> Stream | None:
    product = with_weights(nest, machine)
    if product is None:
        return None
    assert isinstance(product.y, Load) and machine.cache_bytes
    near = product.y.buffer.nbytes <= 0.7 * machine.cache_bytes
    rows = _ROWS_FOR_NEAR_WEIGHTS if near else _ROWS_FOR_FAR_WEIGHTS
    factors = nest.stores[0].value.operands
    weights = next(f for f in factors if isinstance(f, Load) and f.buffer is product.y.buffer)
    axes = min(kept_axes_in(nest, weights))
    least = math.prod(interval(extent)[0] for extent in nest.extents[:axes])
    return Stream(axes, rows) if least >= FEWEST_TASKS * rows else None
