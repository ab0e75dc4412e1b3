"""The identity matrix whose rows are a Jacobian's seeds: products with it, and its expansion."""

from collections.abc import Sequence

from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ir.indexing import IndexMap, axes_of, index_of
from tenfuse.ir.sizes import Shape, Size, slope, substitute, symbols_in
from tenfuse.ops import Basis, Cast, Constant, Elementwise, Iota, MatMul, Update, View
from tenfuse.ops.index_maps import lies_within
from tenfuse.ops.movement import viewed
from tenfuse.ops.operation import Operation
from tenfuse.ops.rewriting import Rewriter
from tenfuse.passes.matching import RuleBuilder, producer


def pick_by_basis(builder: RuleBuilder, op: Operation, *factors: Value) -> Value | None:
    """A product with unit vectors picks elements of the other factor, and adds nothing up."""
    boxes = MatMul().factors(*(factor.shape for factor in factors))
    *kept, depth = boxes[0].shape
    shape, summed = tuple(kept), axes_of(boxes[0].shape)[-1]
    for (units, data), (of_units, of_data) in (factors, boxes), (factors[::-1], boxes[::-1]):
        if not (view := _of_basis(units)):
            continue
        row, column = view.then(of_units).index
        if (step := slope(row - column, summed)) not in (1, -1):
            continue
        place = substitute(column - row, {summed: 0}) * step
        picked = IndexMap(shape, of_data.at((*index_of(shape), place)))
        if lies_within(place, depth):
            return builder.emit(View(picked), data)
        if part := _part_in_range(shape, place, depth):
            zeros = builder.emit(
                View(IndexMap(shape, ())), builder.emit(Constant.of(0, data.dtype))
            )
            return builder.emit(Update(part), zeros, builder.emit(View(picked.then(part)), data))
    return None


def _of_basis(value: Value) -> IndexMap | None:
    """How `value` views a basis, if it is one or a view of one."""
    if not isinstance(producer(viewed(value)), Basis):
        return None
    op = producer(value)
    return op.index_map if isinstance(op, View) else IndexMap.identity(value.shape)


def _part_in_range(shape: Shape, place: Size, depth: Size) -> IndexMap | None:
    """The elements of `shape` whose `place` is from 0 up to `depth`, if those are one slice."""
    for axis in symbols_in(place).intersection(axes_of(shape)):
        k, first = axes_of(shape).index(axis), axis.expr - place
        if lies_within(first, shape[k] - depth + 1) and symbols_in(first).isdisjoint(
            axes_of(shape)
        ):
            part = (*shape[:k], depth, *shape[k + 1 :])
            index = index_of(part)
            return IndexMap(part, (*index[:k], index[k] + first, *index[k + 1 :]))
    return None


def expand_bases(graph: Graph) -> Graph:
    return _Expander().rewrite(graph)


class _Expander(Rewriter):
    """Each view of a basis becomes a comparison of positions, so the matrix is never stored."""

    def operation(self, node: Node, op: Operation, inputs: list[Value]) -> Sequence[Value]:
        if isinstance(op, Basis):
            return [self._units(IndexMap.identity((op.size, op.size)), node)]
        if isinstance(op, View) and isinstance(producer(node.inputs[0]), Basis):
            return [self._units(op.index_map, node)]
        return super().operation(node, op, inputs)

    def _units(self, index_map: IndexMap, node: Node) -> Value:
        row, column = (self.emit(Iota(index_map.shape, place)) for place in index_map.index)
        return self.emit(Cast(node.outputs[0].dtype), self.emit(Elementwise("equal"), row, column))
