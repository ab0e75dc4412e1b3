"""Puts routines in the place of primitives, or host calls in the place of routines."""

from collections.abc import Callable, Sequence

from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ops import Routine
from tenfuse.ops.operation import Operation
from tenfuse.ops.rewriting import Rewriter


def use_routines(graph: Graph, choose: Callable[[Node], Routine | None]) -> Graph:
    """`choose` gives a routine with the operands and results of a node, if one would be faster."""
    return _replaced(graph, choose)


def call_routines_on_host(graph: Graph) -> Graph:
    def host_call(node: Node) -> Operation | None:
        types = (value.type for value in node.inputs)
        return node.op.as_host_call(*types) if isinstance(node.op, Routine) else None

    return _replaced(graph, host_call)


def _replaced(graph: Graph, choose: Callable[[Node], Operation | None]) -> Graph:
    chosen = {node: op for node in graph.walk() if (op := choose(node))}
    return _Replacer(chosen).rewrite(graph) if chosen else graph


class _Replacer(Rewriter):
    def __init__(self, chosen: dict[Node, Operation]) -> None:
        super().__init__()
        self.chosen = chosen

    def operation(self, node: Node, op: Operation, inputs: list[Value]) -> Sequence[Value]:
        return super().operation(node, self.chosen.get(node, op), inputs)
