"""Lifts a nest of loops from the inside out, and measures what that gives."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from tenfuse.cost_model.fixed import MAX_CREDIBLE_BOUND, MAX_LIFTED_PRODUCT_SIDE
from tenfuse.ir.estimates import depends_on_arguments, estimate, estimated_count, usual_interval
from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ir.sizes import Shape, maximum
from tenfuse.ops import Elementwise, Gather, Loop, MatMul, Reduce, Scatter, View
from tenfuse.ops.control import may_stop_early
from tenfuse.ops.index_maps import repeated_axes, without_axes
from tenfuse.ops.operation import is_inexact
from tenfuse.passes.dead_code import remove_dead_code
from tenfuse.passes.matching import producer
from tenfuse.passes.simplify import simplify
from tenfuse.transforms.autodiff.grams import complete_grams
from tenfuse.transforms.autodiff.lifting.builder import LiftBuilder, Unliftable
from tenfuse.transforms.autodiff.lifting.flattening import Flattener
from tenfuse.transforms.autodiff.lifting.padding import Padding
from tenfuse.transforms.autodiff.lifting.state import WRITES, versions_of, with_independent_trips
from tenfuse.transforms.autodiff.lifting.trips import TripLifter


class Lifted(NamedTuple):
    graph: Graph  # From the loop's first state to its last.
    is_exact: bool  # Whether it has the loop's effects, and keeps the order of the loop's sums.
    trips: int  # Of the innermost loop, in all.
    points: int  # Elements of the largest value that the loop makes, over all its trips.
    stored: int  # Elements of the largest array that the nodes or their reverse may store.


class Replacement(NamedTuple):
    """A loop's results `wanted`, as those of a `graph` that captures the loop's operands."""

    wanted: list[Value]
    graph: Graph
    lifted: Lifted


def replacement(loop: Node, needed: Collection[Value]) -> Replacement | None:
    """State that no `needed` result depends on is left to the loop, if it does not lift."""
    everything, some = list(loop.outputs), [value for value in loop.outputs if value in needed]
    for wanted in [everything] if some == everything else [everything, some]:
        pruned = remove_dead_code(Graph([], [loop], wanted))
        (smaller,) = pruned.nodes
        try:
            lifted = _lift(smaller)
        except Unliftable:
            continue
        builder = LiftBuilder()
        finals = dict(zip(smaller.outputs, builder.call(lifted.graph, *smaller.inputs[1:])))
        builder.region.results = [finals[value] for value in pruned.results]
        is_exact = lifted.is_exact and wanted is everything
        graph = remove_dead_code(complete_grams(builder.region))
        return Replacement(wanted, graph, lifted._replace(is_exact=is_exact))
    return None


def _lift(loop: Node) -> Lifted:
    op, (body,) = loop.op, loop.regions
    assert isinstance(op, Loop)
    if op.trips is None or any(map(_rules_out, [loop, *body.walk()])):
        raise Unliftable
    inner: list[Lifted] = []

    def lift_inner(node: Node) -> Graph:
        inner.append(_lift(node))
        return inner[-1].graph

    flattener = Flattener(lift_inner)
    flat = tidied(flattener.rewrite(Graph(body.parameters, body.nodes, body.results[1:])))
    apart = with_independent_trips(flat, op.counter)
    padding = Padding(apart, op.counter, maximum(op.trips, 0))
    graph = tidied(TripLifter(padding, flattener.speculates).lift(apart))
    stored = list(_stored_shapes(graph))
    if max(map(_degree, stored), default=0) > max(_degree(v.shape) for v in loop.operands()):
        raise Unliftable  # Past the typical sizes, it would outgrow all of its operands.
    reorders = apart is not flat or any(isinstance(node.op, Scatter) for node in flat.nodes)
    return Lifted(
        graph,
        not (reorders or flattener.drops_effects) and all(each.is_exact for each in inner),
        estimate(op.trips) * max((each.trips for each in inner), default=1),
        estimate(op.trips) * max([1, *(each.points for each in inner), *map(_points, body.walk())]),
        max(map(estimated_count, stored), default=0),
    )


def _rules_out(node: Node) -> bool:
    if isinstance(node.op, MatMul):
        sides = (*node.outputs[0].shape[-2:], node.inputs[0].shape[-1])
        return min(map(estimate, sides)) > MAX_LIFTED_PRODUCT_SIDE
    if isinstance(node.op, Loop):
        if node.op.trips is None or may_stop_early(node):
            return True
        # With no bound, nothing says how much memory all the trips would take.
        return usual_interval(node.op.trips)[1] >= MAX_CREDIBLE_BOUND
    return False


def _degree(shape: Shape) -> int:
    return sum(map(depends_on_arguments, shape))


def tidied(graph: Graph) -> Graph:
    return remove_dead_code(simplify(graph))


def size_of(value: Value) -> int:
    return estimated_count(value.shape)


def _points(node: Node) -> int:
    if isinstance(node.op, MatMul):
        return size_of(node.outputs[0]) * estimate(node.inputs[0].shape[-1])
    if isinstance(node.op, WRITES):
        return size_of(node.inputs[1])
    return size_of(node.inputs[0]) if isinstance(node.op, Reduce | Elementwise) else 0


def _stored_shapes(graph: Graph) -> Iterator[Shape]:
    """The shape of each array that the nodes, or their reverse, may have to keep in memory."""
    state = {v for slot in range(len(graph.results)) for v in versions_of(graph, slot)}
    terms: set[Value] = set()  # Products of views, and their sums, cost less to make than to load.
    for node in graph.nodes:
        op, (value,) = node.op, node.outputs
        if isinstance(op, View):
            if axes := repeated_axes(op.index_map):
                yield without_axes(op.index_map, axes).shape
        elif _is_term(node, terms):
            terms.add(value)
        elif value not in state or not isinstance(op, WRITES):
            yield value.shape
        if isinstance(op, Gather) and node.inputs[0].node in graph.nodes:
            yield node.inputs[0].shape


def _is_term(node: Node, terms: set[Value]) -> bool:
    arrays = [value for value in node.inputs if value.shape and is_inexact(value)]
    if node.op == Elementwise("multiply"):
        return all(isinstance(producer(value), View) for value in arrays)
    is_linear = node.op in [Elementwise(f) for f in ("add", "subtract", "negative", "where")]
    return is_linear and bool(arrays) and terms.issuperset(arrays)
