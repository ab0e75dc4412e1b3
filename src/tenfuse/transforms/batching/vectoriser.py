"""Copies nodes so that each computes all the items of a batch at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from tenfuse.ir.graph import ArrayType, Graph, Node, Value
from tenfuse.ir.indexing import IndexMap, index_of
from tenfuse.ir.open_arrays import is_open
from tenfuse.ir.sizes import Shape, Size, substitute
from tenfuse.ops import Branch, Check, Custom, Empty, Iota, Loop, Update, View
from tenfuse.ops.batching import Batching, Operand
from tenfuse.ops.operation import Operation, substitute_type
from tenfuse.transforms.autodiff.builder import DerivativeBuilder, NewSymbol
from tenfuse.transforms.batching.variation import Variation

# `(graph, in_axes, out_axes, size)`: batches a whole graph.
BatchGraph = Callable[[Graph, Sequence[int | None], Sequence[int | None], Size], Graph]


class Vectoriser(DerivativeBuilder, Batching):
    """The copy of a value is batched if the value varies. No node may be irregular."""

    def __init__(
        self,
        new_symbol: NewSymbol,
        variation: Variation,
        size: Size,
        is_last: bool,
        batch_graph: BatchGraph,
    ) -> None:
        super().__init__(new_symbol)
        self.variation, self.size, self.is_last = variation, size, is_last
        self.batch_graph = batch_graph
        self._skipping: Value | None = None  # The items that do not take the arm being copied.

    def operand(self, old: Value) -> Operand:
        new, shape = self.values.get(old, old), substitute_type(old.type, self.sizes).shape
        return Operand(new, old in self.variation, shape)

    def operation(self, node: Node, op: Operation, inputs: list[Value]) -> Sequence[Value]:
        operands = [*map(self.operand, node.inputs)]
        if isinstance(op, Check) and self._skipping:
            holds = self.apply("bitwise_or", self._skipping, self.batched(operands[0]))
            operands[0] = Operand(holds, True, ())
        elif node not in self.variation:
            return super().operation(node, op, inputs)
        if isinstance(op, Custom):
            return self._custom(op, operands)
        if isinstance(op, Empty):
            return [self._empty(op.type)]
        if isinstance(op, View) and is_open(op.index_map.shape):
            return [self.stretched(operands[0], op.index_map.shape)]
        results = op.batch(self, node, *operands)
        return self._item_by_item(node) if results is None else results

    def _empty(self, item: ArrayType) -> Value:
        return self.emit(Empty(ArrayType(item.dtype, self.shape(item.shape))))

    def _as_batched(self, old: Value) -> Value:
        operand = self.operand(old)
        if is_blank(old) and not operand.is_batched:
            return self._empty(operand.value.type)
        return self.batched(operand)

    def _passed(self, old: Value, target: Value) -> Value:
        return self._as_batched(old) if target in self.variation else self.operand(old).value

    def loop(self, node: Node, op: Loop, slots: Sequence[int]) -> None:
        (old,), proceed = node.regions, self.operand(node.inputs[0]).value
        initial = [*map(self._passed, node.inputs[1:], old.parameters)]
        trips = None if op.trips is None else substitute(op.trips, self.sizes)
        op = Loop(self.redefine(op.counter), trips)
        body = Graph([Value(new.type, name=p.name) for new, p in zip(initial, old.parameters)])
        self.values.update(zip(old.parameters, body.parameters))
        with self.inside(body):
            again = self.inline(old)[0]
            body.results = [again, *map(self._passed, old.results[1:], old.parameters)]
        self.replace(node.outputs, self.append(op, [proceed, *initial], [body]))

    def branch(self, node: Node, slots: Sequence[int]) -> None:
        condition = self.operand(node.inputs[0])
        if condition.is_batched:
            self._select(node, condition.value)
            return
        arms = [Graph(), Graph()]
        for arm, old in zip(arms, node.regions):
            with self.inside(arm):
                self.inline(old)
                arm.results = [*map(self._passed, old.results, node.outputs)]
        op = Branch(tuple(value.type for value in arms[0].results))
        self.replace(node.outputs, self.append(op, [condition.value], arms))

    def _select(self, node: Node, condition: Value) -> None:
        """Computes both arms, and gives each item the results of its own."""
        outer = self._skipping
        for arm, skips in zip(node.regions, (self.apply("invert", condition), condition)):
            self._skipping = self.apply("bitwise_or", outer, skips) if outer else skips
            self.inline(arm)
        self._skipping = outer
        for output, one, other in zip(node.outputs, *(arm.results for arm in node.regions)):
            if is_blank(one) or is_blank(other):
                chosen = self._as_batched(other if is_blank(one) else one)
            else:
                takes = self.stretched(Operand(condition, True, ()), self.operand(one).shape)
                chosen = self.apply("where", takes, *map(self._as_batched, (one, other)))
            self.replace([output], [chosen])

    def _custom(self, op: Custom, operands: Sequence[Operand]) -> Sequence[Value]:
        results, arguments = operands[: op.count], operands[op.count :]
        flags = [True] * 2 * op.count + [each.is_batched for each in arguments]
        pullback = partial(
            _batched_pullback, op, flags, self.is_last, self.batch_graph, self.new_symbol
        )
        inputs = [*map(self.batched, results), *(each.value for each in arguments)]
        return self.append(replace(op, pullback=pullback), inputs)

    def _item_by_item(self, node: Node) -> Sequence[Value]:
        return self.in_turn([node], node.outputs)

    def in_turn(self, nodes: Sequence[Node], outputs: Sequence[Value]) -> Sequence[Value]:
        """The batched `outputs` of a loop that runs `nodes` on one item a trip."""

        def step(item: Size, *stacks: Value) -> list[Value]:
            copier = self.fork(self.region, self.source)
            copier.sizes.update(self.sizes)
            for old in Graph(nodes=[*nodes]).captures():
                value, is_batched, shape = self.operand(old)
                copier.values[old] = (
                    self.view(self.place(shape, item), value) if is_batched else value
                )
            results = copier.inline(Graph(nodes=[*nodes], results=[*outputs]))
            places = (Update(self.place(result.shape, item)) for result in results)
            return [*map(self.emit, places, stacks, results)]

        types = (substitute_type(output.type, self.sizes) for output in outputs)
        return self.repeat(self.size, [*map(self._empty, types)], step)

    def place(self, shape: Shape, item: Size) -> IndexMap:
        """Where that item, of this shape, lies in a batched value."""
        return IndexMap(
            shape, (*index_of(shape), item) if self.is_last else (item, *index_of(shape))
        )

    # The methods of `Batching`

    def view(self, index_map: IndexMap, value: Value) -> Value:
        return value if index_map.is_identity(value.shape) else self.emit(View(index_map), value)

    def serials(self, shape: Shape, axis: int) -> Value:
        return self.emit(Iota(shape, index_of(shape)[axis]))

    def unless(self, is_spoilt: Value, node: Node, results: Sequence[Value]) -> Sequence[Value]:
        arms = [Graph(), Graph(results=[*results])]
        with self.inside(arms[0]):
            arms[0].results = [*self._item_by_item(node)]
        return self.append(Branch(tuple(value.type for value in results)), [is_spoilt], arms)


def is_blank(value: Value) -> bool:
    return value.node is not None and isinstance(value.node.op, Empty)


def _batched_pullback(
    op: Custom,
    flags: Sequence[bool],
    is_last: bool,
    batch_graph: BatchGraph,
    new_symbol: NewSymbol,
    types: Sequence[ArrayType],
) -> Graph:
    """The adjoint of a shared argument is the sum of those from all the items."""
    items = slice(None, -1) if is_last else slice(1, None)
    item_types = [t._replace(shape=t.shape[items]) if flag else t for t, flag in zip(types, flags)]
    axes = [len(t.shape) * is_last if flag else None for t, flag in zip(item_types, flags)]
    out_axes = [len(t.shape) * is_last for t in item_types[2 * op.count :]]
    graph = batch_graph(op.pullback(item_types), axes, out_axes, types[0].shape[-is_last])
    builder = DerivativeBuilder(new_symbol).fork(graph, None)
    graph.results = [
        adjoint if flag else builder.sum(adjoint, (axis,))
        for adjoint, axis, flag in zip(graph.results, out_axes, flags[2 * op.count :])
    ]
    return graph
