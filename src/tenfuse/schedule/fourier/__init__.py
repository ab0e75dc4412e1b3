"""Lowers a Fourier transform to plain nests: one for each stage of butterflies.

On a CPU, a task takes a few transforms through all the stages in private memory. The first nest
computes the operand, so that windowing, padding and layout cost no kernel.

    y = fft(x * w)      =>      parallel task:
                                  map:  a[...] = x[...] * w[...]
                                  map:  b[...] = butterfly(a[...])      (one for each factor)
                                  map:  y[...] = b[...]
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from numpy.typing import NDArray

from tenfuse.cost_model.cpu import CacheCosts, CpuCostModel
from tenfuse.cost_model.model import CostModel
from tenfuse.ir.estimates import estimate, estimated_count
from tenfuse.ir.graph import Node
from tenfuse.ir.indexing import Index, index_of, unravel
from tenfuse.ir.sizes import (
    Shape,
    Size,
    Symbol,
    constant_part,
    interval,
    product,
    substitute,
    symbols_in,
)
from tenfuse.loopir.buffers import Buffer, Space, upper_bound
from tenfuse.loopir.builder import ceil_div
from tenfuse.loopir.expressions import data_in, literal
from tenfuse.loopir.printer import summary
from tenfuse.loopir.statements import (
    For,
    Nest,
    ParallelFor,
    Stmt,
    Store,
    most_work,
    undecided,
)
from tenfuse.ops import Fourier
from tenfuse.schedule.fourier import algorithms
from tenfuse.schedule.fourier.butterflies import Complex
from tenfuse.schedule.fourier.stages import Signal, Stages
from tenfuse.schedule.lower.elements import Elements, parts_of
from tenfuse.schedule.nests import stride_cost

_ALGORITHMS: dict[str, Callable[[Stages, Signal, int], Signal]] = {
    "fft": algorithms.forward,
    "ifft": algorithms.inverse,
    "rfft": algorithms.of_real,
    "irfft": algorithms.to_real,
}


class _Grouping(NamedTuple):
    """Each point of the box `tasks` has `members` transforms, which lie along any `lane_axis`."""

    tasks: Shape
    members: Size
    lane_axis: int | None = None


def lower_fourier(
    node: Node,
    elements: Elements,
    result: Buffer,
    costs: CostModel,
    constants: dict[Buffer, NDArray[Any]],
) -> list[Stmt]:
    """Statements that put the transform in `result`. Tables of roots are added to `constants`."""
    op, (operand,) = node.op, node.inputs
    assert isinstance(op, Fourier)
    lanes = costs.lanes(result.dtype.itemsize)
    batch = tuple(1 if axis == op.axis else n for axis, n in enumerate(operand.shape))
    probe = [elements.at(operand, index_of(operand.shape), part) for part in parts_of(operand)]
    reading = Nest(
        operand.shape, tuple(Store(result, (0,) * len(result.shape), value) for value in probe)
    )
    cpu = costs if isinstance(costs, CpuCostModel) else None  # A GPU has no tasks.
    tasks, members, lane_axis = _grouping(op, batch, reading, cpu) if cpu else _one_group(batch)
    count = product(tasks)
    task = Symbol(f"fourier{id(node)}_task", 0, count - 1)

    def place(member: Size, at: Size) -> Index:
        index = list(unravel(0 if count == 1 else task.expr, tasks))
        if lane_axis is not None:
            index[lane_axis] = index[lane_axis] * lanes + member
        elif members != 1:
            index = list(unravel(member, batch))
        index[op.axis] = at
        return tuple(index)

    def signal(member: Size, at: Size) -> Complex:
        parts = [elements.at(operand, place(member, at), part) for part in parts_of(operand)]
        return Complex(*parts) if len(parts) == 2 else Complex(parts[0], literal(0, result.dtype))

    across = lane_axis is not None
    stages = Stages(result.dtype, members, across, lanes, costs.fourier, constants)
    transformed = _ALGORITHMS[op.function](stages, signal, op.length)
    paired = op.function == "irfft" and op.length % 2 == 0
    length = upper_bound(node.outputs[0].shape[op.axis]) // (2 if paired else 1)

    def stores(member: Size, at: Size, *guards: Size) -> Iterable[Store]:
        if lane_axis is not None:
            guards = (*guards, batch[lane_axis] - 1 - place(member, 0)[lane_axis])
        parts = transformed(member, at).scaled(op.scale).parts
        is_real = op.function == "irfft" and not paired
        for part, value in enumerate(parts[:1] if is_real else parts):
            index = place(member, 2 * at + part if paired else at)
            yield Store(result, index if op.function == "irfft" else (*index, part), value, guards)

    def in_blocks(tile: int, member: Size, block: Size, within: Size) -> Iterable[Store]:
        at = block * tile + within
        return stores(member, at, length - 1 - at)

    if cpu and across and op.axis == len(batch) - 1 and length >= lanes:
        # The group's columns become the result's rows, a tile that fits the cache at a time.
        tile = min(length, cpu.tiling.transposed_points)
        stages.emit((ceil_div(length, tile), tile), partial(in_blocks, tile), depth=1)
    else:
        stages.emit((length,), stores)
    nests = [replace(nest, nodes=frozenset([node, *elements.nodes])) for nest in stages.nests]
    if cpu and across:
        nests = [_prefetching_rows(nest, lanes, cpu.caches, stages.buffers) for nest in nests]
    if not cpu or count == 1:
        return list(nests)
    return [_task_loop(task, count, nests, stages.buffers, cpu)]


def _one_group(batch: Shape) -> _Grouping:
    return _Grouping((1,) * len(batch), product(batch))


def _grouping(op: Fourier, batch: Shape, reading: Nest, costs: CpuCostModel) -> _Grouping:
    """Vectors run across transforms if those are short, or if that suits the operand's layout."""
    threads, lanes = costs.threads, costs.lanes(reading.stores[0].buffer.dtype.itemsize)
    are_few = estimated_count(batch) < threads.min_transforms
    if are_few and op.length > threads.max_serial_transform:
        return _one_group(batch)
    wide = [axis for axis, extent in enumerate(batch) if 2 * estimate(extent) >= lanes]
    best = min(reversed(wide), key=lambda axis: stride_cost(reading, axis), default=None)
    if best is not None:
        points = op.length // 2 if op.function.endswith("rfft") else op.length
        if 2 * points < lanes * lanes or stride_cost(reading, best) < stride_cost(reading, op.axis):
            blocks = (batch[best] + lanes - 1) // lanes
            return _Grouping((*batch[:best], blocks, *batch[best + 1 :]), lanes, best)
    return _Grouping(batch, 1)


def _prefetching_rows(nest: Nest, lanes: int, costs: CacheCosts, own: list[Buffer]) -> Nest:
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


def _task_loop(
    task: Symbol, count: Size, nests: list[Nest], buffers: list[Buffer], costs: CpuCostModel
) -> Stmt:
    loop = For(task, 0, count, list(nests), in_order=True)
    decision = costs.decide("fourier", summary(nests))
    surplus = most_work(loop, symbols_in(count)) - costs.threads.min_work
    if not decision.choose_flag("parallel", interval(surplus)[1] >= 0):
        return loop
    for buffer in buffers:
        buffer.space = Space.PRIVATE
    begin, end = Symbol("begin", 0, count - 1), Symbol("end", 1, count)
    # Reports count the work of all the tasks.
    whole = [n.over((count, *n.extents), index_of((count, *n.extents))[1:]) for n in nests]
    tasks: list[Stmt] = [replace(loop, start=begin.expr, stop=end.expr)]
    return ParallelFor(count, begin, end, tasks, whole, undecided(surplus))
