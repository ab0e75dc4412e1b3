"""Takes the plotting out of a function's syntax tree."""

import ast
import inspect
import linecache
from collections.abc import Callable
from types import FunctionType
from typing import Any


class _Remover(ast.NodeTransformer):
    """Removes each statement that uses pyplot, or an object that came from it."""

    def __init__(self) -> None:
        self.plotters = {"plt"}
        self.read: set[str] = set()
        self.attributes: set[str] = set()

    def visit_Expr(self, statement: ast.stmt) -> ast.stmt:
        nodes = list(ast.walk(statement))
        names = [node for node in nodes if isinstance(node, ast.Name)]
        read = {name.id for name in names if isinstance(name.ctx, ast.Load)}
        attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
        # A masked array is made only to tell `imshow` which cells to leave blank.
        if read.isdisjoint(self.plotters) and "ma" not in attributes:
            return statement
        self.plotters |= {name.id for name in names} - read
        self.read |= read
        self.attributes |= attributes
        return ast.Pass()

    visit_Assign = visit_Expr


def without_plotting(function: FunctionType) -> tuple[Callable[[], Any], set[str]]:
    """The function with no plotting, and the names of the attributes that the plotting uses.

    It returns the variables that were plotted, so that the simulation is not dead code.
    """
    remover = _Remover()
    tree = remover.visit(ast.parse(inspect.getsource(function)))
    code, body = function.__code__, tree.body[0].body
    plotted = (remover.read - remover.plotters) & {*code.co_varnames, *code.co_cellvars}
    body[:] = [statement for statement in body if not isinstance(statement, ast.Return)]
    body += ast.parse(f"return {', '.join(sorted(plotted))}").body

    source, file = ast.unparse(tree) + "\n", f"<{function.__module__} without plotting>"
    linecache.cache[file] = len(source), None, source.splitlines(True), file
    defined: dict[str, Any] = {}
    exec(compile(source, file, "exec"), function.__globals__, defined)
    return defined[function.__name__], remover.attributes
