"""Which arrays a node changes in place, if nothing else needs them afterwards."""

from collections.abc import Sequence

from tenfuse.ir.graph import Node, Value
from tenfuse.ops import Accumulate, Branch, Loop, Scatter, Update


def overwritten_by(node: Node) -> Sequence[Value]:
    if isinstance(node.op, Branch):
        return [v for arm in node.regions for inner in arm.nodes for v in overwritten_by(inner)]
    if isinstance(node.op, Loop):
        return node.inputs[1:]
    return node.inputs[:1] if isinstance(node.op, Update | Accumulate | Scatter) else ()
