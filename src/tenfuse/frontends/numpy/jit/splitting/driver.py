"""Generates the driver: the user's function, made able to leave out statements that a region ran.

    if plain[7]: y = f(x)
    elif frame.target < 8 and frame.at(7): y = frame.callee(7, f)(x)

A statement is *plain* once it is known that no region starts there and that it calls no helper
with one. Until then `frame.at` may run a region, and answers whether Python is to run this
statement. The driver *seeks* a region's exit by passing over every statement before it, and by
entering the branches and loops around it without their tests. Nothing is plain while it seeks.
"""

from __future__ import annotations

import ast
from enum import IntEnum
from types import CodeType
from typing import Any

from tenfuse.frontends.numpy.jit.splitting.generating import (
    code_of,
    declarations,
    expression,
    parsed,
)
from tenfuse.frontends.numpy.jit.splitting.normalising import NEXT, blocks_of
from tenfuse.frontends.numpy.jit.splitting.outline import RESULT, Outline, Statement
from tenfuse.frontends.numpy.syntax.nodes import copied
from tenfuse.frontends.numpy.syntax.scopes import parameters

START, PLAIN = "_tenfuse_start", "_tenfuse_plain"
FIRST, STOP = "_tenfuse_first", "_tenfuse_stop"  # The trips that a loop's region is to make.
_COMBINERS = ("enumerate", "zip", "reversed")
_FRAME, _JUMP = "_tenfuse_frame", "_tenfuse_jump"


class Jump(IntEnum):
    """What the driver does at the end of a block, on behalf of a region."""

    NONE = 0
    RETURN = 1
    BREAK = 2
    CONTINUE = 3


def driver_code(outline: Outline) -> CodeType:
    """Its closure has the function's own cells, and `START`, which makes a `Frame` for a call."""
    loops = [x for x in outline.statements if x.is_loop]
    hidden = [PLAIN, RESULT, NEXT, FIRST, STOP]
    hidden += (name for loop in loops for name in (loop.items_name, loop.trip_name))
    local, free = outline.variables.union(hidden), outline.code.co_freevars
    # Mentioning the variables in a lambda makes each a cell, which the frame can read and write.
    start = parsed(f"{_FRAME} = {START}(lambda: ({', '.join(sorted({*local, *free}))},))")
    definition = parsed("def driver(): 0")
    definition.args = outline.tree.args
    unset = local - parameters(outline.tree.args)
    body = _DriverWriter(outline).block(outline.body)
    definition.body = [*declarations(outline, unset, free), start, *body]
    return code_of(outline, definition, [START, *free])


class _DriverWriter:
    def __init__(self, outline: Outline) -> None:
        self.outline = outline

    def block(self, block: list[Statement]) -> list[ast.stmt]:
        return [self._end(x) if x.is_last else self._statement(x) for x in block]

    def _end(self, last: Statement) -> Any:
        jumps = {Jump.RETURN: f"return {RESULT}"}
        if last.loop:
            jumps |= {Jump.BREAK: "break", Jump.CONTINUE: "continue"}
        test = f"not {PLAIN}[{last.number}] and ({_JUMP} := {_FRAME}.end({last.number}))"
        arms = "".join(f"\n if {_JUMP} == {int(kind)}: {text}" for kind, text in jumps.items())
        return self._own(parsed(f"if {test}:{arms}"))

    def _own(self, node: Any) -> Any:
        """Puts the driver's own code on the function's first line, which profiles then show."""
        return ast.copy_location(node, self.outline.tree)

    def _statement(self, statement: Statement) -> Any:
        number = statement.number
        plain = f"{PLAIN}[{number}]"
        at = f"({_FRAME}.target < {statement.end} and {_FRAME}.at({number}))"
        if not statement.blocks:
            own, routed = ([_Router(n).visit(copied(statement.node))] for n in (None, number))
            return self._own(parsed(f"if {plain}: A\nelif {at}: B", A=own, B=routed))
        return self._own(parsed(f"if {plain} or {at}: A", A=[self._compound(statement)]))

    def _compound(self, statement: Statement) -> Any:
        node: Any = statement.node
        number, blocks = statement.number, list(map(self.block, statement.blocks))

        def either(part: ast.expr, otherwise: str, router: _Router, **holes: Any) -> Any:
            holes |= {"A": _Router(None).visit(copied(part)), "B": router.visit(copied(part))}
            return self._own(expression(f"A if {PLAIN}[{number}] else {otherwise}", **holes))

        if isinstance(node, ast.If):
            is_sought = f"{_FRAME}.target <= {statement.blocks[0][-1].number}"
            test = either(node.test, f"{is_sought} if {_FRAME}.target else B", _Router(number))
            return self._own(ast.If(test, *blocks))
        if statement.is_loop:
            given = node.iter if isinstance(node, ast.For) else expression(f"{_FRAME}.forever")
            trips = f"{_FRAME}.trips({number}, None if {_FRAME}.target else B)"
            items = either(given, trips, _SequenceRouter(number))
            new = parsed(f"for {NEXT} in A: B\nelse: C", A=items, B=blocks[0], C=blocks[1])
            return ast.copy_location(new, node)
        for inner in blocks_of(new := copied(node)):
            inner.clear()
        for inner, body in zip(blocks_of(new := _Router(number).visit(new)), blocks):
            inner += body
        return new


class _Router(ast.NodeTransformer):
    """Sends the calls of the statement with this `number` through the frame, if there is one."""

    def __init__(self, number: int | None) -> None:
        self.number = number

    def visit_Call(self, node: ast.Call) -> Any:
        self.generic_visit(node)
        if isinstance(node.func, ast.Name) and node.func.id in ("locals", "vars") and not node.args:
            return expression(f"{_FRAME}.visible(A)", A=node)
        if self.number is not None:
            node.func = expression(f"{_FRAME}.callee({self.number}, A)", A=node.func)
        return node

    def _other_scope(self, node: ast.AST) -> ast.AST:
        return node

    visit_FunctionDef = visit_AsyncFunctionDef = visit_Lambda = visit_ClassDef = _other_scope


class _SequenceRouter(_Router):
    """For a loop's items. The `enumerate` and `zip` that only this loop can see stay indexable."""

    def visit(self, node: ast.AST) -> Any:
        name = isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id
        if not isinstance(node, ast.Call) or name not in _COMBINERS or node.keywords:
            return _Router(self.number).visit(node)
        node.args = [node.func, *map(self.visit, node.args)]
        node.func = expression(f"{_FRAME}.combined")
        return node
