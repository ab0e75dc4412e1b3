"""Generates the function of a region, from statements that are not known to need Python."""

from __future__ import annotations

import ast
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from types import CodeType
from typing import Any, NamedTuple

from tenfuse.frontends.numpy.jit.splitting.crossing import leave
from tenfuse.frontends.numpy.jit.splitting.driver import FIRST, STOP, Jump
from tenfuse.frontends.numpy.jit.splitting.generating import (
    code_of,
    declarations,
    expression,
    parsed,
)
from tenfuse.frontends.numpy.jit.splitting.lookahead import reaches_python, trapping
from tenfuse.frontends.numpy.jit.splitting.marks import Marks
from tenfuse.frontends.numpy.jit.splitting.normalising import NEXT, blocks_of
from tenfuse.frontends.numpy.jit.splitting.outline import RESULT, Statement, live_on_entry
from tenfuse.frontends.numpy.jit.splitting.sequences import Span
from tenfuse.frontends.numpy.syntax.nodes import copied, store
from tenfuse.frontends.numpy.syntax.scopes import Bindings, Names

# What generated code calls, under names that its closure supplies.
_LEAVE, _SPAN, _REACHES, _TRAPPING = (f"_tenfuse_{x}" for x in ("leave", "span", "reaches", "trap"))
HELPERS = {_LEAVE: leave, _SPAN: Span, _REACHES: reaches_python, _TRAPPING: trapping}
_VARIABLES = "_tenfuse_variables"


class Exit(NamedTuple):
    """The driver seeks `target`, and there makes `jump`. With no target, the trips have run out."""

    target: int | None
    jump: Jump
    live: Names


@dataclass
class Extract:
    """A run of statements from `start` on, or if `is_loop` the trips of the loop `start`."""

    marks: Marks
    start: Statement
    is_loop: bool

    def __post_init__(self) -> None:
        self.outline = self.marks.outline
        self.statements: list[Statement] = []  # All that the region runs, at any depth.
        self.exits: list[Exit] = []
        self._leaves: list[ast.Return] = []
        self._resumable: list[Statement] = []  # The loops around this point that have exits.
        self._body = self._trips() if self.is_loop else self._run()

    @property
    def key(self) -> Hashable:
        return self.is_loop, tuple(self.statements), tuple(self.exits)

    @cached_property
    def assigned(self) -> Names:
        """The variables that pass by value, and that the region may bind or delete."""
        outline = self.outline
        return Bindings().assigned(*self._body) - outline.shared - outline.declared_global

    @cached_property
    def outputs(self) -> list[str]:
        return sorted(self.assigned & frozenset().union(*(x.live for x in self.exits)))

    @cached_property
    def inputs(self) -> list[str]:
        """Those that it may read before it assigns them. Other outputs are stored only if bound."""
        outline = self.outline
        loop = (FIRST, STOP, self.start.items_name) if self.is_loop else ()
        local = outline.variables.union(loop) - outline.shared
        return sorted(live_on_entry(parsed("def region(): A", A=self._body), local))

    def code(self) -> CodeType:
        """The region takes a dict of the bound inputs, and returns what `leave` makes."""
        inputs, outline = self.inputs, self.outline
        for number, (exit_, node) in enumerate(zip(self.exits, self._leaves)):
            names = tuple(name if name in exit_.live else None for name in self.outputs)
            # Reading a variable that is unbound would raise, so they are only mentioned.
            mentioned = f"[{', '.join(filter(None, names))}]"
            node.value = expression(f"{mentioned} if False else {_LEAVE}({number}, {names})")
        loads = [parsed(f"if {x!r} in {_VARIABLES}: {x} = {_VARIABLES}[{x!r}]") for x in inputs]
        free = outline.shared & Bindings().assigned(*self._body)
        body = [*declarations(outline, (), free), *loads, *self._body]
        definition = parsed(f"def _tenfuse_region({_VARIABLES}): A", A=body)
        return code_of(outline, definition, [*HELPERS, *outline.shared])

    # Statements

    def _run(self) -> list[ast.stmt]:
        return self._block(self.start.block[self.start.block.index(self.start) :], True)

    def _block(self, block: list[Statement], is_outermost: bool = False) -> list[ast.stmt]:
        body: list[ast.stmt] = []
        for statement in block:
            ends = statement.is_last or (statement in self.marks.cuts and bool(body))
            if self.marks.stops(statement, self.is_loop) or (is_outermost and ends):
                return [*body, self._exit(statement.number, self.outline.needed_at(statement))]
            self.statements.append(statement)
            body += self._statement(statement)
        return body

    def _statement(self, statement: Statement) -> Iterator[ast.stmt]:
        node, own = statement.node, self.start if self.is_loop else None
        if isinstance(node, ast.Return):
            value = copied(node.value) if node.value else ast.Constant(None)
            yield ast.copy_location(ast.Assign([store(RESULT)], value), node)
            yield self._jump(Jump.RETURN, statement)
        elif isinstance(node, ast.Break) and (statement.loop is own or self._is_outer(statement)):
            yield self._jump(Jump.BREAK, statement)
        elif isinstance(node, ast.Continue) and self._is_outer(statement):
            yield self._jump(Jump.CONTINUE, statement)
        elif statement in self.marks.guarded:
            yield from self._guarded(statement)
        elif statement.is_loop and self.marks.holds_any(statement):
            yield from self._nested(statement)
        elif isinstance(node, ast.While):
            yield self._while(statement)
        else:
            new = _without_blocks(node)
            for inner, block in zip(blocks_of(new), statement.blocks):
                inner += self._block(block)
            yield new

    def _is_outer(self, jump: Statement) -> bool:
        """Whether the loop that `jump` belongs to lies around the region."""
        return bool(jump.loop and jump.loop.number < self.start.number)

    def _while(self, loop: Statement, *first: ast.stmt) -> Any:
        """The loop with its test back in place, unless Python must make that test."""
        test, *rest = loop.blocks[0]
        if self.marks.stops(test, self.is_loop):
            new = parsed("while True: A", A=[*first, *self._block(loop.blocks[0])])
        else:
            self.statements.append(test)
            ending = [
                x for x in self._block(test.blocks[0]) if not isinstance(x, ast.Break | ast.Pass)
            ]
            holds, body = copied(test.node.test.operand), [*first, *self._block(rest)]  # type: ignore[attr-defined]
            new = parsed("while A: B\nelse: C", A=holds, B=body, C=ending)
        return ast.copy_location(new, loop.node)

    # Loops with exits

    def _trips(self) -> list[ast.stmt]:
        loop, trip = self.start, self.start.trip_name
        self._resumable.append(loop)
        if isinstance(loop.node, ast.While):
            start, count = parsed(f"{trip} = {FIRST} - 1"), parsed(f"{trip} += 1")
            if not loop.outlives_interrupts:
                return [start, self._while(loop, count)]
            pause = self._exit(None, self.outline.needed_after(loop))
            text = f"while True:\n A\n if {trip} == {STOP}: B\n C"
            shared = parsed(text, A=[count], B=[pause], C=self._block(loop.blocks[0]))
            return [start, ast.copy_location(shared, loop.node)]
        counted = self._for(loop, f"{FIRST}, {STOP}")
        self._resumable.pop()
        return [counted, self._exit(None, self.outline.needed_after(loop))]

    def _nested(self, loop: Statement) -> Iterator[ast.stmt]:
        """A loop with exits inside another. It is a `while`, or a `for` over a call of `range`."""
        if isinstance(node := loop.node, ast.For):
            bounds = copied(node.iter).args  # type: ignore[attr-defined]
            yield ast.copy_location(parsed(f"{loop.items_name} = {_SPAN}(A)", A=bounds), node)
            self._resumable.append(loop)
            new = self._for(loop, f"0, {loop.items_name}.length")
            self._resumable.pop()
            new.orelse = self._block(loop.blocks[1])
            yield new
        else:
            yield self._while(loop)

    def _for(self, loop: Statement, limits: str) -> Any:
        items, trip = loop.items_name, loop.trip_name
        text = f"for {trip} in {items}.trips({limits}):\n {NEXT} = {items}.item({trip})\n A"
        return ast.copy_location(parsed(text, A=self._block(loop.blocks[0])), loop.node)

    # Exits

    def _guarded(self, statement: Statement) -> Iterator[ast.stmt]:
        """A statement that needs Python only on some paths, and an exit for when it takes one."""
        node: Any = copied(statement.node)
        by_value = self.outline.variables - self.outline.shared
        reads = [x for x in ast.walk(node.value) if isinstance(x, ast.Name) and x.id in by_value]
        names = sorted({x.id for x in reads})
        for name in reads:  # A variable that a lambda mentions would stay live for ever.
            name.id = f"_tenfuse_own_{name.id}"
        parameters = ", ".join(f"_tenfuse_own_{name}" for name in names)
        given = f"{self.marks.guarded[statement].line}, lambda {parameters}: A, {', '.join(names)}"
        exit_ = self._exit(statement.number, self.outline.needed_at(statement))
        test = parsed(f"if {_REACHES}({given}): B", A=copied(node.value), B=[exit_])
        yield ast.copy_location(test, node)
        node.value = expression(f"{_TRAPPING}({given})", A=node.value)
        yield node

    def _jump(self, jump: Jump, statement: Statement) -> ast.Return:
        """A jump out of the region, which the driver makes at the end of the region's block."""
        block = self.start.blocks[0] if self.is_loop else self.start.block
        live = self.outline.needed_after(statement)
        return self._exit(block[-1].number, live | {RESULT} if jump is Jump.RETURN else live, jump)

    def _exit(self, target: int | None, live: Names, jump: Jump = Jump.NONE) -> ast.Return:
        for loop in self._resumable[:1] if jump else self._resumable:
            live |= {loop.trip_name, loop.items_name}
        self.exits.append(Exit(target, jump, live))
        self._leaves.append(ast.Return(None))
        return self._leaves[-1]


def _without_blocks(node: ast.stmt) -> Any:
    new = copied(node)
    for inner in blocks_of(new):
        inner.clear()
    return new
