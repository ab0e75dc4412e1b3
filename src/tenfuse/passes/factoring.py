"""Splits a solve into its two steps, so that one matrix is factored once for many solves.

    for t in range(steps):                  lu, pivots = getrf(a)
        u = solve(a, u)           ->        for t in range(steps):
                                                u = getrs(lu, pivots, u)

The passes that merge equal nodes and hoist invariant ones do the rest. The steps are those of the
LAPACK that NumPy itself calls, so the results are the same. The same factors serve the inverse and
the log-determinant of a matrix that is solved with, and the transposed solves of a derivative.
"""

import math
from collections.abc import Sequence

from tenfuse.ir.estimates import estimate
from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ir.indexing import IndexMap, index_of
from tenfuse.ops import Cast, Constant, Elementwise, Iota, Reduce, View
from tenfuse.ops.linalg import Gufunc, Lapack
from tenfuse.ops.movement import viewed
from tenfuse.ops.operation import Operation
from tenfuse.ops.rewriting import Rewriter
from tenfuse.runtime import externs


def split_solves(graph: Graph, max_kept_order: int) -> Graph:
    """Solves with a batch of matrices stay whole, and so do those up to `max_kept_order`."""

    def calls(function: str) -> list[Node]:
        return [node for node, name in eligible.items() if name == function]

    def is_eligible(op: Gufunc, matrix: Value) -> bool:
        *batch, _, order = matrix.shape
        is_linked = all(externs.exists(step.externs[0]) for step in _steps(op))
        return not batch and estimate(order) > max_kept_order and is_linked

    eligible = {
        node: node.op.function
        for node in graph.walk()
        if isinstance(node.op, Gufunc) and is_eligible(node.op, node.inputs[0])
    }
    if not (solves := calls("solve")):
        return graph
    regions = [graph, *(region for node in graph.walk() for region in node.regions)]
    read = {value for node in graph.walk() for value in node.inputs}
    read.update(graph.writes.values(), *(region.results for region in regions))
    solved = {node.inputs[0] for node in solves}
    factored = {node: node.inputs[0] for node in solves}
    for node in solves:  # A program's own solve reads the flag, and keeps NumPy's pivots.
        base = _untransposed(node.inputs[0])
        if base and base in solved and node.outputs[-1] not in read:
            factored[node] = base
    # The sign of a determinant would need the pivots, which only LAPACK can read.
    logarithms = [node for node in calls("slogdet") if node.outputs[0] not in read]
    for node in (*calls("inv"), *logarithms):
        if node.inputs[0] in solved and node.inputs[0].dtype.kind == "f":
            factored[node] = node.inputs[0]
    return _Splitter(factored, read).rewrite(graph)


def _steps(op: Gufunc, how: str = "N") -> tuple[Lapack, Lapack]:
    return Lapack(op.dtype, "getrf", is_numpys=True), Lapack(op.dtype, "getrs", how, is_numpys=True)


def _untransposed(matrix: Value) -> Value | None:
    base = viewed(matrix)
    is_transpose = len(base.shape) == 2 and matrix.node and matrix.node.op == _transposition(base)
    return base if is_transpose else None


def _transposition(matrix: Value) -> View:
    return View(IndexMap.transpose(matrix.shape, (1, 0)))


class _Splitter(Rewriter):
    def __init__(self, factored: dict[Node, Value], read: set[Value]) -> None:
        super().__init__()
        self.factored = factored  # The matrix whose factors each node is to use.
        self.read = read

    def operation(self, node: Node, op: Operation, inputs: list[Value]) -> Sequence[Value]:
        if not (node in self.factored and isinstance(op, Gufunc)):
            return super().operation(node, op, inputs)
        matrix = self.factored[node]
        factor, substitute = _steps(op, "N" if matrix is node.inputs[0] else "T")
        lu, pivots, info = self.append(factor, [self._transposed(*self.mapped([matrix]))])
        failed = self.emit(Elementwise("not_equal"), info, self.emit(Constant.of(0, info.dtype)))
        if op.function == "slogdet":
            return self.emit(Constant.of(0, op.dtype)), self._log_determinant(lu), failed
        sides = self._transposed(inputs[1]) if op.function == "solve" else self._identity(lu)
        x = self._transposed(self.append(substitute, [lu, pivots, sides])[0])
        if node.outputs[-1] in self.read:
            return x, failed
        nan = self.emit(Constant.of(math.nan, op.dtype))
        return self.emit(Elementwise("where"), failed, nan, x), failed

    def _transposed(self, matrix: Value) -> Value:
        return self.emit(_transposition(matrix), matrix)

    def _identity(self, matrix: Value) -> Value:
        row, column = index_of(matrix.shape)
        offsets, zero = self.emit(Iota(matrix.shape, column - row)), self.emit(Constant.of(0))
        return self.emit(Cast(matrix.dtype), self.emit(Elementwise("equal"), offsets, zero))

    def _log_determinant(self, lu: Value) -> Value:
        order = lu.shape[:1]
        pivots = self.emit(View(IndexMap(order, index_of(order) * 2)), lu)
        logarithms = self.emit(Elementwise("log"), self.emit(Elementwise("absolute"), pivots))
        return self.emit(Reduce("add", (0,)), logarithms)
