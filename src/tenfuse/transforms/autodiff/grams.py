"""Gives a Gram matrix, `x @ x.T`, a reverse of one product where the chain rule makes two.

    d_x = seed @ x + seed.T @ x     =>      d_x = (seed + seed.T) @ x

It may be a `MatMul`, or the sum of products that lifting or broadcasting gives.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from tenfuse.cost_model.fixed import MIN_GRAM_SIDE
from tenfuse.ir.estimates import estimate
from tenfuse.ir.graph import ArrayType, Graph, Node, Value
from tenfuse.ir.indexing import IndexMap, index_of
from tenfuse.ir.open_arrays import is_open
from tenfuse.ir.sizes import provably_le
from tenfuse.ops import (
    Custom,
    Elementwise,
    MatMul,
    MatMulNoNan,
    MulNoNan,
    Reduce,
    StopGradient,
    View,
)
from tenfuse.ops.index_maps import repeated_axes, spreading, without_axes
from tenfuse.ops.operation import Operation
from tenfuse.ops.rewriting import Rewriter
from tenfuse.passes.matching import operands_of


def symmetrise_grams(graph: Graph, active: set[Value]) -> Graph:
    """A copy of `graph` whose large Gram matrices carry that rule, or else `graph` itself."""
    found = {n: x for n in graph.walk() if active.intersection(n.outputs) and (x := _rows_of(n))}
    return _Symmetriser(found).rewrite(graph) if found else graph


def complete_grams(graph: Graph) -> Graph:
    """Takes a sum such as `x[:-1] @ x[1:].T` from `x @ x.T`, of which tiles need make only half."""
    return _Completer().rewrite(graph)


class _Rows(NamedTuple):
    """A matrix, as a view of `base`."""

    base: Value
    index_map: IndexMap


def _rows_of(node: Node) -> _Rows | None:
    """`x`, if `node` makes `x @ x.T`."""
    pair = _factors(node)
    return pair[0] if pair and pair[0] == pair[1] else None


def _factors(node: Node) -> tuple[_Rows, _Rows] | None:
    """`x` and `y`, if `node` makes a large square `x @ y.T`, perhaps with axes of length one."""
    if isinstance(node.op, MatMul):
        factors, maps = node.inputs, node.op.factors(*(value.shape for value in node.inputs))
        summed: tuple[int, ...] = (len(maps[0].shape) - 1,)
    elif isinstance(node.op, Reduce) and node.op.combine == "add":
        factors, summed = operands_of(node.inputs[0], "multiply"), node.op.axes
        maps = (IndexMap.identity(node.inputs[0].shape),) * 2
    else:
        return None
    box = maps[0].shape
    long = [axis for axis, extent in enumerate(box) if extent != 1]
    if not factors or len(long) != 3 or not all(value.shape for value in factors):
        return None
    if [axis for axis in long if axis in summed] != long[2:] or box[long[0]] != box[long[1]]:
        return None
    if min(estimate(box[axis]) for axis in long) < MIN_GRAM_SIDE:
        return None
    units, found = set(range(len(box))).difference(long), {}
    for value, index_map in zip(factors, maps):
        if value.node and isinstance(view := value.node.op, View):
            value, index_map = value.node.inputs[0], view.index_map.then(index_map)
        if is_open(value.shape):
            return None
        index_map = without_axes(index_map, units)
        ignored = repeated_axes(index_map)
        found[ignored] = _Rows(value, without_axes(index_map, ignored))
    return (found[1,], found[0,]) if found.keys() == {(0,), (1,)} else None


class _Completer(Rewriter):
    def operation(self, node: Node, op: Operation, inputs: list[Value]) -> Sequence[Value]:
        pair = _factors(node) if isinstance(op, Reduce) else None
        if pair and pair[0].base is pair[1].base and provably_le(1, pair[0].index_map.shape[0]):
            x, y = (rows.index_map for rows in pair)
            (side, depth), (row, k) = x.shape, index_of(x.shape)
            for lower, upper, starts in ((x, y, (0, 1)), (y, x, (1, 0))):
                if lower.at((row + 1, k)) == upper.index:
                    i, j, k = index_of(box := (side + 1, side + 1, depth))
                    base = self.mapped([pair[0].base])[0]
                    views = [self.emit(View(IndexMap(box, lower.at((n, k)))), base) for n in (i, j)]
                    gram = self.emit(
                        Reduce("add", (2,)), self.emit(Elementwise("multiply"), *views)
                    )
                    square = IndexMap.reshape((side, side), node.outputs[0].shape)
                    index = tuple(at + start for at, start in zip(square.index, starts))
                    return [self.emit(View(IndexMap(square.shape, index)), gram)]
        return super().operation(node, op, inputs)


class _Symmetriser(Rewriter):
    def __init__(self, found: dict[Node, _Rows]) -> None:
        super().__init__()
        self.found = found

    def operation(self, node: Node, op: Operation, inputs: list[Value]) -> Sequence[Value]:
        results = super().operation(node, op, inputs)
        if node not in self.found:
            return results
        base, index_map = self.found[node]
        rows = self.emit(View(index_map.substitute(self.sizes)), *self.mapped([base]))
        rule = Custom("gram", 1, _OF_MATMUL if isinstance(op, MatMul) else _OF_SUM)
        return [self.emit(rule, self.emit(StopGradient(), *results), rows)]


def _pullback(types: Sequence[ArrayType], guards_each_term: bool) -> Graph:
    builder = Rewriter()
    seed, _, x = builder.region.parameters = [Value(type_) for type_ in types]
    side, depth = x.shape
    square = builder.emit(View(IndexMap.reshape(seed.shape, (side, side))), seed)
    turned = builder.emit(View(IndexMap((side, side), index_of((side, side))[::-1])), square)
    both = builder.emit(Elementwise("add"), square, turned)
    if guards_each_term:
        views = (View(spreading((side, side, depth), [axis])) for axis in (2, 0))
        terms = builder.emit(MulNoNan(), *map(builder.emit, views, (both, x)))
        builder.region.results = [builder.emit(Reduce("add", (1,)), terms)]
    else:
        builder.region.results = [builder.emit(MatMulNoNan(0), both, x)]
    return builder.region


_OF_MATMUL = partial(_pullback, guards_each_term=False)
_OF_SUM = partial(_pullback, guards_each_term=True)
