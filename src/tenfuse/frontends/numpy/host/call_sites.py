"""Makes a host call from a frame at the user's line, for callees that look at who called them."""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

from tenfuse.frontends.numpy.syntax.nodes import HOOKS

_FORWARDER = "lambda function, /, *args, **keywords: function(*args, **keywords)"


class _Frame(NamedTuple):
    file: str
    line: int
    name: str
    namespace: dict[str, Any]


def from_users_line(depth: int = 1) -> Callable[..., Any]:
    """A function that calls its first argument from `depth` frames like those being captured."""
    forwarders = [_forwarder(frame) for _, frame in zip(range(depth), _users_frames())][::-1]

    def call(function: Any, /, *args: Any, **keywords: Any) -> Any:
        outermost, *rest = *forwarders, function
        return outermost(*rest, *args, **keywords)

    return call


def _users_frames() -> Iterator[_Frame]:
    """The user's calls, innermost first. Each runs as a nest of the rewriter's functions."""
    frame: FrameType | None = sys._getframe()
    line = None
    while frame:
        if hooks := frame.f_globals.get(HOOKS):
            code, line = frame.f_code, line or frame.f_lineno
            is_thunk = code.co_name == "<lambda>" and "." in code.co_qualname
            if not (code.co_name.startswith(HOOKS) or is_thunk):
                namespace = hooks.outer.function.value.__globals__
                yield _Frame(code.co_filename, line, code.co_name, namespace)
                line = None
        frame = frame.f_back


def _forwarder(frame: _Frame) -> FunctionType:
    tree = ast.parse(_FORWARDER, mode="eval")
    for node in ast.walk(tree):
        vars(node).update(
            lineno=frame.line, end_lineno=frame.line, col_offset=-1, end_col_offset=-1
        )
    (code,) = (x for x in compile(tree, frame.file, "eval").co_consts if isinstance(x, CodeType))
    return FunctionType(code.replace(co_name=frame.name), frame.namespace)
