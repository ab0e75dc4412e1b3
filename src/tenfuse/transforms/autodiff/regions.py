"""Links a loop or a branch to its reverse: the first saves values, and the second loads them.

The reverse of a region arrives as a *draft*, which uses the forward region's values as if they were
in scope. Linking replaces each by a load from a tape, or by its recomputation.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from tenfuse.cost_model.tapes import UNDO_FACTOR
from tenfuse.ir.dtypes import INT64
from tenfuse.ir.graph import ArrayType, Graph, Node, Value
from tenfuse.ir.indexing import IndexMap
from tenfuse.ir.open_arrays import (
    OPEN,
    carrier_type,
    is_modest,
    is_open,
    padded_shape,
    placement,
    varying_axes,
)
from tenfuse.ir.sizes import (
    LARGEST_SIZE,
    Shape,
    Size,
    maximum,
    product,
    seems_far_outside,
    symbols_in,
)
from tenfuse.ops import Bind, Branch, Constant, Empty, Iota, Loop, Update, View
from tenfuse.ops.hulls import hull
from tenfuse.transforms.autodiff.builder import DerivativeBuilder
from tenfuse.transforms.autodiff.intact import Home
from tenfuse.transforms.autodiff.nested_tapes import write_through
from tenfuse.transforms.autodiff.tape import SavePlan, bytes_of, own_values, part_of
from tenfuse.transforms.autodiff.trips import add_count, add_state, may_stop

_COUNT = ArrayType(INT64, ())


class _Tape(NamedTuple):
    """`array` has a row for each trip, or is flat, with each trip's position in `starts`."""

    array: Value
    starts: Value | None = None


class RegionLinker:
    """`before` and `after` emit around the forward `node`, and `builder` into the reverse sweep.

    `outer_cost(value)` is what the loops around pay, for each run of `node`, to keep `value`.
    """

    def __init__(
        self,
        builder: DerivativeBuilder,
        node: Node,
        outer_cost: Callable[[Value], float],
        homes: Mapping[Value, Home],
    ) -> None:
        self.builder, self.node, self.outer_cost, self.homes = builder, node, outer_cost, homes
        self.before = builder.fork(Graph(), node.source)
        self.after = builder.fork(Graph(), node.source)
        self._inner_symbols = {n.op.defines for n in Graph(nodes=[node]).walk() if n.op.defines}
        self._hulls: dict[tuple[Value, IndexMap], Value] = {}

    def _plan(
        self, region: Graph, draft: Graph, trips: int, undoing: Mapping[Value, int | None]
    ) -> SavePlan:
        """Uses the homes that cost nothing to keep, and the others too if that is cheaper."""
        free: dict[Value, Home] = {}
        paid: dict[Value, Home] = {}
        own = own_values(region)
        for value in own:
            if home := self.homes.get(value):
                if not self.outer_cost(home.array):
                    free[value] = home
                else:
                    is_ours = home.array.node is self.node
                    paid[value] = self._narrowed(home, self.after) if is_ours else home
            elif (node := value.node) and isinstance(node.op, View):
                (base,) = node.inputs
                if base not in own and self.outer_cost(base) and not is_open(base.shape):
                    paid[value] = self._narrowed(Home(base, node.op.index_map), self.before)

        def cost(value: Value) -> int:
            is_hull = value in self._hulls.values()
            return int((bytes_of(value.type) if is_hull else self.outer_cost(value)) / trips)

        choices = [free, free | paid] if paid else [free]
        plans = (SavePlan(region, draft.captures(), cost, homes, undoing) for homes in choices)
        return min(plans, key=lambda plan: plan.cost)

    def _narrowed(self, home: Home, builder: DerivativeBuilder) -> Home:
        """A home in just the part of the array that the node reads, if that is cheaper to keep."""
        array = home.array
        part, within = hull(home.index_map, array.shape, self._inner_symbols)
        if bytes_of(ArrayType(array.dtype, part.shape)) >= self.outer_cost(array):
            return home
        if (array, part) not in self._hulls:
            self._hulls[array, part] = builder.emit(View(part), array)
        return Home(self._hulls[array, part], within)

    def branch(self, drafts: Sequence[Graph]) -> Sequence[Value]:
        arms = [self._arm(*pair) for pair in zip(self.node.regions, drafts)]
        self.node.op = Branch(tuple(value.type for value in self.node.outputs))
        op = Branch(tuple(value.type for value in arms[0].results))
        return self.builder.append(op, self.node.inputs, arms)

    def _arm(self, arm: Graph, draft: Graph) -> Graph:
        plan = self._plan(arm, draft, 1, {})
        exported = {value: self._export_padded(arm, value, plan) for value in plan.saved}
        copier = self.builder.fork(Graph(), self.builder.source)

        def load(value: Value) -> Value:
            place = placement(exported[value].shape, value.shape)
            return copier.emit(View(place.substitute(copier.sizes)), exported[value])

        plan.replay(copier, load)
        copier.region.results = copier.inline(draft)
        return copier.region

    def _export_padded(self, arm: Graph, value: Value, plan: SavePlan) -> Value:
        """An array after the branch that holds `value`, whose shape may be the arm's own."""
        type_ = carrier_type(value.dtype, [value.shape], plan.symbols)
        if type_ == value.type:
            return self._export(arm, value)
        inside, place = (
            self.builder.fork(arm, self.node.source),
            placement(type_.shape, value.shape),
        )
        padded = self._export(arm, inside.emit(Update(place), inside.emit(Empty(type_)), value))
        padded.name = value.name
        if not is_open(type_.shape):
            return padded
        rows = value.shape[0] if len(type_.shape) == len(value.shape) else product(value.shape)
        count = self._export(arm, inside.emit(Iota((), rows)))
        return self.after.head(padded, self.after.as_size(count, 0, LARGEST_SIZE))

    def _export(self, arm: Graph, value: Value) -> Value:
        """Makes `value` a result of the branch. The other arm gives a blank array, or a zero."""
        for region in self.node.regions:
            if region is arm:
                region.results.append(value)
            else:
                other = self.builder.fork(region, self.node.source)
                blank = other.emit(Empty(value.type)) if value.shape else other.full(value.type)
                region.results.append(blank)
        self.node.outputs += (Value(value.type, self.node, value.name),)
        return self.node.outputs[-1]

    def loop(
        self, op: Loop, least_trips: int, draft: Graph, adjoints: Sequence[Value]
    ) -> Sequence[Value]:
        node, (body,) = self.node, self.node.regions
        undoable, undoing = _undoable(body), dict[Value, int | None]()
        for slot, stores in undoable.items():
            # The first version is the cheap one. A later one is gone when the trip is replayed.
            keeping = self.outer_cost(node.outputs[slot]) / least_trips
            undoing |= {store.outputs[0]: None for store in stores}
            undoing[body.parameters[slot]] = UNDO_FACTOR * _bytes_stored(stores) + int(keeping)
        plan = self._plan(body, draft, least_trips, undoing)
        undone = _save_only_overwritten_parts(plan, undoable)
        trips = most = LARGEST_SIZE if op.trips is None else maximum(op.trips, 0)
        if may_stop(node):
            trips = self.after.as_size(add_count(self.before, node), 0, most)
        sizing = symbols_in(*(n for each in body.walk() for v in each.outputs for n in v.shape))
        slots = len(node.outputs)
        tapes = self._write_tapes(op, plan, most, trips)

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
                tape, starts = tapes[value]
                place = part_of(value, op.counter.expr).substitute(copier.sizes)
                if starts:
                    start = copier.emit(View(IndexMap((), (forward,))), starts)
                    place = placement(
                        tape.shape, place.shape, copier.as_size(start, 0, LARGEST_SIZE)
                    )
                return copier.emit(View(place), tape)

            for (slot, stores), array in zip(undone.items(), state[len(adjoints) :]):
                for store, old in stores:
                    copier.values[store.outputs[0]] = array
                    assert isinstance(store.op, Update)
                    array = copier.emit(store.op.substitute(copier.sizes), array, load(old))
                copier.values[body.parameters[slot]] = array
            plan.replay(copier, load)
            return [*copier.inline(draft), *copier.mapped([body.parameters[k] for k in undone])]

        initial = [*adjoints, *(node.outputs[slot] for slot in undone)]
        final = self.builder.repeat(trips, initial, step)[: len(adjoints)]
        for tape in body.results[1 + slots :]:
            if (store := tape.node) and isinstance(store.op, Update):
                write_through(body, store)
        return final

    def _write_tapes(self, op: Loop, plan: SavePlan, most: Size, trips: Size) -> dict[Value, _Tape]:
        """Stores each value as soon as it exists, and so before it is changed in place.

        The loop turns out to make `trips` of at `most` so many. A tape is padded only if it is
        small, and else takes just what is stored.
        """
        (body,), saved = self.node.regions, set(plan.saved)
        writer, inner = self.builder.fork(Graph(), self.node.source), {*plan.symbols, op.counter}
        opening = self.builder.fork(Graph(), self.node.source)  # Ahead of any inner loop.

        def append(value: Value, shape: Shape, place: IndexMap, used: Size) -> Value:
            type_ = ArrayType(value.dtype, shape)
            tape = Value(type_, name=f"{value.name}_tape" if value.name else "tape")
            written = writer.emit(Update(place), tape, value)
            whole = add_state(self.node, self.before.emit(Empty(type_)), tape, written)
            return whole if used == shape[0] else self.after.head(whole, used)

        def write(value: Value) -> _Tape:
            varying = varying_axes([value.shape], inner)
            row = padded_shape([value.shape], varying)
            fits = is_modest(value.dtype, (most, *row))
            if fits or not varying:
                shape = (most if fits or trips == most else OPEN, *row)
                return _Tape(append(value, shape, part_of(value, op.counter.expr), trips))
            start, total, starts = cursor(product(value.shape))
            place = placement((OPEN,), value.shape, start)
            return _Tape(append(value, (OPEN,), place, total), starts)

        @cache
        def cursor(count: Size) -> tuple[Size, Size, Value]:
            """For flat tapes of `count` elements a trip: the start, the total, all the starts."""
            used = Value(_COUNT, name="used")
            start = opening.as_size(used, 0, LARGEST_SIZE)
            end = writer.emit(Iota((), start + count))
            total = add_state(self.node, self.before.emit(Constant.of(0, INT64)), used, end)
            return start, self.after.as_size(total, 0, LARGEST_SIZE), write(used).array

        tapes = {value: write(value) for value in [*body.parameters] if value in saved}
        for node in body.nodes:
            writer.region.nodes.append(node)
            writer.source = node.source
            tapes |= {value: write(value) for value in node.outputs if value in saved}
        body.nodes = opening.region.nodes + writer.region.nodes
        return tapes


def _undoable(body: Graph) -> dict[int, list[Node]]:
    """The slots of state that a trip changes only in small parts, with their stores, last first."""
    found, own = {}, set(body.nodes)
    bound = {node.op.symbol for node in body.nodes if isinstance(node.op, Bind)}
    for slot, (parameter, array) in enumerate(zip(body.parameters, body.results[1:])):
        stores: list[Node] = []
        while (node := array.node) and node in own and isinstance(node.op, Update):
            stores.append(node)
            array = node.inputs[0]
        is_small = 2 * _bytes_stored(stores) < bytes_of(array.type)
        is_placed = all(bound.isdisjoint(store.symbols) for store in stores)
        if array is parameter and is_small and is_placed and not is_open(array.shape):
            found[slot] = stores
    return found


def _bytes_stored(stores: Sequence[Node]) -> int:
    return sum(bytes_of(store.inputs[1].type) for store in stores)


def _save_only_overwritten_parts(
    plan: SavePlan, undoable: Mapping[int, Sequence[Node]]
) -> dict[int, list[tuple[Node, Value]]]:
    """Replaces the saved versions of such state by what its stores overwrite.

    For each slot that has any, it gives the stores, each with the part that the reverse puts back.
    """
    body, undone = plan.region, {}
    for slot, stores in undoable.items():
        versions = {body.parameters[slot], *(store.outputs[0] for store in stores)}
        if not versions.isdisjoint(plan.saved):
            undone[slot] = [(store, _read_before(body, store)) for store in stores]
            plan.saved = [value for value in plan.saved if value not in versions]
            plan.saved += [old for _, old in undone[slot]]
    return undone


def _read_before(body: Graph, store: Node) -> Value:
    assert isinstance(store.op, Update)
    read = Node(View(store.op.index_map), store.inputs[:1], store.source)
    body.nodes.insert(body.nodes.index(store), read)
    return read.outputs[0]
