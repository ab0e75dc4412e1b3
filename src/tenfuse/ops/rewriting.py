"""Copies a graph node by node. A pass overrides the steps at which it does something else."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tenfuse.ir.graph import Graph, Node, Primitive, SourceLine, Value
from tenfuse.ir.sizes import Size, Symbol, substitute
from tenfuse.ops import Bind, Branch, Loop
from tenfuse.ops.operation import Operation, substitute_type


class Rewriter:
    def __init__(self) -> None:
        self.region = Graph()  # Where new nodes go.
        self.source: SourceLine | None = None  # The user's line that new nodes come from.
        self.values: dict[Value, Value] = {}  # The replacement of each old value that has one.
        self.sizes: dict[Symbol, Size] = {}  # The replacement of each old symbol that has one.
        self._made: set[Node] = set()

    def rewrite(self, graph: Graph) -> Graph:
        self.region = Graph(list(graph.parameters))
        self.region.results = self.inline(graph)
        self.region.writes = dict(zip(graph.writes, self.mapped(list(graph.writes.values()))))
        return self.region

    def mapped(self, values: Sequence[Value]) -> list[Value]:
        return [self.values.get(value, value) for value in values]

    def inline(self, region: Graph) -> list[Value]:
        """Copies the nodes of `region` to the current one, and returns its results."""
        source = self.source
        for node in region.nodes:
            self.source = node.source or source
            self.visit(node)
        self.source = source
        return self.mapped(region.results)

    def visit(self, node: Node) -> None:
        op, inputs = node.op, self.mapped(node.inputs)
        if isinstance(op, Operation):
            if self.sizes and not node.symbols.isdisjoint(self.sizes):
                op = op.substitute(self.sizes)
            self.replace(node.outputs, self.operation(node, op, inputs))
        elif isinstance(op, Loop):
            self.loop(node, op, range(len(node.outputs)))
        elif isinstance(op, Branch):
            self.branch(node, range(len(node.outputs)))
        elif isinstance(op, Bind):
            self.bind(op.symbol, inputs[0])

    def operation(self, node: Node, op: Operation, inputs: list[Value]) -> Sequence[Value]:
        if op is node.op and tuple(inputs) == node.inputs:
            self.region.nodes.append(node)
            return node.outputs
        return self.append(op, inputs)

    def bind(self, symbol: Symbol, value: Value) -> None:
        self.append(Bind(self.redefine(symbol)), [value])

    def loop(self, node: Node, op: Loop, slots: Sequence[int]) -> None:
        """Copies a loop, keeping the state in `slots`."""
        (old,), (proceed, *initial) = node.regions, self.mapped(node.inputs)
        trips = None if op.trips is None else substitute(op.trips, self.sizes)
        op = Loop(self.redefine(op.counter), trips)
        state = [old.parameters[slot] for slot in slots]
        body = Graph([Value(substitute_type(p.type, self.sizes), name=p.name) for p in state])
        self.values.update(zip(state, body.parameters))
        with self.inside(body):
            again, *results = self.inline(old)
            body.results = [again, *(results[slot] for slot in slots)]
        outputs = self.append(op, [proceed, *(initial[slot] for slot in slots)], [body])
        self.replace([node.outputs[slot] for slot in slots], outputs)

    def branch(self, node: Node, slots: Sequence[int]) -> None:
        """Copies a branch, keeping the results in `slots`."""
        arms = [Graph(), Graph()]
        for arm, old in zip(arms, node.regions):
            with self.inside(arm):
                results = self.inline(old)
                arm.results = [results[slot] for slot in slots]
        op = Branch(tuple(value.type for value in arms[0].results))
        outputs = self.append(op, self.mapped(node.inputs), arms)
        self.replace([node.outputs[slot] for slot in slots], outputs)

    def redefine(self, symbol: Symbol) -> Symbol:
        """The symbol's replacement from here on, whose range has the new sizes substituted."""
        low, high = (
            n if n is None else substitute(n, self.sizes) for n in (symbol.low, symbol.high)
        )
        new = self.symbol_like(symbol, low, high)
        if new == symbol:
            self.sizes.pop(symbol, None)
        else:
            self.sizes[symbol] = new.expr
        return new

    def symbol_like(self, symbol: Symbol, low: Size | None, high: Size | None) -> Symbol:
        return Symbol(symbol.name, low, high)

    def emit(self, op: Primitive, *inputs: Value) -> Value:
        return self.append(op, inputs)[0]

    def append(
        self, op: Primitive, inputs: Sequence[Value], regions: Sequence[Graph] = ()
    ) -> Sequence[Value]:
        node = Node(op, inputs, self.source, regions)
        self.region.nodes.append(node)
        self._made.add(node)
        return node.outputs

    def replace(self, old: Sequence[Value], new: Sequence[Value]) -> None:
        for before, after in zip(old, new):
            self.values[before] = after
            self.suggest(after, before.name)

    def suggest(self, value: Value, name: str | None) -> None:
        """Names a value that has no name yet, if it was made here."""
        if name and not value.name and value.node in self._made:
            value.name = name

    @contextmanager
    def inside(self, region: Graph) -> Iterator[None]:
        outer, self.region = self.region, region
        yield
        self.region = outer
