"""Routes the calls that real functions make through a hook, for the length of an eager run.

The functions get code in which each `f(x)` is `hook(f)(x)`. They stay the same objects, so
properties and operators reach that code too.
"""

from __future__ import annotations

import ast
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import CodeType, FunctionType
from typing import Any

from tenfuse.frontends.numpy.syntax.source import transformed

_Hook = Callable[[Any], Any]

# A string constant that `_with_hook` replaces by the hook, since the code may use no new names.
_PLACEHOLDER = "_tenfuse_intercepted"

_lock = threading.Lock()
_users: Counter[FunctionType] = Counter()  # How many runs are intercepting each function now.
_own_code: dict[FunctionType, CodeType] = {}
_instrumented: dict[tuple[CodeType, str, _Hook], CodeType] = {}


def original(code: CodeType) -> CodeType:
    """The code that the user wrote, even while instrumented code has taken its place."""
    return next((key[0] for key, new in list(_instrumented.items()) if new is code), code)


@contextmanager
def intercepting(functions: Iterable[FunctionType], hook: _Hook) -> Iterator[None]:
    functions = set(functions)
    with _lock:
        codes = {f: _instrument(f, hook) for f in functions if not _users[f]}
        for function, code in codes.items():
            _own_code[function], function.__code__ = function.__code__, code
        _users.update(functions)
    try:
        yield
    finally:
        with _lock:
            _users.subtract(functions)
            for function in [f for f in functions if not _users[f]]:
                function.__code__ = _own_code.pop(function)
                del _users[function]


class _Interceptor(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.Call:
        self.generic_visit(node)
        hook = ast.Attribute(ast.Constant(_PLACEHOLDER), "__call__", ast.Load())
        node.func = ast.copy_location(ast.Call(hook, [node.func], []), node.func)
        return node


def _instrument(function: FunctionType, hook: _Hook) -> CodeType:
    code = function.__code__
    if (key := (code, code.co_filename, hook)) not in _instrumented:
        _instrumented[key] = _with_hook(transformed(code, function.__globals__, _Interceptor), hook)
    return _instrumented[key]


def _with_hook(code: CodeType, hook: _Hook) -> CodeType:
    constants = (
        _with_hook(x, hook) if isinstance(x, CodeType) else hook if x == _PLACEHOLDER else x
        for x in code.co_consts
    )
    return code.replace(co_consts=tuple(constants))
