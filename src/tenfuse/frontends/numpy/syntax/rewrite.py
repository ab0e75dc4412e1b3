"""Rewrites a function so that whatever a capture must see goes through `Hooks`.

Calls, attributes and names from outside become calls of hooks. The blocks of `if`, `for` and
`while` become nested functions that the hooks may run any number of times, and jumps become
exceptions. CPython runs all the rest. Positions are kept, so tracebacks show the user's lines.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from tenfuse.frontends.numpy.syntax.interception import original
from tenfuse.frontends.numpy.syntax.liveness import Liveness
from tenfuse.frontends.numpy.syntax.scopes import Bindings, Names, children, parameters
from tenfuse.frontends.numpy.syntax.source import definition_of, nested, with_file_name

HOOKS = "_tenfuse"  # The only global of rewritten code.
_ITEM = "_tenfuse_item"
_REFUSED = {
    ast.ClassDef: "a class definition",
    ast.Match: "a match statement",
    ast.AsyncFunctionDef: "an async function",
    ast.TryStar: "except*",
}
_Node = TypeVar("_Node", bound=ast.AST)
_REWRITTEN: WeakKeyDictionary[CodeType, dict[str, CodeType]] = WeakKeyDictionary()


def rewritten(function: FunctionType) -> CodeType:
    """The code of `function` with hooks in it. It has no closure and no defaults."""
    code = with_file_name(original(function.__code__), function.__globals__)
    by_file = _REWRITTEN.setdefault(code, {})  # Equal code objects can come from different files.
    if code.co_filename not in by_file:
        tree, owner = definition_of(code, function.__globals__)
        tree = _copied(tree)
        tree.args.defaults, tree.args.kw_defaults = [], [None] * len(tree.args.kwonlyargs)
        if isinstance(tree, ast.FunctionDef):
            tree.decorator_list = []
        appends = any("append" in inner.co_names for inner in nested(code))
        tree = _Rewriter(owner, appends).visit(tree)
        module = ast.Module([tree if isinstance(tree, ast.stmt) else ast.Expr(tree)], [])
        top = compile(_located(module), code.co_filename, "exec", dont_inherit=True)
        (by_file[code.co_filename],) = (c for c in top.co_consts if isinstance(c, CodeType))
    return by_file[code.co_filename]


@dataclass
class _Scope:
    local: Names
    globals: Names = frozenset()
    first: str | None = None  # The first parameter, which a bare `super()` uses.
    # None in a generator or a lambda, whose blocks cannot become nested functions.
    liveness: Liveness | None = None


class _Rewriter(ast.NodeTransformer):
    def __init__(self, owner: str | None, appends: bool) -> None:
        self.appends = appends  # Whether the function's lists may grow.
        self.owner = (owner or "").lstrip("_")
        self.scopes: list[_Scope] = []
        self.bindings = Bindings()

    def visit(self, node: ast.AST) -> Any:
        if type(node) in _REFUSED:
            new: Any = ast.Expr(_hook("refuse", _REFUSED[type(node)]))
        else:
            new = super().visit(node)
        for part in new if isinstance(new, list) else [new]:
            ast.copy_location(part, node)
        return new

    # Scopes

    @contextmanager
    def _inside(self, scope: _Scope) -> Iterator[None]:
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

    def visit_FunctionDef(self, node: ast.FunctionDef) -> list[ast.stmt]:
        first, decorators = self._signature(node.args), self._all(node.decorator_list)
        globals_ = self.bindings.declared(ast.Global, node.body)
        nonlocals = self.bindings.declared(ast.Nonlocal, node.body)
        variables = self.bindings.assigned(*node.body) - globals_ - nonlocals
        scope = _Scope(variables | parameters(node.args), globals_, first)
        own_nodes = self.bindings.own_nodes(*node.body)
        if not any(isinstance(part, ast.Yield | ast.YieldFrom) for part in own_nodes):
            scope.liveness = Liveness(node, scope.local, self.bindings)
        with self._inside(scope):
            if scope.liveness:
                # An annotation makes a name local without giving it a value.
                declarations = [
                    ast.AnnAssign(_store(name), ast.Constant(0), None, 1)
                    for name in sorted(variables)
                ]
                body = self._block("body", node.body)
                run = ast.Return(_hook("function", _load(body.name), self._dead(node)))
                node.body = [*declarations, body, run]
            else:
                node.body = [*self._nonlocals(node.body, scope.local), *self._all(node.body)]
        node.decorator_list = [_hook("callee", decorator) for decorator in decorators]
        node.returns = None
        return node  # type: ignore[return-value]

    def visit_Lambda(self, node: ast.Lambda) -> ast.expr:
        local = parameters(node.args) | self.bindings.assigned(node.body)
        with self._inside(_Scope(local, first=self._signature(node.args))):
            node.body = self.visit(node.body)
        return node

    def _comprehension(self, node: Any) -> ast.AST:
        outermost = node.generators[0]
        items, outermost.iter = self.visit(outermost.iter), ast.Constant(None)
        with self._inside(
            _Scope(self.bindings.assigned(*(part.target for part in node.generators)))
        ):
            self.generic_visit(node)
        outermost.iter = items
        for part in node.generators:
            part.iter = _hook("unrolled", part.iter)
        return node  # type: ignore[no-any-return]

    visit_SetComp = visit_DictComp = _comprehension

    def visit_ListComp(self, node: ast.ListComp) -> ast.AST:
        """A comprehension with one `for` can stay a loop, unless it holds a lambda or `:=`."""
        (first, *others), parts = node.generators, [node.elt, *node.generators[0].ifs]
        inner = (part for root in parts for part in ast.walk(root))
        if others or any(isinstance(part, ast.Lambda | ast.NamedExpr) for part in inner):
            return self._comprehension(node)
        is_nested = isinstance(node.elt, ast.List | ast.ListComp)
        test = ast.BoolOp(ast.And(), [*first.ifs, ast.Constant(True)]) if first.ifs else None
        test_function = self._of_item(first, test or ast.Constant(True), as_test=True)
        element = self._of_item(first, node.elt)
        return _hook("listed", element, test_function, self.visit(first.iter), is_nested)

    def _of_item(self, loop: ast.comprehension, value: ast.expr, as_test: bool = False) -> ast.expr:
        """A function that gives `value` for one item of a comprehension."""
        with self._inside(_Scope(self.bindings.assigned(loop.target))):
            target = self.visit(_copied(loop.target))
            value = self._test(value) if as_test else self.visit(value)
        only = ast.comprehension(target, ast.Tuple([_load(_ITEM)], ast.Load()), [], 0)
        function = _thunk(ast.Subscript(ast.ListComp(value, [only]), ast.Constant(0), ast.Load()))
        function.args.args = [ast.arg(_ITEM)]
        return function

    def visit_List(self, node: ast.List) -> ast.AST:
        self.generic_visit(node)
        return _hook("growing", node) if self.appends and isinstance(node.ctx, ast.Load) else node

    def visit_GeneratorExp(self, node: ast.GeneratorExp) -> ast.AST:
        """A plain generator becomes a `map`, which a loop or a `sum` can take without unrolling."""
        (first, *others) = node.generators
        if others or first.ifs or self.bindings.assigned(node.elt):
            return self._comprehension(node)
        return _hook("generated", self._of_item(first, node.elt), self.visit(first.iter))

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

    def _all(self, nodes: Iterable[ast.AST]) -> list[Any]:
        visited = (self.visit(node) for node in nodes)
        return [part for new in visited for part in (new if isinstance(new, list) else [new])]

    # Names, attributes and stores

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id == _ITEM:
            return node
        if self._is_local(node.id):
            return _hook("read", node) if isinstance(node.ctx, ast.Load) else node
        outer = ast.Attribute(_load(HOOKS), "outer", ast.Load())
        return ast.Subscript(outer, ast.Constant(self._mangled(node.id)), node.ctx)

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        owner, name = self.visit(node.value), self._mangled(node.attr)
        if isinstance(node.ctx, ast.Load):
            return _hook("attribute", owner, name)
        return ast.Subscript(_hook("attributes", owner), ast.Constant(name), node.ctx)

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Store):
            node.value = _hook("target", node.value)
        return node

    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.AST:
        if self._is_local(node.target.id):
            return self.generic_visit(node)
        return _hook("refuse", ":= on a name from outside the function")

    def visit_Assign(self, node: ast.Assign) -> list[ast.AST]:
        self.generic_visit(node)
        match node.targets:
            case [ast.Name(id=name)]:
                node.value = _hook("named", node.value, name)
                return [node]
        return [node, ast.Expr(_hook("stored"))]

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        return (
            self.visit_Assign(ast.Assign([node.target], node.value)) if node.value else ast.Pass()
        )

    def visit_AugAssign(self, node: ast.AugAssign) -> list[ast.AST]:
        self.generic_visit(node)
        if not isinstance(node.target, ast.Name):
            return [node, ast.Expr(_hook("stored"))]
        name, operator = node.target.id, type(node.op).__name__
        updated = _hook("updated", operator, _hook("read", _load(name)), node.value)
        return [ast.Assign([node.target], _hook("named", updated, name))]

    def visit_ImportFrom(self, node: ast.ImportFrom) -> list[ast.stmt]:
        return [
            ast.Assign(
                [self.visit(_store(alias.asname or alias.name))],
                _hook("imported", node.module or "", node.level, alias.name),
            )
            for alias in node.names
        ]

    # Calls and operators

    def visit_Call(self, node: ast.Call) -> ast.expr:
        first = self.scopes[0].first
        if isinstance(node.func, ast.Name) and node.func.id == "super" and first and not node.args:
            node.args = [_load("__class__"), _load(first)]
        self.generic_visit(node)
        node.func = _hook("callee", node.func)
        return node

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        parts = []
        for part in node.values:
            if isinstance(part, ast.FormattedValue):
                spec = self.visit(part.format_spec) if part.format_spec else ""
                part = _hook("formatted", self.visit(part.value), part.conversion, spec)
            parts.append(part)
        return _hook("joined", *parts)

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        return _hook("modulo", node.left, node.right) if isinstance(node.op, ast.Mod) else node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.Not):
            return _hook("negated", self._test(node.operand))
        return self.generic_visit(node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if len(node.ops) > 1 and self.bindings.assigned(*node.comparators):
            return self.generic_visit(node)
        left, right, *others = self._all([node.left, *node.comparators])
        operators = tuple(type(operator).__name__ for operator in node.ops)
        return _hook("compare", operators, left, right, *map(_thunk, others))

    def visit_BoolOp(self, node: ast.BoolOp, as_test: bool = False) -> ast.AST:
        if self.bindings.assigned(*node.values[1:]):  # In a lambda, := would bind another variable.
            return self.generic_visit(node)
        *operands, result = map(self._test if as_test else self.visit, node.values)
        for operand in reversed(operands):
            result = _hook(
                "either" if isinstance(node.op, ast.Or) else "both", operand, _thunk(result)
            )
        return result

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if self.bindings.assigned(node.body, node.orelse):
            return self.generic_visit(node)
        arms = map(_thunk, self._all([node.body, node.orelse]))
        return _hook("choose", self._test(node.test), *arms)

    def _test(self, node: ast.expr) -> ast.expr:
        """`node` where only its truth matters, so that the operands of `and` may differ in type."""
        new = self.visit_BoolOp(node, True) if isinstance(node, ast.BoolOp) else self.visit(node)
        return ast.copy_location(_hook("truth", new), node)

    # Control flow

    def _dead(self, node: ast.AST) -> tuple[str, ...]:
        liveness = self.scopes[-1].liveness
        return tuple(sorted(liveness.dead[node])) if liveness else ()

    def visit_If(self, node: ast.If) -> Any:
        if not self.scopes[-1].liveness:
            return self.generic_visit(node)
        arms = [self._block("then", node.body), self._block("else", node.orelse)]
        blocks = (_load(arm.name) for arm in arms)
        return [*arms, ast.Expr(_hook("branch", self._test(node.test), *blocks, self._dead(node)))]

    def _loop(self, hook: str, node: ast.For | ast.While, head: Any, *start: ast.stmt) -> list[Any]:
        changing = tuple(sorted(self.bindings.assigned(*node.body)))
        own_nodes = self.bindings.own_nodes(*node.body)
        nests = any(isinstance(part, ast.For | ast.While) for part in own_nodes)
        blocks = [
            self._block("trip", [*start, *node.body], _ITEM),
            self._block("else", node.orelse),
        ]
        trip, otherwise = _load(blocks[0].name), _load(blocks[1].name) if node.orelse else None
        return [
            *blocks,
            ast.Expr(_hook(hook, head, trip, otherwise, self._dead(node), changing, nests)),
        ]

    def visit_For(self, node: ast.For) -> Any:
        if not self.scopes[-1].liveness:
            self.generic_visit(node)
            node.iter = _hook("unrolled", node.iter)
            return node
        start = ast.copy_location(ast.Assign([node.target], _load(_ITEM)), node.target)
        return self._loop("for_loop", node, self.visit(node.iter), start)

    def visit_While(self, node: ast.While) -> Any:
        if not self.scopes[-1].liveness:
            return self.generic_visit(node)
        test = self._block("test", [])
        test.body = [*self._nonlocals([node.test]), ast.Return(self._test(node.test))]
        return [test, *self._loop("while_loop", node, _load(test.name))]

    def _jump(self, node: ast.Break | ast.Continue | ast.Return) -> ast.AST:
        self.generic_visit(node)
        if not self.scopes[-1].liveness:
            return node
        value = getattr(node, "value", None)
        return ast.Raise(_hook("jump", type(node).__name__.lower(), self._dead(node), value))

    visit_Break = visit_Continue = visit_Return = _jump

    def visit_Raise(self, node: ast.Raise) -> ast.AST:
        self.generic_visit(node)
        node.exc = node.exc and _hook("raising", node.exc)
        return node

    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        message = self._all([node.msg] if node.msg else [])
        check = _hook("check", self._test(node.test), *map(_thunk, message))
        return ast.If(_load("__debug__"), [ast.Expr(check)], [])

    def visit_Try(self, node: ast.Try) -> ast.stmt:
        self.generic_visit(node)
        signals = ast.Attribute(_load(HOOKS), "signals", ast.Load())
        node.handlers.insert(0, ast.ExceptHandler(signals, None, [ast.Raise()]))
        return ast.With([ast.withitem(_hook("attempt"))], [node])

    def visit_withitem(self, node: ast.withitem) -> ast.withitem:
        self.generic_visit(node)
        node.context_expr = _hook("context", node.context_expr)
        return node


def _load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _store(name: str) -> ast.Name:
    return ast.Name(name, ast.Store())


def _hook(name: str, *arguments: Any) -> ast.Call:
    values = [part if isinstance(part, ast.expr) else ast.Constant(part) for part in arguments]
    return ast.Call(ast.Attribute(_load(HOOKS), name, ast.Load()), values, [])


def _thunk(body: ast.expr) -> ast.Lambda:
    return ast.Lambda(ast.arguments([], [], None, [], [], None, []), body)


def _copied(node: _Node) -> _Node:
    """A deep copy, several times faster than `copy.deepcopy`."""

    def copy(part: Any) -> Any:
        if isinstance(part, list):
            return [copy(item) for item in part]
        return _copied(part) if isinstance(part, ast.AST) else part

    own = filter(vars(node).__contains__, node._fields + node._attributes)
    return type(node)(**{field: copy(vars(node)[field]) for field in own})


def _located(module: ast.Module) -> ast.Module:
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
