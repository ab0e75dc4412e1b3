"""Rewrites expressions: names from outside, attributes, calls, tests and comprehensions."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from tenfuse.frontends.numpy.syntax.liveness import Liveness
from tenfuse.frontends.numpy.syntax.nodes import (
    HOOKS,
    ITEM,
    copied,
    hook_call,
    load,
    thunk,
)
from tenfuse.frontends.numpy.syntax.scopes import Bindings, Names, parameters

# The methods of Python's and NumPy's containers that need help with run-time keys or lengths.
_KEYED_METHODS = {
    *("get", "setdefault", "pop", "update", "copy", "fromkeys", "add", "discard", "remove"),
    *("index", "count", "tolist"),
}


@dataclass
class Scope:
    local: Names
    globals: Names = frozenset()
    first: str | None = None  # The first parameter, which a bare `super()` uses.
    # None in a generator or a lambda, whose blocks cannot become nested functions.
    liveness: Liveness | None = None


class _Inner(ast.ListComp):
    """What is left of a comprehension without its first `for`."""


def _may_stay_a_loop(node: ast.ListComp | ast.SetComp | ast.DictComp) -> bool:
    """Whether each item can have its own scope, which a lambda or `:=` would notice."""
    outside = set(ast.walk(node.generators[0].iter))
    return not any(
        isinstance(x, ast.Lambda | ast.NamedExpr) and x not in outside for x in ast.walk(node)
    )


class ExpressionRewriter(ast.NodeTransformer):
    def __init__(self, owner: str | None) -> None:
        self.owner = (owner or "").lstrip("_")
        self.scopes: list[Scope] = []
        self.bindings = Bindings()

    @contextmanager
    def _inside(self, scope: Scope) -> Iterator[None]:
        self.scopes.append(scope)
        yield
        self.scopes.pop()

    def _is_local(self, name: str) -> bool:
        """Whether `name` belongs to the function being rewritten, or to one nested in it."""
        for scope in reversed(self.scopes):
            if name in scope.globals or name in scope.local:
                return name in scope.local
        return False

    def _mangled(self, name: str) -> str:
        private = self.owner and name.startswith("__") and not name.endswith("__")
        return f"_{self.owner}{name}" if private else name

    def _signature(self, arguments: ast.arguments) -> str | None:
        for argument in ast.iter_child_nodes(arguments):
            if isinstance(argument, ast.arg):
                argument.annotation = None
        self.generic_visit(arguments)
        return next((argument.arg for argument in arguments.posonlyargs + arguments.args), None)

    def _all(self, nodes: Iterable[ast.AST]) -> list[Any]:
        visited = (self.visit(node) for node in nodes)
        return [part for new in visited for part in (new if isinstance(new, list) else [new])]

    def visit_Lambda(self, node: ast.Lambda) -> ast.expr:
        local = parameters(node.args) | self.bindings.assigned(node.body)
        with self._inside(Scope(local, first=self._signature(node.args))):
            node.body = self.visit(node.body)
        return node

    def _comprehension(self, node: Any) -> ast.AST:
        outermost = node.generators[0]
        items, outermost.iter = self.visit(outermost.iter), ast.Constant(None)
        with self._inside(
            Scope(self.bindings.assigned(*(part.target for part in node.generators)))
        ):
            self.generic_visit(node)
        outermost.iter = items
        for part in node.generators:
            part.iter = hook_call("unrolled", part.iter)
        return node  # type: ignore[no-any-return]

    def visit_ListComp(self, node: ast.ListComp) -> ast.AST:
        if not _may_stay_a_loop(node):
            return hook_call("growing", self._comprehension(node))
        has_rows = isinstance(node.elt, ast.List | ast.ListComp)
        return self._listed(node.elt, node.generators, "rows" if has_rows else "items")

    def visit_SetComp(self, node: ast.SetComp) -> ast.AST:
        if not _may_stay_a_loop(node):
            return hook_call("displayed", self._comprehension(node))
        return hook_call("keyed", "set", self._listed(node.elt, node.generators, "keyed"))

    def visit_DictComp(self, node: ast.DictComp) -> ast.AST:
        if not _may_stay_a_loop(node):
            return hook_call("displayed", self._comprehension(node))
        pair = ast.copy_location(ast.Tuple([node.key, node.value], ast.Load()), node)
        return hook_call("keyed", "dict", self._listed(pair, node.generators, "keyed"))

    def _listed(self, value: ast.expr, loops: list[ast.comprehension], role: str) -> ast.expr:
        """A comprehension as one call for each `for`.

        Its `role` says what the last one collects: plain "items", "rows" that are new lists, or
        what is to be "keyed". Each of the "outer" ones joins the lists that the next one gives.
        """
        first, *others = loops
        test = ast.BoolOp(ast.And(), [*first.ifs, ast.Constant(True)]) if first.ifs else None
        test_function = self._of_item(first, test or ast.Constant(True), as_test=True)
        if others:
            value, role = ast.copy_location(_Inner(value, others), value), "outer"
        element = self._of_item(first, value)
        return hook_call("listed", element, test_function, self.visit(first.iter), role)

    def visit__Inner(self, node: _Inner) -> ast.expr:
        return self._listed(node.elt, node.generators, "inner")

    def visit_Dict(self, node: ast.Dict) -> ast.expr:
        is_plain = all(key is None or isinstance(key, ast.Constant) for key in node.keys)
        self.generic_visit(node)
        if is_plain or None in node.keys:
            return hook_call("displayed", node)
        pairs: list[Any] = [ast.Tuple([*pair], ast.Load()) for pair in zip(node.keys, node.values)]  # type: ignore[list-item]
        return hook_call("keyed", "dict", ast.Tuple(pairs, ast.Load()))

    def visit_Set(self, node: ast.Set) -> ast.expr:
        is_plain = all(isinstance(key, ast.Constant | ast.Starred) for key in node.elts)
        self.generic_visit(node)
        if is_plain:
            return hook_call("displayed", node)
        return hook_call("keyed", "set", ast.Tuple(node.elts, ast.Load()))

    def _of_item(self, loop: ast.comprehension, value: ast.expr, as_test: bool = False) -> ast.expr:
        """A function that gives `value` for one item of a comprehension."""
        with self._inside(Scope(self.bindings.assigned(loop.target))):
            target = self.visit(copied(loop.target))
            value = self._test(value) if as_test else self.visit(value)
        only = ast.comprehension(target, ast.Tuple([load(ITEM)], ast.Load()), [], 0)
        function = thunk(ast.Subscript(ast.ListComp(value, [only]), ast.Constant(0), ast.Load()))
        function.args.args = [ast.arg(ITEM)]
        return function

    def visit_List(self, node: ast.List) -> ast.AST:
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load):
            return node
        for part in node.elts:
            if isinstance(part, ast.Starred):
                part.value = hook_call("spread", part.value)
        return hook_call("growing", node)

    def visit_GeneratorExp(self, node: ast.GeneratorExp) -> ast.AST:
        """A plain generator becomes a `map`, which a loop or a `sum` can take without unrolling."""
        (first, *others) = node.generators
        if others or first.ifs or self.bindings.assigned(node.elt):
            return self._comprehension(node)
        return hook_call("generated", self._of_item(first, node.elt), self.visit(first.iter))

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id == ITEM:
            return node
        if self._is_local(node.id):
            return hook_call("read", node) if isinstance(node.ctx, ast.Load) else node
        outer = ast.Attribute(load(HOOKS), "outer", ast.Load())
        return ast.Subscript(outer, ast.Constant(self._mangled(node.id)), node.ctx)

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        owner, name = self.visit(node.value), self._mangled(node.attr)
        if isinstance(node.ctx, ast.Load):
            return hook_call("method" if name in _KEYED_METHODS else "attribute", owner, name)
        return ast.Subscript(hook_call("attributes", owner), ast.Constant(name), node.ctx)

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load):
            return hook_call("item", node.value, node.slice)
        node.value = hook_call("items", hook_call("target", node.value))
        return node

    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.AST:
        if self._is_local(node.target.id):
            return self.generic_visit(node)
        return hook_call("refuse", ":= on a name from outside the function")

    def visit_Call(self, node: ast.Call) -> ast.expr:
        first = self.scopes[0].first
        if isinstance(node.func, ast.Name) and node.func.id == "super" and first and not node.args:
            node.args = [load("__class__"), load(first)]
        self.generic_visit(node)
        match node:
            case ast.Call(args=[ast.Starred(value=items)], keywords=[]):
                return hook_call("applied", node.func, items)
        node.func = hook_call("callee", node.func)
        return node

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        parts = []
        for part in node.values:
            if isinstance(part, ast.FormattedValue):
                spec = self.visit(part.format_spec) if part.format_spec else ""
                part = hook_call("formatted", self.visit(part.value), part.conversion, spec)
            parts.append(part)
        return hook_call("joined", *parts)

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        return hook_call("modulo", node.left, node.right) if isinstance(node.op, ast.Mod) else node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.Not):
            return hook_call("negated", self._test(node.operand))
        return self.generic_visit(node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if len(node.ops) > 1 and self.bindings.assigned(*node.comparators):
            return self.generic_visit(node)
        left, right, *others = self._all([node.left, *node.comparators])
        operators = tuple(type(operator).__name__ for operator in node.ops)
        return hook_call("compare", operators, left, right, *map(thunk, others))

    def visit_BoolOp(self, node: ast.BoolOp, as_test: bool = False) -> ast.AST:
        if self.bindings.assigned(*node.values[1:]):  # In a lambda, := would bind another variable.
            return self.generic_visit(node)
        *operands, result = map(self._test if as_test else self.visit, node.values)
        for operand in reversed(operands):
            result = hook_call(
                "either" if isinstance(node.op, ast.Or) else "both", operand, thunk(result)
            )
        return result

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if self.bindings.assigned(node.body, node.orelse):
            return self.generic_visit(node)
        arms = map(thunk, self._all([node.body, node.orelse]))
        return hook_call("choose", self._test(node.test), *arms)

    def _test(self, node: ast.expr) -> ast.expr:
        """`node` where only its truth matters, so that the operands of `and` may differ in type."""
        new = self.visit_BoolOp(node, True) if isinstance(node, ast.BoolOp) else self.visit(node)
        return ast.copy_location(hook_call("truth", new), node)
