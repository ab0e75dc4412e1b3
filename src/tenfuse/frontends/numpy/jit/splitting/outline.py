"""A function's statements, numbered in the order of the text, with what is live before each."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.jit.splitting.normalising import blocks_of, normalised
from tenfuse.frontends.numpy.syntax.interception import original
from tenfuse.frontends.numpy.syntax.liveness import Liveness
from tenfuse.frontends.numpy.syntax.nodes import copied
from tenfuse.frontends.numpy.syntax.scopes import Bindings, Names, parameters
from tenfuse.frontends.numpy.syntax.source import definition_of, nested, with_file_name

RESULT = "_tenfuse_result"
UNOPENED = (ast.Match, ast.TryStar)  # Compound statements whose blocks have no regions.
# A function that mentions one of these may read its own variables by name, as `numexpr` does.
_REFLECTIVE = {"locals", "vars", "dir", "eval", "exec", "evaluate", "query", "breakpoint"}
_REFLECTIVE |= {"set_trace", "embed", "_getframe", "currentframe"}


@dataclass(eq=False)
class Statement:
    """Those inside it have the numbers from `number + 1` up to `end`.

    Every block ends in a `pass` of its own, so that the end of a block is a statement too.
    """

    node: ast.stmt
    number: int
    parent: Statement | None
    block: list[Statement] = field(repr=False)
    blocks: list[list[Statement]] = field(default_factory=list, repr=False)
    end: int = 0

    @property
    def is_loop(self) -> bool:
        return isinstance(self.node, ast.For | ast.While)

    @property
    def is_while(self) -> bool:
        return isinstance(self.node, ast.While)

    @property
    def has_handler(self) -> bool:
        """Whether the function's own code may go on after an exception inside it."""
        return isinstance(self.node, ast.Try | ast.With)

    @property
    def is_last(self) -> bool:
        return self is self.block[-1]

    @property
    def loop(self) -> Statement | None:
        """The loop that a `break` in this place would leave."""
        if self.parent is None:
            return None
        is_body = self.parent.is_loop and self.block is self.parent.blocks[0]
        return self.parent if is_body else self.parent.loop

    @property
    def parents(self) -> Iterator[Statement]:
        if self.parent:
            yield self.parent
            yield from self.parent.parents

    @property
    def header(self) -> list[ast.AST]:
        """The parts that are not blocks."""
        if not self.blocks:
            return [self.node]
        parts = ast.iter_child_nodes(self.node)
        return [part for part in parts if isinstance(part, ast.expr | ast.withitem)]

    @property
    def outlives_interrupts(self) -> bool:
        """Whether it is an outermost loop in a `try` that has code to run after Ctrl-C."""
        for parent in self.parents if self.is_loop else ():
            if parent.is_loop:
                return False
            if (
                isinstance(node := parent.node, ast.Try)
                and self.number < parent.blocks[0][-1].number
            ):
                caught = " ".join(
                    ast.unparse(x.type) if x.type else "BaseException" for x in node.handlers
                )
                if node.finalbody or re.search("KeyboardInterrupt|BaseException", caught):
                    return True
        return False

    def holds(self, line: int, column: int | None) -> bool:
        """Whether a position lies in the statement's text. Generated ones have none."""
        node: Any = self.node
        if not hasattr(node, "lineno"):
            return False
        if column is None:
            return bool(node.lineno <= line <= node.end_lineno)
        start, end = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
        return start <= (line, column) < end

    @property
    def items_name(self) -> str:
        """The variable that holds a loop's items, when a region stops inside that loop."""
        return f"_tenfuse_items{self.number}"

    @property
    def trip_name(self) -> str:
        """The variable that holds the number of the loop's present trip."""
        return f"_tenfuse_trip{self.number}"


def holds_jump(node: ast.AST) -> bool:
    return any(isinstance(x, ast.Return | ast.Break | ast.Continue) for x in ast.walk(node))


class Outline:
    def __init__(self, function: FunctionType) -> None:
        self.globals = function.__globals__
        self.code = code = with_file_name(original(function.__code__), self.globals)
        tree, self.owner = definition_of(code, self.globals)
        self.tree = normalised(copied(tree))
        is_lambda = isinstance(tree, ast.Lambda)
        self.declared_global = Bindings().declared(ast.Global, [] if is_lambda else tree.body)  # type: ignore[arg-type]
        names = code.co_varnames + code.co_cellvars + code.co_freevars
        if self.owner and any(re.match(r"_\w+?__[^_]", name) for name in names):
            raise UnsupportedError("a method has a variable with a private name")
        self.bindings = bindings = Bindings()
        outer = self.declared_global.union(code.co_freevars)
        self.variables = (bindings.assigned(*self.tree.body) | parameters(self.tree.args)) - outer
        self.statements: list[Statement] = []
        self.body = self._numbered(self.tree.body, None)
        self.liveness = Liveness(self.tree, self.variables, bindings)
        # A closure may use these at any time, so a region reaches them through their own cells.
        nodes = list(ast.walk(self.tree))
        classes = (x for x in nodes if isinstance(x, ast.ClassDef | ast.AsyncFunctionDef))
        in_classes = {x.id for each in classes for x in ast.walk(each) if isinstance(x, ast.Name)}
        enclosed = (self.variables - self.liveness.mortal) | in_classes
        self.shared = enclosed.intersection(code.co_cellvars).union(code.co_freevars)
        is_reflective = any(_REFLECTIVE.intersection(x.co_names) for x in nested(code))
        hides_jumps = any(isinstance(x, UNOPENED) and holds_jump(x) for x in nodes)
        self._keeps_all = is_reflective or hides_jumps

    def _numbered(self, nodes: list[ast.stmt], parent: Statement | None) -> list[Statement]:
        block: list[Statement] = []
        for node in nodes:
            statement = Statement(node, len(self.statements), parent, block)
            self.statements.append(statement)
            statement.blocks = [self._numbered(inner, statement) for inner in blocks_of(node)]
            statement.end = len(self.statements)
            block.append(statement)
        return block

    def inside(self, statement: Statement) -> list[Statement]:
        return self.statements[statement.number + 1 : statement.end]

    def needed_at(self, statement: Statement) -> Names:
        """The variables that Python may still read, when it is about to run `statement`."""
        return self.variables if self._keeps_all else self.liveness.live[statement.node]

    def needed_after(self, statement: Statement) -> Names:
        """The same for where a jump lands, or for the start of a loop's trip."""
        dead = () if self._keeps_all else self.liveness.dead[statement.node]
        return self.variables.difference(dead)

    def statement_at(self, line: int, column: int | None) -> Statement | None:
        """The innermost statement whose text holds a position."""
        holders = (x for x in reversed(self.statements) if x.holds(line, column))
        return max(holders, key=lambda x: (x.node.lineno, x.node.col_offset), default=None)


def live_on_entry(function: ast.FunctionDef, local: Names) -> Names:
    return Liveness(function, local, Bindings()).live[function.body[0]] & local
