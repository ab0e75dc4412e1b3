"""Cuts a complex transform that is too long for the cache into two batches of short ones.

Each stage of the long one would be a pass through main memory. Seen as a matrix, its columns are
transformed, each element is turned by a root of unity, and its rows are transformed. The result
is the transpose.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from tenfuse.cost_model.cpu import CpuCostModel
from tenfuse.ir.dtypes import FLOAT64, part_dtype
from tenfuse.ir.estimates import estimated_count
from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ir.indexing import IndexMap, index_of
from tenfuse.ops import Cast, Constant, Elementwise, Fourier, Iota, View
from tenfuse.ops.operation import Operation
from tenfuse.ops.rewriting import Rewriter


def split_long_transforms(graph: Graph, costs: CpuCostModel) -> Graph:
    heights = {node: rows for node in graph.walk() if (rows := _rows(node, costs))}
    return _Splitter(heights).rewrite(graph) if heights else graph


def _rows(node: Node, costs: CpuCostModel) -> int | None:
    """Of the matrix as which a transform is better made."""
    op = node.op
    if not (isinstance(op, Fourier) and op.function in ("fft", "ifft")):
        return None
    (x,), n, threads = node.inputs, op.length, costs.threads
    if not isinstance(n, int) or n * x.dtype.itemsize <= costs.caches.max_transform_bytes:
        return None
    if op.axis < len(x.shape) - 1 or estimated_count(x.shape[:-1]) >= threads.min_transforms:
        return None
    fewest = math.ceil(n / threads.max_serial_transform)
    choices = range(math.isqrt(n), max(fewest, threads.min_rows) - 1, -1)
    return next((rows for rows in choices if n % rows == 0), None)


class _Splitter(Rewriter):
    def __init__(self, heights: dict[Node, int]) -> None:
        super().__init__()
        self._heights = heights

    def operation(self, node: Node, op: Operation, inputs: list[Value]) -> Sequence[Value]:
        if node not in self._heights:
            return super().operation(node, op, inputs)
        assert isinstance(op, Fourier) and isinstance(op.length, int)
        (x,), rows = inputs, self._heights[node]
        shape = (*x.shape[:-1], rows, op.length // rows)
        matrix = self.emit(View(IndexMap.reshape(x.shape, shape)), x)
        matrix = self.emit(replace(op, length=rows), matrix)
        matrix = self._turned(matrix, (-1 if op.function == "fft" else 1) * math.tau / op.length)
        matrix = self.emit(replace(op, length=shape[-1], axis=op.axis + 1), matrix)
        *batch, k = index_of(x.shape)
        return [self.emit(View(IndexMap(x.shape, (*batch, k % rows, k // rows))), matrix)]

    def _turned(self, z: Value, step: float) -> Value:
        """Each element, turned through `step` times its row times its column."""

        def apply(function: str, *operands: Value) -> Value:
            return self.emit(Elementwise(function), *operands)

        row, column = (
            self.emit(Cast(FLOAT64), self.emit(Iota(z.shape, at))) for at in index_of(z.shape)[-2:]
        )
        angle = apply("multiply", apply("multiply", row, column), self.emit(Constant.of(step)))
        c, s = (self.emit(Cast(part_dtype(z.dtype)), apply(f, angle)) for f in ("cos", "sin"))
        a, b = apply("real", z), apply("imag", z)
        real = apply("subtract", apply("multiply", a, c), apply("multiply", b, s))
        return apply(
            "complex", real, apply("add", apply("multiply", a, s), apply("multiply", b, c))
        )
