"""From a function and its arguments to a graph, with the code that goes before and after it."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

import numpy as np

from tenfuse.capturing.signature import positional_names
from tenfuse.decompositions import core_decompositions
from tenfuse.driver.compiler import compiling
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.host.transactions import TRANSACTION, Transaction
from tenfuse.frontends.numpy.interpret.epilogue import Epilogue
from tenfuse.frontends.numpy.interpret.interpreter import Interpreter
from tenfuse.frontends.numpy.values import libraries
from tenfuse.frontends.numpy.values.containers import leaves, refuse_chunks
from tenfuse.frontends.numpy.values.guards import Guards
from tenfuse.frontends.numpy.values.inputs import GraphInput, is_written
from tenfuse.frontends.numpy.values.memory import repeats_elements
from tenfuse.frontends.numpy.values.plan import CapturePlan
from tenfuse.frontends.numpy.values.undo_log import TooLargeError
from tenfuse.frontends.numpy.values.user_lines import blame
from tenfuse.ir.graph import Graph, SourceLine
from tenfuse.ops import HostCall, Loop, Update
from tenfuse.runtime import OverlapError
from tenfuse.tracing.layout import strides_through
from tenfuse.tracing.operand import Fake

MISS: Any = object()  # What an entry returns, having done nothing, when a guard fails.
Entry = Callable[[tuple[Any, ...], dict[str, Any]], Any]

_FURTHER_FRAMES = 6000

# NumPy keeps its error settings in a context variable, which is far faster to read than `geterr`.
_ERROR_STATE = np._core.umath._extobj_contextvar  # type: ignore[attr-defined]


@dataclass
class CaptureAttempt:
    """One attempt at a capture. If it failed, `error` says why and `where`."""

    context: Interpreter
    result: Any = None
    epilogue: Epilogue | None = None
    inputs: tuple[GraphInput, ...] = ()
    error: Exception | None = None
    where: SourceLine | None = None

    @property
    def graph(self) -> Graph:
        return self.context.graph

    @property
    def strides(self) -> list[Any]:
        return [x.storage.strides if x.storage else None for x in self.inputs]

    @property
    def has_side_effects(self) -> bool:
        return bool(self.graph.writes or (self.epilogue and self.epilogue.changed))

    @property
    def is_too_large(self) -> bool:
        return isinstance(self.error, TooLargeError)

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

    def matcher(self) -> Entry:
        """A function that gives `MISS` unless the guards hold."""
        return _generated(self.context.guards, ["return None"], {})

    def entry(self, run: Callable[..., Any], recover: Callable[..., Any]) -> Entry:
        """The whole call as one function: guards, `run`, and the epilogue.

        If `run` raises, `recover` gets the error and the function's variables.
        """
        assert self.epilogue
        kinds = {type(node.op) for node in self.graph.walk()}
        results = "".join(f"r{n}, " for n in range(len(self.epilogue.results)))
        finish = [*self.epilogue.lines, f"return {self.epilogue.returned}"]
        body = [
            *(["started = clock()"] if Loop in kinds and self.has_side_effects else []),
            "try:",
            f"    [{results}] = run({', '.join(entry.code for entry in self.inputs)})",
            "except OverlapError:",
            "    return MISS",
            "except Exception as error:",
            "    failure = error",
            "else:",
            *(f"    {line}" for line in finish),
        ]
        if HostCall in kinds or self.context.slots:
            given = (f"{n}: {x.source}" for n, x in enumerate(self.context.slots) if x.source)
            start = f"transaction = Transaction({{{', '.join(given)}}})"
            body = [start, "token = TRANSACTION.set(transaction)", *body]
            body += ["finally:", "    TRANSACTION.reset(token)"]
        body.append("return recover(failure, locals())")
        names = {"run": run, "recover": recover, "OverlapError": OverlapError}
        names |= {"clock": perf_counter, "Transaction": Transaction}
        return _generated(self.context.guards, body, {**names, "TRANSACTION": TRANSACTION})


def first_line(function: Any) -> SourceLine:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return SourceLine(code.co_filename, code.co_firstlineno) if code else SourceLine("<unknown>", 0)


def _generated(guards: Guards, body: list[str], names: dict[str, Any]) -> Entry:
    steps = (
        f"{target} = {code}" if target else f"if not {code}: return MISS"
        for target, code, _ in guards.steps
    )
    lines = [
        "try:",
        *(f"    {step}" for step in steps),
        "except Exception:",
        "    return MISS",
        *body,
    ]
    namespace = {**guards.constants, **names, "MISS": MISS}
    exec(
        compile("\n    ".join(["def entry(args, kwargs):", *lines]), "<tenfuse>", "exec"), namespace
    )
    return namespace["entry"]  # type: ignore[no-any-return]


def capture_call(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], plan: CapturePlan
) -> CaptureAttempt:
    """Captures a call. If its arrays prove to overlap, captures it again on shared memory."""
    table = core_decompositions()
    while True:
        captured = CaptureAttempt(Interpreter(table, plan, args, kwargs))
        try:
            with _deep_stack(), captured.context.active():
                _run(captured, function)
            if plan.frozen or not (blocks := captured.context.inputs.overlaps(captured.inputs)):
                _refuse_repeated_writes(captured)
                return captured
            if plan.shapes:
                raise UnsupportedError("arrays of run-time size overlap")
        except Exception as error:
            captured.error, captured.where = error, blame(error)
            if captured.context.lists.has_chunks and not captured.is_too_large:
                unrolled = capture_call(function, args, kwargs, replace(plan, lists_grow=False))
                return captured if isinstance(unrolled.error, UnsupportedError) else unrolled
            return captured
        plan = replace(plan, blocks=blocks)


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


def _run(captured: CaptureAttempt, function: Any) -> None:
    context, graph, guards = captured.context, captured.graph, captured.context.guards
    state, modes = guards.constant(_ERROR_STATE), f"{guards.constant(np.geterr)}()"
    fast = f"{state}.get() is {guards.constant(_ERROR_STATE.get())}"
    guards.require(
        f"({fast} or {modes} == {guards.constant(np.geterr())})", "np.errstate is unchanged"
    )
    rules = guards.constant(libraries.FAKE_RULES)
    guards.same(f"len({rules})", "the number of functions given to register_fake")
    captured.result = context.run(function, positional_names(function))
    if context.inputs.plan.frozen:
        refuse_chunks(captured.result)
        graph.results = [leaf.value for leaf in leaves(captured.result) if isinstance(leaf, Fake)]
    else:
        captured.epilogue = Epilogue(context, captured.result)
        graph.results = captured.epilogue.results
    written = (entry for entry in context.inputs.all if is_written(entry))
    graph.writes = {entry.parameter: entry.storage.value for entry in written if entry.storage}
    used = {*graph.captures(), *graph.writes, *graph.writes.values()}
    captured.inputs = tuple(
        e for e in context.inputs.all if e.source.is_argument or e.parameter in used
    )
    graph.parameters = [entry.parameter for entry in captured.inputs]


def _refuse_repeated_writes(captured: CaptureAttempt) -> None:
    """Refuses a write to a view that holds an element twice, which NumPy leaves undefined."""
    members = (x for entry in captured.inputs if is_written(entry) for _, x in entry.members)
    if not any(repeats_elements(x.extents, x.steps) for x in members):
        return
    index_maps = (
        node.op.index_map for node in captured.graph.walk() if isinstance(node.op, Update)
    )
    if any(
        len(w.index) == 1 and repeats_elements(w.shape, strides_through(w, (1,)))
        for w in index_maps
    ):
        raise UnsupportedError("a write to an array whose elements overlap in memory")
