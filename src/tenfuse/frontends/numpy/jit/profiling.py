"""Measures one call by source line: in compiled code, in host calls and in Python."""

from __future__ import annotations

import inspect
import sys
from collections import defaultdict
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from enum import Enum
from time import perf_counter
from types import CodeType, FrameType
from typing import Any

from tenfuse.ir.graph import Graph, SourceLine
from tenfuse.ops import Check, Constant, HostCall
from tenfuse.runtime import Engine
from tenfuse.runtime.profile import Profile


class Mode(Enum):
    COMPILED = "compiled"
    HOST = "host call"
    PYTHON = "Python"


class Profiler:
    def __init__(self, function: Any) -> None:
        self.seconds: defaultdict[tuple[SourceLine, Mode], float] = defaultdict(float)
        self.host_calls: defaultdict[SourceLine, set[str]] = defaultdict(set)
        self.notes: dict[SourceLine, str] = {}  # Why Python runs a line that was not refused.
        self.compile_seconds = 0.0
        self.crossing_seconds = 0.0  # On guards, and on entering and leaving compiled code.
        self._watched: dict[int, tuple[CodeType, Container[int]]] = {}
        self._stack: list[SourceLine | None] = [None]  # The running line of each watched frame.
        self._since = 0.0
        if code := getattr(inspect.unwrap(function), "__code__", None):
            self.watch(code, ())

    def watch(self, code: CodeType, own_lines: Container[int]) -> None:
        """Times the lines of `code`. Those in `own_lines` are ours, and count as crossing."""
        self._watched[id(code)] = code, own_lines

    @contextmanager
    def running(self) -> Iterator[None]:
        before, self._since = sys.gettrace(), perf_counter()
        sys.settrace(self._on_call)
        try:
            yield
        finally:
            sys.settrace(before)
            self._charge()

    @contextmanager
    def compiling(self) -> Iterator[None]:
        with self._paused():
            started = perf_counter()
            try:
                yield
            finally:
                self.compile_seconds += perf_counter() - started

    def timed(self, engine: Engine, graph: Graph) -> Callable[..., Any]:
        """`engine.run`, with each kernel's time shared among the lines that it comes from."""
        engine.run  # noqa: B018 (This loads the code, which counts as compiling.)
        working = (x for x in graph.walk() if not isinstance(x.op, Constant | Check))
        nodes = [(node.source, node.op) for node in working if node.source]
        calls = {(where, op.label) for where, op in nodes if isinstance(op, HostCall)}
        lines = {where for where, _ in nodes} - {where for where, _ in calls}

        def run(*arrays: Any) -> Any:
            with self._paused():
                started = perf_counter()
                outputs, tally = engine._executor.timed(*arrays)
                elapsed, profile = perf_counter() - started, Profile.of(engine.kernels, [tally])
                self.crossing_seconds += max(elapsed - profile.seconds, 0)
                for where in lines:  # A line may have left no kernel of its own.
                    self.seconds[where, Mode.COMPILED] += 0
                for where, label in calls:
                    self.host_calls[where].add(label)
                    self.seconds[where, Mode.HOST] += 0
                for row in profile:
                    mode = Mode.HOST if row.kernel.kind == "host" else Mode.COMPILED
                    for source in row.kernel.sources:
                        share = row.seconds / len(row.kernel.sources)
                        self.seconds[SourceLine(source.file, source.line), mode] += share
                return outputs

        return run

    @contextmanager
    def _paused(self) -> Iterator[None]:
        tracer = sys.gettrace()
        sys.settrace(None)
        if tracer:
            self._charge()
        try:
            yield
        finally:
            self._since = perf_counter()
            sys.settrace(tracer)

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
        return self._on_step

    def _on_step(self, frame: FrameType, event: str, _: Any) -> Any:
        self._charge()
        code, own_lines = self._watched[id(frame.f_code)]
        if event == "return":
            self._stack.pop()
        elif event == "line":
            is_own = frame.f_lineno in own_lines
            self._stack[-1] = None if is_own else SourceLine(code.co_filename, frame.f_lineno)
        return self._on_step
