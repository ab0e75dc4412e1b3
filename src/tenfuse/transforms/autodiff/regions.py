"""Links a loop or a branch to its reverse: the first saves values, and the second loads them.

The reverse of a region arrives as a *draft*, which uses the forward region's values as if they were
in scope. Linking replaces each by a load from a tape, or by its recomputation.
"""

from collections.abc import Callable, Sequence

from tenfuse.errors import UnsupportedError
from tenfuse.ir.graph import ArrayType, Graph, Node, Value
from tenfuse.ir.indexing import IndexMap
from tenfuse.ir.sizes import Size, maximum, seems_far_outside, symbols_in
from tenfuse.ops import Branch, Empty, Iota, Loop, Update, View
from tenfuse.transforms.autodiff.builder import DerivativeBuilder, is_repeatable
from tenfuse.transforms.autodiff.tape import SavePlan, bytes_of, part_of
from tenfuse.transforms.autodiff.trips import (
    add_count,
    add_state,
    count_afterwards,
    count_beforehand,
    may_stop,
    most_trips,
)

# The bound on the tapes of a loop whose length is unknown. Pages that stay unused cost nothing.
_TAPE_BYTES = 2**32


class RegionLinker:
    """`before` and `after` emit around the forward `node`, and `builder` into the reverse sweep."""

    def __init__(
        self, builder: DerivativeBuilder, node: Node, outer_cost: Callable[[Value], int]
    ) -> None:
        self.builder, self.node, self.outer_cost = builder, node, outer_cost
        self.before = builder.fork(Graph(), node.source)
        self.after = builder.fork(Graph(), node.source)

    def branch(self, drafts: Sequence[Graph]) -> Sequence[Value]:
        arms = [self._arm(*pair) for pair in zip(self.node.regions, drafts)]
        self.node.op = Branch(tuple(value.type for value in self.node.outputs))
        op = Branch(tuple(value.type for value in arms[0].results))
        return self.builder.append(op, self.node.inputs, arms)

    def _arm(self, arm: Graph, draft: Graph) -> Graph:
        node, plan = self.node, SavePlan(arm, draft.captures(), self.outer_cost)
        exported = {}
        for value in plan.saved:
            saved_type = plan.bounding_type(value)
            for region in node.regions:
                builder = self.builder.fork(region, node.source)
                result = (
                    builder.emit(Empty(saved_type))
                    if saved_type.shape
                    else builder.full(saved_type)
                )
                if region is arm:
                    fits = saved_type == value.type
                    result = value if fits else builder.emit(Update(part_of(value)), result, value)
                region.results.append(result)
            exported[value] = Value(saved_type, node, value.name)
        node.outputs += tuple(exported.values())
        copier = self.builder.fork(Graph(), self.builder.source)
        plan.replay(copier, lambda value: _load(copier, exported[value], value))
        copier.region.results = copier.inline(draft)
        return copier.region

    def loop(self, op: Loop, draft: Graph, adjoints: Sequence[Value]) -> Sequence[Value]:
        node, (body,), most = self.node, self.node.regions, max(most_trips(op), 1)
        plan = SavePlan(body, draft.captures(), lambda value: self.outer_cost(value) // most)
        undone = _save_only_overwritten_parts(plan)
        _refuse_whole_tapes(node, plan.saved)
        saved_types = {value: plan.bounding_type(value, op.counter) for value in plan.saved}
        length, trips = self._trips(op, sum(map(bytes_of, saved_types.values())))
        sizing = symbols_in(*(n for each in body.walk() for v in each.outputs for n in v.shape))
        tapes = self._write_tapes(op, saved_types, length)
        if length != trips:  # An outer loop that saves these tapes need copy only the written part.
            for value, tape in tapes.items():
                used = View(IndexMap.identity((trips, *tape.shape[1:])))
                tapes[value] = self.after.emit(used, tape)

        def step(counter: Size, *state: Value) -> list[Value]:
            copier = self.builder.fork(self.builder.region, self.builder.source)
            forward = trips - 1 - counter
            if op.counter in sizing and seems_far_outside(forward, 0, None):
                forward = copier.as_size(copier.emit(Iota((), forward)), 0, trips - 1)
            copier.sizes[op.counter] = forward
            copier.values.update(zip(draft.parameters, state))
            for parameter, planned in zip(state, draft.parameters):
                parameter.name = planned.name

            def load(value: Value) -> Value:
                return _load(copier, tapes[value], value, op.counter.expr)

            for (slot, stores), array in zip(undone.items(), state[len(adjoints) :]):
                for store, old in stores:
                    copier.values[store.outputs[0]] = array
                    assert isinstance(store.op, Update)
                    array = copier.emit(store.op.substitute(copier.sizes), array, load(old))
                copier.values[body.parameters[slot]] = array
            plan.replay(copier, load)
            return [*copier.inline(draft), *copier.mapped([body.parameters[k] for k in undone])]

        initial = [*adjoints, *(node.outputs[slot] for slot in undone)]
        return self.builder.repeat(trips, initial, step)[: len(adjoints)]

    def _trips(self, op: Loop, bytes_a_trip: int) -> tuple[Size, Size]:
        """How long the tapes must be, and how many trips the loop turns out to make."""
        stops = may_stop(self.node)
        bound = _TAPE_BYTES // max(bytes_a_trip, 1)
        if bytes_a_trip and most_trips(op) > bound and (stops or not isinstance(op.trips, int)):
            if stops and not is_repeatable(self.node):
                return bound, count_afterwards(self.before, self.after, self.node, bound)
            trips = count_beforehand(self.before, self.node, bound)
            return trips, trips
        length = most_trips(op) if op.trips is None else maximum(op.trips, 0)
        if not stops:
            return length, length
        return length, self.after.as_size(add_count(self.before, self.node), 0, length)

    def _write_tapes(
        self, op: Loop, saved_types: dict[Value, ArrayType], length: Size
    ) -> dict[Value, Value]:
        """Stores each value as soon as it exists, and so before it is changed in place."""
        (body,), tapes = self.node.regions, {}
        writer = self.builder.fork(Graph(), self.node.source)

        def write(values: Sequence[Value]) -> None:
            for value in filter(saved_types.__contains__, values):
                type_ = ArrayType(value.dtype, (length, *saved_types[value].shape))
                tape = Value(type_, name=f"{value.name}_tape" if value.name else "tape")
                written = writer.emit(Update(part_of(value, op.counter.expr)), tape, value)
                tapes[value] = add_state(self.node, self.before.emit(Empty(type_)), tape, written)

        write(list(body.parameters))
        for node in body.nodes:
            writer.region.nodes.append(node)
            writer.source = node.source
            write(node.outputs)
        body.nodes = writer.region.nodes
        return tapes


def _refuse_whole_tapes(loop: Node, saved: Sequence[Value]) -> None:
    """Refuses a loop whose every trip would copy a huge inner tape, however little it holds."""
    tapes = (v for v in saved if v.node and v.node.regions and not symbols_in(*v.shape))
    if sum(bytes_of(tape.type) for tape in tapes) > _TAPE_BYTES // 2 and not is_repeatable(loop):
        raise UnsupportedError(
            f"{loop.source}: deep inside this loop is one with no limit on its trips, which calls "
            "a function that may not give the same results again. Give that one a fixed limit, as "
            "in `for _ in range(limit): ... break`"
        )


def _load(copier: DerivativeBuilder, saved: Value, value: Value, *leading: Size) -> Value:
    return copier.emit(View(part_of(value, *leading).substitute(copier.sizes)), saved)


def _save_only_overwritten_parts(plan: SavePlan) -> dict[int, list[tuple[Node, Value]]]:
    """Finds state that is read whole but changed in small parts, so that the reverse can undo that.

    For each such slot it gives the stores, last first, each with the part that it overwrites.
    """
    body, undone = plan.region, {}
    own = set(body.nodes)
    for slot, (parameter, array) in enumerate(zip(body.parameters, body.results[1:])):
        stores: list[Node] = []
        while (node := array.node) and node in own and isinstance(node.op, Update):
            stores.append(node)
            array = node.inputs[0]
        versions = {parameter, *(store.outputs[0] for store in stores)}
        is_small = 2 * sum(bytes_of(s.inputs[1].type) for s in stores) < bytes_of(array.type)
        is_placed = all(plan.symbols.isdisjoint(store.symbols) for store in stores)
        if array is parameter and is_small and is_placed and not versions.isdisjoint(plan.saved):
            undone[slot] = [(store, _read_before(body, store)) for store in stores]
            plan.saved = [value for value in plan.saved if value not in versions]
            plan.saved += [old for _, old in undone[slot]]
            plan.repeated.difference_update(stores)
    return undone


def _read_before(body: Graph, store: Node) -> Value:
    assert isinstance(store.op, Update)
    read = Node(View(store.op.index_map), store.inputs[:1], store.source)
    body.nodes.insert(body.nodes.index(store), read)
    return read.outputs[0]
