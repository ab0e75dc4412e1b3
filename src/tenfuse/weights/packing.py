"""Stores each product's weights in the order in which its tiles read them.

A panel is a few vectors of columns, all the way down. The product then sees its weights through a
view of the panels, so the graph means what it did, on any machine.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tenfuse.cost_model.cpu import CpuCostModel
from tenfuse.ir.dtypes import FLOAT32, FLOAT64
from tenfuse.ir.estimates import estimated_count
from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ir.indexing import IndexMap, index_of, packed_strides
from tenfuse.ir.sizes import dot
from tenfuse.ops import Constant, Contraction, Convolution, View
from tenfuse.ops.index_maps import repeated_axes, without_axes
from tenfuse.ops.operation import Operation
from tenfuse.passes.dead_code import remove_dead_code
from tenfuse.passes.simplify import Simplifier
from tenfuse.schedule.matmul.blocking import panel_width
from tenfuse.weights.folding import contents


def pack_weights(graph: Graph, costs: CpuCostModel) -> Graph:
    return remove_dead_code(_Packer(graph, costs).rewrite(graph))


class _Packer(Simplifier):
    def __init__(self, graph: Graph, costs: CpuCostModel) -> None:
        super().__init__(set(graph.writes))
        self.costs = costs
        self.panels: dict[tuple[Value, IndexMap], Constant] = {}  # Weights may be used again.

    def operation(self, node: Node, op: Operation, inputs: list[Value]) -> Sequence[Value]:
        if isinstance(op, Contraction) and inputs[1].dtype in (FLOAT32, FLOAT64):
            inputs = [inputs[0], self._packed(node, inputs[1]) or inputs[1]]
        return super().operation(node, op, inputs)

    def _packed(self, node: Node, operand: Value) -> Value | None:
        source, index_map = operand, IndexMap.identity(operand.shape)
        if operand.node and isinstance(operand.node.op, View):
            source, index_map = operand.node.inputs[0], operand.node.op.index_map
        leading = 1 if isinstance(node.op, Convolution) else len(operand.shape) - 2
        shared = [axis for axis in repeated_axes(index_map) if axis < leading]
        distinct = without_axes(index_map, shared)
        weights = contents(Node(View(distinct), [source]).outputs[0]) if source.shape else None
        if weights is None or not weights.size:
            return None

        leading -= len(shared)
        matrices, columns = math.prod(weights.shape[:leading]), weights.shape[-1]
        depth = weights.size // (matrices * columns)
        rows = estimated_count(node.outputs[0].shape) // (matrices * columns)
        *at, column = (i for axis, i in enumerate(index_of(operand.shape)) if axis not in shared)
        matrix = dot(at[:leading], packed_strides(weights.shape[:leading]))
        k = dot(at[leading:], packed_strides(weights.shape[leading:-1]))
        if columns == 1 and isinstance(node.op, Convolution):
            # With one feature to a group, vectors run across the groups.
            across = self.emit(Constant.of(weights.reshape(matrices, depth).T))
            return self.emit(View(IndexMap(operand.shape, (k, matrix))), across)
        if min(rows, columns) == 1 or depth <= self.costs.matmul.max_unrolled_depth:
            return None
        if (source, distinct) not in self.panels:
            width = panel_width(rows, columns, weights.itemsize, self.costs)
            self.panels[source, distinct] = Constant.sharing(_in_panels(weights, leading, width))
        panels = self.panels[source, distinct]
        index = (matrix, column // panels.type.shape[-1], k, column % panels.type.shape[-1])
        return self.emit(View(IndexMap(operand.shape, index)), self.emit(panels))


def _in_panels(weights: NDArray[Any], leading: int, width: int) -> NDArray[Any]:
    """`[matrix, panel, depth, width]`, with zeros past the last column."""
    outer, inner, columns = weights.shape[:leading], weights.shape[leading:-1], weights.shape[-1]
    count = math.ceil(columns / width)
    panels = np.zeros((*outer, count, *inner, width), weights.dtype)
    for number, panel in enumerate(np.moveaxis(panels, leading, 0)):
        part = weights[..., number * width : (number + 1) * width]
        panel[..., : part.shape[-1]] = part
    return panels.reshape(math.prod(outer), count, -1, width)
