"""Writes a loop's body with no control flow. Both arms of a branch run, and a mask picks.

if c: x[i] = a      =>      x[i] = where(c, a, x[i])
"""

from collections.abc import Callable, Sequence
from functools import partial
from operator import is_

from tenfuse.cost_model.fixed import MAX_SPECULATED_ELEMENTS
from tenfuse.ir.estimates import estimated_count
from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ops import Check, Constant, Elementwise, HostCall, Iota, Loop, Scatter, Update, View
from tenfuse.ops.operation import Operation
from tenfuse.passes.matching import operands_of
from tenfuse.transforms.autodiff.lifting.builder import LiftBuilder, Unliftable
from tenfuse.transforms.autodiff.lifting.state import WRITES
from tenfuse.transforms.autodiff.lifting.sums import added_where, blended, summands


class Flattener(LiftBuilder):
    """`lifted(loop)` gives an inner loop's nodes, as a graph from its first state to its last."""

    def __init__(self, lifted: Callable[[Node], Graph]) -> None:
        super().__init__()
        self.lifted = lifted
        self.speculates = False  # Whether the copy computes what the loop may not have.
        self.drops_effects = False
        self._mask: Value | None = None
        self._newer: dict[Value, Value] = {}  # In a second arm: what the first made of an array.

    def mapped(self, values: Sequence[Value]) -> list[Value]:
        return [self._newest(value) for value in super().mapped(values)]

    def _newest(self, value: Value) -> Value:
        while value in self._newer:
            value = self._newer[value]
        return value

    def operation(self, node: Node, op: Operation, inputs: list[Value]) -> Sequence[Value]:
        if isinstance(op, Check | HostCall) and not node.outputs:
            self.drops_effects = True
            return ()
        if op.has_effect:
            raise Unliftable
        if self._mask and isinstance(op, Update):
            old = self.emit(View(op.index_map), inputs[0])
            inputs[1] = blended(self, self._mask, inputs[1], old)
        elif self._mask and isinstance(op, WRITES):
            if isinstance(op, Scatter) and op.combine != "add":
                raise Unliftable
            inputs[1] = self.apply("where", self._mask, inputs[1], -0.0)
        return self.append(op, inputs)

    def loop(self, node: Node, op: Loop, slots: Sequence[int]) -> None:
        graph = self.lifted(node)
        self.values.update(zip(graph.parameters, self.mapped(node.inputs[1:])))
        self.replace(node.outputs, self.inline(graph))

    def branch(self, node: Node, slots: Sequence[int]) -> None:
        self.speculates = True
        (condition,), start = self.mapped(node.inputs), len(self.region.nodes)
        opposite, newer = self.apply("invert", condition), self._newer
        first = self._arm(node.regions[0], condition)
        made = set(self.region.nodes[start:])
        # Where the second arm counts, the first one's masked stores have changed nothing.
        self._newer = newer | {root: v for v in first if (root := _root(v, made)) is not v}
        middle = len(self.region.nodes)
        second = self._arm(node.regions[1], opposite)
        self._newer, made = newer, set(self.region.nodes[start:])
        later = set(self.region.nodes[middle:])
        computed = (n.outputs[0] for n in made if isinstance(n.op, Elementwise))
        largest = max((estimated_count(value.shape) for value in computed), default=0)
        if largest > MAX_SPECULATED_ELEMENTS and not _mostly_holds(condition):
            raise Unliftable
        results = [
            b if a in _versions(b, later) else self._merged(condition, opposite, a, b, made)
            for a, b in zip(first, second)
        ]
        self.replace(node.outputs, results)

    def _arm(self, arm: Graph, condition: Value) -> list[Value]:
        outer = self._mask
        self._mask = self.apply("bitwise_and", outer, condition) if outer else condition
        results, self._mask = self.inline(arm), outer
        return results

    def _merged(self, mask: Value, opposite: Value, a: Value, b: Value, made: set[Node]) -> Value:
        """`a` where the mask holds, and else `b`. `made` are the nodes of both arms."""
        for old in (*_earlier_sums(a, made), *_earlier_sums(b, made)):
            ours, theirs = (summands(value, partial(is_, old)) for value in (a, b))
            if ours is not None and theirs is not None:
                return added_where(self, opposite, added_where(self, mask, old, ours), theirs)
        return self.apply("where", mask, a, b)


def _versions(value: Value, made: set[Node]) -> list[Value]:
    """`value`, and what it was before each of the stores among `made`."""
    found = [value]
    while (node := found[-1].node) and node in made and isinstance(node.op, WRITES):
        found.append(node.inputs[0])
    return found


def _root(value: Value, made: set[Node]) -> Value:
    return _versions(value, made)[-1]


def _earlier_sums(value: Value, made: set[Node]) -> list[Value]:
    """The values from before the branch that `value` may be a sum onto."""
    found, work = [], [value]
    for each in work:
        if each.node not in made:
            found.append(each)
        work += [
            operand
            for operand in (*operands_of(each, "add"), *operands_of(each, "subtract"))
            if each.node in made and operand not in work
        ]
    return found


def _mostly_holds(condition: Value) -> bool:
    """Whether `condition` compares indices for order or difference, as for a triangle."""
    node = condition.node
    if not (node and isinstance(node.op, Elementwise)) or node.op.function == "equal":
        return False
    return all(v.node and isinstance(v.node.op, Iota | Constant) for v in node.inputs)
