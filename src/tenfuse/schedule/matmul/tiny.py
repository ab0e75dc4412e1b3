"""Writes out the products of tiny matrices, whose loops and masked rows cost more than their sums.

reduce n, i < 2, j < 2 over k < 2:                map n:
  c[n, i, j] add= a[n, i, k] * b[n, k, j]    =>     c[n, 0, 0] = a[n, 0, 0] * b[n, 0, 0] + ...
                                                    (and three more)
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable

from tenfuse.cost_model.cpu import CpuCostModel
from tenfuse.ir.indexing import Index, index_of
from tenfuse.ir.sizes import Size
from tenfuse.loopir.buffers import upper_bound
from tenfuse.loopir.expressions import Scalar, Substituter, apply, literal
from tenfuse.loopir.statements import Kind, Nest, Store
from tenfuse.schedule.matmul.matching import is_matmul


def written_out(nest: Nest, model: CpuCostModel) -> Nest | None:
    """`nest` as straight-line code for each matrix, if it is such a product."""
    if nest.kind is not Kind.REDUCE or len(nest.along) > 1 or nest.blocked or not is_summed(nest):
        return None
    costs, kept = model.matmul, nest.extents[:-1]
    tiny = [isinstance(n, int) and 0 < n <= costs.max_tiny_side for n in nest.extents]
    batch = len(kept) - min(2, sum(1 for _ in itertools.takewhile(bool, tiny[-2::-1])))
    if not tiny[-1] or batch == len(kept):
        return None
    *sides, depth = map(upper_bound, nest.extents[batch:])
    is_tall = len(sides) == 1 and is_matmul(nest)  # Then tiles share the loads of `y`.
    is_one_vector = sides[1:] == [model.lanes(nest.stores[0].value.dtype.itemsize)]
    if is_tall or (is_one_vector and not batch):
        return None
    if nest.cost * depth * math.prod(sides) > costs.max_tiny_work:
        return None
    points = [(*index_of(kept[:batch]), *at) for at in itertools.product(*map(range, sides))]
    stores = (store for point in points for store in sums_at(nest, point, range(depth)))
    return Nest(kept[:batch], tuple(stores), nodes=nest.nodes)


def is_summed(nest: Nest) -> bool:
    """Whether each store adds up all of its products of floats, and may fuse the additions."""
    return all(s.fused and not s.guards and s.value.dtype.kind == "f" for s in nest.stores)


def sums_at(nest: Nest, point: Index, steps: Iterable[Size]) -> list[Store]:
    """Plain stores of the sums of some `steps` of `nest`, at a `point` of its kept axes."""
    # Starting from zero makes a sum of negative zeros positive.
    totals: list[Scalar] = [literal(0, store.value.dtype) for store in nest.stores]
    for step in steps:
        at = Substituter(dict(zip(nest.axes, (*point, step), strict=True)))
        totals = [
            apply("multiply_add", *map(at.scalar, store.value.operands), total)
            for store, total in zip(nest.stores, totals)
        ]
    at = Substituter(dict(zip(nest.axes, point)))
    return [Store(s.buffer, at.sizes(s.index), total) for s, total in zip(nest.stores, totals)]
