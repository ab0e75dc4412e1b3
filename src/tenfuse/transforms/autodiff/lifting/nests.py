"""Lifts a nest of loops from the inside out, and chooses the nests for which that pays."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from tenfuse.cost_model.fixed import (
    MAX_CREDIBLE_BOUND,
    MAX_LIFTED_ELEMENTS,
    MAX_LIFTED_PRODUCT_SIDE,
    MAX_LIFTED_WASTE,
    MIN_LIFTED_POINTS,
)
from tenfuse.ir.estimates import estimate, estimated_count, usual_interval
from tenfuse.ir.graph import ArrayType, Graph, Node, Value
from tenfuse.ir.sizes import maximum
from tenfuse.ops import Custom, Elementwise, Gather, Loop, MatMul, Reduce, StopGradient, View
from tenfuse.ops.control import may_stop_early
from tenfuse.ops.index_maps import repeated_axes, without_axes
from tenfuse.ops.operation import is_inexact
from tenfuse.passes.dead_code import remove_dead_code
from tenfuse.passes.matching import producer
from tenfuse.passes.simplify import simplify
from tenfuse.transforms.autodiff.builder import DerivativeBuilder, NewSymbol
from tenfuse.transforms.autodiff.lifting.flattening import Flattener
from tenfuse.transforms.autodiff.lifting.padding import Padding
from tenfuse.transforms.autodiff.lifting.state import (
    WRITES,
    Unliftable,
    versions_of,
    with_independent_trips,
)
from tenfuse.transforms.autodiff.lifting.trips import TripLifter

_KEEPS_LOOPS = ContextVar("keeps_loops", default=False)


@contextmanager
def keeping_loops() -> Iterator[None]:
    """For derivatives that are to be printed: NumPy would store every term of a lifted product."""
    token = _KEEPS_LOOPS.set(True)
    try:
        yield
    finally:
        _KEEPS_LOOPS.reset(token)


class Lifted(NamedTuple):
    graph: Graph  # From the loop's first state to its last.
    is_exact: bool  # Whether it has the loop's effects, and keeps the order of the loop's sums.
    points: int  # Elements of the largest value that the loop makes, over all its trips.
    largest: int  # Elements of the largest array that the nodes or their reverse may store.


class Replacement(NamedTuple):
    """Nodes that compute some of a loop's results, `wanted`, from the loop's operands."""

    wanted: list[Value]
    graph: Graph
    is_exact: bool  # Whether the loop itself can go.
    points: int
    largest: int


class NestLifter:
    def __init__(self, new_symbol: NewSymbol) -> None:
        self.new_symbol = new_symbol
        self._known: dict[Node, Lifted | None] = {}

    def replacement(self, loop: Node, needed: Collection[Value]) -> Replacement | None:
        """State that no needed result depends on is left to the loop, if it does not lift."""
        everything, some = list(loop.outputs), [v for v in loop.outputs if v in needed]
        for wanted in [everything, some][: 1 + (some != everything)]:
            pruned = remove_dead_code(Graph([], [loop], wanted))
            (smaller,) = pruned.nodes
            if lifted := self.lifted(smaller):
                builder = DerivativeBuilder(self.new_symbol)
                finals = dict(zip(smaller.outputs, builder.call(lifted.graph, *smaller.inputs[1:])))
                builder.region.results = [finals[value] for value in pruned.results]
                is_exact = lifted.is_exact and wanted is everything
                return Replacement(wanted, builder.region, is_exact, lifted.points, lifted.largest)
        return None

    def lifted(self, loop: Node) -> Lifted | None:
        if loop not in self._known:
            try:
                self._known[loop] = self._lift(loop)
            except Unliftable:
                self._known[loop] = None
        return self._known[loop]

    def _lift(self, loop: Node) -> Lifted:
        op, (body,) = loop.op, loop.regions
        assert isinstance(op, Loop)
        if op.trips is None or may_stop_early(loop):
            raise Unliftable
        if usual_interval(op.trips)[1] >= MAX_CREDIBLE_BOUND:
            raise Unliftable  # Nothing says how much memory all the trips would take.
        inner = []
        for node in body.walk():
            if isinstance(node.op, Loop):
                inner.append(self._required(node))
            elif isinstance(node.op, MatMul) and _is_large_product(node):
                raise Unliftable
        flattener = Flattener(self.new_symbol, lambda node: self._required(node).graph)
        flat = _tidied(flattener.rewrite(Graph(body.parameters, body.nodes, body.results[1:])))
        apart = with_independent_trips(flat, op.counter, self.new_symbol)
        padding = Padding(apart, op.counter, maximum(op.trips, 0))
        graph = _tidied(TripLifter(self.new_symbol, padding, flattener.speculates).lift(apart))
        is_exact = apart is flat and not flattener.drops_effects
        points = max([1, *(each.points for each in inner), *map(_points, body.nodes)])
        is_exact &= all(each.is_exact for each in inner)
        largest = max(_stored_sizes(graph), default=0)
        return Lifted(graph, is_exact, points * estimate(op.trips), largest)

    def _required(self, loop: Node) -> Lifted:
        if (lifted := self.lifted(loop)) is None:
            raise Unliftable
        return lifted


def lift_active_loops(graph: Graph, active: set[Value], new_symbol: NewSymbol) -> Graph:
    """A copy of `graph` in which loops that need a reverse are lifted, or else `graph` itself."""
    if _KEEPS_LOOPS.get():
        return graph
    chosen = dict(_chosen(graph, active, NestLifter(new_symbol), repeats=False))
    return _tidied(_Replacer(new_symbol, chosen).rewrite(graph)) if chosen else graph


def _chosen(
    region: Graph, active: set[Value], lifter: NestLifter, repeats: bool
) -> Iterator[tuple[Node, Replacement]]:
    for node in region.nodes:
        is_loop = isinstance(node.op, Loop)
        if active.isdisjoint(node.outputs):
            continue
        if is_loop and (found := lifter.replacement(node, active)) and pays(node, found, repeats):
            yield node, found
        else:
            for inner in node.regions:
                yield from _chosen(inner, active, lifter, repeats or is_loop)


def pays(loop: Node, lifted: Replacement, repeats: bool) -> bool:
    """`repeats` says that the loop is inside another, which stays."""
    largest = lifted.largest
    if repeats:
        # A loop that stays beside its lifted form costs the loop around it a copy of its state.
        copied = [] if lifted.is_exact else [_size(value) for value in loop.outputs]
        if max([largest, *copied]) > MAX_LIFTED_WASTE * lifted.points:
            return False
    fits = largest <= max(MAX_LIFTED_ELEMENTS, *map(_size, loop.operands()))
    return fits and lifted.points >= MIN_LIFTED_POINTS


def _stored_sizes(graph: Graph) -> Iterator[int]:
    """The elements of each array that the nodes, or their reverse, may have to keep in memory."""
    state = {v for slot in range(len(graph.results)) for v in versions_of(graph, slot)}
    terms: set[Value] = set()  # Products of views, and their sums, cost less to make than to load.
    for node in graph.nodes:
        op, (value,) = node.op, node.outputs
        function = op.function if isinstance(op, Elementwise) else None
        of_views = all(isinstance(producer(v), View) or not v.shape for v in node.inputs)
        if isinstance(op, View):
            if axes := repeated_axes(op.index_map):
                yield estimated_count(without_axes(op.index_map, axes).shape)
        elif (function == "multiply" and of_views) or (
            function in ("add", "subtract", "negative", "where")
            and all(v in terms or not v.shape or not is_inexact(v) for v in node.inputs)
        ):
            terms.add(value)
        elif value not in state or not isinstance(op, WRITES):
            yield _size(value)
        if isinstance(op, Gather) and node.inputs[0].node in graph.nodes:
            yield _size(node.inputs[0])


class _Replacer(DerivativeBuilder):
    def __init__(self, new_symbol: NewSymbol, chosen: dict[Node, Replacement]) -> None:
        super().__init__(new_symbol)
        self.chosen = chosen

    def loop(self, node: Node, op: Loop, slots: Sequence[int]) -> None:
        """A loop that is not exact still gives the values, and only its derivative is lifted."""
        lifted = self.chosen.get(node)
        if not (lifted and lifted.is_exact):
            chosen, self.chosen = self.chosen, {} if lifted else self.chosen
            super().loop(node, op, slots)
            self.chosen = chosen
        if lifted:
            results = self.inline(lifted.graph)
            if not lifted.is_exact:
                results = list(map(self._with_slopes_of, self.mapped(lifted.wanted), results))
            self.replace(lifted.wanted, results)

    def _with_slopes_of(self, value: Value, twin: Value) -> Value:
        if not is_inexact(value):
            return value
        return self.emit(
            Custom("lifted loop", 1, _pass_seed), self.emit(StopGradient(), value), twin
        )


def _pass_seed(types: Sequence[ArrayType]) -> Graph:
    parameters = [Value(type_) for type_ in types]
    return Graph(parameters, [], parameters[:1])


def _tidied(graph: Graph) -> Graph:
    return remove_dead_code(simplify(graph))


def _size(value: Value) -> int:
    return estimated_count(value.shape)


def _points(node: Node) -> int:
    if isinstance(node.op, MatMul):
        return _size(node.outputs[0]) * estimate(node.inputs[0].shape[-1])
    if isinstance(node.op, WRITES):
        return _size(node.inputs[1])
    if isinstance(node.op, Reduce):
        return _size(node.inputs[0])
    return max(map(_size, node.outputs), default=0) if isinstance(node.op, Elementwise) else 0


def _is_large_product(node: Node) -> bool:
    """Whether the product is tiled as it is."""
    sides = (*node.outputs[0].shape[-2:], node.inputs[0].shape[-1])
    return min(map(estimate, sides)) > MAX_LIFTED_PRODUCT_SIDE
