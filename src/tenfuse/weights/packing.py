"""Stores each product's weights in the order in which its tiles read them.

A panel is a few vectors of columns, all the way down. The product then sees its weights through a
view of the panels, so the graph means what it did, on any machine. Other readers of the same
weights use the panels too, so that the engine holds them once.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tenfuse.cost_model.cpu import CpuCostModel
from tenfuse.ir.dtypes import FLOAT32, FLOAT64
from tenfuse.ir.estimates import estimated_count
from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ir.indexing import Index, IndexMap, index_of, packed_strides
from tenfuse.ir.sizes import Shape, dot
from tenfuse.ops import Constant, Contraction, Convolution, Gather, MatMul, Reduce, View
from tenfuse.ops.index_maps import inverse, repeated_axes, without_axes
from tenfuse.ops.operation import Operation
from tenfuse.passes.dead_code import remove_dead_code
from tenfuse.passes.matching import producer
from tenfuse.passes.simplify import Simplifier
from tenfuse.schedule.matmul.blocking import panel_width
from tenfuse.weights.folding import contents


class _Matrices(NamedTuple):
    """The constant operand of a contraction. `seen` gives `weights` from `constant`."""

    constant: Constant
    seen: IndexMap
    weights: NDArray[Any]
    leading: int  # How many of its axes count the matrices.
    rows: int  # Of the other operand, for each matrix.
    place: Index  # The matrix, depth and column of each element of the operand.

    @property
    def shape(self) -> tuple[int, int, int]:
        matrices, columns = math.prod(self.weights.shape[: self.leading]), self.weights.shape[-1]
        return matrices, self.weights.size // (matrices * columns), columns


def _matrices_of(node: Node) -> _Matrices | None:
    if not (isinstance(node.op, Contraction) and node.inputs[1].dtype in (FLOAT32, FLOAT64)):
        return None
    operand = node.inputs[1]
    source, index_map = _source_of(operand)
    leading = 1 if isinstance(node.op, Convolution) else len(operand.shape) - 2
    shared = [axis for axis in repeated_axes(index_map) if axis < leading]
    distinct = without_axes(index_map, shared)
    weights = contents(Node(View(distinct), [source]).outputs[0]) if source.shape else None
    if (
        weights is None
        or not weights.size
        or not isinstance(constant := producer(source), Constant)
    ):
        return None
    leading -= len(shared)
    at = tuple(i for axis, i in enumerate(index_of(operand.shape)) if axis not in shared)
    per_row = math.prod(weights.shape[:leading]) * weights.shape[-1]
    rows = estimated_count(node.outputs[0].shape) // per_row
    return _Matrices(constant, distinct, weights, leading, rows, _flattened(at, weights, leading))


def _source_of(value: Value) -> tuple[Value, IndexMap]:
    if value.node and isinstance(value.node.op, View):
        return value.node.inputs[0], value.node.op.index_map
    return value, IndexMap.identity(value.shape)


def _flattened(index: Index, weights: NDArray[Any], leading: int) -> Index:
    matrix = dot(index[:leading], packed_strides(weights.shape[:leading]))
    return matrix, dot(index[leading:-1], packed_strides(weights.shape[leading:-1])), index[-1]


def pack_weights(graph: Graph, costs: CpuCostModel) -> Graph:
    return remove_dead_code(_Packer(graph, costs).rewrite(graph))


class _Packer(Simplifier):
    def __init__(self, graph: Graph, costs: CpuCostModel) -> None:
        super().__init__(set(graph.writes))
        self.costs = costs.matmul
        self.uses = {node: use for node in graph.walk() if (use := _matrices_of(node))}
        self.panels: dict[tuple[Constant, IndexMap], Constant] = {}
        self.packed: dict[Constant, _Matrices] = {}
        # Weights that are used again have one width, which suits the product with the most rows.
        for use in sorted(self.uses.values(), key=lambda use: -use.rows):
            _, depth, columns = use.shape
            is_small = min(use.rows, columns) == 1 or depth <= costs.matmul.max_unrolled_depth
            if not (is_small or (use.constant, use.seen) in self.panels):
                width = panel_width(use.rows, columns, use.weights.itemsize, costs)
                panels = _in_panels(use.weights, use.leading, width)
                self.panels[use.constant, use.seen] = Constant.sharing(panels)
                self.packed.setdefault(use.constant, use)

    def operation(self, node: Node, op: Operation, inputs: list[Value]) -> Sequence[Value]:
        if use := self.uses.get(node):
            (matrices, depth, columns), shape = use.shape, inputs[1].shape
            panels = self.panels.get((use.constant, use.seen))
            if columns == 1 and isinstance(op, Convolution):
                # With one feature to a group, vectors run across the groups.
                across = self.emit(Constant.of(use.weights.reshape(matrices, depth).T))
                inputs = [inputs[0], self.emit(View(IndexMap(shape, use.place[1::-1])), across)]
            elif panels and isinstance(op, MatMul) and {*node.outputs[0].shape[:-1]} == {1}:
                return [self._one_row(inputs[0], panels, node.outputs[0].shape)]
            elif panels:
                inputs = [inputs[0], self._through(panels, shape, use.place)]
        elif isinstance(op, Gather):
            inputs = [self._table(node.inputs[0]) or inputs[0], *inputs[1:]]
        return super().operation(node, op, inputs)

    def _through(self, panels: Constant, shape: Shape, index: Index) -> Value:
        (matrix, k, column), width = index, panels.type.shape[-1]
        within = matrix, column // width, k, column % width
        return self.emit(View(IndexMap(shape, within)), self.emit(panels))

    def _one_row(self, x: Value, panels: Constant, shape: Shape) -> Value:
        """A row times each chunk of each panel in turn, which reads the weights end to end."""
        _, count, depth, width = panels.array.shape
        chunk = max(n for n in range(1, self.costs.one_row_chunk + 1) if depth % n == 0)
        chunk = chunk if 4 * chunk >= self.costs.one_row_chunk else depth
        left, right = ((count, depth // chunk, *matrix) for matrix in ((1, chunk), (chunk, width)))
        _, part, _, k = index_of(left)
        row = self.emit(View(IndexMap(left, (*[0] * (len(x.shape) - 1), part * chunk + k))), x)
        panel, part, k, column = index_of(right)
        each = IndexMap(right, (0, panel, part * chunk + k, column))
        parts = self.emit(MatMul(), row, self.emit(View(each), self.emit(panels)))
        sums, column = self.emit(Reduce("add", (1,)), parts), index_of(shape)[-1]
        return self.emit(View(IndexMap(shape, (column // width, 0, column % width))), sums)

    def _table(self, table: Value) -> Value | None:
        """An embedding that is tied to a product's weights is read from their panels."""
        source, index_map = _source_of(table)
        constant = producer(source)
        use = self.packed.get(constant) if isinstance(constant, Constant) else None
        if use is None or (back := inverse(use.seen, source.shape)) is None:
            return None
        index = _flattened(back.then(index_map).index, use.weights, use.leading)
        return self._through(self.panels[use.constant, use.seen], table.shape, index)


def _in_panels(weights: NDArray[Any], leading: int, width: int) -> NDArray[Any]:
    """`[matrix, panel, depth, width]`, with zeros past the last column."""
    outer, inner, columns = weights.shape[:leading], weights.shape[leading:-1], weights.shape[-1]
    count = math.ceil(columns / width)
    panels = np.zeros((*outer, count, *inner, width), weights.dtype)
    for number, panel in enumerate(np.moveaxis(panels, leading, 0)):
        part = weights[..., number * width : (number + 1) * width]
        panel[..., : part.shape[-1]] = part
    return panels.reshape(math.prod(outer), count, -1, width)
