"""Which values need a derivative: those on a path from a chosen parameter to a result."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from tenfuse.ir.dtypes import BOOL
from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ops import Bitcast, StopGradient
from tenfuse.ops.control import passed_values
from tenfuse.ops.operation import is_inexact


def active_values(
    graph: Graph, parameters: Iterable[Value], results: Iterable[Value]
) -> set[Value]:
    later: defaultdict[Value, list[Value]] = defaultdict(list)
    earlier: defaultdict[Value, list[Value]] = defaultdict(list)
    for node in graph.walk():
        for source, target in _flows(node):
            later[source].append(target)
            earlier[target].append(source)
    return _reached(parameters, later) & _reached(filter(is_inexact, results), earlier)


def _flows(node: Node) -> Iterator[tuple[Value, Value]]:
    """Integers have no derivative. A float's bits are followed, to refuse if they come back."""
    if isinstance(node.op, StopGradient):
        return
    pairs = (
        passed_values(node) if node.regions else ((i, o) for i in node.inputs for o in node.outputs)
    )
    for source, target in pairs:
        is_alike = is_inexact(source) == is_inexact(target) and target.dtype != BOOL
        if is_alike or isinstance(node.op, Bitcast):
            yield source, target


def _reached(starts: Iterable[Value], edges: Mapping[Value, list[Value]]) -> set[Value]:
    found = set(starts)
    work = list(found)
    while work:
        fresh = {value for value in edges.get(work.pop(), ()) if value not in found}
        found |= fresh
        work += fresh
    return found
