"""Copies of a function that stop after one of its statements, and return their variables."""

import ast
import copy
import itertools
import linecache
from collections.abc import Sequence
from types import CodeType, FunctionType
from typing import Any

from tenfuse.frontends.numpy.syntax.scopes import Bindings
from tenfuse.frontends.numpy.syntax.source import nested

_serials = itertools.count()


def stopping_after(
    function: FunctionType, tree: ast.FunctionDef, statement: ast.stmt, shown: Sequence[str] | None
) -> FunctionType:
    """A copy of `function`, whose syntax is `tree`, that returns its variables after `statement`.

    It returns a dict of those in `shown`, or of all. It raises if it never runs `statement`.
    """
    copies: dict[int, Any] = {}
    tree = copy.deepcopy(tree, copies)
    tree.decorator_list, tree.args.defaults = [], []
    tree.args.kw_defaults = [None] * len(tree.args.kwonlyargs)
    result = "locals()" if shown is None else f"{{{', '.join(f'{n!r}: {n}' for n in shown)}}}"
    stop, leave = ast.parse(f"return {result}\nraise RuntimeError").body
    returns = {node for node in Bindings().own_nodes(*tree.body) if isinstance(node, ast.Return)}
    for block in [b for node in ast.walk(tree) for b in vars(node).values() if type(b) is list]:
        if copies[id(statement)] in block:
            block.insert(block.index(copies[id(statement)]) + 1, stop)
        block[:] = [leave if part in returns else part for part in block]
    tree.body.append(leave)
    return _like(function, tree)


def _like(function: FunctionType, tree: ast.FunctionDef) -> FunctionType:
    """Compiles `tree` with the globals and closure of `function`, and registers its source."""
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
    outer: Any = ast.parse(f"def outer({', '.join(cells)}): 0").body[0]
    outer.body, tree.name = [tree], "probe"
    file, text = f"<probe {next(_serials)}>", ast.unparse(outer) + "\n"
    linecache.cache[file] = len(text), None, text.splitlines(True), file
    code: CodeType = next(c for c in nested(compile(text, file, "exec")) if c.co_name == "probe")
    closure = tuple(cells[name] for name in code.co_freevars)
    probe = FunctionType(code, function.__globals__, None, function.__defaults__, closure)
    probe.__kwdefaults__ = function.__kwdefaults__
    return probe
