"""Makes a pure host call whose operands are the same in every trip on the first trip only.

It may raise, so it cannot move ahead of the loop, or of the effects that come before it. The same
goes for a routine that must not be speculated.

    loop i:                                 loop i, carrying k:
      k = host[expm](a)             =>        k = branch(i == 0) host[expm](a), else k
      x = k @ x                               x = k @ x
"""

from collections.abc import Sequence

from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ir.sizes import Symbol
from tenfuse.ops import Branch, Elementwise, Empty, HostCall, Iota, Loop, Routine
from tenfuse.ops.rewriting import Rewriter


def memoise_calls(graph: Graph) -> Graph:
    return _Memoiser().rewrite(graph) if any(map(_is_pure_call, graph.walk())) else graph


def _is_pure_call(node: Node) -> bool:
    if isinstance(node.op, Routine):
        return not (node.has_effect or node.op.may_be_speculated)
    return isinstance(node.op, HostCall) and node.op.is_pure and bool(node.outputs)


def _invariant_calls(body: Graph, counter: Symbol) -> list[Node]:
    varying: set[Value | Symbol | None] = {counter, *body.parameters}
    calls = []
    for node in body.nodes:
        is_invariant = not node.regions and varying.isdisjoint([*node.inputs, *node.symbols])
        if is_invariant and _is_pure_call(node):
            calls.append(node)
        elif node.has_effect or node.op.defines or not is_invariant:
            varying.update(node.outputs, [node.op.defines])
    return calls


class _Memoiser(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        # For each call to memoise: its loop's counter, and the state that carries its results.
        self._carried: dict[Node, tuple[Symbol, list[Value]]] = {}

    def loop(self, node: Node, op: Loop, slots: Sequence[int]) -> None:
        (old,) = node.regions
        calls = _invariant_calls(old, op.counter)
        for call in calls:
            self._carried[call] = op.counter, [Value(value.type) for value in call.outputs]
        state = [value for call in calls for value in self._carried[call][1]]
        blanks = [self.emit(Empty(value.type)) for value in state]
        body = Graph([*old.parameters, *state])
        with self.inside(body):
            body.results = self.inline(old)
        body.results += self.mapped([value for call in calls for value in call.outputs])
        self.replace(node.outputs, self.append(op, [*self.mapped(node.inputs), *blanks], [body]))

    def visit(self, node: Node) -> None:
        if node not in self._carried:
            super().visit(node)
            return
        counter, state = self._carried[node]
        trip, zero = self.emit(Iota((), counter.expr)), self.emit(Iota((), 0))
        is_first = self.emit(Elementwise("equal"), trip, zero)
        with self.inside(first := Graph()):
            first.results = [*self.append(node.op, self.mapped(node.inputs))]
        branch = Branch(tuple(value.type for value in state))
        self.replace(node.outputs, self.append(branch, [is_first], [first, Graph(results=state)]))
