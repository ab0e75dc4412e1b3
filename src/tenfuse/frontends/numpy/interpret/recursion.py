"""Decides whether a function that calls itself is unrolled, or staged as a true recursion.

It is unrolled at first, as any helper is inlined. If a run-time value decides whether it calls
itself, or the calls become too many, the outermost call is undone and staged. Should that fail, it
is unrolled after all: a known depth may still end it.
"""

from __future__ import annotations

import inspect
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any

import numpy as np

from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.interpret.branches import Block
from tenfuse.frontends.numpy.interpret.staged_calls import Abandon, StagedRecursion
from tenfuse.frontends.numpy.interpret.staging import NeedsIndex
from tenfuse.frontends.numpy.values.guards import ValueSource
from tenfuse.frontends.numpy.values.inputs import GraphInput
from tenfuse.frontends.numpy.values.locations import Location, temporary
from tenfuse.frontends.numpy.values.undo_log import TooLargeError
from tenfuse.ir.dtypes import INT64
from tenfuse.ir.graph import ArrayType, Value
from tenfuse.ir.sizes import symbols_in
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.number import FakeNumber

if TYPE_CHECKING:
    from tenfuse.frontends.numpy.interpret.interpreter import Interpreter

_MOST_CALLS = 5000  # The most that are unrolled, if Python can do all their work.
_FEW_CALLS = 64  # So many are unrolled whatever they do, as the levels of a multigrid cycle are.
_MOST_NODES = 2000  # The most operators that more calls than that may record.
_MOST_NODES_OF_ALL = 20_000  # The same when staging has failed.
_DEEPEST = 200  # Each unrolled call takes about ten frames of Python's stack.


@dataclass
class _Unrolling:
    """The outermost call of a function, while its further calls are inlined."""

    emitted: int  # The operators that were recorded before it.
    obstacle: Exception | None = None  # Why it could not be staged.
    calls: int = 0
    # For each call under way: how many savepoints were open, and its arrays' shapes.
    stack: list[tuple[int, list[Any]]] = field(default_factory=list)


class Recursion:
    def __init__(self, interpreter: Interpreter) -> None:
        self.interpreter = interpreter
        self._active = Counter[FunctionType]()
        self._inner: dict[FunctionType, Callable[..., Any]] = {}  # What a call of each means now.
        self._limit: Any = None

    def watched(self, followed: Any, original: FunctionType) -> Callable[..., Any]:
        """The meaning of a call of the user's function `original`, rewritten as `followed`."""
        if not isinstance(followed, FunctionType) or inspect.isgeneratorfunction(original):
            return followed  # type: ignore[no-any-return]
        # The prelude's loops nest as comprehensions do, which is no recursion.
        if original.__globals__.get("REWRITE_AS_USER_CODE"):
            return followed
        if followed in self._inner:
            return self._inner[followed]
        # A cycle through other functions shows only when it closes.
        if self._active[followed] or _names_itself(original.__code__):
            return partial(self._outermost, followed, True)
        return partial(self._plain, followed)

    def _plain(self, function: FunctionType, /, *args: Any, **keywords: Any) -> Any:
        self._active[function] += 1
        try:
            return function(*args, **keywords)
        finally:
            self._active[function] -= 1

    @contextmanager
    def _meaning(self, function: FunctionType, inner: Callable[..., Any]) -> Iterator[None]:
        outer = dict(self._inner)
        self._inner[function] = inner
        try:
            yield
        finally:
            self._inner = outer

    def _outermost(
        self, function: FunctionType, may_peel: bool, /, *args: Any, **keywords: Any
    ) -> Any:
        roots = [*self.interpreter.flow.roots, temporary("call", (function, args, keywords))]

        def unrolled(obstacle: Exception | None) -> Any:
            unrolling = _Unrolling(self.interpreter.emitted, obstacle)
            with self._meaning(function, partial(self._inlined, function, unrolling)):
                return self._inner[function](*args, **keywords)

        def staged() -> Any:
            self._prefer_known([*args, *keywords.values()])
            recursion = StagedRecursion(function, roots, self._python_limit(), args, keywords)
            with self._meaning(function, recursion.call):
                return recursion.run(must_be_exact=may_peel)

        for attempt in (partial(unrolled, None), staged):
            try:
                return self._undoable(function, roots, attempt)
            except Abandon as abandon:
                if abandon.function is not function:
                    raise
                obstacle = abandon.obstacle
        if obstacle:
            return unrolled(obstacle)
        with self._meaning(function, partial(self._outermost, function, False)):
            return function(*args, **keywords)

    def _prefer_known(self, arguments: list[Any]) -> None:
        """Unrolls a short loop whose index is an argument, which may well decide the recursion."""
        sizes = (x.symbolic for x in arguments if isinstance(x, FakeNumber))
        used = symbols_in(*(size for size in sizes if size is not None))
        for counter in self.interpreter.short_counters:
            if counter in used:
                raise NeedsIndex(counter)

    def _undoable(self, function: FunctionType, roots: list[Location], attempt: Block) -> Any:
        """Makes an `attempt` at a call of `function`, which leaves no trace if it is abandoned."""
        interpreter, aliases = self.interpreter, self.interpreter.aliases
        aliases.propagate_writes()
        try:
            savepoint = interpreter.undo_log.open(roots)
        except UnsupportedError as error:
            raise Abandon(function, error) from None
        savepoint.runs_once = True
        savepoint.hide_iterators()
        outer, links, identities = interpreter.region, list(aliases.links), list(aliases.identities)
        counts, results = (interpreter.emitted, interpreter.effects, interpreter.writes), []
        region = interpreter.region = interpreter.undo_log.region()

        def run() -> None:
            try:
                results.append(attempt())
            except UnsupportedError as error:
                if not savepoint.hidden:
                    raise
                raise Abandon(function, error) from None

        try:
            exit_ = interpreter.flow.run(run)
        except Abandon:
            savepoint.roll_back()
            region.nodes.clear()
            aliases.links, aliases.identities, aliases.written = links, identities, {}
            interpreter.emitted, interpreter.effects, interpreter.writes = counts
            raise
        finally:
            savepoint.release()
            outer.nodes += region.nodes
            interpreter.region = outer
        interpreter.flow.resume(exit_)
        return results[0]

    def _inlined(
        self, function: FunctionType, unrolling: _Unrolling, /, *args: Any, **keywords: Any
    ) -> Any:
        interpreter, stack, obstacle = self.interpreter, unrolling.stack, unrolling.obstacle
        tests = len(interpreter.undo_log.savepoints)
        shapes = [x.extents for x in (*args, *keywords.values()) if type(x) is FakeArray]
        is_fixed = not any(symbols_in(*shape) for shape in shapes)
        # Arrays that shrink by known amounts, as in a multigrid cycle, end a recursion themselves.
        is_guess = bool(stack) and tests > stack[-1][0] and (shapes == stack[-1][1] or not is_fixed)
        unrolling.calls += 1
        is_long = unrolling.calls > _MOST_CALLS or len(stack) > _DEEPEST
        recorded = interpreter.emitted - unrolling.emitted
        is_large = unrolling.calls > _FEW_CALLS and recorded > _MOST_NODES
        if not obstacle and stack and (is_guess or is_long or is_large):
            raise Abandon(function)
        if obstacle and recorded > _MOST_NODES_OF_ALL:
            raise TooLargeError("a recursion is too long")
        stack.append((tests, shapes))
        try:
            return function(*args, **keywords)
        except (UnsupportedError, RecursionError) as error:
            is_spent = isinstance(error, TooLargeError | RecursionError)
            if len(stack) > 1 or unrolling.calls == 1 or (interpreter.can_emit(0) and not is_spent):
                raise
            raise _refusal(function, obstacle) if obstacle else Abandon(function) from None
        finally:
            stack.pop()

    def _python_limit(self) -> Any:
        """Python's limit on the depth of calls, which each run reads afresh."""
        inputs, guards = self.interpreter.inputs, self.interpreter.guards
        if inputs.plan.frozen:
            return sys.getrecursionlimit()
        if self._limit is None:
            path = "sys.getrecursionlimit()"
            code = f"{guards.constant(np.asarray)}({guards.constant(sys.getrecursionlimit)}())"
            parameter = Value(ArrayType(INT64, ()), name="recursion_limit")
            inputs.all.append(GraphInput(parameter, ValueSource(code, path, None), code))
            self._limit = FakeNumber(parameter)
        return self._limit


def _names_itself(code: CodeType) -> bool:
    def mentions(inner: CodeType) -> bool:
        nested = (each for each in inner.co_consts if isinstance(each, CodeType))
        return code.co_name in inner.co_names or any(map(mentions, nested))

    return code.co_name in code.co_freevars or mentions(code)


def _refusal(function: FunctionType, obstacle: Exception) -> UnsupportedError:
    return TooLargeError(
        f"the recursion of {function.__name__} is too deep to unroll, and cannot be compiled as "
        f"calls ({obstacle}); pass and return only numbers and arrays, or write it as a loop"
    ).with_traceback(obstacle.__traceback__)
