"""Estimates what a region saves, and what entering it costs, in nanoseconds."""

from __future__ import annotations

from tenfuse.frontends.numpy.jit.capture import CaptureAttempt
from tenfuse.ir.estimates import estimate, estimated_count
from tenfuse.ir.graph import Graph, Node
from tenfuse.ops import Check, Constant, HostCall, Loop

# What Python and NumPy take, beyond compiled code, for an operator on numbers or on arrays.
_SCALAR_OPERATOR, _ARRAY_OPERATOR, _ELEMENT = 30, 450, 0.25
_FOLDED_TRIP = 50  # For a trip that the capture has run itself.
_HOST_CALL = 1000  # What a call from compiled code takes beyond one from Python.
_ENTRY, _GUARD, _ARRAY_PASSED = 3000, 12, 120
_TRANSACTION = 1500  # For a region with host calls or random draws.
_DRIVER = 6000  # For each call of a function that has any region.
_USUAL_TRIPS = 100  # Of a `while` loop.


def saving(captured: CaptureAttempt, per_trip: bool) -> float:
    """For one run, or for one trip of each outermost loop."""
    return _FOLDED_TRIP * captured.context.trips + _of_graph(captured.graph, per_trip)


def crossing(captured: CaptureAttempt, is_in_loop: bool) -> float:
    """A region in no loop may be its function's only one, and so must repay the driver too."""
    passed = len(captured.graph.parameters) + len(captured.graph.results)
    entry = _ENTRY + _GUARD * len(captured.context.guards.steps) + _ARRAY_PASSED * passed
    transaction = _TRANSACTION if captured.needs_transaction else 0
    return entry + transaction + (0 if is_in_loop else _DRIVER)


def _of_graph(graph: Graph, per_trip: bool = False) -> float:
    return sum(_of_node(node, per_trip) for node in graph.nodes)


def _of_node(node: Node, per_trip: bool) -> float:
    if isinstance(node.op, Loop):
        trips = _USUAL_TRIPS if node.op.trips is None else estimate(node.op.trips)
        return _of_graph(node.regions[0]) * (1 if per_trip else trips)
    if node.regions:  # The arm that saves more is most likely the one that the loop is there for.
        return max(_of_graph(region, per_trip) for region in node.regions)
    if isinstance(node.op, HostCall):
        return -_HOST_CALL
    shapes = [x.shape for x in (*node.inputs, *node.outputs) if x.shape]
    if not any(x.shape for x in node.outputs) and node.op.name in ("slice", "view", "gather"):
        shapes = []
    if not shapes:
        return 0 if isinstance(node.op, Constant | Check) else _SCALAR_OPERATOR
    return _ARRAY_OPERATOR + _ELEMENT * max(map(estimated_count, shapes))
