"""Finds what a loop leaves intact in its arrays, which its reverse can read there with no tape.

    for i in range(1, n):
        x[i] = (b[i] - a[i, :i] @ x[:i]) / a[i, i]

No later store reaches `x[:i]` or `x[i]`, so both the slice and the quotient are in the final `x`.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from tenfuse.cost_model.tapes import MAX_COMPARED_STORES
from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ir.indexing import IndexMap
from tenfuse.ir.open_arrays import is_open
from tenfuse.ir.sizes import Size, Symbol, substitute
from tenfuse.ops import Accumulate, Bind, Branch, Loop, Scatter, Update, View
from tenfuse.ops.index_maps import are_disjoint

_Part: TypeAlias = tuple[Value, IndexMap]  # A value, and where it lies in an array.


class Home(NamedTuple):
    """A value is this view of `array`, which is defined outside the value's loop."""

    array: Value
    index_map: IndexMap


class _Change(NamedTuple):
    """How some nodes turn the version `first` of an array into a later one."""

    first: Value
    stores: list[IndexMap]
    intact: list[_Part]  # What they read or store, and the later version still holds.


def find_homes(graph: Graph) -> dict[Value, Home]:
    """For each value that has one, its place after the outermost loop that leaves it intact."""
    finder = _Finder(graph)
    finder.search(graph)
    return finder.homes


class _Finder:
    def __init__(self, graph: Graph) -> None:
        self.homes: dict[Value, Home] = {}
        self._changes: dict[Value, _Change] = {}  # By the version that a node gives.
        self._views: defaultdict[Value, list[_Part]] = defaultdict(list)
        for node in graph.walk():
            if isinstance(node.op, View):
                self._views[node.inputs[0]].append((node.outputs[0], node.op.index_map))

    def search(self, region: Graph) -> None:
        own = {*region.parameters, *(value for node in region.nodes for value in node.outputs)}
        bound = {node.op.symbol for node in region.nodes if isinstance(node.op, Bind)}
        for node in region.nodes:
            for inner in node.regions:
                self.search(inner)
            match node.op:
                case Update(index_map):
                    base, part = node.inputs
                    # Only then is the place known, and sure to be written, once the part exists.
                    is_kept = part in own and bound.isdisjoint(index_map.symbols)
                    intact = [(part, index_map)] if is_kept else []
                    self._changes[node.outputs[0]] = _Change(base, [index_map], intact)
                case Accumulate(index_map) | Scatter(index_map):
                    self._changes[node.outputs[0]] = _Change(node.inputs[0], [index_map], [])
                case Loop():
                    self._loop(node, node.op)
                case Branch():
                    self._branch(node)

    def _loop(self, node: Node, op: Loop) -> None:
        (body,), own = node.regions, set(node.regions[0].nodes)
        for slot, array in enumerate(node.outputs):
            trip = self._chain(own, body.results[1 + slot])
            if trip is None or trip.first is not body.parameters[slot] or is_open(array.shape):
                continue
            later = _elsewhere(trip.stores, [node], op.counter)
            first = _spared(self._views[trip.first], _elsewhere(trip.stores, body.nodes))
            intact = _spared([*first, *trip.intact], later)
            self.homes.update((value, Home(array, index_map)) for value, index_map in intact)
            self._changes[array] = _Change(node.inputs[1 + slot], trip.stores, intact)

    def _branch(self, node: Node) -> None:
        owns = [set(arm.nodes) for arm in node.regions]
        for slot, array in enumerate(node.outputs):
            one, other = (self._chain(own, r.results[slot]) for own, r in zip(owns, node.regions))
            if one and other and one.first is other.first:
                stores, intact = one.stores + other.stores, one.intact + other.intact
                self._changes[array] = _Change(one.first, stores, intact)

    def _chain(self, nodes: set[Node], last: Value) -> _Change | None:
        """What `nodes` do to make `last`, if they only store into a version from elsewhere."""
        stores: list[IndexMap] = []
        later: list[IndexMap] = []  # The same, with no symbol that a read in their node may have.
        intact: list[_Part] = []
        while (node := last.node) and node in nodes:
            if (change := self._changes.get(last)) is None or len(stores) > MAX_COMPARED_STORES:
                return None
            intact += _spared([*self._views[last], *change.intact], later)
            stores += change.stores
            later += _elsewhere(change.stores, [node])
            last = change.first
        return _Change(last, stores, intact)


def _spared(parts: Iterable[_Part], stores: Sequence[IndexMap]) -> list[_Part]:
    return [part for part in parts if all(are_disjoint(part[1], store) for store in stores)]


def _elsewhere(
    stores: list[IndexMap], nodes: list[Node], after: Symbol | None = None
) -> list[IndexMap]:
    """The stores as any other run of the regions of `nodes` makes them, with symbols of its own.

    The counter `after` is greater in that run than in this one.
    """
    renamed: dict[Symbol, Size] = {}
    for node in Graph(nodes=[node for node in nodes if node.regions]).walk():
        if symbol := node.op.defines:
            limits = symbol.expr + 1 if symbol == after else symbol.low, symbol.high
            low, high = (n if n is None else substitute(n, renamed) for n in limits)
            renamed[symbol] = Symbol(f"{symbol.name}'", low, high).expr
    return [store.substitute(renamed) for store in stores] if renamed else stores
