"""In loops, reads parts of an array before it is overwritten, so that it needs no copy.

Composing views, and recomputing values in a reverse sweep, leave such reads after the store.

    b = update(a, 0.0, [i])                 t = view(a, [i])
    y = view(a, [i, j])             =>      b = update(a, 0.0, [i])
                                            y = view(t, [j])
"""

from collections import defaultdict
from collections.abc import Iterator

from tenfuse.ir.estimates import estimated_count
from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ir.indexing import IndexMap
from tenfuse.ir.open_arrays import is_open
from tenfuse.ops import Loop, View
from tenfuse.ops.hulls import hull
from tenfuse.ops.rewriting import Rewriter
from tenfuse.ops.stores import overwritten_by

_Read = tuple[Node, IndexMap, IndexMap]  # A view, its hull, and the view within that.


def read_before_stores(graph: Graph) -> Graph:
    early: defaultdict[Node, list[_Read]] = defaultdict(list)
    for region in _repeated_regions(graph, False):
        for store, reads in _late_reads(region):
            early[store] += reads
    return _Reorderer(early).rewrite(graph) if early else graph


def _repeated_regions(graph: Graph, repeats: bool) -> Iterator[Graph]:
    if repeats:
        yield graph
    for node in graph.nodes:
        for region in node.regions:
            yield from _repeated_regions(region, repeats or isinstance(node.op, Loop))


def _late_reads(region: Graph) -> Iterator[tuple[Node, list[_Read]]]:
    """Each store after which only a few views need its base, with those views."""
    users: defaultdict[Value, list[tuple[int, Node]]] = defaultdict(list)
    for position, node in enumerate(region.nodes):
        for user in Graph(nodes=[node]).walk():
            for value in user.inputs:
                users[value].append((position, user))
    for position, store in enumerate(region.nodes):
        for base in dict.fromkeys(overwritten_by(store)):
            late = [
                (at, user)
                for at, user in users[base]
                if at > position or (at == position and isinstance(store.op, Loop))
                if user is not store
            ]
            if not late or base in region.results or is_open(base.shape):
                continue
            if reads := _hulls(region.nodes[position:], [(at - position, n) for at, n in late]):
                size = sum(estimated_count(part.shape) for part in {part for _, part, _ in reads})
                if 2 * size <= estimated_count(base.shape):
                    yield store, reads


def _hulls(nodes: list[Node], users: list[tuple[int, Node]]) -> list[_Read]:
    """How to make the reads ahead of `nodes`, in which they lie. Nothing, unless all are views."""
    reads = []
    for position, user in users:
        if not isinstance(user.op, View):
            return []
        passed = list(Graph(nodes=nodes[: position + 1]).walk())
        unknown = {node.op.defines for node in passed if node.op.defines}
        is_sure = user is nodes[position] and not any(node.op.has_effect for node in passed)
        reads.append((user, *hull(user.op.index_map, user.inputs[0].shape, unknown, is_sure)))
    return reads


class _Reorderer(Rewriter):
    def __init__(self, early: dict[Node, list[_Read]]) -> None:
        super().__init__()
        self.early = early
        self.taken: dict[Node, tuple[Value, IndexMap]] = {}

    def visit(self, node: Node) -> None:
        parts: dict[tuple[Value, IndexMap], Value] = {}
        for view, part, within in self.early.get(node, ()):
            (base,) = self.mapped(view.inputs)
            if view not in self.taken:
                if (base, part) not in parts:
                    parts[base, part] = self.emit(View(part.substitute(self.sizes)), base)
                self.taken[view] = parts[base, part], within
        if node not in self.taken:
            return super().visit(node)
        value, within = self.taken[node]
        within = within.substitute(self.sizes)
        is_same = within.is_identity(value.shape)
        self.replace(node.outputs, [value if is_same else self.emit(View(within), value)])
