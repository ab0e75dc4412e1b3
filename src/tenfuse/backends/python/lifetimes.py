"""Which nodes of a region nest into expressions, and when its values and their memory die."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ops import Accumulate, Branch, Constant, Iota, Scatter, Update, View
from tenfuse.ops.operation import Operation

_NODES_IN_A_LINE = 6


def is_store(node: Node) -> bool:
    return isinstance(node.op, Update | Scatter | Accumulate)


def is_literal(value: Value) -> bool:
    """Whether the value is printed in full wherever it is used."""
    op = value.node and value.node.op
    return isinstance(op, Constant) or (isinstance(op, Iota) and not op.shape) or is_filled(value)


def is_filled(value: Value) -> bool:
    """Whether the value repeats one literal, and so is a new array wherever it is used."""
    node = value.node
    if not (node and value.shape and isinstance(node.op, View)):
        return False
    return not node.inputs[0].shape and is_literal(node.inputs[0])


def start_of(value: Value) -> Value:
    """The array that a chain of stores began with."""
    while value.node and is_store(value.node):
        value = value.node.inputs[0]
    return value


class Owners:
    """Which arrays share memory. One element is read as a copy, and so shares none."""

    def __init__(self) -> None:
        self.copied: set[Value] = set()  # The views that are printed with `.copy()`.

    def __getitem__(self, value: Value) -> Value:
        while value.shape and value not in self.copied and (node := value.node):
            if not (isinstance(node.op, Operation) and node.op.aliases):
                break
            value = node.inputs[0]
        return value


class Lifetimes:
    """Times are positions in the region's nodes; its results are used after the last one."""

    def __init__(
        self, region: Graph, results: Iterable[Value], owners: Owners, nests_results: bool = True
    ) -> None:
        self.end = len(region.nodes)
        uses = [*(node.operands() for node in region.nodes), list(results)]
        self.nested = _nested(region, uses, nests_results)
        self.last_use: dict[Value, int] = {}
        for time in reversed(range(self.end + 1)):
            # A nested node runs when its user does.
            node = region.nodes[time] if time < self.end else None
            runs_at = self.last_use[node.outputs[0]] if node and node in self.nested else time
            for value in uses[time]:
                self.last_use[value] = max(runs_at, self.last_use.get(value, 0))
        self._copy_views_that_outlive_a_store(region, owners)
        self.last_use_of_memory: dict[Value, int] = {}
        self.dying: defaultdict[int, list[Value]] = defaultdict(list)
        for value, time in self.last_use.items():
            self.dying[time].append(value)
            memory = owners[value]
            self.last_use_of_memory[memory] = max(time, self.last_use_of_memory.get(memory, 0))

    def _copy_views_that_outlive_a_store(self, region: Graph, owners: Owners) -> None:
        """Copying such views is cheaper than copying the array that the store changes."""
        views: defaultdict[Value, list[Value]] = defaultdict(list)
        for time, node in enumerate(region.nodes):
            for base in _changed_by(node):
                if self.last_use.get(base, 0) <= time:
                    later = (v for v in views.pop(base, ()) if self.last_use.get(v, 0) > time)
                    owners.copied.update(later)
            for value in node.outputs:
                if owners[value] is not value:
                    views[owners[value]].append(value)


def _changed_by(node: Node) -> Sequence[Value]:
    if isinstance(node.op, Branch):
        return [start_of(value) for arm in node.regions for value in arm.results]
    if node.regions:
        return node.inputs[1:]
    return node.inputs[:1] if is_store(node) else ()


def _nested(region: Graph, uses: list[list[Value]], nests_results: bool) -> set[Node]:
    """The nodes with one use, which no store, effect or region separates from them."""
    counts = Counter(value for values in uses for value in values)
    nested: set[Node] = set()
    waiting: dict[Value, int] = {}  # Values that may yet nest, with their counts of nodes.
    for node in region.nodes:
        size = 1
        # A store names its base more than once, and its value must come first.
        for value in node.inputs[1:] if is_store(node) else node.inputs:
            fits = value in waiting and size + waiting[value] <= _NODES_IN_A_LINE
            if value.node and fits and (not value.name or is_store(node) or node.regions):
                size += waiting[value]
                nested.add(value.node)
        if is_store(node) or node.regions or node.op.has_effect:
            waiting.clear()
        elif [counts[x] for x in node.outputs] == [1] and not is_literal(node.outputs[0]):
            is_short_view = isinstance(node.op, View) and size < 3  # A subscript is easy to read.
            waiting[node.outputs[0]] = size - 1 if is_short_view else size
    if nests_results:
        nested.update(value.node for value in uses[-1] if value.node and value in waiting)
    return nested
