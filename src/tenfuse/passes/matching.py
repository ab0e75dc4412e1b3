"""What rewrite rules ask about values, and what they build their replacements with."""

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

from tenfuse.ir.dtypes import INT64
from tenfuse.ir.graph import Node, Value
from tenfuse.ir.sizes import Size
from tenfuse.ops import Constant, Elementwise, Iota, Update, View
from tenfuse.ops.operation import Operation


class RuleBuilder(Protocol):
    arguments: set[Value]  # The arrays that live in a written parameter's memory.
    state: set[Value]  # The arrays that live in the memory of a loop's state.

    def emit(self, op: Operation, *inputs: Value) -> Value:
        """Adds a node, simplified in its turn."""


# `rule(builder, op, *inputs)` gives the result in another way, or None. It may give a 0-d value
# for a result whose elements are all alike.
Rule: TypeAlias = Callable[..., Value | None]


def producer(value: Value) -> object:
    return value.node and value.node.op


def operands_of(value: Value, function: str) -> tuple[Value, ...]:
    """The operands if the elementwise `function` made `value`, else none."""
    node = value.node
    matches = node and isinstance(node.op, Elementwise) and node.op.function == function
    return node.inputs if node and matches else ()


def scalar(value: Value) -> Any:
    """The Python number if `value` is a 0-d constant, else None."""
    op = producer(value)
    return op.array.item() if isinstance(op, Constant) and not value.shape else None


def unbroadcast(value: Value) -> Value:
    """The 0-d value that `value` repeats, if it is such a view, else `value`."""
    node = value.node
    return (
        node.inputs[0]
        if node and isinstance(node.op, View) and not node.op.index_map.index
        else value
    )


def is_zero_padding(node: Node) -> bool:
    """Whether `node` puts an array into one of positive zeros."""
    base = isinstance(node.op, Update) and unbroadcast(node.inputs[0])
    return bool(
        base and not base.shape and isinstance(op := producer(base), Constant) and not any(op.data)
    )


def as_size(value: Value) -> Size | None:
    """Each element in terms of its index and of symbols, if that is known."""
    if isinstance(op := producer(value), Iota):
        return op.value
    return scalar(value) if value.dtype == INT64 else None
