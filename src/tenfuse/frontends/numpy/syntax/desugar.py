"""Reduces compound statements to the few forms that liveness analysis and the rewriter know."""

import ast
from typing import Any, TypeVar

from tenfuse.frontends.numpy.syntax.nodes import HOOKS, load, store
from tenfuse.frontends.numpy.syntax.patterns import conditions

_Tree = TypeVar("_Tree", bound=ast.AST)


def desugared(tree: _Tree) -> _Tree:
    """Changes `tree` so that a `with` has one item, and a `try` has handlers or a `finally`.

    A `match` becomes an `if`, and a `yield from` statement a `for`.
    """
    return _Desugarer().visit(tree)  # type: ignore[no-any-return]


def _temporary(role: str, node: ast.stmt) -> str:
    return f"{HOOKS}_{role}{node.lineno}"


def _placed(new: _Tree, old: ast.AST) -> _Tree:
    return ast.fix_missing_locations(ast.copy_location(new, old))


class _Desugarer(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> Any:
        return node if isinstance(node, ast.expr) else super().visit(node)

    def visit_With(self, node: ast.With) -> ast.AST:
        if len(node.items) > 1:
            node.body = [ast.copy_location(ast.With(node.items[1:], node.body), node)]
            node.items = node.items[:1]
        return self.generic_visit(node)

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        if not isinstance(node.value, ast.YieldFrom):
            return node
        name = _temporary("each", node)
        loop = ast.For(store(name), node.value.value, [ast.Expr(ast.Yield(load(name)))], [])
        return _placed(loop, node)

    def visit_Match(self, node: ast.Match) -> Any:
        self.generic_visit(node)
        subject, matched = _temporary("subject", node), _temporary("matched", node)
        rest: list[ast.stmt] = []
        for case in reversed(node.cases):
            try:
                tests, binds = conditions(case.pattern, load(subject))
            except NotImplementedError:
                return node
            test = ast.BoolOp(ast.And(), [*tests, ast.Constant(True), ast.Constant(True)])
            if case.guard:
                guard = ast.UnaryOp(ast.Not(), ast.UnaryOp(ast.Not(), case.guard))
                arms = [*binds, ast.Assign([store(matched)], guard)]
                first = ast.If(test, arms, [ast.Assign([store(matched)], ast.Constant(False))])
                rest = [first, ast.If(load(matched), case.body, rest)]
            else:
                rest = [ast.If(test, [*binds, *case.body], rest)]
            rest = [_placed(statement, case.pattern) for statement in rest]
        return [_placed(ast.Assign([store(subject)], node.subject), node.subject), *rest]

    def visit_Try(self, node: ast.Try) -> ast.AST:
        if node.handlers and node.finalbody:
            inner = ast.Try(node.body, node.handlers, node.orelse, [])
            node.body, node.handlers, node.orelse = [ast.copy_location(inner, node)], [], []
        return self.generic_visit(node)
