"""Which names a function binds."""

import ast
from collections.abc import Iterable
from typing import Any

Names = frozenset[str]
# These nodes neither bind a name nor affect control flow.
_PLAIN = {ast.BinOp, ast.UnaryOp, ast.Constant, ast.Subscript, ast.Slice, ast.Tuple, ast.Attribute}
_NAMING = (ast.FunctionDef, ast.ClassDef, ast.ExceptHandler, ast.MatchAs, ast.MatchStar)


def children(node: ast.AST) -> list[ast.AST]:
    """As `ast.iter_child_nodes`, but faster, and without contexts and most operators."""
    found: list[Any] = []
    for part in vars(node).values():
        if type(part) is list:
            found += [item for item in part if isinstance(item, ast.AST)]
        elif isinstance(part, ast.AST) and part._fields:
            found.append(part)
    return found


def parameters(arguments: ast.arguments) -> Names:
    return frozenset(n.arg for n in ast.iter_child_nodes(arguments) if isinstance(n, ast.arg))


class Bindings:
    """Scope queries on one syntax tree.

    Each enclosing block asks about the same nodes again, so the answers are cached. They describe a
    node as it was when first asked about, even if the rewriter has changed it since.
    """

    def __init__(self) -> None:
        self._cache: dict[ast.AST, list[ast.AST]] = {}

    def own_nodes(self, *roots: ast.AST) -> list[ast.AST]:
        """The nodes under `roots` that matter to scopes and to control flow.

        The bodies of nested functions, and the targets of comprehensions, belong to other scopes.
        """
        return [node for root in roots for node in self._own_nodes(root)]

    def _own_nodes(self, node: ast.AST) -> list[ast.AST]:
        if node not in self._cache:
            parts = children(node)
            if isinstance(node, ast.FunctionDef | ast.Lambda):
                parts = [node.args]
            elif isinstance(node, ast.ClassDef):
                parts = []
            elif isinstance(node, ast.comprehension):
                parts = [node.iter, *node.ifs]
            is_load = type(node) is ast.Name and type(node.ctx) is ast.Load
            inner = self.own_nodes(*parts)
            self._cache[node] = inner if is_load or type(node) in _PLAIN else [node, *inner]
        return self._cache[node]

    def assigned(self, *roots: ast.AST) -> Names:
        names = set()
        for node in self.own_nodes(*roots):
            if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
                names.add(node.id)
            elif isinstance(node, _NAMING) and node.name:
                names.add(node.name)
            elif isinstance(node, ast.MatchMapping) and node.rest:
                names.add(node.rest)
            elif isinstance(node, ast.alias):
                names.add(node.asname or node.name.partition(".")[0])
        return frozenset(names)

    def declared(self, kind: type[ast.Global | ast.Nonlocal], body: Iterable[ast.AST]) -> Names:
        statements = (node for node in self.own_nodes(*body) if isinstance(node, kind))
        return frozenset(name for statement in statements for name in statement.names)
