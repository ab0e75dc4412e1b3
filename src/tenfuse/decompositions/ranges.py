"""What is known of integer data before it runs, which saves checks and bounds sizes."""

import operator
from collections.abc import Callable

import numpy as np

from tenfuse.ir.dtypes import BOOL, kind
from tenfuse.ir.estimates import fits_int64
from tenfuse.ir.graph import Node, Value
from tenfuse.ir.sizes import LARGEST_SIZE, Interval, Size, interval, product
from tenfuse.ops import Cast, Constant, Elementwise, Gather, Iota, Reduce, View
from tenfuse.ops.index_maps import lies_within
from tenfuse.tracing.array import FakeArray

_EXTREME_AT_CORNERS: dict[str, Callable[[float, float], float]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "minimum": min,
    "maximum": max,
}


def bounds(x: FakeArray) -> Interval:
    """Limits on the elements of an integer array, from the last few steps that made it."""
    return _bounds(x.value, depth=6)


def are_inside(indices: FakeArray, extent: Size) -> bool:
    """Whether `indices` are a formula, as `arange` is, that stays on an axis of this `extent`."""
    node = indices.value.node
    while node and isinstance(node.op, View):
        node = node.inputs[0].node
    return bool(node and isinstance(node.op, Iota) and lies_within(node.op.value, extent))


def _bounds(value: Value, depth: int) -> Interval:
    if value.dtype == BOOL:
        return 0, 1
    limits = np.iinfo(value.dtype)
    found = _derived_bounds(value.node, depth) if value.node and depth else None
    if found is None or found[0] < limits.min or found[1] > limits.max:  # It may have wrapped.
        return limits.min, limits.max
    return found


def _derived_bounds(node: Node, depth: int) -> Interval | None:
    op, inputs = node.op, node.inputs
    if isinstance(op, Iota):
        low, high = interval(op.value)
        return (max(low, -(2**63)), min(high, 2**63 - 1)) if fits_int64(op.value) else None
    if isinstance(op, Constant):
        return (int(op.array.min()), int(op.array.max())) if op.array.size else None
    if not inputs or kind(inputs[0].dtype) in "fc":
        return None
    if isinstance(op, View | Gather | Cast):
        return _bounds(inputs[0], depth - 1)
    if isinstance(op, Reduce) and op.combine == "add":
        terms = product(inputs[0].shape[axis] for axis in op.axes)
        count = min(interval(terms)[1], LARGEST_SIZE)
        low, high = _bounds(inputs[0], depth - 1)
        return min(low * count, 0), max(high * count, 0)
    if not isinstance(op, Elementwise) or op.name not in (
        *_EXTREME_AT_CORNERS,
        "where",
        "remainder",
    ):
        return None
    first, second = (_bounds(operand, depth - 1) for operand in inputs[-2:])
    if op.name == "remainder":
        return min(second[0] + 1, 0), max(second[1] - 1, 0)
    if op.name == "where":
        return min(first[0], second[0]), max(first[1], second[1])
    corners = [_EXTREME_AT_CORNERS[op.name](a, b) for a in first for b in second]
    return min(corners), max(corners)
