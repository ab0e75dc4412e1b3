"""Python's `if` and `assert` on run-time values: the program runs once for each way through it.

The ways form a tree of regions. One that ends in an exception becomes a run-time check, and any
other fork a branch, unless both ways compute the same. Equal nodes are shared, so what ran before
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

# Each way that returns holds its own copy of the rest of the program.
_MOST_WAYS = 32
_MOST_DECISIONS = 200


class Again(BaseException):
    """Asks for the same way to be run afresh. The program's own `except` does not catch it."""


@dataclass
class _Stretch:
    """What runs between two decisions. It ends in a fork, in results or in an error."""

    region: Graph = field(default_factory=Graph)
    fork: tuple[Array, SourceLine | None, _Stretch, _Stretch] | None = None
    ending: _Return | Exception | None = None


@dataclass
class _Return:
    results: Results
    inputs: list[Value]  # As the program leaves them.


class Paths:
    def __init__(self, trace: Trace, signature: ProgramSignature) -> None:
        self._trace, self._signature = trace, signature
        self._root = self._current = _Stretch(trace.graph)
        self._pending: list[list[bool]] = [[]]
        self._planned: list[bool] = []
        self._taken: list[bool] = []

    def decide(self, condition: Any) -> bool:
        """The truth of a run-time value, on the way that is being run."""
        stretch, depth = self._current, len(self._taken)
        if depth == _MOST_DECISIONS:
            raise UnsupportedError("a Python loop runs for as long as run-time values say")
        if stretch.fork is None:
            stretch.fork = as_array(condition), self._trace.locate(), _Stretch(), _Stretch()
            self._pending.append([*self._taken, False])
        self._taken.append(self._planned[depth] if depth < len(self._planned) else True)
        self._enter(stretch.fork[2] if self._taken[-1] else stretch.fork[3])
        return self._taken[-1]

    def _enter(self, stretch: _Stretch) -> None:
        self._current, self._trace.region = stretch, stretch.region

    def explore(self, run: Callable[[], Results]) -> Results:
        """What `run` returns on whichever way is taken at run time."""
        inputs, ways = self._signature.inputs, 0
        while self._pending:
            self._planned, self._taken = self._pending.pop(), []
            self._signature.reset()
            self._enter(self._root)
            try:
                results = run()
            except Again:
                self._pending.append(max(self._planned, self._taken, key=len))
            except Exception as error:
                if isinstance(error, UnsupportedError | GraphError) or not self._taken:
                    raise
                self._current.ending = error
            else:
                self._current.ending = _Return(results, [x.storage.value for x in inputs])
                if (ways := ways + 1) > _MOST_WAYS:
                    raise UnsupportedError(
                        f"Python's control flow depends on run-time values in over {_MOST_WAYS} "
                        "ways; use torch.where"
                    )
        self._enter(self._root)
        ending = self._joined(self._root)
        if isinstance(ending, Exception):
            raise ending
        for array, value in zip(inputs, ending.inputs):
            array.storage.value = value
        return ending.results

    def _joined(self, stretch: _Stretch) -> _Return | Exception:
        if stretch.fork is None:
            assert stretch.ending is not None
            return stretch.ending
        condition, source, *arms = stretch.fork
        first, second = map(self._joined, arms)
        self._trace.locate = lambda: source
        with self._trace.inside(stretch.region):
            if isinstance(second, Exception):
                return self._checked(condition, second, arms[0], first)
            if isinstance(first, Exception):
                return self._checked(~condition, first, arms[1], second)
            return self._branched(condition, arms, first, second)

    def _checked(
        self, holds: Array, error: Exception, arm: _Stretch, ending: _Return | Exception
    ) -> _Return | Exception:
        message = str(error).replace("{", "{{").replace("}", "}}") or "an assertion failed"
        check(holds, type(error), message)
        self._trace.region.nodes += arm.region.nodes
        return ending

    def _branched(
        self, condition: Array, arms: Sequence[_Stretch], first: _Return, second: _Return
    ) -> _Return:
        if first.results.tree != second.results.tree:
            raise UnsupportedError(
                f"{self._trace.locate()}: what is returned, besides tensors, depends on this test"
            )
        if _are_alike(*map(self._noticed, arms, (first, second))):
            self._trace.region.nodes += arms[0].region.nodes
            return first
        written = [n for n, value in enumerate(first.inputs) if value is not second.inputs[n]]

        def replay(arm: _Stretch, ending: _Return) -> list[Array]:
            self._trace.region.nodes += arm.region.nodes
            return [*ending.results.arrays, *(FakeArray.holding(ending.inputs[n]) for n in written)]

        joined = branch(condition, *map(partial(partial, replay), arms, (first, second)))
        count, inputs = len(first.results.arrays), list(first.inputs)
        for position, array in zip(written, joined[count:]):
            inputs[position] = array.value
        return _Return(first.results._replace(arrays=joined[:count]), inputs)

    def _noticed(self, arm: _Stretch, ending: _Return) -> list[Node | Value]:
        """All that a way does for the world outside it."""
        with self._trace.inside(arm.region):
            values = [array.value for array in ending.results.arrays]
        nodes = [node for node in arm.region.nodes if node.has_effect or node.op.defines]
        return [*nodes, *values, *ending.inputs]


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
