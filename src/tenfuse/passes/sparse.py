"""Writes sparse products out as gathers and scatters, for a device with no fast scalar loops."""

from collections.abc import Sequence

from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ops import SparseProduct
from tenfuse.ops.operation import Operation
from tenfuse.ops.rewriting import Rewriter


def expand_sparse_products(graph: Graph) -> Graph:
    has_any = any(isinstance(node.op, SparseProduct) for node in graph.walk())
    return _Expander().rewrite(graph) if has_any else graph


class _Expander(Rewriter):
    def operation(self, node: Node, op: Operation, inputs: list[Value]) -> Sequence[Value]:
        if isinstance(op, SparseProduct):
            return [op.expansion(self.emit, *inputs)]
        return super().operation(node, op, inputs)
