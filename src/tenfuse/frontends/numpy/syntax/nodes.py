"""Makes and copies the syntax nodes of rewritten code."""

from __future__ import annotations

import ast
from typing import Any, TypeVar

from tenfuse.frontends.numpy.syntax.scopes import children

HOOKS = "_tenfuse"  # The only global of rewritten code.
ITEM = "_tenfuse_item"
_Node = TypeVar("_Node", bound=ast.AST)


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def store(name: str) -> ast.Name:
    return ast.Name(name, ast.Store())


def hook_call(name: str, *arguments: Any) -> ast.Call:
    values = [part if isinstance(part, ast.expr) else ast.Constant(part) for part in arguments]
    return ast.Call(ast.Attribute(load(HOOKS), name, ast.Load()), values, [])


def thunk(body: ast.expr) -> ast.Lambda:
    return ast.Lambda(ast.arguments([], [], None, [], [], None, []), body)


def copied(node: _Node) -> _Node:
    """A deep copy, several times faster than `copy.deepcopy`."""

    def copy(part: Any) -> Any:
        if isinstance(part, list):
            return [copy(item) for item in part]
        return copied(part) if isinstance(part, ast.AST) else part

    own = filter(vars(node).__contains__, node._fields + node._attributes)
    return type(node)(**{field: copy(vars(node)[field]) for field in own})


def located(module: ast.Module) -> ast.Module:
    """Gives each new node the start position of its parent, so that it spans a single line."""
    waiting: list[tuple[Any, int, int]] = [(module, 1, 0)]
    while waiting:
        node, line, column = waiting.pop()
        if hasattr(node, "lineno"):
            line, column = node.lineno, node.col_offset
        elif "lineno" in node._attributes:
            node.lineno = node.end_lineno = line
            node.col_offset = node.end_col_offset = column
        waiting.extend((child, line, column) for child in children(node))
    return module
