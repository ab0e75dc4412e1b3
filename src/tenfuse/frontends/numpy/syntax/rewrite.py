"""Rewrites a function so that whatever a capture must see goes through `Hooks`.

Calls, attributes and names from outside become calls of hooks. The blocks of `if`, `for` and
`while` become nested functions that the hooks may run any number of times, and jumps become
exceptions. CPython runs all the rest. Positions are kept, so tracebacks show the user's lines.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from types import CodeType, FunctionType
from typing import Any
from weakref import WeakKeyDictionary

from tenfuse.frontends.numpy.syntax.desugar import desugared
from tenfuse.frontends.numpy.syntax.expressions import ExpressionRewriter, Scope
from tenfuse.frontends.numpy.syntax.interception import original
from tenfuse.frontends.numpy.syntax.liveness import Liveness
from tenfuse.frontends.numpy.syntax.nodes import (
    HOOKS,
    ITEM,
    copied,
    hook_call,
    load,
    located,
    store,
    thunk,
)
from tenfuse.frontends.numpy.syntax.scopes import Names, parameters
from tenfuse.frontends.numpy.syntax.source import definition_of, with_file_name

_REFUSED = {
    ast.ClassDef: "a class definition",
    ast.Match: "a match statement with `**`, or with alternatives that bind names,",
    ast.AsyncFunctionDef: "an async function",
    ast.TryStar: "except*",
}
_REWRITTEN: WeakKeyDictionary[CodeType, dict[str, CodeType]] = WeakKeyDictionary()


def rewritten(function: FunctionType) -> CodeType:
    """The code of `function` with hooks in it. It has no closure and no defaults."""
    code = with_file_name(original(function.__code__), function.__globals__)
    by_file = _REWRITTEN.setdefault(code, {})  # Equal code objects can come from different files.
    if code.co_filename not in by_file:
        tree, owner = definition_of(code, function.__globals__)
        tree = desugared(copied(tree))
        tree.args.defaults, tree.args.kw_defaults = [], [None] * len(tree.args.kwonlyargs)
        if isinstance(tree, ast.FunctionDef):
            tree.decorator_list = []
        tree = _Rewriter(owner).visit(tree)
        module = ast.Module([tree if isinstance(tree, ast.stmt) else ast.Expr(tree)], [])
        top = compile(located(module), code.co_filename, "exec", dont_inherit=True)
        (by_file[code.co_filename],) = (c for c in top.co_consts if isinstance(c, CodeType))
    return by_file[code.co_filename]


class Bind(ast.expr):
    """`name := value`, through the variable's cell."""

    _fields = ("name", "value")
    name: str
    value: ast.expr


class _Binder(ast.NodeTransformer):
    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.AST:
        return ast.copy_location(Bind(name=node.target.id, value=self.visit(node.value)), node)  # type: ignore[call-arg]

    def _other_scope(self, node: ast.AST) -> ast.AST:
        return node

    visit_Lambda = visit_ListComp = visit_SetComp = _other_scope
    visit_DictComp = visit_GeneratorExp = _other_scope


def _drop_items(unused: ast.expr) -> None:
    """Makes a comprehension that is run for its effects collect None, which any list can hold."""
    if isinstance(unused, ast.ListComp):
        pair = ast.Tuple([unused.elt, ast.Constant(None)], ast.Load())
        unused.elt = ast.copy_location(ast.Subscript(pair, ast.Constant(1), ast.Load()), unused.elt)


class _Rewriter(ExpressionRewriter):
    def visit(self, node: ast.AST) -> Any:
        if type(node) in _REFUSED:
            new: Any = ast.Expr(hook_call("refuse", _REFUSED[type(node)]))
        else:
            new = super().visit(node)
        for part in new if isinstance(new, list) else [new]:
            ast.copy_location(part, node)
        return new

    # Scopes

    def visit_FunctionDef(self, node: ast.FunctionDef) -> list[ast.stmt]:
        first, decorators = self._signature(node.args), self._all(node.decorator_list)
        globals_ = self.bindings.declared(ast.Global, node.body)
        nonlocals = self.bindings.declared(ast.Nonlocal, node.body)
        variables = self.bindings.assigned(*node.body) - globals_ - nonlocals
        scope = Scope(variables | parameters(node.args), globals_, first)
        own_nodes = self.bindings.own_nodes(*node.body)
        # An annotation makes a name local without giving it a value.
        statements: list[ast.stmt] = [
            ast.AnnAssign(store(name), ast.Constant(0), None, 1) for name in sorted(variables)
        ]
        hook, forms = "function", []
        if any(isinstance(part, ast.Yield | ast.YieldFrom) for part in own_nodes):
            with self._inside(scope):
                hook, forms = "generator", [self._block("native", [*map(copied, node.body)])]
        scope.liveness = Liveness(node, scope.local, self.bindings)
        with self._inside(scope):
            forms.append(self._block("body", node.body))
            run = hook_call(hook, *(load(form.name) for form in forms), self._dead(node))
        node.body = [*statements, *forms, ast.Return(run)]
        node.decorator_list = [hook_call("callee", decorator) for decorator in decorators]
        node.returns = None
        return node  # type: ignore[return-value]

    def visit_Yield(self, node: ast.Yield) -> ast.expr:
        self.generic_visit(node)
        return hook_call("yielded", node.value) if self.scopes[-1].liveness else node

    def visit_YieldFrom(self, node: ast.YieldFrom) -> Any:
        return hook_call("delegated") if self.scopes[-1].liveness else self.generic_visit(node)

    def visit_GeneratorExp(self, node: ast.GeneratorExp) -> ast.AST:
        """Conditions and further loops are kept too, unless it holds a lambda or `:=`."""
        first, *others = node.generators
        parts = (part for root in (node.elt, *first.ifs, *others) for part in ast.walk(root))
        if not (others or first.ifs) or any(
            isinstance(x, ast.Lambda | ast.NamedExpr) for x in parts
        ):
            return super().visit_GeneratorExp(node)
        test = ast.BoolOp(ast.And(), [*first.ifs, ast.Constant(True)]) if first.ifs else None
        element = (
            ast.copy_location(ast.GeneratorExp(node.elt, others), node) if others else node.elt
        )
        functions = (
            self._of_item(first, element),
            self._of_item(first, test or ast.Constant(True), True),
        )
        return hook_call("comprehended", *functions, self.visit(first.iter), bool(others))

    def visit_BoolOp(self, node: ast.BoolOp, as_test: bool = False) -> ast.AST:
        return super().visit_BoolOp(self._binding_by_hook(node), as_test)

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        return super().visit_IfExp(self._binding_by_hook(node))

    def _binding_by_hook(self, node: Any) -> Any:
        """`node`, with no `:=`, which in the lambda of an operand would bind another variable."""
        names = self.bindings.assigned(node)
        if not (names and self.scopes[-1].liveness and all(map(self._is_local, names))):
            return node
        return _Binder().visit(copied(node))

    def visit_Bind(self, node: Bind) -> ast.expr:
        return hook_call("bind", thunk(load(node.name)), self.visit(node.value))

    def _declaration(self, node: ast.stmt) -> ast.stmt:
        return ast.Pass()

    visit_Global = visit_Nonlocal = _declaration

    def _nonlocals(self, body: Sequence[ast.AST], own: Names = frozenset()) -> list[ast.stmt]:
        shared = sorted(filter(self._is_local, self.bindings.assigned(*body) - own))
        return [ast.Nonlocal(shared)] if shared else []

    def _block(self, title: str, body: Sequence[ast.stmt], *arguments: str) -> ast.FunctionDef:
        """`body` as a nested function that shares every variable with this one."""
        statements = [*self._nonlocals(body), *self._all(body)] or [ast.Pass()]
        definition: Any = ast.parse(f"def {HOOKS}_{title}({', '.join(arguments)}): 0").body[0]
        for node in ast.walk(definition):
            vars(node).pop("lineno", None)
        definition.body = statements
        return definition  # type: ignore[no-any-return]

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        _drop_items(node.value)
        self.generic_visit(node)
        match node.value:
            case ast.Call(func=ast.Call(func=ast.Attribute(attr="callee") as hook)):
                hook.attr = "discarding"
        return node

    # Stores

    def visit_Assign(self, node: ast.Assign) -> list[ast.AST]:
        match node.targets, self.scopes[-1].liveness:
            case [ast.Name(id=name)], Liveness(unread=unread) if name in unread:
                _drop_items(node.value)
        self.generic_visit(node)
        match node.targets:
            case [ast.Name(id=name)]:
                node.value = hook_call("named", node.value, name)
                return [node]
            case [ast.Tuple(elts=parts)] if ast.Starred not in map(type, parts):
                node.value = hook_call("unpacked", node.value, len(parts))
        return [node, ast.Expr(hook_call("stored"))]

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        return (
            self.visit_Assign(ast.Assign([node.target], node.value)) if node.value else ast.Pass()
        )

    def visit_AugAssign(self, node: ast.AugAssign) -> list[ast.AST]:
        self.generic_visit(node)
        if not isinstance(node.target, ast.Name):
            return [node, ast.Expr(hook_call("stored"))]
        name, operator = node.target.id, type(node.op).__name__
        updated = hook_call("updated", operator, hook_call("read", load(name)), node.value)
        return [ast.Assign([node.target], hook_call("named", updated, name))]

    def visit_ImportFrom(self, node: ast.ImportFrom) -> list[ast.stmt]:
        return [
            ast.Assign(
                [self.visit(store(alias.asname or alias.name))],
                hook_call("imported", node.module or "", node.level, alias.name),
            )
            for alias in node.names
        ]

    # Control flow

    def _dead(self, node: ast.AST) -> tuple[str, ...]:
        liveness = self.scopes[-1].liveness
        return tuple(sorted(liveness.dead[node])) if liveness else ()

    def visit_If(self, node: ast.If) -> Any:
        if not self.scopes[-1].liveness:
            return self.generic_visit(node)
        arms = [self._block("then", node.body), self._block("else", node.orelse)]
        blocks = (load(arm.name) for arm in arms)
        return [
            *arms,
            ast.Expr(hook_call("branch", self._test(node.test), *blocks, self._dead(node))),
        ]

    def _loop(self, hook: str, node: ast.For | ast.While, head: Any, *start: ast.stmt) -> list[Any]:
        changing = tuple(sorted(self.bindings.assigned(*node.body)))
        own_nodes = self.bindings.own_nodes(*node.body)
        nests = any(isinstance(part, ast.For | ast.While) for part in own_nodes)
        blocks = [
            self._block("trip", [*start, *node.body], ITEM),
            self._block("else", node.orelse),
        ]
        trip, otherwise = load(blocks[0].name), load(blocks[1].name) if node.orelse else None
        return [
            *blocks,
            ast.Expr(hook_call(hook, head, trip, otherwise, self._dead(node), changing, nests)),
        ]

    def visit_For(self, node: ast.For) -> Any:
        if not self.scopes[-1].liveness:
            self.generic_visit(node)
            node.iter = hook_call("unrolled", node.iter)
            return node
        start = ast.copy_location(ast.Assign([node.target], load(ITEM)), node.target)
        return self._loop("for_loop", node, self.visit(node.iter), start)

    def visit_While(self, node: ast.While) -> Any:
        if not self.scopes[-1].liveness:
            return self.generic_visit(node)
        test = self._block("test", [])
        test.body = [*self._nonlocals([node.test]), ast.Return(self._test(node.test))]
        return [test, *self._loop("while_loop", node, load(test.name))]

    def _jump(self, node: ast.Break | ast.Continue | ast.Return) -> ast.AST:
        self.generic_visit(node)
        if not self.scopes[-1].liveness:
            return node
        value = getattr(node, "value", None)
        return ast.Raise(hook_call("jump", type(node).__name__.lower(), self._dead(node), value))

    visit_Break = visit_Continue = visit_Return = _jump

    def visit_Raise(self, node: ast.Raise) -> ast.AST:
        self.generic_visit(node)
        if node.exc or self.scopes[-1].liveness:
            return ast.Raise(hook_call("raising", node.exc or hook_call("handled"), node.cause))
        return node

    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        message = self._all([node.msg] if node.msg else [])
        check = hook_call("check", self._test(node.test), *map(thunk, message))
        return ast.If(load("__debug__"), [ast.Expr(check)], [])

    def _dead_around(self, node: ast.Try | ast.With) -> list[tuple[str, ...]]:
        liveness = self.scopes[-1].liveness
        assert liveness
        return [tuple(sorted(names)) for names in liveness.dead_around[node]]

    def visit_Try(self, node: ast.Try) -> Any:
        if not self.scopes[-1].liveness:
            return self._native_try(node)
        dead = self._dead_around(node)
        if node.finalbody:
            blocks = [self._block("try", node.body), self._block("finally", node.finalbody)]
            call = hook_call("try_finally", *(load(block.name) for block in blocks), *dead)
            return [*blocks, ast.Expr(call)]
        blocks, clauses = [self._block("try", node.body), self._block("else", node.orelse)], []
        for position, handler in enumerate(node.handlers):
            body, inner = handler.body, list(ast.walk(handler))
            needs_error = any(
                (isinstance(part, ast.Raise) and not part.exc)
                or (isinstance(part, ast.Name) and part.id == handler.name)
                for part in inner
            )
            if handler.name:
                bind = ast.Assign([store(handler.name)], load(ITEM))
                unbind = ast.Delete([ast.Name(handler.name, ast.Del())])
                body = [ast.copy_location(bind, handler), *body, ast.copy_location(unbind, handler)]
            blocks.append(self._block(f"except{position}", body, ITEM))
            classes = thunk(
                self.visit(handler.type)
                if handler.type
                else ast.Attribute(load(HOOKS), "anything", ast.Load())
            )
            parts = [classes, ast.Constant(needs_error), load(blocks[-1].name)]
            clauses.append(ast.Tuple(parts, ast.Load()))
        listed = ast.Tuple([*clauses], ast.Load())
        call = hook_call("try_except", load(blocks[0].name), listed, load(blocks[1].name), *dead)
        return [*blocks, ast.Expr(call)]

    def visit_With(self, node: ast.With) -> Any:
        liveness = self.scopes[-1].liveness
        if not liveness or node not in liveness.dead_around:
            return self.generic_visit(node)
        (item,), body = node.items, node.body
        if target := item.optional_vars:
            body = [ast.copy_location(ast.Assign([target], load(ITEM)), target), *body]
        manager, block = self.visit(item.context_expr), self._block("with", body, ITEM)
        call = hook_call("with_block", manager, load(block.name), *self._dead_around(node))
        return [block, ast.Expr(call)]

    def _native_try(self, node: ast.Try) -> ast.stmt:
        self.generic_visit(node)
        signals = ast.Attribute(load(HOOKS), "signals", ast.Load())
        node.handlers.insert(0, ast.ExceptHandler(signals, None, [ast.Raise()]))
        return ast.With([ast.withitem(hook_call("attempt"))], [node])

    def visit_withitem(self, node: ast.withitem) -> ast.withitem:
        self.generic_visit(node)
        node.context_expr = hook_call("context", node.context_expr)
        return node
