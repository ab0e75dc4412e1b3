"""Writes `PackBits` out as primitives that a GPU runs."""

from collections.abc import Sequence

from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ops.bits import PackBits
from tenfuse.ops.operation import Operation
from tenfuse.ops.rewriting import Rewriter


def expand_packbits(graph: Graph) -> Graph:
    has_any = any(isinstance(node.op, PackBits) for node in graph.walk())
    return _Expander().rewrite(graph) if has_any else graph


class _Expander(Rewriter):
    def operation(self, node: Node, op: Operation, inputs: list[Value]) -> Sequence[Value]:
        if isinstance(op, PackBits):
            return [op.expansion(self.emit, *inputs)]
        return super().operation(node, op, inputs)
