"""Tells whether an array that outlives a call carries values to the next.

It does not if no element that a call may write is read before that call has surely written it.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from tenfuse.backends.python import evaluate_operation
from tenfuse.ir.dtypes import INT64
from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ir.indexing import IndexMap
from tenfuse.ir.sizes import Size, Symbol, interval, substitute
from tenfuse.ops import Branch, Loop, Scatter, Update, View
from tenfuse.ops.control import may_stop_early
from tenfuse.passes.dead_code import remove_dead_code
from tenfuse.tracing.trace import current_trace

_BUDGET = 2**30  # Elements to visit. After that, loops are no longer followed trip by trip.
_COST_OF_A_NODE = 2**12


def duplicate(constant: Value) -> Value:
    """A new value equal to `constant`, so that its readers are those of just one array."""
    assert constant.node
    return current_trace().emit(constant.node.op, *constant.node.inputs).outputs[0]


def written_elements(first: Value, final: Value) -> Any:
    """A mask of the elements in which `final` may differ from `first`."""
    mask, pending, seen = np.zeros(_lengths(first), bool), [final], {first}
    while pending:
        if (value := pending.pop()) in seen or not (node := value.node):
            continue
        seen.add(value)
        slot = node.outputs.index(value)
        if value.type != first.type or not isinstance(node.op, Update | Scatter | Loop | Branch):
            return np.ones_like(mask)
        if isinstance(node.op, Update | Scatter):
            mask |= _elements(node.op.index_map, mask.shape)
            pending.append(node.inputs[0])
        elif isinstance(node.op, Loop):
            seen.add(node.regions[0].parameters[slot])
            pending += [node.inputs[1 + slot], node.regions[0].results[1 + slot]]
        else:
            pending += [arm.results[slot] for arm in node.regions]
        if not all(value.node or value in seen for value in pending):
            return np.ones_like(mask)  # Another array has replaced this one.
    return mask


def reads_any(graph: Graph, first: Value, elements: Any, stored: Iterable[Value]) -> bool:
    """Whether the graph's results, or the `stored` values, may read these `elements` of `first`."""
    outermost = set(graph.nodes)
    kept = [value for value in stored if value.node in outermost]
    graph = remove_dead_code(
        Graph(graph.parameters, graph.nodes, [*kept, *graph.results], graph.writes)
    )
    reader = _StaleReadFinder(first, elements)
    reader.follow(graph)
    reader.read_whole([*graph.results[len(kept) :], *graph.writes.values()])
    return reader.has_read


class _Version(NamedTuple):
    """`old` masks the elements that an earlier call may have left, but for `written` views."""

    old: Any
    written: frozenset[IndexMap] = frozenset()


class _StaleReadFinder:
    def __init__(self, first: Value, elements: Any) -> None:
        self.has_read, self._first = False, first
        self._versions: dict[Value, _Version | None] = {first: _Version(elements)}
        self._counters: dict[Symbol, Size] = {}
        self._budget = _BUDGET

    def read_whole(self, values: Iterable[Value]) -> None:
        self.has_read |= any(map(self._versions.get, values))

    def follow(self, region: Graph) -> None:
        for node in region.nodes:
            if self.has_read:
                return
            self._budget -= _COST_OF_A_NODE
            if node is self._first.node:
                continue
            if isinstance(node.op, Loop):
                self._loop(node, node.op)
            elif isinstance(node.op, Branch):
                for arm in node.regions:
                    self.follow(arm)
                for output, *results in zip(node.outputs, *(arm.results for arm in node.regions)):
                    self._versions[output] = _either(*map(self._versions.get, results))
            elif isinstance(node.op, View | Update | Scatter):
                self.read_whole(node.inputs[1:])
                self._versions[node.outputs[0]] = self._through_index_map(node, node.op)
            else:
                self.read_whole(node.inputs)

    def _through_index_map(self, node: Node, op: View | Update | Scatter) -> _Version | None:
        if not (base := self._versions.get(node.inputs[0])):
            return None
        self._budget -= base.old.size
        index_map = op.index_map.substitute(self._counters)
        if isinstance(op, Update):
            if index_map.symbols:
                return base._replace(written=base.written | {index_map})
            old = base.old & ~_elements(index_map, base.old.shape)
            return base._replace(old=old) if old.any() else None
        if (isinstance(op, View) or op.combine) and index_map not in base.written:
            self.has_read |= bool((base.old & _elements(index_map, base.old.shape)).any())
        return None if isinstance(op, View) else base

    def _loop(self, node: Node, op: Loop) -> None:
        (body,), state = node.regions, list(map(self._versions.get, node.inputs[1:]))
        trips = None if op.trips is None else substitute(op.trips, self._counters)

        def after_trip() -> list[_Version | None]:
            self._versions.update(zip(body.parameters, state))
            self.follow(body)
            return list(map(self._versions.get, body.results[1:]))

        done, is_counted = 0, isinstance(trips, int) and not may_stop_early(node)
        while is_counted and done != trips and any(state) and self._budget > 0:
            self._counters[op.counter] = done
            state, done = after_trip(), done + 1
        self._counters.pop(op.counter, None)
        if not (is_counted and done == trips):
            # A value may need that many trips to reach each variable.
            for _ in range(len(state) + 1):
                before, state = state, list(map(_either, state, after_trip()))
                if all(a is b for a, b in zip(before, state)):
                    break
        self._versions.update(zip(node.outputs, state))


def _either(a: _Version | None, b: _Version | None) -> _Version | None:
    if not (a and b):
        return a or b
    if a.written <= b.written and not (b.old & ~a.old).any():
        return a
    return _Version(a.old | b.old, a.written & b.written)


def _lengths(value: Value) -> tuple[int, ...]:
    return tuple(int(interval(size)[1]) for size in value.shape)


def _elements(index_map: IndexMap, shape: tuple[int, ...]) -> Any:
    """A mask of the view's elements; with run-time positions, of the box around them."""
    mask = np.zeros(shape, bool)
    if 0 in index_map.shape:
        return mask
    axes = [run.axis for run in index_map.runs or () if run.axis is not None]
    is_box = (
        index_map.runs
        and len(set(axes)) == len(axes)
        and all(r.step in (0, 1) for r in index_map.runs)
    )
    if index_map.symbols or is_box:
        limits = zip(map(interval, index_map.index), shape)
        mask[*(slice(int(max(low, 0)), int(min(high + 1, n))) for (low, high), n in limits)] = True
    else:
        places = np.arange(math.prod(shape), dtype=INT64).reshape(shape)
        mask.flat[evaluate_operation(View(index_map), places)] = True
    return mask
