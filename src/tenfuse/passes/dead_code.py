"""Removes what no result, write or effect needs: nodes, loop state and results of branches."""

from collections import defaultdict
from collections.abc import Sequence

from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ir.sizes import Symbol
from tenfuse.ops import Bind, Loop
from tenfuse.ops.control import passed_values
from tenfuse.ops.rewriting import Rewriter


def remove_dead_code(graph: Graph) -> Graph:
    return _Pruner(_live(graph)).rewrite(graph)


def _live(graph: Graph) -> set[Node | Value]:
    binders: defaultdict[Symbol, list[Node]] = defaultdict(list)
    sources: defaultdict[Value, list[Value]] = defaultdict(list)
    work: list[Node | Value] = [*graph.results, *graph.writes.values()]
    for node in graph.walk():
        if node.has_effect:
            work.append(node)
        if isinstance(node.op, Bind):
            binders[node.op.symbol].append(node)
        for source, target in passed_values(node):
            sources[target].append(source)
        if isinstance(node.op, Loop):
            for parameter, output in zip(node.regions[0].parameters, node.outputs):
                sources[parameter].append(output)

    live: set[Node | Value] = set()
    while work:
        if (item := work.pop()) in live:
            continue
        live.add(item)
        if isinstance(item, Value):
            work += sources.get(item, ())
            work += [item.node] if item.node else []
            continue
        is_loop = isinstance(item.op, Loop)
        work += [item.inputs[0], item.regions[0].results[0]] if is_loop else item.inputs
        if binders:
            work += [binder for symbol in item.symbols for binder in binders.get(symbol, ())]
    return live


class _Pruner(Rewriter):
    def __init__(self, live: set[Node | Value]) -> None:
        super().__init__()
        self.live = live

    def visit(self, node: Node) -> None:
        if node in self.live:
            super().visit(node)

    def loop(self, node: Node, op: Loop, slots: Sequence[int]) -> None:
        super().loop(node, op, [slot for slot in slots if node.outputs[slot] in self.live])

    def branch(self, node: Node, slots: Sequence[int]) -> None:
        super().branch(node, [slot for slot in slots if node.outputs[slot] in self.live])
