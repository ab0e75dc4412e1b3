"""Expands the searching routines into primitives that a GPU runs, by their decompositions."""

from collections.abc import Sequence

from tenfuse.decompositions import core_decompositions
from tenfuse.decompositions.searches import bisected, places_by_endings, places_by_rank
from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ir.sizes import Size, Symbol
from tenfuse.ops.operation import Operation
from tenfuse.ops.rewriting import Rewriter
from tenfuse.ops.searching import Nonzero, RepeatedPlaces, SearchSorted
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.trace import Trace


def expand_searches(graph: Graph) -> Graph:
    if not any(
        isinstance(node.op, Nonzero | RepeatedPlaces | SearchSorted) for node in graph.walk()
    ):
        return graph
    return _Expander().rewrite(graph)


class _Trace(Trace):
    def symbol(self, low: Size | None = None, high: Size | None = None) -> Symbol:
        """The capture's own names are taken."""
        self.symbols.append(Symbol(f"search{len(self.symbols)}", low, high))
        return self.symbols[-1]


class _Expander(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.trace = _Trace(core_decompositions(), lambda: self.source)

    def operation(self, node: Node, op: Operation, inputs: list[Value]) -> Sequence[Value]:
        if not isinstance(op, Nonzero | RepeatedPlaces | SearchSorted):
            return super().operation(node, op, inputs)
        with self.trace.active(), self.trace.inside(self.region):
            arrays = [FakeArray.holding(value) for value in inputs]
            if isinstance(op, Nonzero):
                return [places_by_rank(arrays[0], op.count).value]
            if isinstance(op, RepeatedPlaces):
                return [places_by_endings(arrays[0], op.count).value]
            return [bisected(arrays[0], arrays[1], op.side).value]
