"""The cheapest set of vertices that separates sources from sinks, by Dinic's maximum flow."""

import math
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Mapping
from itertools import pairwise
from typing import TypeVar

T = TypeVar("T", bound=Hashable)
_ResidualNetwork = defaultdict[object, dict[object, float]]
_START, _END = object(), object()


def minimum_cut(
    sinks: Iterable[T],
    inputs: Mapping[T, Iterable[T] | None],
    costs: Mapping[T, int],
    penalties: Mapping[T, int] | None = None,
) -> set[T]:
    """Of the cheapest cuts, the one nearest to the sinks.

    A vertex whose `inputs` are None is a source. One without a cost cannot be cut. A vertex's
    penalty is paid if it is left on the side of the sinks.
    """
    residual: _ResidualNetwork = defaultdict(dict)

    def connect(a: object, b: object, capacity: float = math.inf) -> None:
        residual[a][b] = capacity
        residual[b].setdefault(a, 0)

    for sink in sinks:
        connect(_START, (sink, "out"))
    for vertex, feeding in inputs.items():
        connect((vertex, "out"), (vertex, "in"), costs.get(vertex, math.inf))
        for end in [_END] if feeding is None else [(each, "out") for each in feeding]:
            connect((vertex, "in"), end)
    for vertex, penalty in (penalties or {}).items():
        connect((vertex, "in"), _END, penalty)
    while _END in (levels := _levels(residual)):
        _saturate(residual, levels)
    return {
        vertex for vertex in costs if (vertex, "out") in levels and (vertex, "in") not in levels
    }


def _levels(residual: _ResidualNetwork) -> dict[object, int]:
    levels, queue = {_START: 0}, deque([_START])
    while queue:
        here = queue.popleft()
        for there, left in residual[here].items():
            if left and there not in levels:
                levels[there] = levels[here] + 1
                queue.append(there)
    return levels


def _saturate(residual: _ResidualNetwork, levels: dict[object, int]) -> None:
    """Pushes flow along shortest paths until none of this length is left."""
    onward = {
        a: [b for b in residual[a] if levels.get(b) == level + 1] for a, level in levels.items()
    }
    path = [_START]
    while path:
        here = path[-1]
        if here is _END:
            edges = list(pairwise(path))
            flow = min(residual[a][b] for a, b in edges)
            assert flow < math.inf, "no vertex on a path can be cut"
            for a, b in edges:
                residual[a][b] -= flow
                residual[b][a] += flow
            path = [_START]
        elif not onward[here]:
            path.pop()
            if path:
                onward[path[-1]].pop()
        elif residual[here][onward[here][-1]]:
            path.append(onward[here][-1])
        else:
            onward[here].pop()
