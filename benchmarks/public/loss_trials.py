"""Differentiates a public loss, checks it against finite differences, and times it."""

import importlib
import os
import statistics
import tempfile
import time
import timeit
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import tenfuse
from benchmarks.measure import Failure, in_fresh_process, wait_until_idle
from benchmarks.public.losses import LOSSES, Loss
from benchmarks.public.trials import enter

HEADING = f"{'':<24}{'':<9}{'error':>8}{'CPU s':>7}{'ms':>9}{'compiled':>10}{'eager':>8}"
TOLERANCE = 1e-6
_STEPS = (1e-4, 1e-5, 1e-6, 1e-7)  # Relative. No one step suits every loss, so the best counts.
_DIRECTIONS = 3


@dataclass
class Row:
    name: str
    verdict: str
    note: str = ""
    error: float | None = None
    first_call: float | None = None  # Seconds of the processor, to compile and run or to refuse.
    seconds: float | None = None  # Of one call for the value and the gradient.
    compiled_runs: float | None = None  # That time, in forward runs.
    eager_runs: float | None = None

    def __str__(self) -> str:
        cells = (
            (self.error, 8, ".0e"),
            (self.first_call, 7, ".1f"),
            (self.seconds and 1e3 * self.seconds, 9, ".3f"),
            (self.compiled_runs, 10, ".2f"),
            (self.eager_runs, 8, ".3f"),
        )
        figures = "".join(("" if x is None else format(x, kind)).rjust(n) for x, n, kind in cells)
        line = f"{self.name:<24}{self.verdict:<9}{figures}".rstrip()
        return f"{line}\n    {self.note}" if self.note else line


def disagreement(loss: Callable, x: np.ndarray, value: float, gradient: np.ndarray) -> float:
    """The largest relative error of the value, and of the slopes along random directions."""
    expected, rng = loss(x.copy()), np.random.default_rng(0)
    errors = [abs(value - expected) / abs(expected)]
    for _ in range(_DIRECTIONS):
        direction = rng.normal(size=x.shape) * np.maximum(np.abs(x), 0.01)
        terms = gradient * direction
        slopes = [(loss(x + h * direction) - loss(x - h * direction)) / (2 * h) for h in _STEPS]
        scale = max(np.linalg.norm(terms), abs(slopes[0]), np.finfo(float).tiny)
        errors.append(np.min(np.abs(np.subtract(slopes, terms.sum()))) / scale)
    return float(np.max(errors))


def trial(name: str, entry: Loss, checkouts: Path, repeats: int) -> Row:
    def made() -> tuple[Callable, np.ndarray]:
        """A new copy, so that no contender finds what another has cached."""
        project = entry.project
        module = (
            project.load(checkouts, entry.module)
            if project
            else importlib.import_module(entry.module)
        )
        return entry.make(module, np.random.default_rng(0))

    eager, x = made()
    eager(x.copy())
    loss = made()[0]
    slope, start = tenfuse.value_and_grad(loss), time.process_time()
    try:
        slope(x)
    except tenfuse.UnsupportedError as error:
        note = " ".join(str(error).split()).replace(f"{checkouts}{os.sep}", "")
        return Row(name, "refused", note, first_call=time.process_time() - start)
    row = Row(name, "agrees", first_call=time.process_time() - start)
    # The second point finds what the first call has wrongly taken for a constant.
    row.error = float(np.max([disagreement(eager, at, *slope(at)) for at in (x, 1.03 * x)]))
    if not row.error <= TOLERANCE:
        row.verdict = "DIFFERS"
    elif repeats:
        contenders = slope, tenfuse.jit(loss, strict=True), eager
        row.seconds, forward, plain = (_least_seconds(f, x, repeats) for f in contenders)
        row.compiled_runs, row.eager_runs = row.seconds / forward, row.seconds / plain
    return row


def _least_seconds(function: Callable, x: np.ndarray, repeats: int) -> float:
    function(x)
    wait_until_idle()
    return min(timeit.repeat(lambda: function(x), repeat=repeats, number=1))


def rows(names: list[str], checkouts: Path, repeats: int, timeout: float) -> Iterator[Row]:
    """Each loss has a process and an empty cache of its own."""
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            try:
                yield in_fresh_process(timeout, _row, name, scratch, checkouts.resolve(), repeats)
            except Failure as failure:
                yield Row(name, "FAILED", str(failure))


def _row(name: str, scratch: str, checkouts: Path, repeats: int) -> Row:
    enter(scratch)
    with warnings.catch_warnings(action="ignore"):
        return trial(name, LOSSES[name], checkouts, repeats)


def totals(rows: list[Row]) -> Iterator[str]:
    agreeing = sum(row.verdict == "agrees" for row in rows)
    yield f"{agreeing} of {len(rows)} losses differentiate and agree with finite differences"
    if timed := [row for row in rows if row.seconds]:
        compiled = statistics.geometric_mean(row.compiled_runs for row in timed)
        eager = statistics.geometric_mean(row.eager_runs for row in timed)
        yield f"Geometric mean cost: {compiled:.2f} compiled forward runs, {eager:.3f} eager ones"
