"""Checks that each statement of a loop can run for all trips before the next one starts.

A piece of state has *versions* within a trip: the body's parameter, and the result of each store.
Stores that only add commute, so they become `Accumulate`s wherever trips would otherwise collide.
"""

from collections.abc import Sequence
from functools import partial
from itertools import combinations
from operator import is_
from typing import NamedTuple

from tenfuse.ir.extremes import extreme
from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ir.indexing import IndexMap, axes_of
from tenfuse.ir.sizes import Size, Symbol, provably_le, substitute, symbols_in
from tenfuse.ops import Accumulate, Bind, Scatter, Update, View
from tenfuse.ops.index_maps import is_injective
from tenfuse.ops.operation import Operation
from tenfuse.passes.dead_code import remove_dead_code
from tenfuse.passes.matching import operands_of
from tenfuse.transforms.autodiff.lifting.builder import LiftBuilder, Unliftable
from tenfuse.transforms.autodiff.lifting.sums import Summand, summands

WRITES = Update | Accumulate | Scatter


def versions_of(body: Graph, slot: int) -> list[Value]:
    """The values by which stores and sums lead from a parameter to its result, or else none."""
    parameter = body.parameters[slot]
    earlier: dict[Value, Value | None] = {parameter: None}
    for node in (node for node in body.nodes if node.outputs):
        value = node.outputs[0]
        bases = operands_of(value, "add") or operands_of(value, "subtract")[:1]
        for base in node.inputs[:1] if isinstance(node.op, WRITES) else bases:
            if base in earlier and base.type == value.type:
                earlier[value] = base
    found = [body.results[slot]] if body.results[slot] in earlier else []
    while found and (previous := earlier[found[-1]]):
        found.append(previous)
    return found[::-1]


def with_independent_trips(body: Graph, counter: Symbol) -> Graph:
    """`body`, which maps state to state, or else a copy that sums in another order."""
    slots = range(len(body.parameters))
    colliding = [slot for slot in slots if _collides(body, slot, counter)]
    if not colliding:
        return body
    versions = {v for slot in colliding for v in versions_of(body, slot)}
    body = remove_dead_code(_Accumulator(versions).rewrite(body))
    if any(_collides(body, slot, counter) for slot in slots):
        raise Unliftable
    return body


class _Access(NamedTuple):
    op: View | Update | Accumulate | Scatter

    @property
    def adds(self) -> bool:
        return isinstance(self.op, Accumulate | Scatter)


def _collides(body: Graph, slot: int, counter: Symbol) -> bool:
    versions = versions_of(body, slot) or [body.parameters[slot]]
    if any(value in versions for k, value in enumerate(body.results) if k != slot):
        return True
    accesses: list[_Access] = []  # In the order in which the lifted nodes make them.
    for version, following in zip(versions, [*versions[1:], None]):
        store = following and following.node
        for node in body.nodes:
            if version in (node.inputs[1:] if node is store else node.inputs):
                if not isinstance(node.op, View) or versions[-1] is not body.results[slot]:
                    return True
                accesses.append(_Access(node.op))
        if store:
            if not isinstance(store.op, WRITES) or getattr(store.op, "combine", "add") != "add":
                return True
            accesses.append(_Access(store.op))
    trips = _Trips(body, counter)
    for first, second in combinations(accesses, 2):
        reads_only = isinstance(first.op, View) and isinstance(second.op, View)
        commute = reads_only or (first.adds and second.adds)
        if not (commute or trips.are_apart(second.op.index_map, first.op.index_map)):
            return True
    updates = (each.op.index_map for each in accesses if isinstance(each.op, Update))
    return not all(trips.are_distinct(index_map, versions[0]) for index_map in updates)


class _Trips:
    def __init__(self, body: Graph, counter: Symbol) -> None:
        self.counter = counter
        self.bound = {node.op.symbol for node in body.nodes if isinstance(node.op, Bind)}
        self.later = Symbol(f"{counter.name}'", counter.expr + 1, counter.high)

    def are_apart(self, now: IndexMap, later: IndexMap) -> bool:
        """Whether `now` shares no element with `later` in any later trip."""
        for ours, theirs in zip(self._spans(now, self.counter), self._spans(later, self.later)):
            for high, low in ((ours[1], theirs[0]), (theirs[1], ours[0])):
                if high is not None and low is not None and provably_le(high + 1, low):
                    return True
        return False

    def are_distinct(self, index_map: IndexMap, base: Value) -> bool:
        """Whether no two trips reach one element through `index_map`."""
        if self.are_apart(index_map, index_map):
            return True
        shape, high = index_map.shape, self.counter.high
        if high is None or self.counter in symbols_in(*shape) or self.bound & index_map.symbols:
            return False
        trip, *axes = axes_of((high + 1, *shape))
        values: dict[Symbol, Size] = {a: b.expr for a, b in zip(axes_of(shape), axes)}
        index = (substitute(at, {**values, self.counter: trip.expr}) for at in index_map.index)
        return is_injective(IndexMap((high + 1, *shape), tuple(index)), base.shape)

    def _spans(self, index_map: IndexMap, trip: Symbol) -> list[list[Size | None]]:
        """The least and greatest position along each axis of the base."""
        known = {*index_map.symbols, self.counter} - self.bound
        spans = [[extreme(at, known, end) for end in (False, True)] for at in index_map.index]
        values = {self.counter: trip.expr}
        return [[n if n is None else substitute(n, values) for n in span] for span in spans]


class _Accumulator(LiftBuilder):
    def __init__(self, versions: set[Value]) -> None:
        super().__init__()
        self.versions = versions

    def operation(self, node: Node, op: Operation, inputs: list[Value]) -> Sequence[Value]:
        value = node.outputs[0]
        if value not in self.versions or isinstance(op, Accumulate | Scatter):
            return self.append(op, inputs)
        if isinstance(op, Update):
            base, index_map = node.inputs[0], op.index_map
            terms = summands(node.inputs[1], lambda part: _is_part(part, base, index_map))
        else:
            base = next(each for each in node.inputs if each in self.versions)
            index_map, terms = (
                IndexMap.identity(value.shape),
                summands(value, partial(is_, base), 1),
            )
        if not terms:
            return self.append(op, inputs)
        (total,) = self.mapped([base])
        part = self.spread(self._sum(terms), value.type._replace(shape=index_map.shape))
        return [self.emit(Accumulate(index_map), total, part)]

    def _sum(self, terms: list[Summand]) -> Value:
        first, *others = self.mapped([term.value for term in terms])
        total = first if terms[0].function == "add" else self.apply("negative", first)
        for term, value in zip(terms[1:], others):
            total = self.apply(term.function, total, value)
        return total


def _is_part(part: Value, base: Value, index_map: IndexMap) -> bool:
    """Whether `part` is what `base` holds at `index_map`."""
    if part.node and part.node.op == View(index_map) and part.node.inputs[0] is base:
        return True
    return bool(base.node and base.node.op == Update(index_map) and base.node.inputs[1] is part)
