"""Runs a function eagerly, skipping the calls with effects that its compiled form has made.

For that run, the functions that the capture followed get code in which each `f(x)` is
`intercepted(f)(x)`. They stay the same objects, so properties and operators reach them too.
"""

from __future__ import annotations

import ast
import functools
import itertools
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from tenfuse.frontends.numpy.host.transactions import TRANSACTION
from tenfuse.frontends.numpy.syntax.source import transformed

_PLACEHOLDER = "_tenfuse_intercepted"  # A constant in the new code, since it has no other names.
_HIGHER_ORDER = (map, filter, sorted, min, max, partial, functools.reduce, itertools.starmap)
_HIGHER_ORDER += (np.vectorize, np.apply_along_axis)  # type: ignore[assignment]

_lock = threading.Lock()
_replays: Counter[FunctionType] = Counter()  # How many are using each function now.
_own_code: dict[FunctionType, CodeType] = {}
_twins: dict[tuple[CodeType, str], CodeType] = {}


def original(code: CodeType) -> CodeType:
    """The code that the user wrote, also while a replay has put its twin in its place."""
    return next((key[0] for key, twin in list(_twins.items()) if twin is code), code)


@contextmanager
def intercepting(functions: Iterable[FunctionType]) -> Iterator[None]:
    functions = set(functions)
    with _lock:
        twins = {f: _twin(f) for f in functions if not _replays[f]}
        for function, twin in twins.items():
            _own_code[function], function.__code__ = function.__code__, twin
        _replays.update(functions)
    try:
        yield
    finally:
        with _lock:
            _replays.subtract(functions)
            for function in [f for f in functions if not _replays[f]]:
                function.__code__ = _own_code.pop(function)
                del _replays[function]


def _intercepted(function: Any) -> Any:
    transaction = TRANSACTION.get()
    if transaction is None:  # Another thread has come by.
        return function
    if transaction.history.is_ahead(function):
        return lambda *args, **keywords: (
            transaction.once(function, args, keywords)
            if transaction.history.is_ahead(function)
            else function(*args, **keywords)
        )
    if type(function) is partial and (inner := _intercepted(function.func)) is not function.func:
        return partial(inner, *function.args, **function.keywords)
    if any(function is known for known in _HIGHER_ORDER):
        return lambda *args, **keywords: function(
            *map(_intercepted, args), **{name: _intercepted(x) for name, x in keywords.items()}
        )
    return function


class _Interceptor(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.Call:
        self.generic_visit(node)
        hook = ast.Attribute(ast.Constant(_PLACEHOLDER), "__call__", ast.Load())
        node.func = ast.copy_location(ast.Call(hook, [node.func], []), node.func)
        return node


def _twin(function: FunctionType) -> CodeType:
    code = function.__code__
    if (key := (code, code.co_filename)) not in _twins:
        _twins[key] = _with_hook(transformed(code, function.__globals__, _Interceptor))
    return _twins[key]


def _with_hook(code: CodeType) -> CodeType:
    constants = (
        _with_hook(x) if isinstance(x, CodeType) else _intercepted if x == _PLACEHOLDER else x
        for x in code.co_consts
    )
    return code.replace(co_consts=tuple(constants))
