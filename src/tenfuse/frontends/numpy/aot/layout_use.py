"""Notices when the strides of an input decide what a NumPy function computes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Sequence
from functools import wraps
from typing import Any

from tenfuse.capturing.layouts import Inputs, LayoutUse
from tenfuse.decompositions import Table
from tenfuse.decompositions.basics import reshaped
from tenfuse.frontends.numpy.values.containers import leaves
from tenfuse.ir.dtypes import BOOL
from tenfuse.ir.graph import ArrayType, Graph, Value
from tenfuse.passes.dead_code import remove_dead_code
from tenfuse.tracing import layout
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.number import FakeNumber
from tenfuse.tracing.storage import Storage
from tenfuse.tracing.trace import current_trace

_RESHAPES = {"reshape", "ravel", "flatten"}
_CONVERSIONS = {"array", "asarray", "asanyarray", "astype"}
_PACKS = {"ascontiguousarray": "C", "asfortranarray": "F"}
_ALWAYS_PACKED = {"dot", "outer", "take", "repeat", "tile"}


class LayoutWatch:
    """Follows which inputs decide each array's layout, in a capture that uses its `table`."""

    def __init__(self, table: Table, use: LayoutUse, inputs: Sequence[FakeArray]) -> None:
        self.table = {name: self._watching(name, rule) for name, rule in table.items()}
        self.frozen: Callable[[], set[Storage]] = set
        self._use, self._is_busy = use, False
        self._inputs = {x.storage: frozenset([n] if x.ndim else []) for n, x in enumerate(inputs)}
        self._all = frozenset().union(*self._inputs.values())
        # The flags that say whether some result is a view, each with the inputs that decide it.
        self._flags: dict[Value, Inputs] = {}

    def _watching(self, name: str, rule: Callable[..., Any]) -> Callable[..., Any]:
        def watched(*args: Any, **keywords: Any) -> Any:
            if self._is_busy:
                return rule(*args, **keywords)
            self._is_busy = True
            try:
                result = rule(*args, **keywords)
                return self._noted(name.rpartition(".")[2], rule, args, keywords, result)
            finally:
                self._is_busy = False

        return wraps(rule)(watched) if name.startswith(("numpy.", "operator.")) else rule

    def deciding(self, array: FakeArray) -> Inputs:
        storage = array.storage
        if storage in self._inputs:
            return self._inputs[storage]
        # An unknown storage may come from a join of paths, and so from any input.
        is_fixed = len(storage.value.shape) < 2 or storage in self.frozen()
        return frozenset() if is_fixed else self._all

    def asked(self, array: FakeArray, question: Hashable, truth: Any) -> Any:
        """Notes that the program reads a contiguity flag or, if `question` is None, the strides."""
        if self._is_busy or not (inputs := self.deciding(array)):
            return truth
        if question is None:
            self._use.decisive |= inputs
            return truth
        return self._use.answer((current_trace().locate(), question), inputs, truth)

    def _noted(self, name: str, rule: Any, args: Any, keywords: Any, result: Any) -> Any:
        operands = [x for x in leaves((args, keywords)) if isinstance(x, FakeArray)]
        inputs = frozenset().union(*map(self.deciding, operands))
        order = _PACKS.get(name) or (_order_in(rule, args, keywords) if inputs else None)
        if inputs and type(result) is FakeArray and operands[0] is [*args, *keywords.values()][0]:
            source = operands[0]
            if (
                name in _RESHAPES
                and order in ("A", "K")
                and sum(n != 1 for n in source.extents) > 1
            ):
                self._use.decisive |= self.deciding(source)
            if self.deciding(source) and _may_be_view(name, order, keywords, source, result):
                result = self._either(source, result)
        is_fixed = name in _ALWAYS_PACKED or (order in ("C", "F") and name != "reshape")
        for x in leaves(result):
            if isinstance(x, FakeArray) and all(x.storage is not y.storage for y in operands):
                is_free = not is_fixed and (len(x.storage.value.shape) > 1 or name == "reshape")
                self._inputs.setdefault(x.storage, inputs if is_free else frozenset())
        return result

    def _either(self, source: FakeArray, result: FakeArray) -> FakeArray:
        """Notes a result that may be a view. A probe gets a copy, aliased to `source` by a flag."""
        if not self._use.separates:
            self._use.doubtful |= self.deciding(source)
            return result
        flag, copy = Value(ArrayType(BOOL, ())), FakeArray.holding(result.value)
        self._flags[flag] = self.deciding(source)
        current_trace().may_share(copy, reshaped(source, result.extents), FakeNumber(flag))
        return copy

    def finish(self, graph: Graph, has_writes: bool) -> None:
        if not has_writes:
            self._use.doubtful.clear()
        if self._flags:
            for flag in self._flags.keys() & remove_dead_code(graph).captures():
                self._use.decisive |= self._flags[flag]


def _order_in(rule: Any, args: Any, keywords: Any) -> str | None:
    """The `order` of a call, if it has one."""
    code = getattr(rule, "__code__", None)
    if "order" in keywords or not (code and "order" in code.co_varnames):
        order = keywords.get("order")
    else:
        bound = inspect.signature(rule).bind(*args, **keywords)
        bound.apply_defaults()
        order = bound.arguments.get("order")
    return order.upper() if isinstance(order, str) else None


def _may_be_view(
    name: str, order: str | None, keywords: Any, source: FakeArray, result: FakeArray
) -> bool:
    """Whether the result is a view for some layouts of `source`, and a copy for others."""
    if keywords.get("copy", name in ("array", "astype", "flatten")) or result.dtype != source.dtype:
        return False
    if name == "reshape":
        return not layout.reshapes_in_place(source.extents, (1,) * source.ndim, result.extents)
    return name == "ravel" or name in _PACKS or (name in _CONVERSIONS and order in ("C", "F"))
