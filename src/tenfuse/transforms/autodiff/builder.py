"""Builds derivative code, and makes copies of nodes that share nothing with the originals."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from tenfuse.ir.dtypes import part_dtype
from tenfuse.ir.graph import ArrayType, Graph, Node, SourceLine, Value
from tenfuse.ir.indexing import IndexMap
from tenfuse.ir.open_arrays import is_open
from tenfuse.ir.sizes import LARGEST_SIZE, Size, Symbol
from tenfuse.ops import (
    Accumulate,
    Bind,
    Branch,
    Constant,
    Elementwise,
    HostCall,
    Length,
    Loop,
    MatMulNoNan,
    MulNoNan,
    Reduce,
    Routine,
    Update,
    View,
)
from tenfuse.ops.calculus import Calculus
from tenfuse.ops.operation import Operation
from tenfuse.ops.rewriting import Rewriter

# Makes a symbol, unlike any other in the program, from its least and greatest values.
NewSymbol: TypeAlias = Callable[[Size | None, Size | None], Symbol]


def is_repeatable(node: Node) -> bool:
    """Whether running the node again, without its effects, gives the same results."""
    if isinstance(node.op, HostCall):
        return not node.outputs or node.op.is_pure
    if isinstance(node.op, Routine):
        return not node.has_effect
    if isinstance(node.op, Length):
        return False  # Reads may lengthen an open array, and a second run may leave some out.
    return all(is_repeatable(inner) for region in node.regions for inner in region.nodes)


class DerivativeBuilder(Rewriter, Calculus):
    def __init__(self, new_symbol: NewSymbol) -> None:
        super().__init__()
        self.new_symbol = new_symbol
        self.omits: tuple[type, ...] = ()  # The effects to leave out, where they have no results.

    def fork(self, region: Graph, source: SourceLine | None) -> DerivativeBuilder:
        """A builder that appends to `region`, and has copied nothing yet."""
        builder = DerivativeBuilder(self.new_symbol)
        builder.region, builder.source = region, source
        return builder

    def call(self, graph: Graph, *arguments: Value) -> list[Value]:
        copier = self.fork(self.region, self.source)
        copier.values.update(zip(graph.parameters, arguments, strict=True))
        return copier.inline(graph)

    def operation(self, node: Node, op: Operation, inputs: list[Value]) -> Sequence[Value]:
        return () if isinstance(op, self.omits) and not node.outputs else self.append(op, inputs)

    def symbol_like(self, symbol: Symbol, low: Size | None, high: Size | None) -> Symbol:
        return self.new_symbol(low, high)

    def as_size(self, value: Value, low: Size, high: Size) -> Size:
        symbol = self.new_symbol(low, high)
        self.append(Bind(symbol), [value])
        return symbol.expr

    def head(self, array: Value, rows: Size) -> Value:
        """The first `rows` of `array`."""
        return self.emit(View(IndexMap.identity((rows, *array.shape[1:]))), array)

    def part_in_use(self, array: Value) -> Value:
        """The rows of an open array that may hold something."""
        return self.head(array, self.as_size(self.emit(Length(), array), 0, LARGEST_SIZE))

    def repeat(
        self, trips: Size, initial: Sequence[Value], step: Callable[..., Sequence[Value]]
    ) -> Sequence[Value]:
        """A `for` loop. `step(counter, *state)` builds its body and gives the next state."""
        counter, always = self.new_symbol(0, trips - 1), self.emit(Constant.of(True))
        body = Graph([Value(value.type, name=value.name) for value in initial])
        with self.inside(body):
            body.results = [always, *step(counter.expr, *body.parameters)]
        return self.append(Loop(counter, trips), [always, *initial], [body])

    def extend(
        self,
        region: Graph,
        loop: Callable[[Node], None],
        branch: Callable[[Node], None],
        operation: Callable[[Node], None],
    ) -> None:
        """Adds code to `region` in place, by calling one of the functions on each of its nodes.

        What they emit goes before a loop or a branch, and after an operation.
        """
        nodes, region.nodes = region.nodes, []
        with self.inside(region):
            for node in nodes:
                self.source = node.source
                if isinstance(node.op, Loop):
                    loop(node)
                elif isinstance(node.op, Branch):
                    branch(node)
                region.nodes.append(node)
                if isinstance(node.op, Operation) and node.outputs:
                    operation(node)

    # The methods of `Calculus`

    def apply(self, function: str, *operands: Value | float) -> Value:
        dtype = next(each.dtype for each in reversed(operands) if isinstance(each, Value))
        values = [v if isinstance(v, Value) else self.emit(Constant.of(v, dtype)) for v in operands]
        return self.emit(Elementwise(function), *values)

    def full(self, type_: ArrayType, number: float = 0) -> Value:
        return self.spread(self.emit(Constant.of(number, type_.dtype)), type_)

    def spread(self, value: Value, type_: ArrayType) -> Value:
        """Broadcasts a 0-d `value` to `type_`. Any other must have that type already."""
        return value if value.type == type_ else self.emit(View(IndexMap(type_.shape, ())), value)

    def mul_no_nan(self, seed: Value, slope: Value) -> Value:
        return self.emit(MulNoNan(), seed, slope)

    def matmul_no_nan(self, a: Value, b: Value, seed: int) -> Value:
        return self.emit(MatMulNoNan(seed), a, b)

    def add(self, total: Value | None, part: Value) -> Value:
        if total and is_open(part.shape):
            rows = self.part_in_use(part)
            return self.add_at(IndexMap.identity(rows.shape), total, rows)
        return self.by_parts(lambda *both: self.apply("add", *both), total, part) if total else part

    def sum(self, value: Value, axes: tuple[int, ...]) -> Value:
        return self.by_parts(lambda part: self.emit(Reduce("add", axes), part), value)

    def add_at(self, index_map: IndexMap, total: Value, part: Value) -> Value:
        if total.dtype == part_dtype(total.dtype):
            return self.emit(Accumulate(index_map), total, part)
        return self.emit(
            Update(index_map), total, self.add(self.emit(View(index_map), total), part)
        )

    def by_parts(self, linear: Callable[..., Value], *values: Value) -> Value:
        if values[0].dtype == part_dtype(values[0].dtype):
            return linear(*values)
        parts = [
            linear(*(self.apply(name, value) for value in values)) for name in ("real", "imag")
        ]
        return self.apply("complex", *parts)
