"""Computes the values that no input reaches, such as a weight times a constant scale."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tenfuse.backends.python import evaluate, evaluate_operation
from tenfuse.cost_model.fixed import MAX_UNFOLDED_COST, MAX_WEIGHT_GROWTH
from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ir.indexing import axes_of
from tenfuse.ir.sizes import dot, slope, substitute
from tenfuse.loopir.buffers import packed, upper_bound
from tenfuse.ops import ELEMENTWISE, Branch, Constant, Elementwise, Empty, Iota, Update, View
from tenfuse.ops.operation import Operation
from tenfuse.passes.dead_code import remove_dead_code
from tenfuse.passes.simplify import Simplifier


def fold_weights(graph: Graph) -> Graph:
    wanted = _worth_folding(graph)
    nodes = (node for region in outside_loops(graph) for node in region.nodes)
    pure = (node for node in nodes if not (node.has_effect or isinstance(node.op, Branch)))
    try:
        arrays = evaluate(wanted, pure) if wanted else []
    except IndexError:
        return graph  # A check will fail before the program gets there.
    return remove_dead_code(_Folder(graph, dict(zip(wanted, arrays))).rewrite(graph))


def outside_loops(graph: Graph) -> Iterator[Graph]:
    """The graph, and the arms of its branches at any depth, each after the region that holds it."""
    yield graph
    for node in graph.nodes:
        for arm in node.regions if isinstance(node.op, Branch) else ():
            yield from outside_loops(arm)


def contents(value: Value) -> NDArray[Any] | None:
    """The elements of a constant, or of a view of one."""
    node = value.node
    if node is None or node.symbols:
        return None
    if isinstance(node.op, Constant):
        return node.op.array
    if not isinstance(node.op, View) or (base := contents(node.inputs[0])) is None:
        return None
    axes, address = axes_of(value.shape), dot(node.op.index_map.index, packed(base.shape))
    steps = [slope(address, axis) for axis in axes]
    if None in steps or not base.size:
        return evaluate_operation(node.op, base)
    start = upper_bound(substitute(address, dict.fromkeys(axes, 0)))
    strides = [step * base.itemsize for step in steps if step is not None]
    return np.lib.stride_tricks.as_strided(base.reshape(-1)[start:], _lengths(value), strides)


def _worth_folding(graph: Graph) -> list[Value]:
    """The values that running code reads, and that are better read than computed."""
    largest: dict[Value, int] = {}  # For each constant value, the size of its largest source.
    costly: set[Value] = set()
    regions = list(outside_loops(graph))
    nodes = [node for region in regions for node in region.nodes]
    for node in nodes:
        op, fixed = node.op, largest.keys() >= set(node.inputs)
        if not (fixed and isinstance(op, Operation)) or node.has_effect or node.symbols:
            continue
        if len(node.outputs) != 1:
            continue
        (value,) = node.outputs
        own = _size(value) if isinstance(op, Constant) else 0
        largest[value] = max([own, *map(largest.__getitem__, node.inputs)])
        is_slow = not isinstance(op, Constant | View | Iota | Empty | Update) and (
            not isinstance(op, Elementwise) or ELEMENTWISE[op.function].cost > MAX_UNFOLDED_COST
        )
        if own > 1 or is_slow or not costly.isdisjoint(node.inputs):
            costly.add(value)

    read = [*(value for region in regions for value in region.results), *graph.writes.values()]
    for node in nodes:
        if not largest.keys() >= set(node.outputs) or node.has_effect:
            read += node.inputs if isinstance(node.op, Branch) else node.operands()
    chosen, seen = [], set()
    while read:
        if (value := read.pop()) in seen or value not in costly or not value.node:
            continue
        seen.add(value)
        fits = _size(value) <= max(largest[value], MAX_WEIGHT_GROWTH)
        if fits and not isinstance(value.node.op, Constant | View) and not _has_gaps(value):
            chosen.append(value)
        else:
            read += value.node.inputs
    return chosen


def _has_gaps(value: Value) -> bool:
    """Whether `value` is an empty array that updates have filled only in part."""
    filled = 0
    while value.node and isinstance(value.node.op, Update):
        value, part = value.node.inputs
        filled += _size(part)
    return bool(value.node and isinstance(value.node.op, Empty)) and filled < _size(value)


class _Folder(Simplifier):
    def __init__(self, graph: Graph, arrays: dict[Value, NDArray[Any]]) -> None:
        super().__init__(set(graph.writes))
        self.arrays = arrays

    def operation(self, node: Node, op: Operation, inputs: list[Value]) -> Sequence[Value]:
        if not (node.outputs and (value := node.outputs[0]) in self.arrays):
            return super().operation(node, op, inputs)
        return [self.emit(Constant.sharing(np.asarray(self.arrays[value], value.dtype, order="C")))]


def _lengths(value: Value) -> tuple[int, ...]:
    return tuple(map(upper_bound, value.shape))


def _size(value: Value) -> int:
    return math.prod(_lengths(value))
