"""What is known to need Python in one function, and where regions must therefore stop."""

from __future__ import annotations

import ast

from tenfuse.frontends.numpy.jit.splitting.outline import UNOPENED, Outline, Statement, holds_jump
from tenfuse.ir.graph import SourceLine

_DEFINITIONS = (ast.FunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom)


class Marks:
    def __init__(self, outline: Outline) -> None:
        self.outline = outline
        # Python runs these. Of a compound statement it runs the header, and blocks have regions.
        self.python = {x for x in outline.statements if self._is_left_to_python(x)}
        # These need Python only on some paths through a helper, whose refused line each one has.
        self.guarded: dict[Statement, SourceLine] = {}
        self.stepped: set[Statement] = set()  # The loops whose every trip Python starts.
        self.cuts: set[Statement] = set()  # A run of statements ends before each of these.

    def _is_left_to_python(self, statement: Statement) -> bool:
        node, outline = statement.node, self.outline
        parts = outline.bindings.own_nodes(*statement.header)
        if any(isinstance(part, ast.Yield | ast.YieldFrom) for part in parts):
            return True
        # An interrupted run loses its variables, so such a loop must make its trips in shares.
        if statement.outlives_interrupts:
            return True
        # A function that compiled code makes cannot leave it, and making one costs little.
        is_lambda = isinstance(node, ast.Assign) and isinstance(node.value, ast.Lambda)
        if is_lambda or isinstance(node, _DEFINITIONS):
            return statement.loop is None
        if isinstance(
            node, ast.Delete
        ):  # An exit cannot tell a deleted name from an unchanged one.
            after = statement.block[statement.block.index(statement) + 1]
            return bool(outline.bindings.assigned(node) & outline.needed_at(after))
        # An exit takes its variables before a `finally` block has had its turn.
        may_hide_jump = bool(getattr(node, "finalbody", None)) or isinstance(node, UNOPENED)
        return may_hide_jump and holds_jump(node)

    def has(self, statement: Statement) -> bool:
        return statement in self.python or statement in self.stepped or statement in self.guarded

    def holds_any(self, statement: Statement) -> bool:
        return any(map(self.has, self.outline.inside(statement)))

    def stops(self, statement: Statement, in_loop: bool) -> bool:
        """Whether a region, which may be a loop's, exits before `statement`."""
        if self.has(statement):
            return statement in self.python or not (in_loop and statement in self.guarded)
        if isinstance(statement.node, ast.If) or not self.holds_any(statement):
            return False
        return not (in_loop and statement.is_loop and self._can_nest(statement))

    def can_resume(self, loop: Statement) -> bool:
        """Whether one region may run many of the loop's trips, since none is sure to stop."""
        return loop not in self.stepped and not any(self.stops(x, True) for x in loop.blocks[0])

    def _can_nest(self, loop: Statement) -> bool:
        """Whether a region can stop inside this loop, which it has begun itself."""
        if any(self.has(x) or self.holds_any(x) for x in loop.blocks[1]):
            return False
        outline = self.outline
        match loop.node:
            case ast.For(iter=ast.Call(func=ast.Name(id="range"), keywords=[])):
                names = (outline.variables, outline.shared, outline.globals)
                return self.can_resume(loop) and not any("range" in each for each in names)
        return isinstance(loop.node, ast.While) and self.can_resume(loop)
