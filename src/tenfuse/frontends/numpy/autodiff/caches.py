"""Refuses a hit in a cache that an earlier call has filled, since what it holds has no derivative.

if not np.array_equal(x, self.key):
    self.key, self.value = x.copy(), f(x)
return self.value
"""

from __future__ import annotations

from collections.abc import Iterator

from tenfuse.errors import UnsupportedError
from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ops import Branch, Check, Constant, Elementwise
from tenfuse.transforms.autodiff.activity import active_values

_HIT = (
    "this branch takes a value that an earlier call has cached, and which has no derivative: "
    "clear the cache first, or differentiate the function behind it"
)


def refuse_hits(graph: Graph, count: int) -> None:
    """Makes each such arm raise. The first `count` results are the call's; the rest it stores."""
    if count == len(graph.results):
        return
    outer = set(graph.captures())
    active = active_values(graph, graph.parameters, graph.results[:count])
    for node in [node for node in graph.walk() if isinstance(node.op, Branch)]:
        for arm in node.regions:
            kept = {new: old for new, old in zip(node.outputs, arm.results) if old in outer}
            stale = {old for new, old in kept.items() if new in active}
            if not stale:
                continue
            keys = {
                old
                for new, old in kept.items()
                if len(stale | {old}) > 1 and active_values(graph, [new], graph.results[count:])
            }
            if keys and _compares(node.inputs[0], set(graph.parameters), keys):
                never = Node(Constant.of(False), (), node.source)
                arm.nodes += [
                    never,
                    Node(Check(UnsupportedError, _HIT), never.outputs, node.source),
                ]


def _compares(condition: Value, arguments: set[Value], keys: set[Value]) -> bool:
    """Whether the condition tests if something made of the arguments equals a key."""
    nodes = {value.node for value in _behind(condition) if value.node}
    return any(
        not (arguments.isdisjoint(_behind(one)) or keys.isdisjoint(_behind(other)))
        for node in nodes
        if node.op in (Elementwise("equal"), Elementwise("not_equal"))
        for one, other in (node.inputs, node.inputs[::-1])
    )


def _behind(value: Value) -> Iterator[Value]:
    """The value, and all that it is computed from."""
    seen, work = {value}, [value]
    for each in work:
        yield each
        if node := each.node:
            fresh = {*node.inputs, *(x for region in node.regions for x in region.results)} - seen
            seen |= fresh
            work += fresh
