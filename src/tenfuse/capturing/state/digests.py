"""Digests of what a graph computes, whatever the order of its nodes or the names of its symbols."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from tenfuse.backends.python import evaluate
from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ir.sizes import Size, Symbol, substitute
from tenfuse.ops import Bind, Constant, HostCall, Loop
from tenfuse.ops.operation import Operation
from tenfuse.passes.dead_code import remove_dead_code
from tenfuse.passes.fingerprint import text_of

_REPEATABLE = ("numpy.linalg.", "scipy.linalg.", "scipy.special.", "scipy.signal.", "scipy.fft.")


class Varies(IntEnum):
    NEVER = 0
    WITH_SIZES = 1
    WITH_DATA = 2


class Digest(NamedTuple):
    text: str
    varies: Varies = Varies.NEVER


def digest_of(graph: Graph, earlier_effects: int = 0, by_value: bool = False) -> str:
    """A digest of the graph's results, writes and effects, but for the first `earlier_effects`.

    With `by_value`, constant subgraphs are evaluated, so that only their values count.
    """
    graph = remove_dead_code(graph)
    digests = _Digests(graph, by_value)
    effects = [effect for effect in digests.effects[earlier_effects:] if effect.varies]
    outcome = map(digests.of, [*graph.results, *graph.writes, *graph.writes.values()])
    return _combined("graph", [*effects, *outcome]).text


def digests_of_results(graph: Graph, by_value: bool = False) -> list[Digest]:
    graph = remove_dead_code(graph)
    return list(map(_Digests(graph, by_value).of, graph.results))


def _combined(text: str, parts: Iterable[Digest]) -> Digest:
    parts = list(parts)
    joined = " ".join([text, *(part.text for part in parts)]).encode(errors="surrogatepass")
    varies = max((part.varies for part in parts), default=Varies.NEVER)
    return Digest(hashlib.sha256(joined).hexdigest(), varies)


class _Digests:
    def __init__(self, graph: Graph, by_value: bool) -> None:
        self._graph, self._by_value = graph, by_value
        numbered = enumerate(graph.parameters)
        self._values = {p: Digest(f"{n} {text_of(p.type)}", Varies.WITH_DATA) for n, p in numbered}
        self._names: dict[Symbol, Size] = {}
        self._varies: dict[Symbol, Varies] = {}
        self._evaluated: dict[Value, Digest] = {}
        self._outermost = set(graph.nodes)
        self.effects = self._effects_of(graph, 0)

    def of(self, value: Value) -> Digest:
        digest = self._values[value]
        if digest.varies or not (self._by_value and value.node in self._outermost):
            return digest
        if value not in self._evaluated:
            self._evaluated[value] = Digest(text_of(Constant.of(self._contents(value))))
        return self._evaluated[value]

    def _contents(self, value: Value) -> Any:
        nodes = [node for node in self._graph.nodes if node.outputs or not node.has_effect]
        fixed = [node for node in nodes if not any(self._varies_at(x) for x in node.outputs)]
        return np.asarray(evaluate([value], fixed)[0], value.dtype)

    def _varies_at(self, value: Value) -> bool:
        return value not in self._values or bool(self._values[value].varies)

    def _effects_of(self, region: Graph, depth: int) -> list[Digest]:
        effects = []
        for node in region.nodes:
            digest = self._of_node(node, depth)
            self._values.update(
                (x, _combined(str(n), [digest])) for n, x in enumerate(node.outputs)
            )
            if node.has_effect:
                effects.append(digest)
        return effects

    def _of_node(self, node: Node, depth: int) -> Digest:
        op = node.op
        varies = [self._varies.get(symbol, Varies.WITH_SIZES) for symbol in node.symbols]
        if isinstance(op, HostCall) and not op.label.startswith(_REPEATABLE):
            varies.append(Varies.WITH_DATA)
        varies += [self._values[x].varies for x in node.inputs]
        # A constant is worth evaluating only where a varying node reads it.
        parts = [self.of(x) if any(varies) else self._values[x] for x in node.inputs]
        parts.append(Digest("", max(varies, default=Varies.NEVER)))
        if isinstance(op, Operation):
            is_renamed = not node.symbols.isdisjoint(self._names)
            text = text_of(op.substitute(self._names) if is_renamed else op)
        elif isinstance(op, Bind):
            text = self._rename(op.symbol, f"b{parts[0].text[:16]}", parts[0].varies)
        elif isinstance(op, Loop):
            text = text_of(op.trips and substitute(op.trips, self._names))
            self._rename(op.counter, f"i{depth}", Varies.NEVER)
        else:
            text = op.name
        for region in node.regions:
            for number, parameter in enumerate(region.parameters):
                self._values[parameter] = Digest(f"{depth} {number}")
            parts += [*self._effects_of(region, depth + 1), *map(self.of, region.results)]
        return _combined(text, parts)

    def _rename(self, symbol: Symbol, name: str, varies: Varies) -> str:
        low, high = (
            n if n is None else substitute(n, self._names) for n in (symbol.low, symbol.high)
        )
        self._names[symbol], self._varies[symbol] = Symbol(name, low, high).expr, varies
        return name
