"""One sweep that applies the rewrite rules, merges equal nodes and resolves known control flow.

Every rule is exact. What the sweep leaves unused is for `remove_dead_code`.
"""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager

from tenfuse.ir.estimates import at_typical
from tenfuse.ir.graph import Graph, Node, Primitive, Value
from tenfuse.ir.indexing import IndexMap
from tenfuse.ir.sizes import Size, Symbol, provably_le, seems_far_outside, substitute
from tenfuse.ops import (
    Accumulate,
    Bitcast,
    Cast,
    Check,
    Constant,
    Custom,
    Elementwise,
    Empty,
    Gather,
    Iota,
    Loop,
    MatMul,
    MatMulNoNan,
    MulNoNan,
    Reduce,
    Routine,
    Scatter,
    Update,
    View,
)
from tenfuse.ops.operation import Operation
from tenfuse.ops.rewriting import Rewriter
from tenfuse.passes import algebra, bases, derivatives, folding, views
from tenfuse.passes.matching import Rule, as_size, producer, scalar

_RULES: dict[type, Sequence[Rule]] = {
    Constant: [folding.shrink_uniform],
    Iota: [folding.shrink_iota],
    Elementwise: [
        views.sink_broadcasts,
        folding.fold_constants,
        folding.fold_sizes,
        algebra.apply_identities,
    ],
    Cast: [algebra.merge_casts, views.sink_broadcasts, folding.fold_constants],
    Bitcast: [algebra.merge_casts, views.sink_broadcasts, folding.fold_constants],
    View: [views.compose_views, views.look_through_updates, folding.fold_constants],
    Update: [views.drop_update, views.grow_in_place],
    Gather: [folding.fold_constants, views.gather_as_view],
    Scatter: [views.scatter_as_update],
    MulNoNan: [views.sink_broadcasts, derivatives.plain_multiply],
    MatMul: [bases.pick_by_basis],
    MatMulNoNan: [bases.pick_by_basis, derivatives.plain_matmul],
    Accumulate: [derivatives.accumulate_onto_zeros],
    Reduce: [views.drop_reduction, folding.fold_constants],
}


def simplify(graph: Graph) -> Graph:
    return Simplifier(set(graph.writes)).rewrite(graph)


class Simplifier(Rewriter):
    def __init__(self, arguments: set[Value]) -> None:
        super().__init__()
        self.arguments = arguments
        self.state: set[Value] = set()
        self._known: dict[Hashable, Value] = {}  # The nodes in scope, oldest first.
        self._bound: dict[Value, Symbol] = {}
        self._origins: dict[Value, Value] = {}

    def emit(self, op: Primitive, *inputs: Value) -> Value:
        key = op, inputs
        if (known := self._known.get(key)) is not None:
            return known
        for rule in _RULES.get(type(op), ()):
            if (result := rule(self, op, *inputs)) is not None:
                if not result.shape:
                    shape = op.infer(*(value.type for value in inputs))[0].shape
                    result = self.emit(View(IndexMap(shape, ())), result) if shape else result
                break
        else:
            (result,) = self.append(op, inputs)
            if isinstance(op, Update | Scatter | Accumulate):
                self._inherit_memory(result, inputs[0])
        self._known[key] = result
        return result

    def operation(self, node: Node, op: Operation, inputs: list[Value]) -> Sequence[Value]:
        if isinstance(op, Routine) and not op.has_effect:
            return self._routine(op, inputs)
        if not (op.has_effect or isinstance(op, Custom | Empty)):
            return [self.emit(op, *inputs)]
        if isinstance(op, Check):
            if scalar(inputs[0]) or (Check, inputs[0]) in self._known:
                return ()
            self._known[Check, inputs[0]] = inputs[0]
        return self.append(op, inputs)

    def _routine(self, op: Routine, inputs: list[Value]) -> Sequence[Value]:
        if (known := self._known.get((op, *inputs))) and known.node:
            return known.node.outputs
        outputs = self.append(op, inputs)
        for output, position in zip(outputs, op.updates):
            self._inherit_memory(output, inputs[position])
        self._known[op, *inputs] = outputs[0]
        return outputs

    def bind(self, symbol: Symbol, value: Value) -> None:
        """Replaces the symbol by its value, if that is a size that provably has the same range."""
        size, updated = as_size(value), self.redefine(symbol)
        if size is None and value in self._bound:
            size = self._bound[value].expr
        if size is not None and _in_range(size, updated) and not _is_loose(size, updated):
            self.sizes[symbol] = size
        else:
            self._bound.setdefault(value, updated)
            super().bind(symbol, value)

    def loop(self, node: Node, op: Loop, slots: Sequence[int]) -> None:
        (body,), (proceed, *initial) = node.regions, self.mapped(node.inputs)
        trips = None if op.trips is None else substitute(op.trips, self.sizes)
        if scalar(proceed) is False or (trips is not None and provably_le(trips, 0)):
            self.replace(node.outputs, initial)
        elif scalar(proceed) and trips == 1:
            self.values.update(zip(body.parameters, initial))
            self.sizes[op.counter] = 0
            self.replace(node.outputs, self.inline(body)[1:])
        else:
            changing = [slot for slot in slots if not self._is_unchanged(node, slot)]
            for slot in set(slots).difference(changing):
                self.values[body.parameters[slot]] = self.values[node.outputs[slot]] = initial[slot]
            super().loop(node, op, changing)
            for slot in changing:
                self._inherit_memory(self.values[node.outputs[slot]], initial[slot])

    def branch(self, node: Node, slots: Sequence[int]) -> None:
        if (taken := scalar(self.mapped(node.inputs)[0])) is not None:
            self.replace(node.outputs, self.inline(node.regions[not taken]))
            return
        super().branch(node, slots)
        arms = self.region.nodes[-1].regions
        for output, one, other in zip(node.outputs, *(arm.results for arm in arms)):
            if one is other:
                self.values[output] = one
            elif isinstance(constant := producer(one), Constant) and constant == producer(other):
                self.values[output] = self.emit(constant)
            else:
                self._inherit_memory(self.values[output], one)
                self._inherit_memory(self.values[output], other)

    @contextmanager
    def inside(self, region: Graph) -> Iterator[None]:
        self.state.update(region.parameters)
        known, bound = len(self._known), len(self._bound)
        with super().inside(region):
            yield
        while len(self._known) > known:
            self._known.popitem()
        while len(self._bound) > bound:
            self._bound.popitem()

    def _inherit_memory(self, value: Value, older: Value) -> None:
        for group in (self.arguments, self.state):
            if older in group:
                group.add(value)

    def _is_unchanged(self, loop: Node, slot: int) -> bool:
        (body,), initial = loop.regions, loop.inputs[1 + slot]
        following = self._origin(body.results[1 + slot])
        if isinstance(producer(initial), Constant) and producer(initial) == producer(following):
            return True
        return following in (body.parameters[slot], initial)

    def _origin(self, value: Value) -> Value:
        """The old value that `value` is, if loops and branches only pass it along."""
        passed = []
        while value not in self._origins and (node := value.node) and node.regions:
            slot = node.outputs.index(value)
            passed.append(value)
            if isinstance(node.op, Loop):
                same = [node.inputs[1 + slot]] if self._is_unchanged(node, slot) else []
            else:
                same = list({self._origin(arm.results[slot]) for arm in node.regions})
            if len(same) != 1:
                break
            value = same[0]
        value = self._origins.get(value, value)
        self._origins.update(dict.fromkeys(passed, value))
        return value


def _is_loose(size: Size, symbol: Symbol) -> bool:
    """Whether the symbol's range is a far better estimate than that of its value, `size`."""
    low, high = (n if n is None else at_typical(n) for n in (symbol.low, symbol.high))
    return seems_far_outside(at_typical(size), low, high)


def _in_range(size: Size, symbol: Symbol) -> bool:
    above = symbol.low is None or provably_le(symbol.low, size)
    return above and (symbol.high is None or provably_le(size, symbol.high))
