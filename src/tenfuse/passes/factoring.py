"""Splits a solve into its two steps, so that one matrix is factored once for many solves.

    for t in range(steps):                  lu, pivots = getrf(a)
        u = solve(a, u)           ->        for t in range(steps):
                                                u = getrs(lu, pivots, u)

The passes that merge equal nodes and hoist invariant ones do the rest. The steps are those of the
LAPACK that NumPy itself calls, so the results are the same.
"""

from collections.abc import Sequence

from tenfuse.ir.estimates import estimate
from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ir.indexing import IndexMap
from tenfuse.ops import Constant, Elementwise, View
from tenfuse.ops.linalg import Gufunc, Lapack
from tenfuse.ops.operation import Operation
from tenfuse.ops.rewriting import Rewriter
from tenfuse.runtime import externs


def split_solves(graph: Graph, max_kept_order: int) -> Graph:
    """Solves with a batch of matrices stay whole, and so do those up to `max_kept_order`."""

    def is_split(node: Node) -> bool:
        if not (isinstance(op := node.op, Gufunc) and op.function == "solve"):
            return False
        *batch, _, order = node.inputs[0].shape
        is_linked = all(externs.exists(step.externs[0]) for step in _steps(op))
        return not batch and estimate(order) > max_kept_order and is_linked

    chosen = set(filter(is_split, graph.walk()))
    return _Splitter(chosen).rewrite(graph) if chosen else graph


def _steps(op: Gufunc) -> tuple[Lapack, Lapack]:
    return Lapack(op.dtype, "getrf", is_numpys=True), Lapack(op.dtype, "getrs", "N", is_numpys=True)


class _Splitter(Rewriter):
    def __init__(self, chosen: set[Node]) -> None:
        super().__init__()
        self.chosen = chosen

    def operation(self, node: Node, op: Operation, inputs: list[Value]) -> Sequence[Value]:
        if not (node in self.chosen and isinstance(op, Gufunc)):
            return super().operation(node, op, inputs)
        (factor, substitute), (a, b) = _steps(op), map(self._transposed, inputs)
        lu, pivots, info = self.append(factor, [a])
        x, _ = self.append(substitute, [lu, pivots, b])
        (zero,) = self.append(Constant.of(0, info.dtype), [])
        return self._transposed(x), *self.append(Elementwise("not_equal"), [info, zero])

    def _transposed(self, matrix: Value) -> Value:
        return self.append(View(IndexMap.transpose(matrix.shape, (1, 0))), [matrix])[0]
