"""Copies a graph into the form that is differentiated.

Products, running extremes and most combining scatters become loops, whose derivatives are exact to
any order and need no division. Attention is written out. With checkpoints, each long loop becomes
two nested ones. Roots get their true derivatives at zero. For reverse mode, loops with
independent trips are lifted to whole-array nodes.
"""

import math
from collections.abc import Sequence

from tenfuse.cost_model.fixed import MAX_UNCHECKPOINTED_TRIPS
from tenfuse.ir.dtypes import FLOAT64, INT64
from tenfuse.ir.graph import ArrayType, Graph, Node, Value
from tenfuse.ir.indexing import IndexMap, index_of, unravel
from tenfuse.ir.sizes import Shape, Size, minimum, product
from tenfuse.ops import Cast, Empty, Iota, Loop, Reduce, Scan, Scatter, Update, View
from tenfuse.ops.attention import Attention
from tenfuse.ops.operation import Operation
from tenfuse.ops.reduction import identity
from tenfuse.transforms.autodiff.activity import active_values
from tenfuse.transforms.autodiff.builder import DerivativeBuilder, NewSymbol, is_repeatable
from tenfuse.transforms.autodiff.grams import symmetrise_grams
from tenfuse.transforms.autodiff.lifting import lift_active_loops
from tenfuse.transforms.autodiff.roots import smooth_roots
from tenfuse.transforms.autodiff.trips import count_beforehand, most_trips


def prepare(
    graph: Graph,
    wrt: Sequence[int],
    count: int | None,
    new_symbol: NewSymbol,
    checkpoint: bool,
    reverses: bool = True,
) -> tuple[Graph, set[Value]]:
    """The copy, which has the same parameters, and what is active for its first `count` results."""

    def active(graph: Graph) -> set[Value]:
        return active_values(graph, [graph.parameters[k] for k in wrt], graph.results[:count])

    copy = _Preparer(new_symbol, active(graph), checkpoint).rewrite(graph)
    found = active(copy)
    if smooth_roots(copy, found, new_symbol):
        found = active(copy)
    for step in (lift_active_loops, symmetrise_grams) if reverses else ():
        if (changed := step(copy, found)) is not copy:
            copy, found = changed, active(changed)
    return copy, found


class _Preparer(DerivativeBuilder):
    def __init__(self, new_symbol: NewSymbol, active: set[Value], checkpoint: bool) -> None:
        super().__init__(new_symbol)
        self.active, self.checkpoint = active, checkpoint

    def operation(self, node: Node, op: Operation, inputs: list[Value]) -> Sequence[Value]:
        if not self.active.isdisjoint(node.outputs):
            if isinstance(op, Attention):
                return [op.expansion(self.emit, *inputs)]
            if isinstance(op, Reduce) and op.combine == "multiply":
                return [self._product(op, *inputs)]
            if isinstance(op, Scan) and op.combine != "add":
                return [self._scan(op, *inputs)]
            if isinstance(op, Scatter) and op.combine not in (None, "add"):
                return self._scatter(op, *inputs)
        return super().operation(node, op, inputs)

    def _product(self, op: Reduce, operand: Value) -> Value:
        def step(counter: Size, total: Value) -> list[Value]:
            factor = self.emit(View(_layer(operand.shape, op.axes, counter)), operand)
            return [self.apply("multiply", total, factor)]

        trips = product(operand.shape[axis] for axis in op.axes)
        return self.repeat(trips, [self.full(op.infer(operand.type)[0], 1)], step)[0]

    def _scan(self, op: Scan, operand: Value) -> Value:
        def step(counter: Size, result: Value, running: Value) -> list[Value]:
            index_map = _layer(operand.shape, [op.axis], counter)
            running = self.apply(op.combine, running, self.emit(View(index_map), operand))
            return [self.emit(Update(index_map), result, running), running]

        layer = ArrayType(operand.dtype, _layer(operand.shape, [op.axis], 0).shape)
        start = self.full(layer, identity(op.combine, operand.dtype).item())
        return self.repeat(operand.shape[op.axis], [self.emit(Empty(operand.type)), start], step)[0]

    def _scatter(self, op: Scatter, base: Value, part: Value, *indices: Value) -> Sequence[Value]:
        entries = range(len(indices[0].shape))

        def step(counter: Size, array: Value) -> list[Value]:
            entry = View(_layer(indices[0].shape, entries, counter))
            place = [
                self.as_size(self.emit(entry, i), 0, n - 1)
                for i, n in zip(indices, op.index_map.shape)
            ]
            piece = self.emit(View(_layer(part.shape, entries, counter)), part)
            index_map = op.index_map.then(IndexMap(piece.shape, (*place, *index_of(piece.shape))))
            combined = self.apply(str(op.combine), self.emit(View(index_map), array), piece)
            return [self.emit(Update(index_map), array, combined)]

        return self.repeat(product(indices[0].shape), [base], step)

    def loop(self, node: Node, op: Loop, slots: Sequence[int]) -> None:
        is_active = not self.active.isdisjoint(node.outputs)
        splits = self.checkpoint and is_active and most_trips(op) > MAX_UNCHECKPOINTED_TRIPS
        splits = splits and is_repeatable(node)  # A stretch that cannot rerun is saved in full.
        checkpoint = self.checkpoint
        self.checkpoint = checkpoint and not splits  # The loops inside a split one stay whole.
        super().loop(node, op, slots)
        self.checkpoint = checkpoint
        if splits:
            self.replace(node.outputs, self._split(self.region.nodes.pop()))

    def _split(self, loop: Node) -> Sequence[Value]:
        """Runs the loop in stretches, so tapes hold each one's first state and one's every trip."""
        op, (body,) = loop.op, loop.regions
        assert isinstance(op, Loop)
        trips = count_beforehand(self, loop)
        stretch = self._root(trips, math.isqrt(most_trips(op)) + 1)

        def stretches(outer: Size, *initial: Value) -> Sequence[Value]:
            def step(inner: Size, *state: Value) -> list[Value]:
                copier = self.fork(self.region, self.source)
                copier.values.update(zip(body.parameters, state))
                copier.sizes[op.counter] = outer * stretch + inner
                return copier.inline(body)[1:]

            return self.repeat(minimum(stretch, trips - outer * stretch), initial, step)

        return self.repeat((trips + stretch - 1) // stretch, loop.inputs[1:], stretches)

    def _root(self, size: Size, most: int) -> Size:
        """About the square root of `size`, and at least one."""
        if isinstance(size, int):
            return math.isqrt(size - 1) + 1
        root = self.apply("sqrt", self.emit(Cast(FLOAT64), self.emit(Iota((), size))))
        return self.as_size(self.apply("add", self.emit(Cast(INT64), root), 1), 1, most + 1)


def _layer(shape: Shape, axes: Sequence[int], position: Size) -> IndexMap:
    """The view that fixes `axes` at their element number `position`, in C order."""
    kept = tuple(extent for axis, extent in enumerate(shape) if axis not in axes)
    fixed, free = iter(unravel(position, tuple(shape[axis] for axis in axes))), iter(index_of(kept))
    return IndexMap(
        kept, tuple(next(fixed if axis in axes else free) for axis in range(len(shape)))
    )
