"""Folds scales that follow a product into its weights, and joins products that share an input."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tenfuse.ir.dtypes import FLOAT32, FLOAT64
from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ir.indexing import IndexMap, index_of
from tenfuse.ir.sizes import Shape
from tenfuse.ops import Constant, Contraction, Convolution, Elementwise, MatMul, View
from tenfuse.ops.index_maps import inverse, repeated_axes, without_axes
from tenfuse.ops.operation import Operation
from tenfuse.passes.dead_code import remove_dead_code
from tenfuse.passes.simplify import Simplifier
from tenfuse.weights.folding import contents, outside_loops

_Readers = Mapping[Value, Sequence[Node | None]]  # None stands for the graph's caller.
# With a larger scale, terms could overflow where their sum did not. A larger shift may be meant to
# round the sum, or to swamp it as a mask does.
_LARGEST_FOLDED = 2**20


@dataclass(frozen=True)
class _Layer:
    """`end` is `product * scale + shift`, seen through `index_map`. Both vary by feature alone."""

    product: Node
    end: Value
    index_map: IndexMap
    scale: NDArray[Any]
    shift: NDArray[Any]

    @property
    def is_scaled(self) -> bool:
        return bool((self.scale != 1).any())

    @property
    def is_moderate(self) -> bool:
        """Only the largest scale must not underflow, since trained norms have dead features."""
        scale, shift = abs(self.scale).max(), abs(self.shift).max()
        return bool(1 / _LARGEST_FOLDED <= scale <= _LARGEST_FOLDED and shift <= _LARGEST_FOLDED)

    def weights(self) -> NDArray[Any]:
        weights = contents(self.product.inputs[1])
        assert weights is not None
        if isinstance(self.product.op, MatMul):
            weights = weights[(0,) * (weights.ndim - 2)]
        spread = self.scale.reshape(-1, *[1] * (weights.ndim - 2), weights.shape[-1])
        return (
            np.multiply(weights, spread.astype(weights.dtype), order="C")
            if self.is_scaled
            else weights
        )


def has_layers(graph: Graph) -> bool:
    """Whether `graph` has both constant arrays and contractions that could take them as weights."""
    ops = [node.op for node in graph.walk()]
    has_arrays = any(isinstance(op, Constant) and op.type.shape for op in ops)
    return has_arrays and any(isinstance(op, Contraction) for op in ops)


def join_layers(graph: Graph) -> Graph:
    changed = [group for region in outside_loops(graph) for group in _groups(region)]
    return remove_dead_code(_Joiner(graph, changed).rewrite(graph)) if changed else graph


def _groups(graph: Graph) -> list[list[_Layer]]:
    """The layers of one region that are to change, with those to be joined together."""
    readers: defaultdict[Value, list[Node | None]] = defaultdict(list)
    for node in graph.nodes:
        for value in node.operands():
            readers[value].append(node)
    for value in (*graph.results, *graph.writes.values()):
        readers[value].append(None)
    groups: defaultdict[Value | Node, list[_Layer]] = defaultdict(list)
    for layer in _layers(graph, readers):
        # A product with a map after it keeps that as its epilogue.
        joins = isinstance(layer.product.op, MatMul) and not _feeds_a_map(layer.end, readers)
        groups[layer.product.inputs[0] if joins else layer.product].append(layer)
    return [group for group in groups.values() if len(group) > 1 or group[0].is_scaled]


def _feeds_a_map(value: Value, readers: _Readers) -> bool:
    return any(
        node is None
        or isinstance(node.op, Elementwise)
        or (isinstance(node.op, View) and _feeds_a_map(node.outputs[0], readers))
        for node in readers[value]
    )


def _layers(graph: Graph, readers: _Readers) -> Iterator[_Layer]:
    for node in graph.nodes:
        if not isinstance(node.op, Contraction) or node.outputs[0].dtype not in (FLOAT32, FLOAT64):
            continue
        (result,), weights = node.outputs, contents(node.inputs[1])
        if weights is None or not weights.size:
            continue
        leading = zip(weights.shape[:-2], weights.strides)
        if isinstance(node.op, MatMul) and any(n > 1 and step for n, step in leading):
            continue
        features = weights.shape[:1] * isinstance(node.op, Convolution) + weights.shape[-1:]
        whole = IndexMap.identity(result.shape)
        layer = _Layer(node, result, whole, np.ones(features), np.full(features, -0.0))
        while len(users := readers[layer.end]) == 1 and users[0]:
            if (longer := _extended(layer, users[0])) is None or not longer.is_moderate:
                break
            if longer.scale is not layer.scale and _overflows(weights, abs(longer.scale).max()):
                break
            layer = longer
        yield layer


def _overflows(weights: NDArray[Any], scale: float) -> bool:
    """An infinite weight would turn an input of zero into NaN."""
    return bool(
        scale > 1 and max(weights.max(), -weights.min()) > np.finfo(weights.dtype).max / scale
    )


def _extended(layer: _Layer, node: Node) -> _Layer | None:
    if isinstance(node.op, View):
        return replace(
            layer, end=node.outputs[0], index_map=layer.index_map.then(node.op.index_map)
        )
    if not isinstance(node.op, Elementwise) or len(node.inputs) != 2:
        return None
    function, first = node.op.function, node.inputs[0] is layer.end
    other = _by_feature(layer, node.inputs[first])
    if other is None or not np.isfinite(other).all():
        return None
    layer = replace(layer, end=node.outputs[0])
    if function == "add" or (function == "subtract" and first):
        return replace(layer, shift=getattr(np, function)(layer.shift, other))
    if function == "multiply" or (function == "divide" and first and other.all()):
        scale, shift = (getattr(np, function)(part, other) for part in (layer.scale, layer.shift))
        return replace(layer, scale=scale, shift=shift)
    return None


def _by_feature(layer: _Layer, operand: Value) -> NDArray[Any] | None:
    """A constant `operand` of the layer's end, if it has one value for each feature."""
    node, shape = operand.node, layer.product.outputs[0].shape
    if not operand.shape:
        return contents(operand)
    back = inverse(layer.index_map, shape)
    if not (node and back):
        return None
    if isinstance(node.op, View):
        back, operand = node.op.index_map.then(back), node.inputs[0]
    rows = range(len(shape) - layer.scale.ndim)
    if any(shape[axis] != 1 and axis not in repeated_axes(back) for axis in rows):
        return None
    return contents(Node(View(without_axes(back, rows)), [operand]).outputs[0])


class _Joiner(Simplifier):
    def __init__(self, graph: Graph, groups: Sequence[Sequence[_Layer]]) -> None:
        super().__init__(set(graph.writes))
        self.groups = {layer.end: group for group in groups for layer in group}
        self.joined: dict[Value, tuple[View, Value]] = {}

    def operation(self, node: Node, op: Operation, inputs: list[Value]) -> Sequence[Value]:
        if not (node.outputs and (end := node.outputs[0]) in self.groups):
            return super().operation(node, op, inputs)
        if end not in self.joined:
            self._join(self.groups[end])
        return [self.emit(*self.joined[end])]  # No sooner, since a view may use a later size.

    def _join(self, group: Sequence[_Layer]) -> None:
        first = group[0].product
        (x,) = self.mapped(first.inputs[:1])
        parts = [layer.weights() for layer in group]
        weights = np.concatenate(parts, axis=-1) if parts[1:] else parts[0]
        shift = np.concatenate([layer.shift for layer in group], axis=-1).astype(x.dtype)
        self.source = first.source
        shape = (*first.inputs[1].shape[:-1], weights.shape[-1])
        result = self.emit(first.op, x, self._spread(weights, shape))
        result = self.emit(Elementwise("add"), result, self._spread(shift, result.shape))
        start = 0
        for layer in group:
            own = layer.product.outputs[0].shape
            *rows, column = index_of(own)
            part = IndexMap(own, (*rows, start + column))
            self.joined[layer.end] = View(part.then(layer.index_map)), result
            start += layer.shift.shape[-1]

    def _spread(self, array: NDArray[Any], shape: Shape) -> Value:
        constant = self.emit(Constant.sharing(np.ascontiguousarray(array)))
        return self.emit(View(IndexMap.broadcast(array.shape, shape)), constant)
