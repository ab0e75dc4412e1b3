"""Python's `if` and `assert` on run-time values: the program runs once for each path through it.

The paths form a tree of regions. One that ends in an exception becomes a run-time check, and any
other fork a branch, unless both sides compute the same. Equal nodes are shared, so what ran before
a fork is recorded only once.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import zip_longest
from typing import Any

from tenfuse.capturing.signature import ProgramSignature, Results
from tenfuse.decompositions.basics import Array, as_array, check
from tenfuse.decompositions.regions import branch
from tenfuse.errors import UnsupportedError
from tenfuse.ir.graph import Graph, GraphError, Node, SourceLine, Value
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.trace import Trace

# Each path that returns holds its own copy of the rest of the program.
_MOST_PATHS = 32
_MOST_DECISIONS = 200


class RestartPath(BaseException):
    """Asks for the same path to be run afresh. The program's own `except` does not catch it."""


@dataclass
class _Segment:
    """What runs between two decisions. It ends in a fork, in results or in an error."""

    region: Graph = field(default_factory=Graph)
    fork: tuple[Array, SourceLine | None, _Segment, _Segment] | None = None
    ending: _Return | Exception | None = None


@dataclass
class _Return:
    results: Results
    writes: dict[Value, Value]  # What the parameters that were written hold at the return.


class PathExplorer:
    def __init__(self, trace: Trace, signature: ProgramSignature) -> None:
        self._trace, self._signature = trace, signature
        self._root = self._current = _Segment(trace.graph)
        self._pending: list[list[bool]] = [[]]
        self._planned: list[bool] = []
        self._taken: list[bool] = []

    def decide(self, condition: Any) -> bool:
        """The truth of a run-time value, on the path that is being run."""
        segment, depth = self._current, len(self._taken)
        if depth == _MOST_DECISIONS:
            raise UnsupportedError("a Python loop runs for as long as run-time values say")
        if segment.fork is None:
            segment.fork = as_array(condition), self._trace.locate(), _Segment(), _Segment()
            self._pending.append([*self._taken, False])
        self._taken.append(self._planned[depth] if depth < len(self._planned) else True)
        self._enter(segment.fork[2] if self._taken[-1] else segment.fork[3])
        return self._taken[-1]

    def _enter(self, segment: _Segment) -> None:
        self._current, self._trace.region = segment, segment.region

    def explore(self, run: Callable[[], Results]) -> Results:
        """What `run` returns on whichever path is taken at run time."""
        count = 0
        while self._pending:
            self._planned, self._taken = self._pending.pop(), []
            self._signature.restore({})
            self._enter(self._root)
            try:
                results = run()
            except RestartPath:
                self._pending.append(max(self._planned, self._taken, key=len))
            except Exception as error:
                if isinstance(error, UnsupportedError | GraphError) or not self._taken:
                    raise
                self._current.ending = error
            else:
                self._current.ending = _Return(results, self._signature.writes())
                if (count := count + 1) > _MOST_PATHS:
                    raise UnsupportedError(
                        f"Python's control flow depends on run-time values in over {_MOST_PATHS} "
                        "ways; use torch.where"
                    )
        self._enter(self._root)
        ending = self._joined(self._root)
        if isinstance(ending, Exception):
            raise ending
        self._restore_inputs(ending)
        return ending.results

    def _restore_inputs(self, ending: _Return) -> None:
        """All paths share the inputs' storages, and a result may be a view of one."""
        self._signature.restore(ending.writes)

    def _joined(self, segment: _Segment) -> _Return | Exception:
        if segment.fork is None:
            assert segment.ending is not None
            return segment.ending
        condition, source, *arms = segment.fork
        first, second = map(self._joined, arms)
        self._trace.locate = lambda: source
        with self._trace.inside(segment.region):
            if isinstance(second, Exception):
                return self._checked(condition, second, arms[0], first)
            if isinstance(first, Exception):
                return self._checked(~condition, first, arms[1], second)
            return self._branched(condition, arms, first, second)

    def _checked(
        self, holds: Array, error: Exception, arm: _Segment, ending: _Return | Exception
    ) -> _Return | Exception:
        message = str(error).replace("{", "{{").replace("}", "}}") or "an assertion failed"
        check(holds, type(error), message)
        self._trace.region.nodes += arm.region.nodes
        return ending

    def _branched(
        self, condition: Array, arms: Sequence[_Segment], first: _Return, second: _Return
    ) -> _Return:
        if first.results.tree != second.results.tree:
            raise UnsupportedError(
                f"{self._trace.locate()}: what is returned, besides tensors, depends on this test"
            )
        either = list(first.writes | second.writes)
        if _are_alike(*map(partial(self._observable, either), arms, (first, second))):
            self._trace.region.nodes += arms[0].region.nodes
            return first
        written = [p for p in either if first.writes.get(p) is not second.writes.get(p)]

        # A result that is the same view of an input on both sides stays that view.
        inner = {node.op.defines for arm in arms for node in arm.region.walk()}
        results, others = list(first.results.arrays), second.results.arrays
        chosen = [
            k
            for k, (a, b) in enumerate(zip(results, others))
            if not (_is_same_view(a, b) and inner.isdisjoint(a.index_map.symbols))
        ]

        def replay(arm: _Segment, ending: _Return) -> list[Array]:
            self._trace.region.nodes += arm.region.nodes
            self._restore_inputs(ending)
            values = [ending.results.arrays[k].value for k in chosen]
            return [*map(FakeArray.holding, [*values, *(ending.writes.get(p, p) for p in written)])]

        joined = branch(condition, *map(partial(partial, replay), arms, (first, second)))
        for position, array in zip(chosen, joined):
            results[position] = array
        writes = {p: array.value for p, array in zip(written, joined[len(chosen) :])}
        return _Return(first.results._replace(arrays=results), first.writes | writes)

    def _observable(
        self, written: Sequence[Value], arm: _Segment, ending: _Return
    ) -> list[Node | Value]:
        """The effects, results and writes of one side of a fork."""
        self._restore_inputs(ending)
        with self._trace.inside(arm.region):
            values = [array.value for array in ending.results.arrays]
        nodes = [node for node in arm.region.nodes if node.has_effect or node.op.defines]
        return [*nodes, *values, *(ending.writes.get(p, p) for p in written)]


def _is_same_view(a: FakeArray, b: FakeArray) -> bool:
    return a.storage is b.storage and (a.index_map, a.part) == (b.index_map, b.part)


def _are_alike(first: Sequence[Node | Value], second: Sequence[Node | Value]) -> bool:
    pending, seen = list(zip_longest(first, second)), set()
    while pending:
        a, b = pair = pending.pop()
        if a is b or pair in seen:
            continue
        seen.add(pair)
        if isinstance(a, Value) and isinstance(b, Value) and a.node and b.node:
            if a.node.outputs.index(a) != b.node.outputs.index(b):
                return False
            pending.append((a.node, b.node))
        elif isinstance(a, Node) and isinstance(b, Node) and not a.regions and a.op == b.op:
            pending += zip_longest(a.inputs, b.inputs)
        else:
            return False
    return True
