"""Reduces compound statements to the few forms that liveness analysis and the rewriter know."""

import ast
from typing import Any, TypeVar

_Tree = TypeVar("_Tree", bound=ast.AST)


def desugared(tree: _Tree) -> _Tree:
    """Changes `tree` so that a `with` has one item, and a `try` has handlers or a `finally`."""
    return _Desugarer().visit(tree)  # type: ignore[no-any-return]


class _Desugarer(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> Any:
        return node if isinstance(node, ast.expr) else super().visit(node)

    def visit_With(self, node: ast.With) -> ast.AST:
        if len(node.items) > 1:
            node.body = [ast.copy_location(ast.With(node.items[1:], node.body), node)]
            node.items = node.items[:1]
        return self.generic_visit(node)

    def visit_Try(self, node: ast.Try) -> ast.AST:
        if node.handlers and node.finalbody:
            inner = ast.Try(node.body, node.handlers, node.orelse, [])
            node.body, node.handlers, node.orelse = [ast.copy_location(inner, node)], [], []
        return self.generic_visit(node)
