"""Lowers a Fourier transform to plain nests: one for each stage of butterflies.

On a machine with caches, a task takes a few transforms through all the stages in private memory.
Its first pass computes the operand, so that windows, padding and layout cost no kernel.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from numpy.typing import NDArray

from tenfuse.ir.graph import Node
from tenfuse.ir.indexing import Index, index_of, unravel
from tenfuse.ir.sizes import Shape, Size, Symbol, constant_part, product, substitute
from tenfuse.loopir.buffers import Buffer, Space, upper_bound
from tenfuse.loopir.expressions import data_in, literal
from tenfuse.loopir.statements import LEAST_PARALLEL_WORK, For, Nest, ParallelFor, Stmt, Store, work
from tenfuse.ops import Fourier
from tenfuse.schedule.fourier import algorithms
from tenfuse.schedule.fourier.butterflies import Complex
from tenfuse.schedule.fourier.passes import Passes, Signal
from tenfuse.schedule.lower.elements import Elements, parts_of
from tenfuse.schedule.machine import Machine
from tenfuse.schedule.nests import stride_cost

_ALGORITHMS: dict[str, Callable[[Passes, Signal, int], Signal]] = {
    "fft": algorithms.forward,
    "ifft": algorithms.inverse,
    "rfft": algorithms.of_real,
    "irfft": algorithms.to_real,
}
_LONGEST_IN_A_TASK = 1 << 16  # Threads share each stage of a longer transform, if there are few.
_ENOUGH_TASKS = 8
_TILE_POINTS = 128
_ROWS_AHEAD = 32


class _Grouping(NamedTuple):
    """Each point of the box `tasks` has `members` transforms: along `lane_axis`, or else all."""

    tasks: Shape
    members: Size
    lane_axis: int | None = None


def fourier_steps(
    node: Node,
    elements: Elements,
    result: Buffer,
    machine: Machine,
    constants: dict[Buffer, NDArray[Any]],
) -> list[Stmt]:
    """Steps that put the transform in `result`. Tables of roots are added to `constants`."""
    op, (operand,) = node.op, node.inputs
    assert isinstance(op, Fourier)
    lanes = machine.vector_bytes // result.dtype.itemsize if machine.cache_bytes else 32
    batch = tuple(1 if axis == op.axis else n for axis, n in enumerate(operand.shape))
    probe = [elements.at(operand, index_of(operand.shape), part) for part in parts_of(operand)]
    reading = Nest(
        operand.shape, tuple(Store(result, (0,) * len(result.shape), value) for value in probe)
    )
    tasks, members, lane_axis = _grouping(op, batch, reading, lanes, machine)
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
        return Complex(*[*parts, literal(0, result.dtype)][:2])

    few_registers = machine.cache_bytes and machine.vector_registers < 32
    across = lane_axis is not None
    passes = Passes(result.dtype, members, across, lanes, 8 if few_registers else 16, constants)
    transformed = _ALGORITHMS[op.function](passes, signal, op.length)
    paired = op.function == "irfft" and op.length % 2 == 0
    length = upper_bound(node.outputs[0].shape[op.axis]) // (2 if paired else 1)

    def stores(member: Size, at: Size, *guards: Size) -> Iterable[Store]:
        if lane_axis is not None:
            guards = (*guards, batch[lane_axis] - 1 - place(member, 0)[lane_axis])
        parts = transformed(member, at).scaled(op.scale).parts
        for part, value in enumerate(parts[: 1 if op.function == "irfft" and not paired else 2]):
            index = place(member, 2 * at + part if paired else at)
            yield Store(result, index if op.function == "irfft" else (*index, part), value, guards)

    tile = min(length, _TILE_POINTS)

    def in_blocks(member: Size, block: Size, within: Size) -> Iterable[Store]:
        at = block * tile + within
        return stores(member, at, length - 1 - at)

    if across and op.axis == len(batch) - 1 and length >= lanes:
        # The group's columns become the result's rows, a tile that fits the cache at a time.
        passes.emit((-(-length // tile), tile), in_blocks, depth=1)
    else:
        passes.emit((length,), stores)
    nests = [replace(nest, nodes=frozenset([node, *elements.nodes])) for nest in passes.nests]
    if across:
        nests = [_fetching_ahead(nest, lanes, machine, passes.buffers) for nest in nests]
    return list(nests) if count == 1 else [_shared_out(task, count, nests, passes.buffers)]


def _grouping(op: Fourier, batch: Shape, reading: Nest, lanes: int, machine: Machine) -> _Grouping:
    together = _Grouping((1,) * len(batch), product(batch))
    if not machine.cache_bytes:
        return together
    if op.length > _LONGEST_IN_A_TASK and upper_bound(product(batch)) < _ENOUGH_TASKS:
        return together
    wide = [axis for axis, extent in enumerate(batch) if 2 * upper_bound(extent) >= lanes]
    best = min(reversed(wide), key=lambda axis: stride_cost(reading, axis), default=None)
    if best is not None:
        points = op.length // 2 if op.function.endswith("rfft") else op.length
        if 2 * points < lanes * lanes or stride_cost(reading, best) < stride_cost(reading, op.axis):
            blocks = (batch[best] + lanes - 1) // lanes
            return _Grouping((*batch[:best], blocks, *batch[best + 1 :]), lanes, best)
    return _Grouping(batch, 1)


def _fetching_ahead(nest: Nest, lanes: int, machine: Machine, own: list[Buffer]) -> Nest:
    """A group takes one vector from each of many distant rows, which no processor foresees."""
    if len(nest.extents) != 2 or upper_bound(nest.extents[0]) < 4 * _ROWS_AHEAD:
        return nest
    (row, lane), prefetch = nest.axes, {}
    for buffer, index, _ in nest.accesses:
        if buffer in own or buffer.nbytes < (machine.cache_bytes or 0) or data_in(*index):
            continue
        for end in (0, lanes - 1):
            address = substitute(buffer.address(index), {row: row.expr + _ROWS_AHEAD, lane: end})
            offset = constant_part(address)
            prefetch[buffer, address - offset, offset // (lanes // 2)] = buffer, address
    return replace(nest, prefetch=tuple(prefetch.values()))


def _shared_out(task: Symbol, count: Size, nests: list[Nest], buffers: list[Buffer]) -> Stmt:
    loop = For(task, 0, count, list(nests), in_order=True)
    if work(loop) < LEAST_PARALLEL_WORK:
        return loop
    for buffer in buffers:
        buffer.space = Space.PRIVATE
    begin, end = Symbol("begin", 0, count - 1), Symbol("end", 1, count)
    # Reports count the work of all the tasks.
    whole = [n.over((count, *n.extents), index_of((count, *n.extents))[1:]) for n in nests]
    return ParallelFor(count, begin, end, [replace(loop, start=begin.expr, stop=end.expr)], whole)
