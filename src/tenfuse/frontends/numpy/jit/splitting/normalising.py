"""Gives a statement of its own to each step that may run either compiled or in Python."""

from __future__ import annotations

import ast
from typing import Any

from tenfuse.frontends.numpy.syntax.nodes import load, store

NEXT = "_tenfuse_next"  # The item of a `for` loop, before it is stored to the loop's target.
_ARITHMETIC = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.Call, ast.keyword, ast.Subscript, ast.Slice)
_ARITHMETIC += (ast.Tuple, ast.Name, ast.Constant, ast.Attribute)  # type: ignore[assignment]


def blocks_of(node: ast.AST) -> list[list[ast.stmt]]:
    """The blocks in which the driver can start a region."""
    match node:
        case ast.If() | ast.For() | ast.While():
            return [node.body, node.orelse]
        case ast.With():
            return [node.body]
        case ast.Try():
            return [node.body, *(x.body for x in node.handlers), node.orelse, node.finalbody]
    return []


def normalised(tree: ast.FunctionDef | ast.Lambda) -> ast.FunctionDef:
    """Changes `tree`, without changing what it does."""
    definition = _as_definition(tree)
    first = next(iter(tree.args.posonlyargs + tree.args.args), None)
    definition.body = _Normaliser(first.arg if first else None).block(definition.body)
    return definition


def _as_definition(tree: ast.FunctionDef | ast.Lambda) -> ast.FunctionDef:
    """A plain `def` for the function. Its real object supplies the defaults."""
    body = (
        tree.body if isinstance(tree, ast.FunctionDef) else [_at(tree.body, ast.Return(tree.body))]
    )
    definition: Any = _at(tree, ast.parse("def function(): 0").body[0])
    definition.args, definition.body = tree.args, body
    tree.args.defaults, tree.args.kw_defaults = [], [None] * len(tree.args.kwonlyargs)
    for argument in ast.iter_child_nodes(tree.args):
        vars(argument)["annotation"] = None
    return definition  # type: ignore[no-any-return]


def _at(place: ast.AST, node: Any) -> Any:
    return ast.copy_location(node, place)


class _Normaliser(ast.NodeTransformer):
    def __init__(self, first: str | None) -> None:
        self.first, self.temporaries = first, 0

    def block(self, body: list[ast.stmt]) -> list[ast.stmt]:
        return [*(new for node in body for new in self._statement(node)), ast.Pass()]

    def _statement(self, node: ast.stmt) -> list[ast.stmt]:
        is_text = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        if is_text or isinstance(node, ast.Global | ast.Nonlocal | ast.Pass):
            return []
        before: list[ast.stmt] = []
        after: list[ast.stmt] = []
        if isinstance(node, ast.For):
            node.body.insert(0, _at(node.target, ast.Assign([node.target], load(NEXT))))
            node.target = store(NEXT)
        elif isinstance(node, ast.While):
            ending: list[ast.stmt] = [ast.Break()]
            if node.orelse:
                self.temporaries += 1
                ended = f"_tenfuse_ended{self.temporaries}"
                before = [ast.Assign([store(ended)], ast.Constant(False))]
                ending.insert(0, ast.Assign([store(ended)], ast.Constant(True)))
                after = self._statement(ast.If(load(ended), node.orelse, []))
            test = ast.If(ast.UnaryOp(ast.Not(), node.test), ending, [])
            node.body.insert(0, _at(node.test, test))
            node.test, node.orelse = ast.Constant(True), []
        elif isinstance(node, ast.With) and len(node.items) > 1:
            node.body, node.items = [_at(node, ast.With(node.items[1:], node.body))], node.items[:1]
        elif isinstance(node, ast.Try) and node.handlers and node.finalbody:
            inner = _at(node, ast.Try(node.body, node.handlers, node.orelse, []))
            node.body, node.handlers, node.orelse = [inner], [], []
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            before = self._arguments(node.value)
        self.visit(node)
        for block in filter(None, blocks_of(node)):
            block[:] = self.block(block)
        return [*before, node, *after]

    def _arguments(self, call: ast.Call) -> list[ast.stmt]:
        """Takes the arithmetic out of a call like `plot(np.abs(u) ** 2)`, so that it compiles."""
        stores: list[ast.stmt] = []
        for position, argument in enumerate(call.args if _is_path(call.func) else ()):
            if _is_path(argument) or isinstance(argument, ast.Constant):
                continue
            if not _operators_in(argument):
                break
            self.temporaries += 1
            name = f"_tenfuse_argument{self.temporaries}"
            stores.append(_at(argument, ast.Assign([store(name)], argument)))
            call.args[position] = load(name)
        return stores

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if isinstance(node.func, ast.Name) and node.func.id == "super" and self.first:
            node.args = node.args or [load("__class__"), load(self.first)]
        return self.generic_visit(node)

    def _other_scope(self, node: ast.AST) -> ast.AST:
        return node

    visit_FunctionDef = visit_AsyncFunctionDef = visit_Lambda = visit_ClassDef = _other_scope


def _is_path(node: ast.expr) -> bool:
    return _is_path(node.value) if isinstance(node, ast.Attribute) else isinstance(node, ast.Name)


def _operators_in(node: ast.expr) -> int | None:
    """How many operators an expression has; None if it is more than NumPy's arithmetic."""
    parts = [x for x in ast.walk(node) if x._fields]
    callees = (ast.unparse(x.func) for x in parts if isinstance(x, ast.Call))
    if all(isinstance(x, _ARITHMETIC) for x in parts) and all(
        name.startswith(("np.", "numpy.")) for name in callees
    ):
        return sum(isinstance(x, ast.BinOp | ast.Call) for x in parts)
    return None
