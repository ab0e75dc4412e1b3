"""Simplifies the operations that only derivatives use, and at last rewrites them as primitives."""

import math
from collections.abc import Sequence

import numpy as np

from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ir.indexing import IndexMap
from tenfuse.ir.sizes import interval
from tenfuse.ops import Accumulate, Constant, Custom, Elementwise, StopGradient, Update, View, Weigh
from tenfuse.ops.operation import Operation
from tenfuse.ops.rewriting import Rewriter
from tenfuse.passes.matching import Builder, producer, scalar, unbroadcast


def weigh_plainly(builder: Builder, op: Weigh, seed: Value, slope: Value) -> Value | None:
    """A product needs no guard if the seed is never zero or the slope is always finite."""
    if scalar(seed) == 0:
        return seed
    of_seed, of_slope = producer(seed), producer(slope)
    is_nonzero = isinstance(of_seed, Constant) and of_seed.array.all()
    is_finite = isinstance(of_slope, Constant) and np.isfinite(of_slope.array).all()
    return builder.emit(Elementwise("multiply"), seed, slope) if is_nonzero or is_finite else None


def accumulate_onto_zeros(
    builder: Builder, op: Accumulate, total: Value, part: Value
) -> Value | None:
    store = Update(op.window)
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
    return _Expander().rewrite(graph)


class _RuleDropper(Rewriter):
    def operation(self, node: Node, op: Operation, inputs: list[Value]) -> Sequence[Value]:
        if isinstance(op, Custom | StopGradient):
            return inputs[: len(node.outputs)]
        return super().operation(node, op, inputs)


class _Expander(Rewriter):
    def operation(self, node: Node, op: Operation, inputs: list[Value]) -> Sequence[Value]:
        if isinstance(op, Weigh):
            zero = self.emit(Constant.of(0, inputs[0].dtype))
            is_zero = self.emit(Elementwise("equal"), inputs[0], zero)
            product = self.emit(Elementwise("multiply"), *inputs)
            return [self.emit(Elementwise("where"), is_zero, zero, product)]
        if isinstance(op, Accumulate):
            return [self._accumulate(op.window, *inputs)]
        return super().operation(node, op, inputs)

    def _accumulate(self, window: IndexMap, total: Value, part: Value) -> Value:
        """A small part is added in place. Large ones are padded, so that their sum is a stencil."""
        add, store = Elementwise("add"), Update(window)
        least = math.prod(interval(extent)[0] for extent in part.shape)
        if window.runs is None or 2 * least <= math.prod(interval(n)[1] for n in total.shape):
            return self.emit(store, total, self.emit(add, self.emit(View(window), total), part))
        zeros = self.emit(View(IndexMap(total.shape, ())), self.emit(Constant.of(0, total.dtype)))
        return self.emit(add, total, self.emit(store, zeros, part))
