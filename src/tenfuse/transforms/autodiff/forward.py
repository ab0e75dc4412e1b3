"""Forward mode: each node of the program is followed by the tangents of its results."""

from collections.abc import Sequence

from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ops import Bitcast, Branch, Custom, Empty
from tenfuse.ops.operation import Operation, is_inexact
from tenfuse.transforms.autodiff.builder import DerivativeBuilder, NewSymbol
from tenfuse.transforms.autodiff.preparation import prepare
from tenfuse.transforms.autodiff.reverse import vjp
from tenfuse.transforms.autodiff.trips import add_state


def jvp(graph: Graph, wrt: Sequence[int], new_symbol: NewSymbol, count: int | None = None) -> Graph:
    """`(*parameters, *seeds) -> (*results, *tangents)`.

    There is a seed for each parameter whose position is in `wrt`, and a tangent for each result,
    or for the first `count`.
    """
    graph, active = prepare(graph, wrt, count, new_symbol, checkpoint=False, reverses=False)
    forward = _ForwardMode(new_symbol, active)
    seeds = [forward.seed(graph.parameters[k]) for k in wrt]
    graph.parameters += seeds
    graph.results += forward.push(graph, graph.results[:count])
    return graph


class _ForwardMode(DerivativeBuilder):
    """Adds tangents to the graph that it is given."""

    def __init__(self, new_symbol: NewSymbol, active: set[Value]) -> None:
        super().__init__(new_symbol)
        self.active = active
        self.tangents: dict[Value, Value] = {}  # A value that is absent has a tangent of zeros.

    def seed(self, value: Value, node: Node | None = None) -> Value:
        self.tangents[value] = Value(value.type, node, _name_for(value))
        return self.tangents[value]

    def push(self, region: Graph, results: Sequence[Value]) -> list[Value]:
        """Adds the tangents of the region's nodes, and returns those of `results`."""
        self.extend(region, self._loop, self._branch, self._operation)
        with self.inside(region):
            return [self._total(value) for value in results]

    def _is_active(self, value: Value) -> bool:
        return value in self.active and is_inexact(value)

    def _total(self, value: Value) -> Value:
        if value.node and isinstance(value.node.op, Empty):
            return self.emit(value.node.op)
        return self.tangents.get(value) or self.full(value.type)

    def _operation(self, node: Node) -> None:
        op = node.op
        assert isinstance(op, Operation)
        if not any(map(self._is_active, node.outputs)):
            return
        given = [self.tangents.get(value) for value in node.inputs]
        found: Sequence[Value | None] = ()
        if isinstance(op, Custom):
            found = self._custom(node, op, given)
        elif any(given) or isinstance(op, Bitcast):
            found = [op.tangent(self, node, given)]
        for value, tangent in zip(node.outputs, found):
            if tangent:
                self.tangents[value] = self.spread(tangent, value.type)
                self.suggest(self.tangents[value], _name_for(value))

    def _custom(
        self, node: Node, op: Custom, given: Sequence[Value | None]
    ) -> Sequence[Value | None]:
        """A pullback is linear in its adjoints, so its own reverse takes tangents forward."""
        arguments = node.inputs[op.count :]
        if not any(given[op.count :]):
            return given[: op.count]
        inputs = [*(self.full(value.type) for value in node.outputs), *node.outputs, *arguments]
        pullback = op.pullback([value.type for value in inputs])
        transposed = vjp(pullback, range(op.count), self.new_symbol)
        parts = self.call(transposed, *inputs, *map(self._total, arguments))[len(arguments) :]
        return [self.add(total, part) for total, part in zip(given, parts)]

    def _loop(self, node: Node) -> None:
        (body,) = node.regions
        slots = [k for k, parameter in enumerate(body.parameters) if self._is_active(parameter)]
        initial = [self._total(node.inputs[1 + k]) for k in slots]
        parameters = [self.seed(body.parameters[k]) for k in slots]
        following = self.push(body, [body.results[1 + k] for k in slots])
        for k, *state in zip(slots, initial, parameters, following):
            self.tangents[node.outputs[k]] = add_state(node, *state)

    def _branch(self, node: Node) -> None:
        slots = [k for k, value in enumerate(node.outputs) if self._is_active(value)]
        for arm in node.regions:
            arm.results += self.push(arm, [arm.results[k] for k in slots])
        node.outputs += tuple(self.seed(node.outputs[k], node) for k in slots)
        node.op = Branch(tuple(value.type for value in node.outputs))


def _name_for(value: Value) -> str | None:
    return value.name and f"{value.name}_dot"
