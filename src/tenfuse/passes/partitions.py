"""Decides who carries out each `np.partition`.

NumPy leaves the order on either side of `kth` open, and only its own code gives the order that the
eager program sees. So the call goes to NumPy unless no reader can tell: each takes the element at
`kth`, or combines all of one side. A sort serves those, and `passes/sorting.py` then selects.
"""

from collections.abc import Sequence

from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ir.indexing import IndexMap, axes_of, index_of
from tenfuse.ir.sizes import symbols_in
from tenfuse.ops import ArgSort, Gather, Iota, Reduce, View
from tenfuse.ops.operation import Operation
from tenfuse.ops.rewriting import Rewriter
from tenfuse.ops.sorting import Partition
from tenfuse.passes.dead_code import remove_dead_code
from tenfuse.passes.sorting import readers_in


def settle_partitions(graph: Graph) -> Graph:
    if not any(isinstance(node.op, Partition) for node in graph.walk()):
        return graph
    graph = remove_dead_code(graph)
    return _Partitions(graph).rewrite(graph)


class _Partitions(Rewriter):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.readers = readers_in(graph)

    def operation(self, node: Node, op: Operation, inputs: list[Value]) -> Sequence[Value]:
        if not isinstance(op, Partition):
            return super().operation(node, op, inputs)
        (x,), rank = inputs, len(inputs[0].shape)
        readers = self.readers[node.outputs[0]]
        is_sortable = not op.gives_places and x.dtype.kind in "iuf"
        if not (is_sortable and all(each and self._ignores_order(each, op) for each in readers)):
            return self.append(op.as_host_call(x.type), inputs)
        order = [*(axis for axis in range(rank) if axis != op.axis), op.axis]
        rows = self.emit(View(IndexMap.transpose(x.shape, order)), x)
        outer = [self.emit(Iota(rows.shape, at)) for at in index_of(rows.shape)[:-1]]
        ordered = self.emit(Gather(), rows, *outer, self.emit(ArgSort(), rows))
        back = IndexMap.transpose(ordered.shape, [order.index(axis) for axis in range(rank)])
        return [self.emit(View(back), ordered)]

    def _ignores_order(self, reader: Node, op: Partition) -> bool:
        if not isinstance(reader.op, View):
            return False
        length, index = reader.inputs[0].shape[op.axis], list(reader.op.index_map.index)
        kth, at = op.kth + length if op.kth < 0 else op.kth, index.pop(op.axis)
        sides = [(0, kth), (0, kth + 1), (kth, length - kth), (kth + 1, length - kth - 1)]
        for k, axis in enumerate(axes_of(reader.outputs[0].shape)):
            if (at - axis.expr, axis.extent) in sides and axis not in symbols_in(*index):
                return all(_combines(each, k) for each in self.readers[reader.outputs[0]])
        return bool(at == kth)


def _combines(node: Node | None, axis: int) -> bool:
    return bool(node and isinstance(node.op, Reduce) and axis in node.op.axes)
