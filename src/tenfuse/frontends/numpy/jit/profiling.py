"""Measures one call by source line: in compiled code, in host calls and in Python."""

from __future__ import annotations

import inspect
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Enum
from time import perf_counter
from types import CodeType, FrameType
from typing import Any, NamedTuple

from tenfuse.frontends.numpy.autodiff.python_flows import step_of
from tenfuse.ir.graph import Graph, SourceLine
from tenfuse.ops import Check, Constant, HostCall
from tenfuse.runtime import Engine
from tenfuse.runtime.profile import Profile, Tally


class Mode(Enum):
    COMPILED = "compiled"
    HOST = "host call"
    PYTHON = "Python"


class _Runs(NamedTuple):
    engine: Engine
    lines: set[SourceLine]
    calls: set[tuple[SourceLine, str]]  # Each host call, with its label.
    python: set[SourceLine]  # The lines whose host calls are operations left to Python.
    tallies: list[Tally]


class Profiler:
    def __init__(self, function: Any) -> None:
        self.seconds: defaultdict[tuple[SourceLine, Mode], float] = defaultdict(float)
        self.host_calls: defaultdict[SourceLine, set[str]] = defaultdict(set)
        self.notes: dict[SourceLine, str] = {}  # Why Python runs a line that was not refused.
        self.compile_seconds = 0.0
        self.crossing_seconds = 0.0  # On guards, and on entering and leaving compiled code.
        self._watched: dict[int, tuple[CodeType, bool | None]] = {}
        self._stack: list[SourceLine | None] = [None]  # The running line of each watched frame.
        self._engines: list[_Runs] = []
        self._since = 0.0
        if code := getattr(inspect.unwrap(function), "__code__", None):
            self.watch(code)

    def watch(self, code: CodeType, is_generated: bool = False) -> None:
        """Times the lines of `code`. Generated code has its own work on its first line."""
        self._watched[id(code)] = code, is_generated

    def watch_crossing(self, code: CodeType) -> None:
        self._watched[id(code)] = code, None

    @contextmanager
    def running(self) -> Iterator[None]:
        before, self._since = sys.gettrace(), perf_counter()
        sys.settrace(self._on_call)
        try:
            yield
        finally:
            sys.settrace(before)
            self._charge()
        for runs in self._engines:
            if runs.tallies:
                self._share_out(runs)

    @contextmanager
    def compiling(self) -> Iterator[None]:
        tracer = sys.gettrace()
        sys.settrace(None)
        self._charge()
        try:
            yield
        finally:
            self.compile_seconds += perf_counter() - self._since
            self._since = perf_counter()
            sys.settrace(tracer)

    def timed(self, engine: Engine, graph: Graph) -> Callable[..., Any]:
        """`engine.run`, with each kernel's time shared among the lines that it comes from."""
        engine.run  # noqa: B018 (This loads the code, which counts as compiling.)
        working = (x for x in graph.walk() if not isinstance(x.op, Constant | Check))
        nodes = [(node.source, node.op) for node in working if node.source]
        python = {where for where, op in nodes if step_of(op)}
        calls = {(x, op.label) for x, op in nodes if isinstance(op, HostCall) and x not in python}
        lines = {where for where, _ in nodes} - {where for where, _ in calls} - python
        self._engines.append(runs := _Runs(engine, lines, calls, python, []))

        def run(*arrays: Any) -> Any:
            outputs, tally = engine.timed(*arrays)
            runs.tallies.append(tally)
            return outputs

        return run

    def untraced(self, entry: Callable[..., Any]) -> Callable[..., Any]:
        """A variant's entry. Its time counts as crossing, until its kernels' is taken off."""

        def call(*args: Any) -> Any:
            tracer = sys.gettrace()
            sys.settrace(None)
            self._charge()
            self._stack.append(None)
            try:
                return entry(*args)
            finally:
                self._charge()
                self._stack.pop()
                sys.settrace(tracer)

        return call

    def _share_out(self, runs: _Runs) -> None:
        for where in runs.lines:  # A line may have left no kernel of its own.
            self.seconds[where, Mode.COMPILED] += 0
        for where, label in runs.calls:
            self.host_calls[where].add(label)
            self.seconds[where, Mode.HOST] += 0
        for row in Profile.of(runs.engine.kernels, runs.tallies):
            for source in row.kernel.sources:
                where = SourceLine(source.file, source.line)
                host = Mode.PYTHON if where in runs.python else Mode.HOST
                share = sum(row.samples) / len(row.kernel.sources)
                self.seconds[where, host if row.kernel.kind == "host" else Mode.COMPILED] += share
                self.crossing_seconds -= share

    def _charge(self) -> None:
        elapsed = perf_counter() - self._since
        if where := self._stack[-1]:
            self.seconds[where, Mode.PYTHON] += elapsed
        else:
            self.crossing_seconds += elapsed
        self._since = perf_counter()

    def _on_call(self, frame: FrameType, event: str, _: Any) -> Any:
        if id(frame.f_code) not in self._watched:
            return None
        self._charge()
        self._stack.append(None)
        frame.f_trace_lines = self._watched[id(frame.f_code)][1] is not None
        return self._on_step

    def _on_step(self, frame: FrameType, event: str, _: Any) -> Any:
        self._charge()
        code, is_generated = self._watched[id(frame.f_code)]
        if event == "return":
            self._stack.pop()
        elif event == "line":
            is_own = is_generated and frame.f_lineno == code.co_firstlineno
            self._stack[-1] = None if is_own else SourceLine(code.co_filename, frame.f_lineno)
        return self._on_step
