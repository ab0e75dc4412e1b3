"""Chooses the order in which each value's axes lie in memory, so that transposes cost nothing.

A convolution makes its result with channels last, whatever order the program sees them in. What is
computed from that result is stored the same way round, up to the next convolution.

    y = convolution(x, w)           y: [n, h, w, c] in C order
    z = relu(transpose(y))    =>    z: [n, c, h, w], with the strides of [n, h, w, c]
"""

from __future__ import annotations

from collections.abc import Sequence

from tenfuse.ir.estimates import estimate
from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ir.indexing import IndexMap, axes_of, packed_strides
from tenfuse.ir.open_arrays import is_open
from tenfuse.ir.sizes import Shape, dot, interval, substitute, symbols_in
from tenfuse.loopir.buffers import packed, packed_like
from tenfuse.ops import (
    Bitcast,
    Cast,
    Convolution,
    Elementwise,
    Gather,
    Reduce,
    Update,
    View,
    WinogradTransform,
)


def choose_strides(graph: Graph) -> dict[Value, Shape]:
    """The strides of the values that are better stored in another order than C's."""
    steps: dict[Value, Sequence[float]] = {}  # How far each axis moves through a result's memory.
    for node in graph.nodes:
        if found := _steps(node, steps):
            (value,) = node.outputs
            is_view = isinstance(node.op, View)
            steps[value] = (
                found if is_view else [*map(estimate, packed_like(_lengths(value), found))]
            )
    for value in graph.results:
        steps.pop(value, None)
    for node in reversed(graph.nodes):
        # An update is made in its base's memory.
        if isinstance(node.op, Update) and node.outputs[0] in steps:
            steps.setdefault(node.inputs[0], steps[node.outputs[0]])
    chosen = {v: packed_like(v.shape, s) for v, s in steps.items() if _is_dense(v, s)}
    return {v: strides for v, strides in chosen.items() if strides != packed_strides(v.shape)}


def _steps(node: Node, known: dict[Value, Sequence[float]]) -> Sequence[float] | None:
    if isinstance(node.op, Convolution | WinogradTransform):
        return packed(_lengths(node.outputs[0]))
    sources = [value for value in node.inputs if value in known]
    if isinstance(node.op, View) and sources:
        return _seen_through(node.op.index_map, known[sources[0]])
    source = next((value for value in sources if _is_dense(value, known[value])), None)
    if source is None:
        return None
    match node.op:
        case Elementwise() | Cast() | Bitcast():
            return known[source]
        case Reduce(axes=axes):
            return [step for axis, step in enumerate(known[source]) if axis not in axes]
        case Gather() if source is node.inputs[0] and [len(x.shape) for x in node.inputs[1:]] == [
            1
        ]:
            return known[source]
        case Update() if source is node.inputs[0]:
            return known[source]
        case Update(index_map) if index_map.runs and not is_open(node.outputs[0].shape):
            # An axis that the part lacks is where such parts are stacked.
            outermost = 2 * max(known[source])
            return [outermost if r.axis is None else known[source][r.axis] for r in index_map.runs]
    return None


def _seen_through(index_map: IndexMap, base: Sequence[float]) -> list[float]:
    """The mean step along each axis, since one that a reshape has joined takes uneven ones."""
    address = dot(index_map.index, map(round, base))
    steps = []
    for axis in axes_of(index_map.shape):
        others = {s: estimate(s.expr) if s in index_map.symbols else 0 for s in symbols_in(address)}
        ends = (substitute(address, {**others, axis: at}) for at in (0, estimate(axis.expr)))
        first, last = (interval(end)[0] for end in ends)
        steps.append(abs(last - first) / max(estimate(axis.expr), 1))
    return steps


def _is_dense(value: Value, steps: Sequence[float]) -> bool:
    """Whether no axis is a broadcast one, which says nothing of where it belongs."""
    return bool(steps) and all(step or extent == 1 for step, extent in zip(steps, value.shape))


def _lengths(value: Value) -> tuple[int, ...]:
    return tuple(map(estimate, value.shape))
