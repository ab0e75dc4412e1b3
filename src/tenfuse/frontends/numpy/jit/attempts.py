"""Runs a function in an interpreter, for `jit` and `build` alike, and tries again if that fails."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from tenfuse.driver.compiler import compiling
from tenfuse.errors import FinalRefusal, UnsupportedError
from tenfuse.frontends.numpy.interpret.branches import ConditionalError
from tenfuse.frontends.numpy.interpret.interpreter import Interpreter
from tenfuse.frontends.numpy.values.plan import CapturePlan
from tenfuse.frontends.numpy.values.undo_log import TooLargeError
from tenfuse.frontends.numpy.values.user_lines import blame
from tenfuse.ir.graph import Graph, SourceLine

_FURTHER_FRAMES = 6000
_REHEARSES = ContextVar("rehearses", default=False)


class _Rehearsed(Exception):
    """A capture has reached its end, but has left out trips of its unrolled loops."""


@dataclass
class Attempt:
    """One attempt at a capture. If it failed, `error` says why and `where`."""

    context: Interpreter
    result: Any = None
    error: Exception | None = None
    where: SourceLine | None = None

    @contextmanager
    def running(self) -> Iterator[None]:
        """Makes the trace active. An exception ends the block, and is kept in `error`."""
        effort = self.context.effort
        effort.rehearses = _REHEARSES.get()
        try:
            with _deep_stack(), self.context.active():
                yield
            if effort.has_skipped:
                raise _Rehearsed
        except Exception as error:
            self.error, self.where = error, blame(error)

    @property
    def graph(self) -> Graph:
        return self.context.graph

    @property
    def is_too_large(self) -> bool:
        return isinstance(self.error, TooLargeError)

    @property
    def is_final(self) -> bool:
        """Whether the capture has failed in a way that every other plan would too."""
        is_avoidable = self.context.flow.left_test_of_numbers
        return self.is_too_large or (isinstance(self.error, FinalRefusal) and not is_avoidable)

    def failure_line(self, function: Any) -> SourceLine:
        """Where the capture failed: a line of the user's, or else the function's first."""
        return self.where or first_line(function)

    def cause(self) -> str:
        own = isinstance(self.error, UnsupportedError)
        return str(self.error) if own else f"{type(self.error).__name__}: {self.error}"

    def explained(self, function: Any) -> Exception:
        """The error for a caller that cannot fall back."""
        assert self.error
        if not isinstance(self.error, UnsupportedError):
            return self.error
        error = UnsupportedError(f"{self.failure_line(function)}: {self.error}")
        return error.with_traceback(self.error.__traceback__)


_Made = TypeVar("_Made", bound=Attempt)


def unrolling_if_needed(attempt: Callable[[CapturePlan], _Made], plan: CapturePlan) -> _Made:
    """If the capture fails with a list that grows at run time, unrolls the loops that fill it."""
    once, attempt = attempt, partial(_after_rehearsal, attempt)
    captured = attempt(plan)
    while wider := captured.context.lists.wider_plan():
        captured = attempt(wider)
    if captured.error and captured.context.has_deferred_objects:
        return unrolling_if_needed(once, replace(plan, defers_objects=False))
    may_help = captured.context.lists.has_chunks or captured.context.has_speculated
    if not captured.error or not may_help or captured.is_final:
        return captured
    unrolled = attempt(replace(plan, lists_grow=False))
    return captured if isinstance(unrolled.error, UnsupportedError) else unrolled


def _after_rehearsal(attempt: Callable[[CapturePlan], _Made], plan: CapturePlan) -> _Made:
    """Unrolls long loops in full only if the program is not refused without most of their trips."""
    token = _REHEARSES.set(True)
    try:
        captured = attempt(plan)
        error = captured.error
        is_refused = isinstance(error, UnsupportedError) and not isinstance(error, ConditionalError)
        if is_refused or not captured.context.effort.has_skipped:
            return captured
        _REHEARSES.set(False)
        return attempt(plan)
    finally:
        _REHEARSES.reset(token)


def fixing_numbers_if_needed(attempt: Callable[[CapturePlan], _Made], plan: CapturePlan) -> _Made:
    """If the capture fails with run-time numbers, fixes them, as Python may need their values."""
    captured = attempt(plan)
    if captured.error and captured.context.inputs.varying and not captured.is_final:
        return attempt(replace(plan, varying=frozenset(), floats_vary=False))
    return captured


def first_line(function: Any) -> SourceLine:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return SourceLine(code.co_filename, code.co_firstlineno) if code else SourceLine("<unknown>", 0)


@contextmanager
def _deep_stack() -> Iterator[None]:
    """Raises the recursion limit: a user's call takes about ten frames, a term of a sum three."""
    with compiling:  # The limit is process-wide, so the lock must be held.
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(limit + _FURTHER_FRAMES)
        try:
            yield
        finally:
            sys.setrecursionlimit(limit)
