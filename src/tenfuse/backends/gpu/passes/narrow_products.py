"""Rounds the operands of float32 products and attention to halves, for the tensor cores.

Sums are still made in float32, and so are norms, softmax and all other arithmetic. This pass works
on the graph:

    y = matmul(x, w)    =>    y = float32(matmul(float16(x), float16(w)))
"""

from collections.abc import Sequence

from tenfuse.ir.dtypes import FLOAT32, DType
from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ops import Attention, Cast, Contraction, View
from tenfuse.ops.operation import Operation
from tenfuse.passes.dead_code import remove_dead_code
from tenfuse.passes.matching import is_zero_padding
from tenfuse.passes.simplify import Simplifier


def narrow_products(graph: Graph, half: DType) -> Graph:
    return remove_dead_code(_Narrower(graph, half).rewrite(graph))


class _Narrower(Simplifier):
    def __init__(self, graph: Graph, half: DType) -> None:
        super().__init__(set(graph.writes))
        self._half = half

    def operation(self, node: Node, op: Operation, inputs: list[Value]) -> Sequence[Value]:
        if not isinstance(op, Attention | Contraction) or inputs[0].dtype != FLOAT32:
            return super().operation(node, op, inputs)
        if isinstance(op, Attention):
            rounded = (self.emit(Cast(FLOAT32), self._narrowed(value)) for value in inputs[:3])
            return [self.emit(op, *rounded, *inputs[3:])]
        return [self.emit(Cast(FLOAT32), self.emit(op, *map(self._narrowed, inputs)))]

    def _narrowed(self, value: Value) -> Value:
        """`value` as halves. Zero padding stays outside the cast, to become a mask on a load."""
        if node := value.node:
            padded = node.inputs[0] if isinstance(node.op, View) else value
            if padded.node and is_zero_padding(padded.node):
                assert isinstance(node.op, Operation)
                return self.emit(node.op, *map(self._narrowed, node.inputs))
        return self.emit(Cast(self._half), value)
