"""Connects a loop or branch to its reverse: makes it save its `Record`, and reads that back.

The reverse of a region arrives as a sketch, which uses the values inside the region freely.
"""

from collections.abc import Callable, Sequence

from tenfuse.errors import UnsupportedError
from tenfuse.ir.graph import ArrayType, Graph, Node, Value
from tenfuse.ir.indexing import IndexMap
from tenfuse.ir.sizes import Size, maximum, seems_far_outside, symbols_in
from tenfuse.ops import Branch, Empty, Iota, Loop, Update, View
from tenfuse.transforms.autodiff.builder import DerivativeBuilder, is_repeatable
from tenfuse.transforms.autodiff.tape import Record, bytes_of, part_of
from tenfuse.transforms.autodiff.trips import (
    add_count,
    add_state,
    count_afterwards,
    count_beforehand,
    may_stop,
    most_trips,
)

# The most for the tapes of a loop whose length is unknown. Only what they use is ever touched.
_TAPE_BYTES = 2**32


class Connector:
    """`before` and `after` build around the forward `node`; `builder`, in the reverse sweep."""

    def __init__(
        self, builder: DerivativeBuilder, node: Node, price: Callable[[Value], int]
    ) -> None:
        self.builder, self.node, self.price = builder, node, price
        self.before = builder.fork(Graph(), node.source)
        self.after = builder.fork(Graph(), node.source)

    def branch(self, sketches: Sequence[Graph]) -> Sequence[Value]:
        arms = [self._arm(*pair) for pair in zip(self.node.regions, sketches)]
        self.node.op = Branch(tuple(value.type for value in self.node.outputs))
        op = Branch(tuple(value.type for value in arms[0].results))
        return self.builder.append(op, self.node.inputs, arms)

    def _arm(self, arm: Graph, sketch: Graph) -> Graph:
        node, record = self.node, Record(arm, sketch.captures(), self.price)
        exported = {}
        for value in record.saved:
            room = record.room_for(value)
            for region in node.regions:
                builder = self.builder.fork(region, node.source)
                result = builder.emit(Empty(room)) if room.shape else builder.full(room)
                if region is arm:
                    fits = room == value.type
                    result = value if fits else builder.emit(Update(part_of(value)), result, value)
                region.results.append(result)
            exported[value] = Value(room, node, value.name)
        node.outputs += tuple(exported.values())
        copier = self.builder.fork(Graph(), self.builder.source)
        record.replay(copier, lambda value: _load(copier, exported[value], value))
        copier.region.results = copier.inline(sketch)
        return copier.region

    def loop(self, op: Loop, sketch: Graph, adjoints: Sequence[Value]) -> Sequence[Value]:
        node, (body,), most = self.node, self.node.regions, max(most_trips(op), 1)
        record = Record(body, sketch.captures(), lambda value: self.price(value) // most)
        undone = _save_only_overwritten_parts(record)
        _refuse_whole_tapes(node, record.saved)
        rooms = {value: record.room_for(value, op.counter) for value in record.saved}
        length, trips = self._trips(op, sum(map(bytes_of, rooms.values())))
        sizing = symbols_in(*(n for each in body.walk() for v in each.outputs for n in v.shape))
        tapes = self._write_tapes(op, rooms, length)
        if length != trips:  # Whatever saves these tapes in its turn copies only what was written.
            for value, tape in tapes.items():
                used = View(IndexMap.identity((trips, *tape.shape[1:])))
                tapes[value] = self.after.emit(used, tape)

        def step(counter: Size, *state: Value) -> list[Value]:
            copier = self.builder.fork(self.builder.region, self.builder.source)
            forward = trips - 1 - counter
            if op.counter in sizing and seems_far_outside(forward, 0, None):
                forward = copier.as_size(copier.emit(Iota((), forward)), 0, trips - 1)
            copier.sizes[op.counter] = forward
            copier.values.update(zip(sketch.parameters, state))
            for parameter, planned in zip(state, sketch.parameters):
                parameter.name = planned.name

            def load(value: Value) -> Value:
                return _load(copier, tapes[value], value, op.counter.expr)

            for (slot, stores), array in zip(undone.items(), state[len(adjoints) :]):
                for store, old in stores:
                    copier.values[store.outputs[0]] = array
                    assert isinstance(store.op, Update)
                    array = copier.emit(store.op.substitute(copier.sizes), array, load(old))
                copier.values[body.parameters[slot]] = array
            record.replay(copier, load)
            return [*copier.inline(sketch), *copier.mapped([body.parameters[k] for k in undone])]

        initial = [*adjoints, *(node.outputs[slot] for slot in undone)]
        return self.builder.repeat(trips, initial, step)[: len(adjoints)]

    def _trips(self, op: Loop, bytes_a_trip: int) -> tuple[Size, Size]:
        """How long the tapes must be, and how many trips the loop turns out to make."""
        stops = may_stop(self.node)
        room = _TAPE_BYTES // max(bytes_a_trip, 1)
        if bytes_a_trip and most_trips(op) > room and (stops or not isinstance(op.trips, int)):
            if stops and not is_repeatable(self.node):
                return room, count_afterwards(self.before, self.after, self.node, room)
            trips = count_beforehand(self.before, self.node, room)
            return trips, trips
        length = most_trips(op) if op.trips is None else maximum(op.trips, 0)
        if not stops:
            return length, length
        return length, self.after.as_size(add_count(self.before, self.node), 0, length)

    def _write_tapes(
        self, op: Loop, rooms: dict[Value, ArrayType], length: Size
    ) -> dict[Value, Value]:
        """Stores each value as soon as it exists, and so before it is changed in place."""
        (body,), tapes = self.node.regions, {}
        writer = self.builder.fork(Graph(), self.node.source)

        def write(values: Sequence[Value]) -> None:
            for value in filter(rooms.__contains__, values):
                type_ = ArrayType(value.dtype, (length, *rooms[value].shape))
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
    """Each trip would copy all the room of an inner tape, however little of it was used."""
    tapes = (v for v in saved if v.node and v.node.regions and not symbols_in(*v.shape))
    if sum(bytes_of(tape.type) for tape in tapes) > _TAPE_BYTES // 2 and not is_repeatable(loop):
        raise UnsupportedError(
            f"{loop.source}: deep inside this loop is one with no limit on its trips, which calls "
            "a function that may not give the same results again. Give that one a fixed limit, as "
            "in `for _ in range(limit): ... break`"
        )


def _load(copier: DerivativeBuilder, saved: Value, value: Value, *leading: Size) -> Value:
    return copier.emit(View(part_of(value, *leading).substitute(copier.sizes)), saved)


def _save_only_overwritten_parts(record: Record) -> dict[int, list[tuple[Node, Value]]]:
    """Finds state that is read whole but changed in small parts, so that the reverse can undo that.

    For each such slot it gives the stores, last first, each with the part that it overwrites.
    """
    body, undone = record.region, {}
    own = set(body.nodes)
    for slot, (parameter, array) in enumerate(zip(body.parameters, body.results[1:])):
        stores: list[Node] = []
        while (node := array.node) and node in own and isinstance(node.op, Update):
            stores.append(node)
            array = node.inputs[0]
        versions = {parameter, *(store.outputs[0] for store in stores)}
        is_small = 2 * sum(bytes_of(s.inputs[1].type) for s in stores) < bytes_of(array.type)
        is_placed = all(record.symbols.isdisjoint(store.symbols) for store in stores)
        if array is parameter and is_small and is_placed and not versions.isdisjoint(record.saved):
            undone[slot] = [(store, _read_before(body, store)) for store in stores]
            record.saved = [value for value in record.saved if value not in versions]
            record.saved += [old for _, old in undone[slot]]
            record.repeated.difference_update(stores)
    return undone


def _read_before(body: Graph, store: Node) -> Value:
    assert isinstance(store.op, Update)
    read = Node(View(store.op.index_map), store.inputs[:1], store.source)
    body.nodes.insert(body.nodes.index(store), read)
    return read.outputs[0]
