"""Runs a function compiled and eagerly side by side, and finds where the two first disagree."""

from __future__ import annotations

import ast
import bisect
import contextlib
import functools
import io
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import FrameType, FunctionType, MethodType
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from tenfuse.errors import MismatchError, UnsupportedError
from tenfuse.frontends.numpy.host.emit import RANDOM
from tenfuse.frontends.numpy.jit.capture import CaptureAttempt, capture_call
from tenfuse.frontends.numpy.jit.copying import faithful_copy
from tenfuse.frontends.numpy.jit.dispatch import Compiled
from tenfuse.frontends.numpy.syntax.probes import stopping_after
from tenfuse.frontends.numpy.syntax.source import definition_of
from tenfuse.frontends.numpy.values.inputs import is_written
from tenfuse.frontends.numpy.values.libraries import is_plain, unwrapped
from tenfuse.frontends.numpy.values.plan import CapturePlan
from tenfuse.ir.dtypes import kind

_NUMERIC = (np.ndarray, np.generic, int, float, complex)


class _Call(NamedTuple):
    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def outcome(self, function: Callable[..., Any]) -> Any:
        """Calls `function` on copies of the arguments. Returns its result, and the copies."""
        (args, kwargs), state = faithful_copy((self.args, self.kwargs)), np.random.get_state()
        try:
            with (
                contextlib.redirect_stdout(io.StringIO()),
                warnings.catch_warnings(action="ignore"),
            ):
                return {"the result": function(*args, **kwargs), "args": args, "kwargs": kwargs}
        except UnsupportedError:
            raise
        except Exception as error:
            return {"the result": error}
        finally:
            np.random.set_state(state)


class _Culprit(NamedTuple):
    file: str
    lines: range
    difference: str


def checked(
    fn: Callable[..., Any], *, rtol: float | None = None, atol: float | None = None
) -> Callable[..., Any]:
    """`fn`, made to compare its compiled and eager forms on copies of each call's arguments.

    If they disagree, `MismatchError` names the first line and kernel at which they do. By default
    floats must agree in half of their digits, measured against the mean size in their array.
    """
    device = getattr(fn, "_device", None)
    fn = unwrapped(fn)
    function, bound = (fn.__func__, (fn.__self__,)) if isinstance(fn, MethodType) else (fn, ())
    checker, compiled = _Checker(rtol, atol, device), Compiled(function, True, device)

    @functools.wraps(fn, updated=())
    def side_by_side(*args: Any, **kwargs: Any) -> Any:
        call = _Call(function, (*bound, *args), kwargs)
        helpers = _repeatable(call).context.calls.followed
        if difference := checker.difference(call.outcome(compiled), call.outcome(function)):
            file, lines, first = checker.culprit(call, difference, helpers)
            kernels = compiled.engine(*call.args, **kwargs).kernels
            near = (
                k for k in kernels if any(s.file == file and s.line in lines for s in k.sources)
            )
            kernel = next(near, kernels[-1] if kernels else None)
            raise MismatchError(first, file, lines.start, kernel.name if kernel else None)
        return compiled(*call.args, **kwargs)

    return side_by_side


def _repeatable(call: _Call) -> CaptureAttempt:
    """The call's capture, if all that it changes is in its arguments, which can be copied."""
    captured = capture_call(*call, CapturePlan(floats_vary=False))
    if isinstance(captured.error, UnsupportedError):
        raise captured.explained(call.function)
    changed = [
        *(entry.source for entry in captured.inputs if is_written(entry)),
        *(
            slot.source
            for slot in captured.context.slots
            if slot.source and isinstance(slot.sample, RANDOM)
        ),
        *(captured.epilogue.changed if captured.epilogue else ()),
    ]
    if outer := [source.path for source in changed if not source.is_argument]:
        raise UnsupportedError(
            f"a check runs the function several times, but it changes {outer[0]}; "
            "pass what it changes as an argument"
        )
    return captured


@dataclass
class _Checker:
    rtol: float | None
    atol: float | None
    device: str | None

    def culprit(self, call: _Call, difference: str, helpers: Sequence[FunctionType]) -> _Culprit:
        """Narrows a difference down: to a statement, into its blocks, and into what it calls."""
        function = call.function
        if not isinstance(function, FunctionType):
            return _Culprit("<unknown>", range(0), difference)
        tree = definition_of(function.__code__, function.__globals__).tree
        statement: ast.AST = tree
        if isinstance(tree, ast.FunctionDef):
            after = functools.cache(functools.partial(self._difference_after, call, tree))
            statement, block = tree.body[-1], tree.body
            while block:
                at = bisect.bisect_left(block, True, key=lambda part: bool(after(part)))
                if at < len(block):
                    statement, difference = block[at], after(block[at]) or difference
                elif block is not tree.body:
                    break
                blocks = (getattr(statement, name, []) for name in ("body", "orelse"))
                block = next((each for each in blocks if each and after(each[-1])), [])
        lines = range(statement.lineno, statement.end_lineno + 1)  # type: ignore[attr-defined]
        for inner in _calls_from(call, lines, helpers):
            if found := self._compared(inner, inner.function):
                return self.culprit(inner, found, helpers)
        return _Culprit(function.__code__.co_filename, lines, difference)

    def _difference_after(self, call: _Call, tree: Any, statement: ast.stmt) -> str | None:
        if isinstance(statement, ast.Return):
            return self._compared(call, call.function)
        variables = call.outcome(stopping_after(call.function, tree, statement, None))["the result"]
        if isinstance(variables, Exception):
            return None
        shown = [name for name, x in variables.items() if any(map(_is_numeric, _leaves(x, name)))]
        found = self._compared(call, stopping_after(call.function, tree, statement, shown))
        return found and found.replace("the result['", "", 1).replace("']", "", 1)

    def _compared(self, call: _Call, function: Any) -> str | None:
        with contextlib.suppress(UnsupportedError):
            got = call.outcome(Compiled(function, True, self.device))
            return self.difference(got, call.outcome(function))
        return None

    def difference(self, got: Any, want: Any) -> str | None:
        """The first difference between two outcomes, in words."""
        ours, theirs = ([x for name in o for x in _leaves(o[name], name)] for o in (got, want))
        for (_, a), (path, b) in zip(ours, theirs):
            if isinstance(b, Exception) and isinstance(a, type(b)):
                continue
            if type(a) is not type(b) or (isinstance(b, str | None) and a != b):
                return f"{path} is {a!r} compiled, and {b!r} eagerly"
            if isinstance(b, _NUMERIC) and (found := self._of_arrays(np.asarray(a), np.asarray(b))):
                return f"{path}{found}"
        return None

    def _of_arrays(self, got: Any, want: Any) -> str | None:
        if (got.dtype, got.shape) != (want.dtype, want.shape):
            return f" is {got.dtype}{list(got.shape)}, and eagerly {want.dtype}{list(want.shape)}"
        wrong = got != want
        if kind(want.dtype) in "fc":
            rtol = float(ml_dtypes.finfo(want.dtype).eps) ** 0.5 if self.rtol is None else self.rtol  # type: ignore[no-untyped-call]
            a, b = (x.astype(np.result_type(x.dtype, np.float64)) for x in (got, want))
            sizes = np.abs(b[np.isfinite(b)])
            atol = rtol * np.sum(sizes / max(sizes.size, 1)) if self.atol is None else self.atol
            wrong = ~np.isclose(a, b, rtol, atol, equal_nan=True)
        if not wrong.any():
            return None
        at = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
        index_text, count = str(list(at)) if at else "", f" ({wrong.sum()} of {wrong.size} differ)"
        return f"{index_text} is {got[at]} compiled, and {want[at]} eagerly{count if at else ''}"


def _leaves(value: Any, path: str, depth: int = 8) -> Iterator[tuple[str, Any]]:
    """The paths and the values of the parts of a real object. A container gives its length too."""
    if isinstance(value, tuple | list | dict):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        parts = {f"{path}[{key!r}]": item for key, item in items}
        yield path, f"a {type(value).__name__} of {len(value)} items"
    elif is_plain(type(value)):
        parts = {f"{path}.{name}": item for name, item in getattr(value, "__dict__", {}).items()}
    else:
        parts = {}
        yield path, value
    for inner, item in sorted(parts.items()) if depth else ():
        yield from _leaves(item, inner, depth - 1)


def _is_numeric(leaf: tuple[str, Any]) -> bool:
    return isinstance(leaf[1], _NUMERIC)


def _calls_from(call: _Call, lines: range, helpers: Sequence[FunctionType]) -> list[_Call]:
    """The first call of each of the `helpers` that these lines make, with copies of arguments."""
    known = {f.__code__: f for f in helpers if f.__code__ is not call.function.__code__}
    begun: dict[Any, _Call] = {}

    def watch(frame: FrameType, event: str, _: Any) -> None:
        code, caller = frame.f_code, frame.f_back
        if event != "call" or code not in known or code in begun or not caller:
            return
        if caller.f_code is call.function.__code__ and caller.f_lineno in lines:
            count, given = code.co_argcount, frame.f_locals
            keywords = code.co_varnames[count : count + code.co_kwonlyargcount]
            args = tuple(given[name] for name in code.co_varnames[:count])
            begun[code] = _Call(
                known[code], *faithful_copy((args, {k: given[k] for k in keywords}))
            )

    before = sys.getprofile()
    sys.setprofile(watch)
    try:
        call.outcome(call.function)
    finally:
        sys.setprofile(before)
    return list(begun.values())
