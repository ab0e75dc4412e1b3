"""Makes plain matrix products of sums whose terms are masked, or guarded against `0 * inf`.

A mask moves onto the factor that has its axes. The result then differs only where a zero has met an
infinity or a NaN, and so is NaN itself. In that rare case the sum is made again, as written.

    sum(where(m[i, k], a[i, k] * b[k, j], 0))   =>      c = sum(where(m, a, 0)[i, k] * b[k, j])
                                                        if isnan(c).any(): c = as written
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from tenfuse.cost_model.fixed import MIN_UNGUARDED_PRODUCT, MIN_UNGUARDED_SIDE
from tenfuse.ir.estimates import estimated_count
from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ir.indexing import IndexMap, axes_of
from tenfuse.ir.sizes import symbols_in
from tenfuse.ops import Branch, Constant, Elementwise, MulNoNan, Reduce, View
from tenfuse.ops.index_maps import without_axes
from tenfuse.ops.operation import Operation
from tenfuse.ops.rewriting import Rewriter
from tenfuse.passes.matching import operands_of, producer, scalar

_MAX_DEPTH = 6  # Of masks, signs and sums above a product.


class _Factor(NamedTuple):
    """`value` as it is read at each point of the summed box."""

    value: Value
    index_map: IndexMap

    @property
    def axes(self) -> set[int]:
        used = symbols_in(*self.index_map.index)
        return {axis.position for axis in axes_of(self.index_map.shape) if axis in used}

    def operand(self, value: Value) -> "_Factor":
        """An operand of the elementwise node that made this factor, seen through any views."""
        index_map = self.index_map if value.shape else IndexMap(self.index_map.shape, ())
        while value.node and isinstance(view := value.node.op, View):
            value, index_map = value.node.inputs[0], view.index_map.then(index_map)
        return _Factor(value, index_map)

    def unmasked(self) -> "tuple[_Factor, _Factor] | None":
        """The mask and the rest, if this is `where(mask, rest, 0)`."""
        operands = operands_of(self.value, "where")
        if not operands or scalar(operands[2]) != 0:
            return None
        return self.operand(operands[0]), self.operand(operands[1])


class _Product(NamedTuple):
    x: _Factor
    y: _Factor
    masks: tuple[_Factor, ...]
    is_negative: bool
    is_guarded: bool


def unguard_products(graph: Graph) -> Graph:
    """Returns `graph` itself if it has no such sum."""
    return _Unguarder().rewrite(graph) if any(map(_guarded_products_in, graph.walk())) else graph


def sums_matrix_products(node: Node) -> bool:
    return bool(_products_in(node))


def _guarded_products_in(node: Node) -> list[_Product]:
    found = _products_in(node)
    return found if any(p.masks or p.is_guarded or p.is_negative for p in found) else []


def _products_in(node: Node) -> list[_Product]:
    """The matrix products that `node` adds up, if that is all it does."""
    op = node.op
    if not (isinstance(op, Reduce) and op.combine == "add" and node.inputs[0].dtype.kind == "f"):
        return []
    (terms,) = node.inputs
    if len(terms.shape) < 3 or estimated_count(terms.shape) < MIN_UNGUARDED_PRODUCT:
        return []
    found = _parsed(_Factor(terms, IndexMap.identity(terms.shape)).operand(terms), (), False)
    if len(found) > 1 and not all(each.is_guarded for each in found):
        return []  # Only in a derivative may `a * b - c * d` be summed as two parts.
    return found if all(_is_matrix_product(each, op.axes) for each in found) else []


def _parsed(
    term: _Factor, masks: tuple[_Factor, ...], is_negative: bool, depth: int = _MAX_DEPTH
) -> list[_Product]:
    op = producer(term.value)
    if not (depth and term.value.node and isinstance(op, Elementwise | MulNoNan)):
        return []
    operands = [term.operand(value) for value in term.value.node.inputs]
    if isinstance(op, MulNoNan):
        seed, slope = operands
        while len(seed.axes | slope.axes) == len(seed.axes) and (pair := seed.unmasked()):
            masks, seed = (*masks, pair[0]), pair[1]
        return [_Product(seed, slope, masks, is_negative, True)]
    if op.function == "multiply":
        return [_Product(operands[0], operands[1], masks, is_negative, False)]
    if pair := term.unmasked():
        return _parsed(pair[1], (*masks, pair[0]), is_negative, depth - 1)
    signs = {"negative": [True], "add": [False, False], "subtract": [False, True]}
    parts = [
        _parsed(operand, masks, is_negative != flips, depth - 1)
        for operand, flips in zip(operands, signs.get(op.function, []))
    ]
    return [product for part in parts for product in part] if all(parts) else []


def _is_matrix_product(product: _Product, summed: Sequence[int]) -> bool:
    box, x, y = product.x.index_map.shape, product.x.axes, product.y.axes
    kept = set(range(len(box))).difference(summed)
    sides = (estimated_count(box[axis] for axis in side) for side in (kept - x, kept - y))
    has_places = all(any(mask.axes <= axes for axes in (kept, x, y)) for mask in product.masks)
    return has_places and min(sides) >= MIN_UNGUARDED_SIDE


class _Unguarder(Rewriter):
    def operation(self, node: Node, op: Operation, inputs: list[Value]) -> Sequence[Value]:
        if not (isinstance(op, Reduce) and (products := _guarded_products_in(node))):
            return super().operation(node, op, inputs)
        sums = [self._sum(op, product) for product in products]
        plain = reduce(lambda a, b: self.emit(Elementwise("add"), a, b), sums)
        total = self.emit(Reduce("add", tuple(range(len(plain.shape)))), plain)
        is_number = self.emit(Elementwise("equal"), total, total)
        arms = [Graph(results=[plain]), Graph()]
        with self.inside(arms[1]):
            arms[1].results = [self.emit(op, *inputs)]
        return self.append(Branch((plain.type,)), [is_number], arms)

    def _sum(self, op: Reduce, product: _Product) -> Value:
        zero = self.emit(Constant.of(0, product.x.value.dtype))
        factors = [self._read(product.x), self._read(product.y)]
        late = [mask for mask in product.masks if mask.axes.isdisjoint(op.axes)]
        for mask in (mask for mask in product.masks if mask not in late):
            k = 0 if mask.axes <= product.x.axes else 1
            factors[k] = self.emit(Elementwise("where"), self._read(mask), factors[k], zero)
        total = self.emit(op, self.emit(Elementwise("multiply"), *factors))
        for value, index_map in late:
            mask = _Factor(value, without_axes(index_map, op.axes))
            total = self.emit(Elementwise("where"), self._read(mask), total, zero)
        return self.emit(Elementwise("subtract"), zero, total) if product.is_negative else total

    def _read(self, factor: _Factor) -> Value:
        return self.emit(View(factor.index_map), *self.mapped([factor.value]))
