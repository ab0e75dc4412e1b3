"""Lowers a Fourier transform to plain nests: one for each stage of butterflies.

On a CPU, a task takes a few transforms through all the stages in private memory. The first nest
computes the operand, so that windowing, padding and layout cost no kernel.

    y = fft(x * w)      =>      parallel task:
                                  map:  a[...] = x[...] * w[...]
                                  map:  b[...] = butterfly(a[...])      (one for each factor)
                                  map:  y[...] = b[...]

A length that is known only at run time gets loops over the stages, which `run_time` describes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from numpy.typing import NDArray

from tenfuse.cost_model.cpu import CpuCostModel
from tenfuse.cost_model.model import CostModel
from tenfuse.ir.estimates import estimate
from tenfuse.ir.graph import Node
from tenfuse.ir.indexing import Index, index_of, unravel
from tenfuse.ir.sizes import (
    Size,
    Symbol,
    product,
    symbols_in,
)
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.builder import ceil_div
from tenfuse.loopir.expressions import Literal, apply, cast, holds, literal, position
from tenfuse.loopir.statements import (
    For,
    If,
    Let,
    Nest,
    Stmt,
    Store,
    blocks_of,
    most_work,
    walk,
)
from tenfuse.ops import Fourier
from tenfuse.schedule.fourier import algorithms
from tenfuse.schedule.fourier.butterflies import Complex
from tenfuse.schedule.fourier.grouping import (
    grouping_for,
    on_one_thread,
    one_group,
    prefetching_rows,
    shared_out,
)
from tenfuse.schedule.fourier.roots import as_float
from tenfuse.schedule.fourier.run_time import RunTimeStages
from tenfuse.schedule.fourier.stages import Signal, Stages
from tenfuse.schedule.lower.elements import Elements, parts_of

_ALGORITHMS: dict[str, Callable[[Stages, Signal, Size], Signal]] = {
    "fft": algorithms.forward,
    "ifft": algorithms.inverse,
    "rfft": algorithms.of_real,
    "irfft": algorithms.to_real,
}


def lower_fourier(
    node: Node,
    elements: Elements,
    result: Buffer,
    costs: CostModel,
    constants: dict[Buffer, NDArray[Any]],
) -> list[Stmt]:
    """Statements that put the transform in `result`. Tables of roots are added to `constants`."""
    lowering = _FourierLowering(node, elements, result, costs)
    length = lowering.op.length
    return lowering.fixed(length, constants) if isinstance(length, int) else lowering.general()


class _FourierLowering:
    def __init__(self, node: Node, elements: Elements, result: Buffer, costs: CostModel) -> None:
        op, (operand,) = node.op, node.inputs
        assert isinstance(op, Fourier)
        self.op, self._node, self._elements, self._result = op, node, elements, result
        self._costs, self._lanes = costs.fourier, costs.lanes(result.dtype.itemsize)
        self._cpu = cpu = costs if isinstance(costs, CpuCostModel) else None  # A GPU has no tasks.
        self._batch = batch = tuple(1 if k == op.axis else n for k, n in enumerate(operand.shape))
        probe = (elements.at(operand, index_of(operand.shape), part) for part in parts_of(operand))
        stores = tuple(Store(result, (0,) * len(result.shape), value) for value in probe)
        reading = Nest(operand.shape, stores)
        grouping = grouping_for(op, batch, reading, cpu) if cpu else one_group(batch)
        self._tasks, self._members, self._lane_axis = grouping
        self._across, self._count = self._lane_axis is not None, product(self._tasks)
        self._task = Symbol("transform", 0, self._count - 1)

    def fixed(self, n: int, constants: dict[Buffer, NDArray[Any]]) -> list[Stmt]:
        dtype, count = self._result.dtype, self._count
        stages = Stages(dtype, self._members, self._across, self._lanes, self._costs, constants)
        stages.on_cpu = self._cpu is not None
        self._emit(stages, n)
        nests = [self._finished(nest, stages.buffers) for nest in stages.nests]
        if self._cpu and count == 1:  # Stages of different transforms gain nothing from one body.
            nests[1:-1] = [replace(nest, stays_apart=nest.points > 1) for nest in nests[1:-1]]
        if not self._cpu or count == 1:
            return list(nests)

        def groups(begin: Size, end: Size) -> list[Stmt]:
            return [For(self._task, begin, end, list(nests), in_order=True)]

        work = most_work(groups(0, count)[0], symbols_in(count))
        return shared_out(count, groups, work, stages.buffers, self._cpu, nests)

    def general(self) -> list[Stmt]:
        """A real transform is half as long if it is even. Its two cases share their stages."""
        n, cpu, count, lanes = self.op.length, self._cpu, self._count, self._lanes
        is_real = self.op.function.endswith("rfft")
        points = n // 2 + n % 2 * (n - n // 2) if is_real else n
        group = self._result.dtype, self._members, self._across, lanes, self._costs
        width = lanes if cpu and not self._across else 1
        name = "fourier" if cpu else f"fourier{id(self._node)}"
        stages = RunTimeStages(*group, name, points, width)
        is_split = is_real and not isinstance(n % 2, int)
        loading, storing = [], []
        for length in (n // 2 * 2, n // 2 * 2 + 1) if is_split else (n,):
            self._emit(stages, length)
            loading.append(stages.before)
            storing.append(stages.nests)
            stages.nests = []

        def by_parity(arms: list[list[Nest]]) -> list[Stmt]:
            return [If(holds(-(n % 2)), [*arms[0]], [*arms[1]])] if is_split else [*arms[0]]

        own = [*stages.buffers, *(table.buffer for table in stages.tables)]
        begin = Symbol(f"{name}_begin", 0, count - 1)
        earlier = 0 if count == 1 else self._task.expr - begin.expr
        body = [*stages.transforming(by_parity(loading), earlier), *by_parity(storing)]
        for block in (body, *(block for stmt in walk(body) for block in blocks_of(stmt))):
            block[:] = [self._finished(x, own) if isinstance(x, Nest) else x for x in block]
        tables = [self._finished(table.nest, own) for table in stages.tables]
        usual = (*loading[0], stages.usual_stages(points), *storing[0])
        reported = [self._finished(nest, own) for nest in usual]

        def groups(first: Size, end: Size) -> list[Stmt]:
            loop = For(self._task, first, end, body, in_order=True)
            return [Let(begin, position(first)), *stages.keeping(), loop]

        if cpu and count != 1:
            work = count * sum(nest.exact_work for nest in reported)
            tasks = shared_out(count, groups, work, stages.buffers, cpu, reported)
            stmts = [*stages.setup, on_one_thread([*tables], []), *tasks]
        elif cpu and estimate(n) <= cpu.threads.max_serial_transform:
            stmts = [*stages.setup, on_one_thread([*tables, *body], reported)]
        else:
            stmts = [*stages.setup, *tables, *body]
        # A CPU's equal transforms share symbols, and so code. The branch ends their scope.
        has_any = holds(product(self._batch) - 1)
        return stmts if isinstance(has_any, Literal) and not cpu else [If(has_any, stmts)]

    def _place(self, member: Size, at: Size) -> Index:
        index = list(unravel(0 if self._count == 1 else self._task.expr, self._tasks))
        if self._lane_axis is not None:
            index[self._lane_axis] = index[self._lane_axis] * self._lanes + member
        elif self._members != 1:
            index = list(unravel(member, self._batch))
        index[self.op.axis] = at
        return tuple(index)

    def _signal(self, member: Size, at: Size) -> Complex:
        (operand,), place = self._node.inputs, self._place(member, at)
        real, *imag = (self._elements.at(operand, place, part) for part in parts_of(operand))
        return Complex(real, imag[0] if imag else literal(0, self._result.dtype))

    def _emit(self, stages: Stages, n: Size) -> None:
        """Emits all that a group does, for the length `n`."""
        op, batch, lane_axis, cpu = self.op, self._batch, self._lane_axis, self._cpu
        transformed = _ALGORITHMS[op.function](stages, self._signal, n)
        paired = op.function == "irfft" and n % 2 == 0
        length = n // 2 if paired else self._node.outputs[0].shape[op.axis]

        def stores(member: Size, at: Size, *guards: Size) -> Iterable[Store]:
            if lane_axis is not None:
                guards = (*guards, batch[lane_axis] - 1 - self._place(member, 0)[lane_axis])
            parts = _normalised(transformed(member, at), op).parts
            is_real = op.function == "irfft" and not paired
            for part, value in enumerate(parts[:1] if is_real else parts):
                index = self._place(member, 2 * at + part if paired else at)
                index = index if op.function == "irfft" else (*index, part)
                yield Store(self._result, index, value, guards)

        def in_blocks(tile: int, member: Size, block: Size, within: Size) -> Iterable[Store]:
            at = block * tile + within
            return stores(member, at, length - 1 - at)

        if cpu and self._across and op.axis == len(batch) - 1 and estimate(length) >= self._lanes:
            # The group's columns become the result's rows, a tile that fits the cache at a time.
            tile = min(estimate(length), cpu.tiling.transposed_points)
            stages.emit((ceil_div(length, tile), tile), partial(in_blocks, tile), depth=1)
        else:
            stages.emit((length,), stores)

    def _finished(self, nest: Nest, own: list[Buffer]) -> Nest:
        nest = replace(nest, nodes=frozenset([self._node, *self._elements.nodes]))
        if self._cpu and self._across:
            return prefetching_rows(nest, self._lanes, self._cpu.caches, own)
        return nest


def _normalised(point: Complex, op: Fourier) -> Complex:
    if not op.scale_exponent:
        return point
    if isinstance(op.length, int):
        return point.scaled(1 / (op.length if op.scale_exponent == 1 else math.sqrt(op.length)))
    n = as_float(op.length)
    scale = apply("divide", as_float(1), n if op.scale_exponent == 1 else apply("sqrt", n))
    return point.times(cast(scale, point.real.dtype))
