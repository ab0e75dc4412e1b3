"""Moves sums out of a reversed time loop, where each would be a serial pass of its own.

The terms are added up point by point instead, which fuses with the adjoint stencil.

    for t:                                  for t:
      d_nu += sum(x)                =>        terms += x
                                            d_nu += sum(terms)
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from tenfuse.cost_model.fixed import MAX_POSTPONED_SUM, MIN_POSTPONING_TRIPS
from tenfuse.ir.estimates import estimate
from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ir.indexing import IndexMap
from tenfuse.ir.sizes import product
from tenfuse.ops import Accumulate, Constant, Elementwise, Loop, Reduce, View
from tenfuse.ops.calculus import ReversedLine
from tenfuse.ops.rewriting import Rewriter
from tenfuse.passes.adjoint_sums import is_large

_ADD = Elementwise("add")


def postpone_sums(graph: Graph) -> Graph:
    return _Postponer().rewrite(graph)


class _Postponer(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self._postponed: set[Node] = set()

    def visit(self, node: Node) -> None:
        if node in self._postponed:
            self.replace(node.outputs, self.mapped(node.inputs[:1]))
        else:
            super().visit(node)

    def loop(self, node: Node, op: Loop, slots: Sequence[int]) -> None:
        is_long = op.trips is None or estimate(op.trips) >= MIN_POSTPONING_TRIPS
        additions = _additions_of_sums(node.regions[0]) if is_long else []
        self._postponed.update(addition for _, addition, _ in additions)
        super().loop(node, op, slots)
        if not additions:
            return
        loop = self.region.nodes.pop()
        (body,), initial = loop.regions, list(loop.inputs)
        sums = list(dict.fromkeys(total for *_, total in additions))
        for total in sums:
            (terms,) = self.mapped(total.inputs)
            zero = self.emit(Constant.of(0, terms.dtype))
            initial.append(self.emit(View(IndexMap(terms.shape, ())), zero))
            body.parameters.append(Value(terms.type))
            running = Node(_ADD, [body.parameters[-1], terms], total.source)
            made = body.nodes.index(terms.node) + 1 if terms.node in body.nodes else 0
            body.nodes.insert(made, running)
            body.results += running.outputs
        outputs = list(self.append(loop.op, initial, [body]))
        totals = {s: self.emit(s.op, terms) for s, terms in zip(sums, outputs[len(slots) :])}
        for slot, addition, total in additions:
            outputs[slot] = self.emit(addition.op, outputs[slot], totals[total])
        self.replace(node.outputs, outputs)


def _additions_of_sums(body: Graph) -> list[tuple[int, Node, Node]]:
    """The slot, the node that adds and the sum, wherever a sum joins an unread total."""
    if not any(isinstance(node.op, Accumulate) and is_large(node) for node in body.nodes):
        return []
    own, found = set(body.nodes), []
    uses = Counter([*body.results, *(value for node in body.nodes for value in node.operands())])
    for slot, (parameter, total) in enumerate(zip(body.parameters, body.results[1:])):
        additions = []
        while uses[total] == 1 and (node := total.node) and node in own and _adds(node):
            total, part = node.inputs
            if part.node and part.node in own and _is_modest_sum(part.node):
                additions.append((slot, node, part.node))
        if total is parameter and uses[parameter] == 1:
            found += additions
    return found


def _adds(node: Node) -> bool:
    """Whether `node` adds to an adjoint, in the same place on every trip."""
    adds = isinstance(node.op, Accumulate) or node.op in (_ADD, Elementwise("subtract"))
    return adds and isinstance(node.source, ReversedLine) and not node.symbols


def _is_modest_sum(node: Node) -> bool:
    if not (isinstance(node.op, Reduce) and node.op.combine == "add"):
        return False
    (terms,) = node.inputs
    count = product(terms.shape)
    return isinstance(count, int) and count <= MAX_POSTPONED_SUM and terms.dtype.itemsize >= 4
