"""Groups transforms into tasks for a CPU's threads, and into the lanes of its vectors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from tenfuse.cost_model.cpu import CacheCosts, CpuCostModel
from tenfuse.ir.estimates import estimate, estimated_count
from tenfuse.ir.sizes import (
    Shape,
    Size,
    Symbol,
    constant_part,
    interval,
    product,
    substitute,
)
from tenfuse.loopir.buffers import Buffer, Space
from tenfuse.loopir.expressions import data_in
from tenfuse.loopir.printer import summary
from tenfuse.loopir.statements import (
    Nest,
    ParallelFor,
    Stmt,
    undecided,
)
from tenfuse.ops import Fourier
from tenfuse.schedule.nests import stride_cost


class Grouping(NamedTuple):
    """Each point of the box `tasks` has `members` transforms, which lie along any `lane_axis`."""

    tasks: Shape
    members: Size
    lane_axis: int | None = None


def one_group(batch: Shape) -> Grouping:
    return Grouping((1,) * len(batch), product(batch))


def grouping_for(op: Fourier, batch: Shape, reading: Nest, costs: CpuCostModel) -> Grouping:
    """Vectors run across transforms if those are short, or if that suits the operand's layout."""
    threads, lanes = costs.threads, costs.lanes(reading.stores[0].buffer.dtype.itemsize)
    are_few = estimated_count(batch) < threads.min_transforms
    if are_few and estimate(op.length) > threads.max_serial_transform:
        return one_group(batch)
    wide = [axis for axis, extent in enumerate(batch) if 2 * estimate(extent) >= lanes]
    best = min(reversed(wide), key=lambda axis: stride_cost(reading, axis), default=None)
    if best is not None:
        points = estimate(op.length) // (2 if op.function.endswith("rfft") else 1)
        if 2 * points < lanes * lanes or stride_cost(reading, best) < stride_cost(reading, op.axis):
            blocks = (batch[best] + lanes - 1) // lanes
            return Grouping((*batch[:best], blocks, *batch[best + 1 :]), lanes, best)
    return Grouping(batch, 1)


def prefetching_rows(nest: Nest, lanes: int, costs: CacheCosts, own: list[Buffer]) -> Nest:
    """A group takes one vector from each of many distant rows, which hardware does not foresee."""
    if len(nest.extents) != 2 or estimate(nest.extents[0]) < costs.min_prefetched_rows:
        return nest
    (row, lane), prefetch = nest.axes, {}
    for buffer, index, _ in nest.accesses:
        if buffer in own or buffer.usual_bytes < costs.min_prefetched_bytes or data_in(*index):
            continue
        for end in (0, lanes - 1):
            address = substitute(
                buffer.address(index), {row: row.expr + costs.prefetch_rows, lane: end}
            )
            offset = constant_part(address)
            prefetch[buffer, address - offset, offset // (lanes // 2)] = buffer, address
    return replace(nest, prefetch=tuple(prefetch.values()))


def shared_out(
    count: Size,
    groups: Callable[[Size, Size], list[Stmt]],
    work: Size,
    buffers: list[Buffer],
    costs: CpuCostModel,
    reported: Sequence[Nest],
) -> list[Stmt]:
    """All the tasks, shared among threads if that pays. `groups` gives a range of them.

    The `reported` nests stand for the work of one.
    """
    begin, end = Symbol("begin", 0, count - 1), Symbol("end", 1, count)
    decision = costs.decide("fourier", summary(reported))
    surplus = work - costs.threads.min_work
    if not decision.choose_flag("parallel", interval(surplus)[1] >= 0):
        return groups(0, count)
    for buffer in buffers:
        buffer.space = Space.PRIVATE
    # Reports count the work of all the tasks.
    whole = [replace(nest, extents=(*nest.extents, count)) for nest in reported]
    return [ParallelFor(count, begin, end, groups(begin.expr, end.expr), whole, undecided(surplus))]


def on_one_thread(stmts: list[Stmt], reported: Sequence[Nest]) -> Stmt:
    """A single task. Later passes leave its nests alone, which are too short to share."""
    return ParallelFor(1, Symbol("begin", 0, 0), Symbol("end", 1, 1), stmts, list(reported), -1)
