"""The graph under construction, which fake arrays append to."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from typing import Any

from tenfuse.errors import UnsupportedError
from tenfuse.ir.graph import Graph, Node, Primitive, SourceLine, Value
from tenfuse.ir.sizes import Size, Symbol

_ACTIVE: ContextVar[Trace] = ContextVar("trace")


class Trace:
    """One capture. `decompositions` gives the function behind each name such as "numpy.hypot"."""

    def __init__(
        self,
        decompositions: Mapping[str, Callable[..., Any]],
        locate: Callable[[], SourceLine | None] = lambda: None,
    ) -> None:
        self.decompositions = decompositions
        self.locate = locate  # The user's line that is running now.
        self.graph = Graph()
        self.region = self.graph  # Where new nodes go.
        self._serials = count()

    @contextmanager
    def active(self) -> Iterator[Trace]:
        token = _ACTIVE.set(self)
        try:
            yield self
        finally:
            _ACTIVE.reset(token)

    @contextmanager
    def inside(self, region: Graph) -> Iterator[Graph]:
        outer, self.region = self.region, region
        try:
            yield region
        finally:
            self.region = outer

    def emit(self, op: Primitive, *inputs: Value, regions: Sequence[Graph] = ()) -> Node:
        node = Node(op, inputs, self.locate(), regions)
        self.region.nodes.append(node)
        return node

    def symbol(self, low: Size | None = None, high: Size | None = None) -> Symbol:
        return Symbol(f"s{next(self._serials)}", low, high)


def current_trace() -> Trace:
    trace = _ACTIVE.get(None)
    if trace is None:
        raise UnsupportedError("a fake array was used after its capture had ended")
    return trace


def emit(op: Primitive, *inputs: Value) -> Value:
    """Appends a node with one result to the current trace."""
    (result,) = current_trace().emit(op, *inputs).outputs
    return result
