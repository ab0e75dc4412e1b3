"""Writes a graph's nodes as statements, and its regions as `for`, `while` and `if`.

An array is changed in place only by the block that owns it, once no other use of it or of a view
of it remains. Loop state and a branch's results are always owned, if need be by a copy.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from tenfuse.backends.python.lifetimes import (
    Lifetimes,
    Owners,
    is_filled,
    is_literal,
    is_store,
    start_of,
)
from tenfuse.backends.python.module import SourceModule
from tenfuse.backends.python.statements import in_sequence, neat, reversal_comment
from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ir.sizes import Symbol, symbols_in, terms
from tenfuse.ops import Bind, Branch, Loop, Scatter, Update
from tenfuse.ops.calculus import ReversedLine
from tenfuse.ops.control import may_stop_early
from tenfuse.ops.numpy_source import Code, dtype_source, tuple_source
from tenfuse.ops.operation import Operation

_COUNTERS = "ijklmn"


@dataclass(frozen=True)
class EntryPoint:
    """The printed function's name. `pack` makes its return expression from its results'."""

    name: str = "program"
    pack: Callable[[Sequence[str]], str] = tuple_source


def print_module(graph: Graph, entry: EntryPoint) -> SourceModule:
    # Arguments are changed where they are, unless that turns out to leave the result elsewhere.
    in_place = {parameter for parameter in graph.writes if parameter.shape}
    while True:
        function = _Function(graph, entry, in_place)
        if not function.displaced:
            return function.module
        in_place -= function.displaced


class _Function:
    def __init__(self, graph: Graph, entry: EntryPoint, in_place: set[Value]) -> None:
        self.module = SourceModule(entry.name)
        self.lines: list[str] = []
        self.codes: dict[Value, Code] = {}
        self.rebound: set[str] = set()
        self.owners = Owners()
        outcome = [*graph.results, *graph.writes.values()]
        lifetimes = Lifetimes(graph, outcome, self.owners, nests_results=not graph.writes)
        block = _Block(self, lifetimes, 1)
        names = {parameter: block.hold(parameter) for parameter in graph.parameters}
        header = f"def {self.module.entry}({', '.join(names.values())}):"
        self._measure(block, names)
        self._receive(block, names, graph)
        block.owned |= in_place
        block.mortal -= graph.writes.keys() - in_place
        block.run(graph.nodes)

        final = {p: self.codes[value].text for p, value in graph.writes.items()}
        self.displaced = {p for p in in_place if final[p] != names[p] or names[p] in self.rebound}
        block.owned -= {graph.writes[parameter] for parameter in in_place}
        results = block.taken(graph.results, lifetimes.end)
        if late := [parameter for parameter in graph.writes if parameter not in in_place]:
            block.live.update(names.values())
            results = [block.evaluated(text) for text in results]
            values = [graph.writes[parameter] for parameter in late]
            aliased = {value for value in values if value.shape and self.owners[value] in late}
            texts = [
                f"{self.codes[v]}.copy()" if v in aliased else self.codes[v].text for v in values
            ]
            block.say(f"{', '.join(f'{names[p]}[...]' for p in late)} = {', '.join(texts)}")
        block.explain_nested(graph.results)
        block.say(f"return {entry.pack(results)}")
        self.module.finish("\n".join(['@np.errstate(all="ignore")', header, *self.lines]))

    def _measure(self, block: _Block, names: dict[Value, str]) -> None:
        """Names the sizes that the arguments give."""
        places: dict[Symbol, str] = {}
        for parameter, name in names.items():
            for axis, extent in enumerate(parameter.shape):
                for symbol in symbols_in(extent):
                    if symbol.expr == extent:
                        places.setdefault(symbol, f"{name}.shape[{axis}]")
        for symbol, place in places.items():
            block.assign([block.name_symbol(symbol, symbol.name)], [place])

    def _receive(self, block: _Block, names: dict[Value, str], graph: Graph) -> None:
        """Reads symbolic sizes, and turns Python numbers into NumPy's."""
        bound: set[Symbol] = set()
        for parameter, name in names.items():
            for axis, extent in enumerate(parameter.shape):
                for symbol in terms(extent):
                    if isinstance(symbol, Symbol) and extent == symbol.expr and symbol not in bound:
                        bound.add(symbol)
                        block.say(
                            f"{block.name_symbol(symbol, symbol.name)} = {name}.shape[{axis}]"
                        )
            if parameter in block.lifetimes.last_use and not parameter.shape:
                number = block.hold(parameter) if parameter in graph.writes else name
                given = name if number == name else f"{name}[()]"
                block.say(f"{number} = {dtype_source(parameter.dtype)}({given})")


class _Block:
    """One region, printed at one depth."""

    def __init__(self, function: _Function, lifetimes: Lifetimes, depth: int) -> None:
        self.function, self.lifetimes, self.depth = function, lifetimes, depth
        self.module, self.codes, self.owners = function.module, function.codes, function.owners
        self.comment = ""  # The comment printed last, which is not repeated.
        self.live: set[str] = set()  # The variables that are still needed.
        self.mortal: set[Value] = set()  # The values whose variables this block may reuse.
        self.owned: set[Value] = set()  # The values whose memory this block may reuse.

    def say(self, statement: str) -> None:
        for line in neat(statement).splitlines():
            self.open(line)

    def open(self, line: str) -> None:
        self.function.lines.append("    " * self.depth + line)

    def assign(self, names: Iterable[str], texts: Iterable[str]) -> None:
        """Prints a simultaneous assignment, leaving out those of a name to itself."""
        changes = {name: text for name, text in zip(names, texts, strict=True) if name != text}
        self.function.rebound.update(changes)
        for statement in in_sequence(changes):
            self.say(statement)

    def explain(self, node: Node) -> None:
        if (comment := reversal_comment(node.source)) not in ("", self.comment):
            self.open(comment)
            self.comment = comment

    def explain_nested(self, values: Iterable[Value]) -> None:
        for value in values:
            if value.node and value.node in self.lifetimes.nested:
                self.explain(value.node)

    def variable(self, hint: str | None) -> str:
        name = self.module.variable(hint, self.live)
        self.live.add(name)
        return name

    def hold(self, value: Value, name: str | None = None) -> str:
        """Gives `value` a variable."""
        name = name or self.variable(value.name)
        self.live.add(name)
        self.mortal.add(value)
        self.codes[value] = Code(value.type, name, name)
        return name

    def evaluated(self, text: str) -> str:
        name = text if text.isidentifier() else self.variable("result")
        self.assign([name], [text])
        return name

    def name_symbol(self, symbol: Symbol, hint: str) -> str:
        name = self.variable(hint)
        self.module.name_symbol(symbol, name)
        return name

    def may_consume(self, value: Value, time: int) -> bool:
        return value in self.owned and self.lifetimes.last_use_of_memory[value] <= time

    def copy(self, value: Value) -> str:
        code = self.codes[value]
        if is_filled(value):
            return code.text
        return f"{code}.copy()" if value.shape else f"np.array({code})"

    def taken(self, values: Sequence[Value], time: int, kept: Iterable[Value] = ()) -> list[str]:
        """Expressions for arrays that share no memory with each other or with anything live."""
        busy, texts = {self.owners[value] for value in kept}, []
        for value in values:
            is_shared = value in busy or not self.may_consume(value, time)
            texts.append(self.copy(value) if value.shape and is_shared else self.codes[value].text)
            busy.add(value)
        return texts

    def release(self, time: int) -> None:
        dead = [value for value in self.lifetimes.dying[time] if value in self.mortal]
        self.live.difference_update(self.codes[value].text for value in dead)
        self.mortal.difference_update(dead)

    def run(self, nodes: Sequence[Node]) -> None:
        for time, node in enumerate(nodes):
            if isinstance(node.op, Loop):
                self._loop(node, node.op, time)
            elif isinstance(node.op, Branch):
                self._branch(node, time)
            elif isinstance(node.op, Bind):
                (value,), symbol = node.inputs, node.op.symbol
                text = self.codes[value].loose
                self.release(time)
                self.assign([self.name_symbol(symbol, value.name or "n")], [f"int({text})"])
            elif isinstance(node.op, Operation):
                (self._store if is_store(node) else self._compute)(node, node.op, time)
            for value in node.outputs:
                if value.shape and self.owners[value] is value and not is_literal(value):
                    self.owned.add(value)

    def _compute(self, node: Node, op: Operation, time: int) -> None:
        operands = [self.codes[value] for value in node.inputs]
        text = op.to_numpy(self.module, *operands)
        if not self.owners.copied.isdisjoint(node.outputs):
            text = f"({text}).copy()"
        if node in self.lifetimes.nested or (node.outputs and is_literal(node.outputs[0])):
            (value,) = node.outputs
            loose = op.to_loose_numpy(self.module, *operands) or text
            self.codes[value] = Code(value.type, f"({text})", f"({loose})")
            return
        self.release(time)
        self.explain(node)
        if node.outputs:
            names = [self.hold(value) for value in node.outputs]
            self.function.rebound.update(names)
            self.say(f"{', '.join(names)} = {text}")
        else:
            self.say(text)

    def _store(self, node: Node, op: Operation, time: int) -> None:
        self.explain(node)
        base, *others = node.inputs
        (result,), operands = node.outputs, [self.codes[value] for value in others]
        # Only for an assignment to a slice does NumPy promise to mind an overlap.
        overlaps = isinstance(op, Scatter) and any(self.owners[value] is base for value in others)
        if self.may_consume(base, time) and not overlaps:
            name = self.codes[base].text
        elif isinstance(op, Update) and op.index_map.is_identity(base.shape):
            (text,) = self.taken(others, time)
            self.release(time)
            self.assign([self.hold(result)], [text])
            return
        else:
            name = self.variable(result.name or base.name)
            self.assign([name], [self.copy(base)])
        self.say(op.to_numpy(self.module, Code(base.type, name, name), *operands))
        self.release(time)
        self.hold(result, name)

    def _inner(self, region: Graph) -> _Block:
        block = _Block(
            self.function, Lifetimes(region, region.results, self.owners), self.depth + 1
        )
        block.live = set(self.live)
        return block

    def _loop(self, node: Node, op: Loop, time: int) -> None:
        (body,), (proceed, *initial) = node.regions, node.inputs
        captures = body.captures()
        texts = self.taken(initial, time, kept=captures)
        stops = may_stop_early(node)
        needed = {self.codes[value].text for value in captures} & self.live
        self.release(time)
        released = needed - self.live
        self.live |= needed
        # State stays in the variable that it arrives in, if nothing else needs that.
        kept = [text if text.isidentifier() and text not in self.live else None for text in texts]
        kept = [None if name in kept[:k] else name for k, name in enumerate(kept)]
        self.live.update(filter(None, kept))
        names = [
            name or self.variable(parameter.name or value.name)
            for name, parameter, value in zip(kept, body.parameters, node.outputs)
        ]
        flags = [self.variable("proceed")] if stops else []
        self.assign([*names, *flags], [*texts, *(self.codes[proceed].loose for _ in flags)])

        inner = self._inner(body)
        hint = next((letter for letter in _COUNTERS if letter not in self.live), "i")
        counter = inner.name_symbol(op.counter, hint)
        counts = op.trips is None and any(op.counter in each.symbols for each in body.walk())
        if op.trips is None:
            if counts:
                self.assign([counter], ["0"])
            self.open(f"while {flags[0] if stops else True}:")
        else:
            counters = f"range({self.module.size(op.trips)})"
            if isinstance(node.source, ReversedLine):
                counters = f"reversed({counters})"
                self.module.count_down(op.counter, op.trips)
            self.open(f"for {counter} in {counters}:")
        start = len(self.function.lines)
        tests_first = stops and op.trips is not None
        if tests_first:
            inner.say(f"if not {flags[0]}: break")
        for parameter, name in zip(body.parameters, names):
            inner.hold(parameter, name)
        inner.owned.update(parameter for parameter in body.parameters if parameter.shape)
        inner.run(body.nodes)
        inner.explain_nested(body.results)
        texts = inner.taken(body.results[1:], inner.lifetimes.end)
        inner.assign(
            [*names, *flags], [*texts, *(self.codes[body.results[0]].loose for _ in flags)]
        )
        if counts:
            inner.say(f"{counter} += 1")
        inner.close(start)
        self.live -= {*flags, *released}
        for value, name in zip(node.outputs, names):
            self.hold(value, name)

    def _branch(self, node: Node, time: int) -> None:
        condition = neat(self.codes[node.inputs[0]].text)
        dying = self.mortal.intersection(self.lifetimes.dying[time])
        blocks = [self._inner(region) for region in node.regions]
        self.release(time)
        # A result stays in the variable that it started from, if nothing else needs that.
        names: list[str] = []
        for k in range(len(node.outputs)):
            starts = [start_of(region.results[k]) for region in node.regions]
            options = [self.codes[start].text for start in starts if start in dying]
            names.append(next((name for name in options if name not in self.live), ""))
            self.live.add(names[-1])
        names = [name or self.variable(value.name) for name, value in zip(names, node.outputs)]
        for header, block, region in zip((f"if {condition}:", "else:"), blocks, node.regions):
            self.open(header)
            start = len(self.function.lines)
            block.mortal = set(dying)
            used = block.lifetimes.last_use_of_memory
            block.owned = {value for value in used if self.may_consume(value, time)}
            block.run(region.nodes)
            block.explain_nested(region.results)
            block.assign(names, block.taken(region.results, block.lifetimes.end))
            if header == "else:" and len(self.function.lines) == start:
                self.function.lines.pop()
            else:
                block.close(start)
        for value, name in zip(node.outputs, names):
            self.hold(value, name)

    def close(self, start: int) -> None:
        if len(self.function.lines) == start:
            self.say("pass")
