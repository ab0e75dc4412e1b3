"""The graph under construction, which fake arrays append to."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar

from tenfuse.errors import UnsupportedError
from tenfuse.ir.graph import Graph, Node, Primitive, SourceLine, Value
from tenfuse.ir.sizes import Size, Symbol

if TYPE_CHECKING:
    from tenfuse.tracing.array import FakeArray
    from tenfuse.tracing.storage import Storage

T = TypeVar("T")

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
        self.depth = 0  # How many regions `inside` has open.
        self.transformations = 0  # How many of those are calls that `grad` or its kin will rewrite.
        self.retired: set[Value] = set()  # The values of such calls, which have been rewritten.
        self.has_mixed_orders = False  # Whether paths have met with an array in different orders.
        self.before_write: Callable[[Storage], None] = lambda storage: None
        # Called when the program asks about an array's layout. It may change the answer.
        self.layout_asked: Callable[[FakeArray, Hashable, Any], Any] = lambda _, __, truth: truth
        self.symbols: list[Symbol] = []  # All that `symbol` has made, oldest first.
        self._memos: defaultdict[Graph, dict[Hashable, Any]] = defaultdict(dict)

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
        self.depth += 1
        try:
            yield region
        finally:
            self.region = outer
            self.depth -= 1

    def emit(self, op: Primitive, *inputs: Value, regions: Sequence[Graph] = ()) -> Node:
        node = Node(op, inputs, self.locate(), regions)
        self.region.nodes.append(node)
        return node

    def may_share(self, copy: FakeArray, view: FakeArray, flag: Any) -> None:
        """A hook: whenever `flag` holds, NumPy would have given `view` and not the fresh `copy`.

        A `flag` of None means that the condition cannot be computed.
        """

    def may_be(self, array: FakeArray, other: FakeArray, flag: Any) -> None:
        """A hook: whenever `flag` holds, the two arrays would be one object in NumPy."""

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` gave for this key earlier in the current region, or else gives now."""
        memo = self._memos[self.region]
        try:
            made: T = memo[key]
        except KeyError:
            made = memo[key] = make()
        return made

    def symbol(self, low: Size | None = None, high: Size | None = None) -> Symbol:
        self.symbols.append(Symbol(f"s{len(self.symbols)}", low, high))
        return self.symbols[-1]


def current_region() -> Graph | None:
    """Where new nodes go, or None outside a capture."""
    trace = _ACTIVE.get(None)
    return trace.region if trace else None


def about_layout(array: FakeArray, question: Hashable, truth: T) -> T:
    """What the program is told when it reads a flag or, with None for a question, the strides."""
    trace = _ACTIVE.get(None)
    return trace.layout_asked(array, question, truth) if trace else truth


def orders_have_mixed() -> bool:
    trace = _ACTIVE.get(None)
    return bool(trace and trace.has_mixed_orders)


def current_trace() -> Trace:
    trace = _ACTIVE.get(None)
    if trace is None:
        raise UnsupportedError("a fake array was used after its capture had ended")
    return trace


def emit(op: Primitive, *inputs: Value) -> Value:
    """The one result of a pure node in the current trace.

    An equal node is reused, so that a size computed twice from the same data is the same symbol.
    """
    trace = current_trace()
    (result,) = trace.once((op, inputs), lambda: trace.emit(op, *inputs)).outputs
    return result
