"""Which names a function binds, and where each one's value can no longer be read."""

import ast
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

Names = frozenset[str]
_PLAIN = {ast.BinOp, ast.UnaryOp, ast.Constant, ast.Subscript, ast.Slice, ast.Tuple, ast.Attribute}


def children(node: ast.AST) -> list[ast.AST]:
    """As `ast.iter_child_nodes`, but faster, and without contexts and most operators."""
    found: list[Any] = []
    for part in vars(node).values():
        if type(part) is list:
            found += [item for item in part if isinstance(item, ast.AST)]
        elif isinstance(part, ast.AST) and part._fields:
            found.append(part)
    return found


def _all_nodes(root: ast.AST) -> list[ast.AST]:
    nodes = [root]
    for node in nodes:
        nodes += children(node)
    return nodes


def own_nodes(*roots: ast.AST) -> list[ast.AST]:
    """The nodes under `roots` that matter to scopes and to control flow.

    The bodies of nested functions, and the targets of comprehensions, belong to other scopes.
    """
    return [node for root in roots for node in _notable(root)]


def _notable(node: ast.AST) -> tuple[ast.AST, ...]:
    # Kept on the node, since each enclosing block asks again.
    if "notable" not in vars(node):
        parts = children(node)
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            parts = [node.args]
        elif isinstance(node, ast.comprehension):
            parts = [node.iter, *node.ifs]
        plain = type(node) in _PLAIN or (type(node) is ast.Name and type(node.ctx) is ast.Load)
        vars(node)["notable"] = (*[node] * (not plain), *own_nodes(*parts))
    return vars(node)["notable"]  # type: ignore[no-any-return]


def assigned(*roots: ast.AST) -> Names:
    names = set()
    for node in own_nodes(*roots):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.FunctionDef | ast.ExceptHandler) and node.name:
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
    return frozenset(names)


def parameters(arguments: ast.arguments) -> Names:
    return frozenset(n.arg for n in ast.iter_child_nodes(arguments) if isinstance(n, ast.arg))


def declared(kind: type[ast.Global | ast.Nonlocal], body: Iterable[ast.AST]) -> Names:
    return frozenset(name for n in own_nodes(*body) if isinstance(n, kind) for name in n.names)


def _mentioned(root: ast.AST) -> Names:
    return frozenset(node.id for node in _all_nodes(root) if isinstance(node, ast.Name))


def _read(root: ast.AST) -> Names:
    names = set()
    for node in _all_nodes(root):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.AugAssign):
            names |= _mentioned(node.target)
    return frozenset(names)


class _Targets(NamedTuple):
    """The names that are live where each kind of jump lands."""

    on_break: Names = frozenset()
    on_continue: Names = frozenset()
    on_any: Names = frozenset()  # Enclosing handlers and `finally` blocks read these.


class Liveness:
    """`dead[node]`: the locals that nothing reads after an `if`, a jump or a loop's trip."""

    def __init__(self, function: ast.FunctionDef, local: Names) -> None:
        self.dead: dict[ast.AST, Names] = {}
        self._read = cache(_read)
        nodes = list(own_nodes(*function.body))
        consumed = {arg for node in nodes if _consumes(node) for arg in ast.iter_child_nodes(node)}
        # A closure can read its variables at any later time.
        self._mortal = local.difference(
            *(
                _mentioned(node)
                for node in nodes
                if isinstance(node, ast.FunctionDef | ast.Lambda)
                or (isinstance(node, ast.GeneratorExp) and node not in consumed)
            )
        )
        self.dead[function] = self._mortal
        self._block(function.body, frozenset(), _Targets())

    def _block(self, body: Sequence[ast.stmt], live: Names, targets: _Targets) -> Names:
        for statement in reversed(body):
            live = self._before(statement, live | targets.on_any, targets)
        return live

    def _before(self, node: ast.stmt, live: Names, targets: _Targets) -> Names:
        match node:
            case ast.If():
                self.dead[node] = self._mortal - live
                arms = (self._block(arm, live, targets) for arm in (node.body, node.orelse))
                return self._read(node.test).union(*arms)
            case ast.For() | ast.While():
                return self._before_loop(node, live, targets)
            case ast.Break() | ast.Continue() | ast.Return():
                landing = {ast.Break: targets.on_break, ast.Continue: targets.on_continue}
                live = landing.get(type(node), frozenset()) | targets.on_any
                self.dead[node] = self._mortal - live
            case ast.With():
                items = (self._read(item) for item in node.items)
                return self._block(node.body, live, targets).union(*items)
            case ast.Try():
                targets = targets._replace(on_any=live | targets.on_any | self._read(node))
                handlers = (handler.body for handler in node.handlers)
                for body in (node.body, node.orelse, node.finalbody, *handlers):
                    self._block(body, live, targets)
                return targets.on_any
            case ast.Assign():
                live -= assigned(*node.targets)
        return live | self._read(node)

    def _before_loop(self, node: ast.For | ast.While, live: Names, targets: _Targets) -> Names:
        head = self._block(node.orelse, live, targets) | targets.on_any
        if isinstance(node, ast.While):
            head |= self._read(node.test)
        for _ in range(2):  # The first pass finds what a trip reads from the one before it.
            inner = targets._replace(on_break=live, on_continue=head)
            start = self._block(node.body, head, inner)
            if isinstance(node, ast.For):
                start = (start - assigned(node.target)) | self._read(node.target)
            head |= start
        self.dead[node] = self._mortal - head
        return head | self._read(node.iter) if isinstance(node, ast.For) else head


def _consumes(node: ast.AST) -> bool:
    """Whether `node` is a call that runs a generator expression to its end at once."""
    eager = ("sum", "min", "max", "any", "all", "list", "tuple", "sorted")
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in eager
