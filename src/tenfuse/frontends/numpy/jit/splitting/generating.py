"""Compiles generated syntax as if it stood where the user's function does."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from types import CodeType
from typing import Any

from tenfuse.frontends.numpy.jit.splitting.outline import Outline
from tenfuse.frontends.numpy.syntax.source import Definition, compile_definition


def parsed(text: str, **holes: Any) -> Any:
    """One statement with no positions. A name or a line in `holes` stands for other syntax."""

    def filled(part: Any) -> Any:
        if isinstance(part, list):
            parts = map(filled, part)
            return [x for each in parts for x in (each if isinstance(each, list) else [each])]
        if isinstance(part, ast.Expr) and isinstance(inner := filled(part.value), list):
            return inner
        if isinstance(part, ast.Name) and part.id in holes:
            return holes[part.id]
        if isinstance(part, ast.AST):
            return type(part)(**{name: filled(value) for name, value in ast.iter_fields(part)})
        return part

    return filled(ast.parse(text).body[0])


def expression(text: str, **holes: Any) -> Any:
    return parsed(text, **holes).value


def declarations(outline: Outline, local: Iterable[str], free: Iterable[str]) -> list[ast.stmt]:
    """Statements that put each name in its scope. An annotation makes a name local."""
    return [
        *(parsed(f"global {name}") for name in sorted(outline.declared_global)),
        *(parsed(f"nonlocal {name}") for name in sorted(free)),
        *(parsed(f"{name}: 0") for name in sorted(local)),
    ]


def code_of(outline: Outline, definition: ast.FunctionDef, free: Iterable[str]) -> CodeType:
    """The code of `definition`, under the user's name, with a closure that may hold `free`."""
    ast.copy_location(definition, outline.tree)
    return compile_definition(Definition(definition, outline.owner), free, outline.code)
