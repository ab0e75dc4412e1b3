"""What varies from item to item of a batch, and which nodes cannot compute all items at once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from tenfuse.cost_model.batching import MAX_SELECTED_ELEMENTS
from tenfuse.ir.estimates import estimated_count
from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ir.open_arrays import is_open
from tenfuse.ir.sizes import Symbol, symbols_in
from tenfuse.ops import (
    Bind,
    Branch,
    Check,
    Custom,
    Gather,
    HostCall,
    Length,
    Loop,
    Routine,
    Scatter,
    View,
)
from tenfuse.ops.control import passed_values
from tenfuse.ops.index_maps import stays_inside
from tenfuse.ops.movement import Indexed

Name: TypeAlias = Value | Symbol | Node


def has_visible_effects(graph: Graph) -> bool:
    """Whether it matters how often the graph runs, apart from the errors that it raises."""
    return any(map(_is_visible, graph.walk()))


def _is_visible(node: Node) -> bool:
    is_pure = isinstance(node.op, HostCall) and node.op.is_pure
    return node.op.has_effect and not (is_pure or isinstance(node.op, Check))


def within(node: Node) -> list[Node]:
    return [node, *(inner for region in node.regions for inner in region.walk())]


def symbols_read(node: Node) -> frozenset[Symbol]:
    """All the symbols that a node depends on, leaving aside its regions."""
    sizes = [extent for value in node.inputs for extent in value.shape]
    if symbol := node.op.defines:
        sizes += [limit for limit in (symbol.low, symbol.high) if limit is not None]
    return node.symbols | symbols_in(*sizes)


class Variation:
    """Holds the values and symbols that vary with `parameters`, and the nodes that each item needs.

    A loop or a branch is one of those only if it *diverges*: if items take different paths in it.
    """

    def __init__(self, graph: Graph, parameters: Iterable[Value]) -> None:
        later: defaultdict[Name, list[Name]] = defaultdict(list)
        for node in graph.walk():
            for source, target in _flows(node):
                later[source].append(target)
        work: list[Name] = [*parameters, *filter(_is_visible, graph.walk())]
        self._varying = set(work)
        while work:
            fresh = {name for name in later[work.pop()] if name not in self._varying}
            self._varying |= fresh
            work += fresh

    def __contains__(self, name: Name) -> bool:
        return name in self._varying

    def touches(self, node: Node) -> bool:
        """Whether any part of the node varies."""
        return any(each in self or any(x in self for x in each.outputs) for each in within(node))

    def is_ragged(self, value: Value) -> bool:
        return any(symbol in self for symbol in symbols_in(*value.shape))

    def is_irregular(self, node: Node) -> bool:
        """Whether items differ in sizes or in paths somewhere in the node, or have effects."""
        return any(self._is_irregular(each) for each in within(node) if each in self)

    def _is_irregular(self, node: Node) -> bool:
        if isinstance(node.op, Loop | Bind | Length) or _is_visible(node):
            return True
        if isinstance(node.op, Branch) and not all(map(_is_speculable, within(node))):
            return True
        return any(symbol in self for symbol in symbols_read(node))


def _flows(node: Node) -> Iterator[tuple[Name, Name]]:
    """Pairs of which the second varies if the first does."""
    controls, passed = [*node.inputs], [*passed_values(node)]
    if isinstance(node.op, Loop):
        controls = [node.inputs[0], node.regions[0].results[0]]
        yield from ((node, state) for state in node.regions[0].parameters)
    yield from ((value, node) for value in controls)
    yield from ((symbol, node) for symbol in symbols_read(node))
    yield from ((node, value) for value in node.outputs)
    if node.op.defines:
        yield node, node.op.defines
    yield from passed
    # An open array cannot be copied for each item, so it varies from its beginning.
    if node.outputs and not node.regions and is_open(node.outputs[0].shape):
        passed = [(name, node.outputs[0]) for name in node.inputs[:1]]
        yield node.outputs[0], node
    yield from ((new, old) for old, new in passed if is_open(old.shape))


def _is_speculable(node: Node) -> bool:
    """Whether the node is cheap, and harmless for an item that would not have reached it."""
    if isinstance(node.op, Loop | Bind | Gather | Scatter | HostCall | Routine):
        return False
    if isinstance(node.op, Custom):  # The user's pullback may make NaN of a zero seed.
        return False
    if isinstance(node.op, Indexed) and not stays_inside(node.op.index_map, node.inputs[0].shape):
        return False
    values = node.outputs if isinstance(node.op, View) else (*node.inputs, *node.outputs)
    return all(estimated_count(value.shape) <= MAX_SELECTED_ELEMENTS for value in values)
