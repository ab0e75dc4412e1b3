"""Liveness analysis: where a variable's value can no longer be read, so that no phi carries it."""

import ast
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from tenfuse.frontends.numpy.syntax.scopes import Bindings, Names, children


def _all_nodes(root: ast.AST) -> list[ast.AST]:
    nodes = [root]
    for node in nodes:
        nodes += children(node)
    return nodes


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

    def __init__(self, function: ast.FunctionDef, local: Names, bindings: Bindings) -> None:
        self.dead: dict[ast.AST, Names] = {}
        self.live: dict[ast.stmt, Names] = {}  # The names that may be read, before each statement.
        # For a `try` or `with`: the dead names after its body raises, after it ends, and after all.
        self.dead_around: dict[ast.AST, list[Names]] = {}
        self._read, self._assigned = cache(_read), bindings.assigned
        nodes = bindings.own_nodes(*function.body)
        consumed = {arg for node in nodes if _consumes(node) for arg in ast.iter_child_nodes(node)}
        # A closure can read its variables at any later time.
        self.mortal = local.difference(
            *(
                _mentioned(node)
                for node in nodes
                if isinstance(node, ast.FunctionDef | ast.Lambda)
                or (isinstance(node, ast.GeneratorExp) and node not in consumed)
            )
        )
        self.dead[function] = self.mortal
        self.unread = local - _read(function)
        self._block(function.body, frozenset(), _Targets())

    def _block(self, body: Sequence[ast.stmt], live: Names, targets: _Targets) -> Names:
        for statement in reversed(body):
            live = self._before(statement, live | targets.on_any, targets)
            self.live[statement] = live | targets.on_any
        return live

    def _before(self, node: ast.stmt, live: Names, targets: _Targets) -> Names:
        match node:
            case ast.If():
                self.dead[node] = self.mortal - live
                arms = (self._block(arm, live, targets) for arm in (node.body, node.orelse))
                return self._read(node.test).union(*arms)
            case ast.For() | ast.While():
                return self._before_loop(node, live, targets)
            case ast.Break() | ast.Continue() | ast.Return():
                landing = {ast.Break: targets.on_break, ast.Continue: targets.on_continue}
                live = landing.get(type(node), frozenset()) | targets.on_any
                self.dead[node] = self.mortal - live
            case ast.With(items=[item]) if _sets_errstate(item):
                return self._block(node.body, live, targets) | self._read(item)
            case ast.With(items=[item]):  # The manager may swallow an exception.
                return self._before_guarded(node, live, live, live, targets) | self._read(item)
            case ast.Try(finalbody=[_, *_]):
                after = live | targets.on_break | targets.on_continue
                final = self._block(node.finalbody, after, targets)
                return self._before_guarded(node, final, final, live, targets)
            case ast.Try():
                handlers = [self._block(each.body, live, targets) for each in node.handlers]
                classes = [self._read(each.type) for each in node.handlers if each.type]
                otherwise = self._block(node.orelse, live, targets)
                on_error = frozenset().union(*handlers, *classes)
                return self._before_guarded(node, on_error, otherwise, live, targets)
            case ast.Assign():
                live -= self._assigned(*node.targets)
        return live | self._read(node)

    def _before_guarded(
        self, node: ast.Try | ast.With, on_error: Names, end: Names, after: Names, targets: _Targets
    ) -> Names:
        """The names that are live before a body, given those where it raises and at its `end`."""
        on_error, end = on_error | targets.on_any, end | targets.on_any
        self.dead_around[node] = [self.mortal - live for live in (on_error, end, after)]
        return self._block(node.body, end, targets._replace(on_any=on_error)) | on_error

    def _before_loop(self, node: ast.For | ast.While, live: Names, targets: _Targets) -> Names:
        head = self._block(node.orelse, live, targets) | targets.on_any
        if isinstance(node, ast.While):
            head |= self._read(node.test)
        for _ in range(2):  # The first pass finds what a trip reads from the one before it.
            inner = targets._replace(on_break=live, on_continue=head)
            start = self._block(node.body, head, inner)
            if isinstance(node, ast.For):
                start = (start - self._assigned(node.target)) | self._read(node.target)
            head |= start
        self.dead[node] = self.mortal - head
        return head | self._read(node.iter) if isinstance(node, ast.For) else head


def _sets_errstate(item: ast.withitem) -> bool:
    match item.context_expr:
        case ast.Call(func=ast.Attribute(attr="errstate") | ast.Name(id="errstate")):
            return True
    return False


def _consumes(node: ast.AST) -> bool:
    """Whether `node` is a call that runs a generator expression to its end at once."""
    eager = ("sum", "min", "max", "any", "all", "list", "tuple", "sorted")
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in eager
