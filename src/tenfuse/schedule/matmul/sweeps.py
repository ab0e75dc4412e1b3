"""Finds the nests that can share a column product's one pass over a large matrix.

They work row by row, so each few rows can go through all of them while those are in the cache.

    reduce i over k:  t[i] add= a[i, k] * x[k]              for a few rows i:
    reduce j over i:  y[j] add= t[i] * a[i, j]      =>        t[i] = ...;  y[:] += t[i] * a[i, :]
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.dependence import conflicts
from tenfuse.loopir.statements import Kind, Nest
from tenfuse.schedule.readers import can_move_past


def take_companions(
    product: Nest, matrices: Collection[Buffer], before: list[Nest], after: list[Nest]
) -> list[Nest]:
    """Removes from around `product` the nests that are to run ahead of it on each row."""

    def reads_rows(nest: Nest) -> bool:
        is_sum = nest.kind is Kind.REDUCE and nest.along == (1,)
        return is_sum and _has_rows(nest, product) and any(b in nest.accesses_to for b in matrices)

    for at in reversed(range(len(before))):
        if reads_rows(before[at]) and (group := _group(before[at:], product)):
            before[:] = [nest for nest in before if nest not in group]
            return group
    for at, nest in enumerate(after):
        if reads_rows(nest) and can_move_past(nest, [product, *after[:at]]):
            return [after.pop(at)]
    return []


def _group(nests: Sequence[Nest], product: Nest) -> list[Nest]:
    """The first of `nests` and all that must follow it, if they and `product` keep to one row."""
    group = [nests[0]]
    for nest in nests[1:]:
        if not can_move_past(nest, group):
            if not (_has_rows(nest, product) and all(_in_step(x, nest, 0) for x in group)):
                return []
            group.append(nest)
    return group if all(_in_step(nest, product, 1) for nest in group) else []


def _has_rows(nest: Nest, product: Nest) -> bool:
    """Whether the first axis of `nest` has an independent point for each row of the matrix."""
    is_plain = nest.kind in (Kind.MAP, Kind.REDUCE) and not nest.blocked and 0 not in nest.along
    return is_plain and nest.extents[:1] == product.extents[1:]


def _in_step(first: Nest, second: Nest, axis: int) -> bool:
    """Whether `second`, at a place along its `axis`, meets only that row of `first`."""
    rows = first.axes[0].expr, second.axes[axis].expr
    return all(rows in zip(a.index, b.index) for a, b in conflicts(first, second))
