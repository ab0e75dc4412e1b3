"""Moves out of each loop the work that is the same in every trip.

What could read outside an array or run for ever moves only if the loop was sure to reach it.
Views and constants cost nothing where they are, and move only along with work that needs them.
"""

from collections.abc import Sequence

from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ir.sizes import Symbol, provably_le, symbols_in
from tenfuse.ops import (
    Accumulate,
    Bind,
    Constant,
    Empty,
    Gather,
    Iota,
    Loop,
    Routine,
    Scatter,
    Update,
    View,
)
from tenfuse.ops.index_maps import stays_inside
from tenfuse.ops.rewriting import Rewriter
from tenfuse.passes.matching import scalar


def hoist_invariants(graph: Graph) -> Graph:
    return _Hoister().rewrite(graph)


class _Hoister(Rewriter):
    def loop(self, node: Node, op: Loop, slots: Sequence[int]) -> None:
        super().loop(node, op, slots)
        loop = self.region.nodes.pop()
        assert isinstance(loop.op, Loop)
        (body,), trips = loop.regions, loop.op.trips
        is_entered = bool(scalar(loop.inputs[0])) and (trips is None or provably_le(1, trips))
        moving = _worth_moving(_invariant(body, loop.op.counter, is_entered))
        self.region.nodes += [*(each for each in body.nodes if each in moving), loop]
        body.nodes = [each for each in body.nodes if each not in moving]


def _invariant(body: Graph, counter: Symbol, is_reached: bool) -> list[Node]:
    varying: set[Value | Symbol] = {counter, *body.parameters}
    found = []
    for node in body.nodes:
        is_reached = is_reached and not node.has_effect
        may_move = is_reached or _is_harmless(node)
        if may_move and varying.isdisjoint(_needs(node)):
            found.append(node)
        else:
            varying.update(node.outputs, [node.op.defines] if node.op.defines else [])
    return found


def _needs(node: Node) -> set[Value | Symbol]:
    inner = [each for region in node.regions for each in region.walk()]
    symbols = {symbol for each in [node, *inner] for symbol in each.symbols}
    if isinstance(node.op, Bind):
        limits = (node.op.symbol.low, node.op.symbol.high)
        symbols |= symbols_in(*(limit for limit in limits if limit is not None))
    return {*node.operands(), *symbols.difference(each.op.defines for each in inner)}


def _is_harmless(node: Node) -> bool:
    if isinstance(node.op, View | Update | Accumulate):
        return stays_inside(node.op.index_map, node.inputs[0].shape)
    if isinstance(node.op, Routine) and not node.op.may_be_speculated:
        return False
    return not (node.regions or node.has_effect or isinstance(node.op, Bind | Gather | Scatter))


def _worth_moving(invariant: list[Node]) -> set[Node]:
    needed: set[Value | Symbol] = set()
    moving = set()
    for node in reversed(invariant):
        if not isinstance(node.op, View | Iota | Constant | Empty) or node.outputs[0] in needed:
            moving.add(node)
            needed.update(node.operands())
    return moving
