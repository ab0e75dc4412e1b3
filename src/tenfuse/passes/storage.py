"""Moves a graph's weights into the memory that its engine will read them from."""

from collections.abc import Sequence

import numpy as np

from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ops import Constant
from tenfuse.ops.operation import Operation
from tenfuse.ops.rewriting import Rewriter
from tenfuse.runtime.archive import SMALL_CONSTANT_BYTES
from tenfuse.runtime.container import ALIGNMENT
from tenfuse.runtime.system import allocate_pages


def weights_of(graph: Graph) -> list[Constant]:
    """The large constants, each once, in the order of the program."""
    constants = (node.op for node in graph.walk() if isinstance(node.op, Constant))
    return list(dict.fromkeys(op for op in constants if len(op.data) > SMALL_CONSTANT_BYTES))


def gather_weights(graph: Graph) -> Graph:
    """The same graph, with its weights aligned, one after another, on huge pages."""
    if not (weights := weights_of(graph)):
        return graph
    sizes = [len(op.data) + -len(op.data) % ALIGNMENT for op in weights]
    block, start, moved = allocate_pages(sum(sizes)), 0, {}
    for op, size in zip(weights, sizes):
        place = block[start : start + len(op.data)]
        place[:] = np.frombuffer(op.data, np.uint8)
        moved[op] = Constant(op.type, place.data.toreadonly())
        start += size
    return _Mover(moved).rewrite(graph)


class _Mover(Rewriter):
    def __init__(self, moved: dict[Constant, Constant]) -> None:
        super().__init__()
        self.moved = moved

    def operation(self, node: Node, op: Operation, inputs: list[Value]) -> Sequence[Value]:
        if isinstance(op, Constant):
            op = self.moved.get(op, op)
        return super().operation(node, op, inputs)
