"""Makes the new contents of a state array in its own memory, where they are built on the old.

A concatenation that starts with the old contents becomes an update past their end, and its readers
get a view. So do updates of the old contents.

    old = view(cache, i < n)
    new = concatenate(old, x)           =>      cache' = update(cache, x, n + i)
    cache' = update(cache, new, i)              new = view(cache', i < n + m)
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ir.indexing import IndexMap, index_of
from tenfuse.ir.sizes import Shape, Size, Symbol, provably_le, substitute
from tenfuse.ops import Scatter, Update, View
from tenfuse.ops.rewriting import Rewriter
from tenfuse.schedule.lower.origins import Origins


class _Rebased(NamedTuple):
    """A value that is to lie at `place` in `parameter`. If it is not `new`, it is there already."""

    parameter: Value
    place: IndexMap
    is_new: bool


def build_in_place(
    graph: Graph, stores: Container[Node], capacities: Mapping[Symbol, Size]
) -> Graph:
    """Each of the `stores` updates a corner of a parameter, and leaves the rest of it unused."""
    return _Rebaser(graph, stores, capacities).rewrite(graph)


class _Rebaser(Rewriter):
    def __init__(
        self, graph: Graph, stores: Container[Node], capacities: Mapping[Symbol, Size]
    ) -> None:
        super().__init__()
        uses = Counter(value for node in graph.walk() for value in node.inputs)
        uses.update(x for node in graph.walk() for region in node.regions for x in region.results)
        uses.update([*graph.results, *graph.writes.values()])
        self._plans: dict[Value, _Rebased] = {}
        self._stored: dict[Node, Value] = {}  # What each store keeps, if that is made in place.
        self._versions: dict[Value, Value] = {}  # The whole parameter, with each value in it.
        for store in filter(stores.__contains__, graph.walk()):
            assert isinstance(store.op, Update)
            parameter, (value, seen) = store.inputs[0], _behind_views(store.inputs[1])
            if value is parameter and seen.index == store.op.index_map.index:
                self._stored[store] = parameter
            elif place := _place_of(value, seen, store.op.index_map):
                room = [substitute(n, capacities) for n in parameter.shape]
                if place.is_identity(parameter.shape) and parameter in Origins().versions(value):
                    self._stored[store] = value
                elif _fits(place, room):
                    self._adopt(store, value, _plans(value, parameter, place, uses))

    def _adopt(self, store: Node, value: Value, plans: Mapping[Value, _Rebased]) -> None:
        if plans and all(self._plans.get(each, plan) == plan for each, plan in plans.items()):
            self._plans |= plans
            self._stored[store] = value

    def visit(self, node: Node) -> None:
        if (value := self._stored.get(node)) is not None:
            self.values[node.outputs[0]] = self._versions.get(value) or self.mapped([value])[0]
        elif node.outputs and (plan := self._plans.get(node.outputs[0])):
            version, (value,) = plan.parameter, node.outputs
            if plan.is_new:
                assert isinstance(node.op, Update | Scatter)
                op = replace(node.op, index_map=plan.place.then(node.op.index_map))
                version = self._versions.get(node.inputs[0], version)
                version = self.emit(op, version, *self.mapped(node.inputs[1:]))
            self._versions[value] = version
            self.values[value] = self.emit(View(plan.place), version)
        else:
            super().visit(node)


def _behind_views(value: Value) -> tuple[Value, IndexMap]:
    index_map = IndexMap.identity(value.shape)
    while (node := value.node) and isinstance(op := node.op, View):
        value, index_map = node.inputs[0], op.index_map.then(index_map)
    return value, index_map


def _place_of(value: Value, seen: IndexMap, corner: IndexMap) -> IndexMap | None:
    """Where `value` would lie, if `seen` is a corner of it with its axes in any order."""
    own, theirs, runs = index_of(value.shape), index_of(seen.shape), seen.runs
    if runs is None or len(own) != len(theirs) or any(run.start != 0 for run in runs):
        return None
    index: list[Size] = [0] * len(theirs)
    for position, extent, run in zip(own, value.shape, runs):
        if run.axis is not None:
            if run.step != 1 or index[run.axis] != 0:
                return None
            index[run.axis] = position
        elif extent != 1:
            return None
    if sum(position != 0 for position in index) != sum(position != 0 for position in theirs):
        return None
    return IndexMap(value.shape, corner.at(tuple(index)))


def _fits(place: IndexMap, room: Sequence[Size]) -> bool:
    ends = place.at(tuple(n - 1 for n in place.shape))
    return all(provably_le(end + 1, n) for end, n in zip(ends, room))


def _plans(
    value: Value, parameter: Value, place: IndexMap, uses: Counter[Value]
) -> dict[Value, _Rebased]:
    """A plan for `value` and its earlier versions, if they start from the parameter's contents."""
    chain: list[Node] = []
    while (node := value.node) and isinstance(node.op, Update | Scatter):
        chain.insert(0, node)
        value = node.inputs[0]
    plans = {node.outputs[0]: _Rebased(parameter, place, True) for node in chain}
    if _lies_at(value, parameter, place):
        return plans
    for count, node in enumerate(chain, start=1):
        if _is_concatenation(chain[:count]):
            first = chain[0]
            assert isinstance(first.op, Update)
            if _lies_at(first.inputs[1], parameter, place.then(first.op.index_map)):
                return plans | {first.outputs[0]: _Rebased(parameter, place, False)}
        if uses[node.outputs[0]] > 1:  # Something reads the parts that are not yet filled.
            break
    return {}


def _lies_at(value: Value, parameter: Value, place: IndexMap) -> bool:
    base, seen = _behind_views(value)
    return base is parameter and seen == place


def _is_concatenation(chain: Sequence[Node]) -> bool:
    """Whether the updates fill their base, end to end."""
    shape = chain[0].outputs[0].shape
    for axis in range(len(shape)):
        start: Size = 0
        for node in chain:
            if not isinstance(node.op, Update):
                return False
            part = node.op.index_map.shape
            if len(part) != len(shape) or node.op.index_map != _span(
                shape, axis, start, part[axis]
            ):
                break
            start += part[axis]
        else:
            if start == shape[axis]:
                return True
    return False


def _span(shape: Shape, axis: int, start: Size, length: Size) -> IndexMap:
    part = (*shape[:axis], length, *shape[axis + 1 :])
    index = list(index_of(part))
    index[axis] += start
    return IndexMap(part, tuple(index))
