"""Finds the earlier version of a value, whose memory it would naturally take over.

A branch's result has one for each arm. The right one leads back to the memory that the result must
end up in, since the other arm then copies only when it is taken.

    for t:                                  for t:
      best = a if better else best  =>        if better:
                                                map i:  best[i] = a[i]
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator

from tenfuse.ir.graph import Node, Value
from tenfuse.ops import Branch, Loop, Routine, Scatter, Update


class Origins:
    def __init__(self) -> None:
        self._settled: dict[Value, Value | None] = {}
        self._inner: dict[Node, set[Node]] = {}

    def of(self, value: Value) -> Value | None:
        node = value.node
        if value in self._settled or not (node and isinstance(node.op, Branch)):
            return next(iter(self._sources(value)), None)
        inner, ends = self._nodes_in(node), self._sources(value)
        starts = [next((v for v in self.versions(x) if v.node not in inner), None) for x in ends]
        changed = [start for start, end in zip(starts, ends) if start and start is not end]
        return next(iter(changed), None) or next(filter(None, starts), None)

    def settle(self, result: Value) -> Value | None:
        """The origin of a branch's `result`, which no later chain may change."""
        self._settled[result] = self.of(result)
        return self._settled[result]

    def chain(self, final: Value, first: Value) -> list[Value]:
        """The versions from `final` back to `first`, but for that; none if they lead elsewhere."""
        if first not in self.versions(final):
            path = self._path(final, first)
            for at, value in enumerate(path):
                if value.node and isinstance(value.node.op, Branch) and value is not first:
                    inner = self._nodes_in(value.node)
                    self._settled[value] = next(v for v in path[at + 1 :] if v.node not in inner)
        found = list(self.versions(final))
        chain = found[: found.index(first)] if first in found else []
        for value, earlier in zip(chain, found[1:]):
            self._settled[value] = earlier
        return chain

    def versions(self, value: Value | None) -> Iterator[Value]:
        """`value` and its earlier versions, latest first."""
        while value:
            yield value
            value = self.of(value)

    def _nodes_in(self, branch: Node) -> set[Node]:
        if branch not in self._inner:
            self._inner[branch] = {node for arm in branch.regions for node in arm.walk()}
        return self._inner[branch]

    def _sources(self, value: Value) -> list[Value]:
        if value in self._settled:
            return [*filter(None, [self._settled[value]])]
        if not (node := value.node):
            return []
        which = node.outputs.index(value)
        match node.op:
            case Update() | Scatter():
                return [node.inputs[0]]
            case Routine() if which < len(node.op.updates):
                return [node.inputs[node.op.updates[which]]]
            case Loop():
                return [node.inputs[1 + which]]
            case Branch():
                return [arm.results[which] for arm in node.regions]
        return []

    def _path(self, final: Value, first: Value) -> list[Value]:
        """The shortest way back from `final` to `first` through any arms, or nothing."""
        later: dict[Value, Value | None] = {final: None}
        waiting = deque([final])
        while waiting and first not in later:
            value = waiting.popleft()
            for source in self._sources(value):
                if source not in later:
                    later[source] = value
                    waiting.append(source)
        path = [first] if first in later else []
        while path and (following := later[path[-1]]):
            path.append(following)
        return path[::-1]
