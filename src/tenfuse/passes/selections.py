"""Makes `x[mask]` one routine on a CPU, which lists no places.

%2 = nonzero(mask)
%3 = gather(x, %2)          =>      %3 = compress(mask, x)
"""

from collections.abc import Sequence

from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ir.indexing import IndexMap
from tenfuse.ir.sizes import Shape, product
from tenfuse.ops import Cast, Elementwise, Gather, Iota, View
from tenfuse.ops.movement import viewed
from tenfuse.ops.operation import Operation
from tenfuse.ops.rewriting import Rewriter
from tenfuse.ops.searching import Compress, Nonzero
from tenfuse.passes.dead_code import remove_dead_code
from tenfuse.passes.matching import as_size, operands_of, producer


def use_compression(graph: Graph) -> Graph:
    if not any(isinstance(node.op, Nonzero) for node in graph.walk()):
        return graph
    return remove_dead_code(_Selections().rewrite(graph))


class _Selections(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.regions: dict[Node, Graph] = {}  # Of each `Nonzero`. No scan may move into a loop.

    def operation(self, node: Node, op: Operation, inputs: list[Value]) -> Sequence[Value]:
        if isinstance(op, Nonzero):
            self.regions[node] = self.region
        if isinstance(op, Gather) and _suits(base := node.inputs[0]):
            places = _flat_index(node.inputs[1:], base.shape)
            if places and places.node and self.regions.get(places.node) is self.region:
                (mask,) = self.mapped(places.node.inputs)
                if mask.shape == (product(base.shape),):
                    flat = self.emit(View(IndexMap.reshape(base.shape, mask.shape)), inputs[0])
                    return [self.emit(Compress(*places.shape), mask, flat)]
        return super().operation(node, op, inputs)


def _suits(base: Value) -> bool:
    """An array that is only an expression so far is better computed at the picked places alone."""
    is_stored = not isinstance(producer(viewed(base)), Elementwise | Cast | Gather | Iota)
    return is_stored and base.dtype.kind in "iuf" and base.dtype.itemsize >= 4


def _flat_index(indices: Sequence[Value], shape: Shape) -> Value | None:
    """The index into the elements in C order that `indices` were unravelled from, if they were."""
    if len(shape) != len(indices):
        return None
    flat = indices[0]
    for index, extent in zip(indices[1:], shape[1:]):
        operands = operands_of(index, "remainder")
        if not operands or operands != operands_of(flat, "floor_divide"):
            return None
        if as_size(operands[1]) != extent:
            return None
        flat = operands[0]
    return flat
