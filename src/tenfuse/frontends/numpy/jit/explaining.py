"""The report of `explain`, as text and as HTML."""

from __future__ import annotations

import html
import itertools
import linecache
import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tenfuse.frontends.numpy.jit.profiling import Mode, Profiler
from tenfuse.frontends.numpy.jit.refusals import Refusal
from tenfuse.ir.graph import SourceLine

_COLOURS = {Mode.COMPILED: "#2e8b5730", Mode.HOST: "#daa52030", Mode.PYTHON: "#dc143c30"}


class ExplainedLine(NamedTuple):
    """`why` has the functions of host calls, or what kept the line from being compiled."""

    where: SourceLine
    text: str
    mode: Mode
    seconds: float
    why: str


@dataclass(frozen=True, repr=False)
class Explanation:
    """How one call ran. A line that ran in two ways has a row for each."""

    name: str
    lines: list[ExplainedLine]
    crossing_seconds: float
    compile_seconds: float

    @property
    def seconds(self) -> float:
        return self.crossing_seconds + sum(line.seconds for line in self.lines)

    @property
    def compiled_lines(self) -> set[SourceLine]:
        return {line.where for line in self.lines if line.mode is Mode.COMPILED}

    @property
    def _summary(self) -> str:
        parts = {mode.value: sum(x.seconds for x in self.lines if x.mode is mode) for mode in Mode}
        parts["crossing between them"] = self.crossing_seconds
        shares = ", ".join(f"{self._share(x)} {name}" for name, x in parts.items())
        took = f"{1e3 * self.seconds:.3f} ms, after {self.compile_seconds:.1f} s of compiling"
        return f"{self.name}: {took}: {shares}"

    def _share(self, seconds: float) -> str:
        return f"{seconds / (self.seconds or 1):.0%}"

    def _cells(self, line: ExplainedLine) -> tuple[str, ...]:
        time = f"{1e3 * line.seconds:.3f}", self._share(line.seconds)
        return str(line.where.line), *time, line.mode.value, line.text

    def __repr__(self) -> str:
        row = "{:>6} {:>10} {:>6}  {:<10} {}".format
        rows = [self._summary]
        for file, lines in itertools.groupby(self.lines, lambda line: line.where.file):
            rows += ["", file, row("line", "ms", "share", "runs as", "").rstrip()]
            for line in lines:
                rows.append(row(*self._cells(line)))
                indent = line.text[: -len(line.text.lstrip())]
                rows += [row("", "", "", "", f"{indent}^ {line.why}")] if line.why else []
        return "\n".join(rows)

    def _repr_html_(self) -> str:
        def row(tag: str, cells: tuple[str, ...], colour: str = "none") -> str:
            start = f'<{tag} style="text-align: left; white-space: pre-wrap">'
            joined = "".join(f"{start}{html.escape(cell)}</{tag}>" for cell in cells)
            return f'<tr style="background: {colour}">{joined}</tr>'

        rows = []
        for file, lines in itertools.groupby(self.lines, lambda line: line.where.file):
            rows.append(row("th", ("line", "ms", "share", "runs as", file, "why")))
            rows += (row("td", (*self._cells(x), x.why), _COLOURS[x.mode]) for x in lines)
        table = f'<table style="font-family: monospace">{"".join(rows)}</table>'
        return f"<p>{html.escape(self._summary)}</p>{table}"


def explained(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    profiler: Profiler,
    refusals: Mapping[SourceLine, Refusal],
) -> Explanation:
    """Makes a call that reports to `profiler`, and that adds to `refusals`."""
    numpys, pythons = np.random.get_state(legacy=False), random.getstate()
    try:
        with profiler.running():
            function(*args, **kwargs)
    finally:
        np.random.set_state(numpys)
        random.setstate(pythons)
    seconds = {(where, Mode.PYTHON): 0.0 for where in refusals} | profiler.seconds
    lines = []
    for where, mode in sorted(seconds, key=lambda key: (key[0], key[1].name)):
        why = ", ".join(sorted(profiler.host_calls[where])) if mode is Mode.HOST else ""
        if mode is Mode.PYTHON:
            why = refusals[where].cause if where in refusals else profiler.notes.get(where, "")
        text = linecache.getline(*where).rstrip()
        lines.append(ExplainedLine(where, text, mode, seconds[where, mode], why))
    name = getattr(function, "__qualname__", "the function")
    return Explanation(name, lines, profiler.crossing_seconds, profiler.compile_seconds)
