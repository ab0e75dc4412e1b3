"""Rewrites a chain of `Accumulate`s as one pass over the array, and then small stores in place.

The large parts are padded with zeros, so that their sum is a stencil that gathers. The small ones,
which come from boundary conditions, wait until after it, as they would otherwise cut it in two.

    d[2:] += a                              d[:] = d + pad(a) + pad(b)
    d[0] += c                       =>      d[0] += c
    d[:-2] += b

Adjoints may be summed in any order. A sum in the user's own program is never part of a chain.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from tenfuse.cost_model.fixed import MAX_UPDATES_LOOKED_THROUGH
from tenfuse.ir.estimates import estimated_count, usual_interval
from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ir.indexing import IndexMap
from tenfuse.ir.open_arrays import is_open
from tenfuse.ops import Accumulate, Constant, Elementwise, Loop, Scatter, Update, View
from tenfuse.ops.calculus import ReversedLine
from tenfuse.ops.index_maps import are_disjoint
from tenfuse.ops.operation import Operation
from tenfuse.ops.rewriting import Rewriter
from tenfuse.passes.matching import is_zero_padding, scalar, unbroadcast

_ADD, _SUBTRACT = Elementwise("add"), Elementwise("subtract")


def expand_accumulations(graph: Graph) -> Graph:
    return _Summer(graph).rewrite(graph)


@dataclass
class _Sum:
    """`whole` arrays, and the nodes whose `large` and `small` parts are added to them."""

    whole: list[Value] = field(default_factory=list)
    large: list[Node] = field(default_factory=list)
    small: list[Node] = field(default_factory=list)


class _Summer(Rewriter):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self._users: defaultdict[Value, list[Node | None]] = defaultdict(list)  # None is a result.
        self._regions: dict[Node, Graph] = {}
        # The parameter of a loop that a value is a later version of, and the one that it becomes.
        self._sources: dict[Value, Value] = {}
        self._targets: dict[Value, Value] = {}
        self._note(graph)
        self._sums: dict[Node, _Sum] = {}
        self._absorbed: set[Node] = set()
        self._chains = self._chained(graph)
        for node in reversed(self._chains):
            ends_chain = node.op == _ADD or is_large(node)
            if ends_chain and node not in self._absorbed:
                self._sums[node] = self._collect(node)

    def _note(self, region: Graph) -> None:
        for value in (*region.results, *region.writes.values()):
            self._users[value].append(None)
        for node in region.nodes:
            self._regions[node] = region
            for value in node.inputs:
                self._users[value].append(node)
            for earlier, later in _versions(node):
                if earlier in self._sources:
                    self._sources[later] = self._sources[earlier]
            for inner in node.regions:
                self._sources.update(zip(inner.parameters, inner.parameters))
                self._targets.update(zip(inner.results[1:], inner.parameters))
                self._note(inner)
        for earlier, later in (pair for node in reversed(region.nodes) for pair in _versions(node)):
            if later in self._targets:
                self._targets.setdefault(earlier, self._targets[later])

    def _chained(self, graph: Graph) -> dict[Node, None]:
        """The nodes that add to an adjoint, in order."""
        chains: dict[Node, None] = {}
        for node in graph.walk():
            is_adjoint = isinstance(node.source, ReversedLine)
            if node.op == _ADD or (isinstance(node.op, Scatter) and node.op.combine == "add"):
                totals = node.inputs if node.op == _ADD else node.inputs[:1]
                adds = is_adjoint and all(value.shape for value in totals)
                adds &= any(v.node in chains and self._is_only_for(v, node) for v in totals)
            else:
                adds = isinstance(node.op, Accumulate) or (is_adjoint and is_zero_padding(node))
            if adds and not is_open(node.outputs[0].shape):
                chains[node] = None
        return chains

    def _is_only_for(self, value: Value, user: Node) -> bool:
        is_beside = value.node is not None and self._regions[value.node] is self._regions[user]
        return is_beside and self._users[value] == [user]

    def _collect(self, last: Node) -> _Sum:
        found, waiting = _Sum(), [last]
        while waiting:
            node = waiting.pop()
            if node.op != _ADD:
                (found.large if is_large(node) else found.small).append(node)
            for total in node.inputs if node.op == _ADD else node.inputs[:1]:
                if total.node and total.node in self._chains and self._is_only_for(total, node):
                    self._absorbed.add(total.node)
                    waiting.append(total.node)
                elif not _is_zero(total):
                    found.whole.append(total)
        return found

    def operation(self, node: Node, op: Operation, inputs: list[Value]) -> Sequence[Value]:
        if node in self._absorbed:
            return ()
        if node in self._sums:
            return [self._summed(node, self._sums[node])]
        if isinstance(op, Accumulate):
            return [self._added(inputs[0], node)]
        if self._is_needless_clearing(node):
            return inputs[:1]
        results = super().operation(node, op, inputs)
        if state := self._running_total(node):
            return [self._stored(state, *results)]
        return results

    def _summed(self, last: Node, terms: _Sum) -> Value:
        (result,) = last.outputs
        zero = self.emit(Constant.of(0, result.dtype))
        zeros = self.emit(View(IndexMap(result.shape, ())), zero)
        arrays = self.mapped(terms.whole[::-1])
        for node in reversed(terms.large):
            assert isinstance(node.op, Accumulate | Update)
            arrays.append(
                self.emit(Update(node.op.index_map), zeros, *self.mapped(node.inputs[1:]))
            )
        total = arrays[0] if arrays else zeros
        for array in arrays[1:]:
            total = self.emit(_ADD, total, array)
        if len(arrays) > 1 and (state := self._predecessor(result, terms.whole)):
            total = self._stored(state, total)
        for node in reversed(terms.small):
            total = self._added(total, node)
        return total

    def _predecessor(self, result: Value, arrays: list[Value]) -> Value | None:
        """The version of a loop's state that `result`, a sum with `arrays` in it, succeeds."""
        waiting, target = list(arrays), self._targets.get(result)
        for array in waiting:
            node = array.node if len(self._users[array]) == 1 else None
            # A large store that only this sum reads is made in the same pass.
            if node and isinstance(node.op, Update) and is_large(node):
                waiting.append(node.inputs[0])
            elif array in self._sources:
                if array.type == result.type and target in (None, self._sources[array]):
                    return array
            elif node and isinstance(node.op, Elementwise):
                waiting += (each for each in node.inputs if each.node not in self._absorbed)
        return None

    def _added(self, total: Value, node: Node) -> Value:
        """`total`, with the part that `node` adds to another array."""
        part, *indices = self.mapped(node.inputs[1:])
        if isinstance(node.op, Scatter):
            return self.emit(node.op, total, part, *indices)
        assert isinstance(node.op, Accumulate | Update)
        old = self.emit(View(node.op.index_map), total)
        return self.emit(Update(node.op.index_map), total, self.emit(_ADD, old, part))

    def _stored(self, state: Value, value: Value) -> Value:
        """`value`, as a store into a loop's `state`, so that it takes over that memory."""
        return self.emit(Update(IndexMap.identity(value.shape)), *self.mapped([state]), value)

    def _running_total(self, node: Node) -> Value | None:
        """The loop's state that `node` adds to, if nothing else in a trip reads either version."""
        if node.op not in (_ADD, _SUBTRACT) or not node.inputs[0].shape:
            return None
        total, (result,) = node.inputs[0], node.outputs
        is_alone = self._users[total] == [node] and self._users[result] == [None]
        return total if is_alone and self._targets.get(result) is total else None

    def _is_needless_clearing(self, node: Node) -> bool:
        """Whether `node` sets zeros that are never read, as in the adjoint of a join or a roll."""
        if not (isinstance(node.op, Update) and _is_zero(node.inputs[1])):
            return False
        cleared, waiting = node.op.index_map, [*node.outputs]
        if node.inputs[0] in self._sources or is_open(node.inputs[0].shape):
            return False
        for array in waiting:
            for user in self._users[array]:
                if user and isinstance(user.op, Update) and _is_zero(user.inputs[1]):
                    waiting += user.outputs
                    continue
                view = user.op.index_map if user and isinstance(user.op, View) else None
                if not (view and are_disjoint(cleared, view)):
                    return False
            if len(waiting) > MAX_UPDATES_LOOKED_THROUGH:
                return False
        return True


def _versions(node: Node) -> Iterable[tuple[Value, Value]]:
    """Each array that `node` changes, with its new version."""
    if isinstance(node.op, Loop):
        return zip(node.inputs[1:], node.outputs)
    changes = isinstance(node.op, Update | Accumulate | Scatter)
    return zip(node.inputs, node.outputs) if changes else ()


def _is_zero(value: Value) -> bool:
    return bool(scalar(unbroadcast(value)) == 0)


def is_large(node: Node) -> bool:
    """Whether `node` changes a box that is over half of its array."""
    if not isinstance(node.op, Accumulate | Update) or node.op.index_map.runs is None:
        return False
    least = math.prod(usual_interval(extent)[0] for extent in node.op.index_map.shape)
    return 2 * least > estimated_count(node.inputs[0].shape)
