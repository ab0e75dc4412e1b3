"""Simplifies the operations that only derivatives use, and at last rewrites them as primitives."""

from collections.abc import Sequence

import numpy as np

from tenfuse.cost_model.fixed import MAX_MASKED_PRODUCT
from tenfuse.ir.estimates import estimated_count
from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ops import (
    Accumulate,
    Branch,
    Constant,
    Custom,
    Elementwise,
    MatMul,
    MatMulNoNan,
    MulNoNan,
    Reduce,
    StopGradient,
    Update,
    View,
    WithSlopes,
)
from tenfuse.ops.index_maps import spreading, without_axes
from tenfuse.ops.movement import viewed
from tenfuse.ops.operation import Operation
from tenfuse.ops.rewriting import Rewriter
from tenfuse.passes.adjoint_sums import expand_accumulations
from tenfuse.passes.loop_sums import postpone_sums
from tenfuse.passes.matching import RuleBuilder, producer, scalar, unbroadcast


def plain_multiply(builder: RuleBuilder, op: MulNoNan, seed: Value, slope: Value) -> Value | None:
    """A product needs no guard if the seed is never zero or the slope is always finite."""
    if scalar(seed) == 0:
        return seed
    is_plain = _is_plain(seed, slope) and (not op.both or _is_plain(slope, seed))
    return builder.emit(Elementwise("multiply"), seed, slope) if is_plain else None


def plain_matmul(builder: RuleBuilder, op: MatMulNoNan, *factors: Value) -> Value | None:
    seed, data = (viewed(factors[k]) for k in (op.seed, 1 - op.seed))
    if scalar(seed) == 0:
        return seed
    return builder.emit(MatMul(), *factors) if _is_plain(seed, data) else None


def _is_plain(seed: Value, slope: Value) -> bool:
    of_seed, of_slope = producer(seed), producer(slope)
    is_nonzero = isinstance(of_seed, Constant) and of_seed.array.all()
    is_finite = isinstance(of_slope, Constant) and np.isfinite(of_slope.array).all()
    return bool(is_nonzero or is_finite)


def accumulate_onto_zeros(
    builder: RuleBuilder, op: Accumulate, total: Value, part: Value
) -> Value | None:
    store = Update(op.index_map)
    if scalar(unbroadcast(part)) == 0:
        return total
    if scalar(unbroadcast(total)) == 0:
        return builder.emit(store, total, part)
    if total.node and total.node.op == store and scalar(unbroadcast(total.node.inputs[1])) == 0:
        return builder.emit(store, total.node.inputs[0], part)
    return None


def drop_derivative_rules(graph: Graph) -> Graph:
    return _RuleDropper().rewrite(graph)


def expand_derivatives(graph: Graph) -> Graph:
    return _DerivativeExpander().rewrite(expand_accumulations(postpone_sums(graph)))


class _RuleDropper(Rewriter):
    def operation(self, node: Node, op: Operation, inputs: list[Value]) -> Sequence[Value]:
        if isinstance(op, Custom | StopGradient | WithSlopes):
            return inputs[: len(node.outputs)]
        return super().operation(node, op, inputs)


class _DerivativeExpander(Rewriter):
    def operation(self, node: Node, op: Operation, inputs: list[Value]) -> Sequence[Value]:
        if isinstance(op, MulNoNan):
            return [self._mul_no_nan(op, *inputs)]
        if isinstance(op, MatMulNoNan):
            return [self._matmul_no_nan(op.seed, inputs)]
        return super().operation(node, op, inputs)

    def _mul_no_nan(self, op: MulNoNan, seed: Value, slope: Value) -> Value:
        zero = self.emit(Constant.of(0, seed.dtype))
        is_zero = self.emit(Elementwise("equal"), seed, zero)
        if op.both:
            other = self.emit(Elementwise("equal"), slope, zero)
            is_zero = self.emit(Elementwise("bitwise_or"), is_zero, other)
        product = self.emit(Elementwise("multiply"), seed, slope)
        return self.emit(Elementwise("where"), is_zero, zero, product)

    def _matmul_no_nan(self, side: int, factors: list[Value]) -> Value:
        """A mask would slow a large product down, so it is used only once that has given NaN."""
        boxes = MatMul().factors(*(factor.shape for factor in factors))
        *shape, depth = boxes[0].shape
        if depth == 1:  # An outer product, which sums nothing.
            index_maps = (without_axes(box, [len(shape)]) for box in boxes)
            spread = [self.emit(View(index_map), x) for index_map, x in zip(index_maps, factors)]
            return self._mul_no_nan(MulNoNan(), spread[side], spread[1 - side])
        # With a vector of seeds, each element of the data is loaded once, which hides its mask.
        is_vector = all(extent == 1 for extent in (*shape[:-2], shape[side - 2]))
        if is_vector or estimated_count(boxes[0].shape) <= MAX_MASKED_PRODUCT:
            return self._masked_product(side, factors)
        plain = self.emit(MatMul(), *factors)
        total = self.emit(Reduce("add", tuple(range(len(plain.shape)))), plain)
        is_number = self.emit(Elementwise("equal"), total, total)
        arms = [Graph(results=[plain]), Graph()]
        with self.inside(arms[1]):
            arms[1].results = [self._masked_product(side, factors)]
        return self.append(Branch((plain.type,)), [is_number], arms)[0]

    def _masked_product(self, side: int, factors: list[Value]) -> Value:
        seed, data = factors[side], factors[1 - side]
        zero, rank = self.emit(Constant.of(0, seed.dtype)), len(seed.shape)
        sizes = self.emit(Elementwise("absolute"), seed)
        totals = self.emit(Reduce("add", (rank - 2 + side,)), sizes)
        spread = self.emit(View(spreading(data.shape, [rank - 1 - side])), totals)
        is_unused = self.emit(Elementwise("equal"), spread, zero)
        used = self.emit(Elementwise("where"), is_unused, zero, data)
        return self.emit(MatMul(), *((used, seed) if side else (seed, used)))
