"""Writes attention out as products and a softmax, for a machine with no kernel of its own."""

from collections.abc import Sequence

from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ops.attention import Attention
from tenfuse.ops.operation import Operation
from tenfuse.ops.rewriting import Rewriter


def expand_attention(graph: Graph) -> Graph:
    if not any(isinstance(node.op, Attention) for node in graph.walk()):
        return graph
    return _Expander().rewrite(graph)


class _Expander(Rewriter):
    def operation(self, node: Node, op: Operation, inputs: list[Value]) -> Sequence[Value]:
        if isinstance(op, Attention):
            return [op.expansion(self.emit, *inputs)]
        return super().operation(node, op, inputs)
