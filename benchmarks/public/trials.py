"""Runs one public function eagerly, under `jit` and under Numba. Each trial needs a new process."""

import contextlib
import io
import operator
import os
import random
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import FunctionType, SimpleNamespace
from typing import Any
from unittest import mock

import numba
import numpy as np

import tenfuse
from benchmarks.measure import wait_until_idle
from benchmarks.public.agreement import Facts, difference, facts, words_and_numbers
from benchmarks.public.projects import Program
from benchmarks.workload import OURS

_SEEDS = (0, 1)  # The second call finds what the first has wrongly taken for a constant.


@dataclass
class Trial:
    first_call: float = 0  # Seconds of the processor, to compile and run or to refuse.
    refusal: str | None = None
    difference: str | None = None
    falls_back: bool = False
    has_compiled_lines: bool = True
    medians: dict[str, float] = field(default_factory=dict)


class Runner:
    """A copy of the program's project, with the function decorated."""

    def __init__(
        self,
        program: Program,
        checkouts: Path,
        decorate: Callable[..., Any],
        uses_numba: bool = True,
    ) -> None:
        self.program, self.uses_numba, self.first_call = program, uses_numba, None
        self.modules, self.checkouts = {}, checkouts
        # Functions with signatures are compiled on import, which Numba's cache spares later copies.
        with self.active(), mock.patch.object(numba, "jit", partial(numba.jit, cache=True)):
            self.module = program.project.load(checkouts, program.module)
        self.function = decorate(program.find(self.module))

    @contextlib.contextmanager
    def active(self) -> Iterator[io.StringIO]:
        """Makes imports find this copy, and collects what is printed."""
        sys.modules.update(self.modules)
        count = len(sys.modules)
        with (
            mock.patch.object(numba.config, "DISABLE_JIT", not self.uses_numba),
            contextlib.redirect_stdout(io.StringIO()) as printed,
        ):
            yield printed
        if self.first_call is None or len(sys.modules) != count:
            self.modules = self.program.project.imported(self.checkouts)

    def arguments(self, seed: int) -> tuple:
        random.seed(seed)
        np.random.seed(seed)
        with self.active():
            return tuple(self.program.make(self.module, np.random.default_rng(seed)))

    def observe(self, seed: int) -> Facts:
        arguments = self.arguments(seed)
        with self.active() as printed:
            start = time.process_time()
            try:
                result = self.function(*arguments)
            finally:
                self.first_call = self.first_call or time.process_time() - start
        data = np.ndarray | np.generic | int | float
        variables = {name: x for name, x in vars(self.module).items() if isinstance(x, data)}
        roots = {
            "result": result,
            "arguments": arguments,
            "module": SimpleNamespace(**variables),
            "output": words_and_numbers(printed.getvalue()),
            "draws": (random.random(), np.random.random()),
        }
        return facts(roots, self.program.clocks)

    def seconds(self) -> float:
        """The time of a call. Short calls are repeated, since the first finds the caches cold."""
        wait_until_idle()
        times, deadline = [], time.perf_counter() + 0.02
        while not times or time.perf_counter() < deadline:
            arguments = self.arguments(_SEEDS[0])
            with self.active():
                start = time.perf_counter()
                self.function(*arguments)
                times.append(time.perf_counter() - start)
        return min(times)


def trial(
    program: Program,
    checkouts: Path,
    strict: bool,
    repeats: int,
    alone: Callable[[], Any] = contextlib.nullcontext,
) -> Trial:
    """Compares the function under `jit` with its undecorated self, and times it `alone`."""
    eager = Runner(program, checkouts, lambda function: function, uses_numba=False)
    with warnings.catch_warnings(action="ignore"):
        expected = [eager.observe(seed) for seed in _SEEDS]
        ours, result = Runner(program, checkouts, partial(tenfuse.jit, strict=strict)), Trial()
    with warnings.catch_warnings(record=True, action="ignore") as caught:
        warnings.simplefilter("always", tenfuse.FallbackWarning)
        try:
            observed = [ours.observe(seed) for seed in _SEEDS]
        except tenfuse.UnsupportedError as error:
            if not strict:
                raise
            result.refusal = " ".join(str(error).split()).replace(f"{checkouts}{os.sep}", "")
        else:
            result.difference = _first_difference(observed, expected)
        if result.difference:
            # A helper under Numba returns Python's numbers where its source returns NumPy's.
            shipped = Runner(program, checkouts, lambda function: function)
            if not _first_difference(observed, [shipped.observe(seed) for seed in _SEEDS]):
                result.difference = None
        result.first_call, result.falls_back = ours.first_call, bool(caught)
        if repeats and not result.difference:
            runners = {"NumPy": eager, OURS: ours, **_under_numba(program, checkouts)}
            with alone():
                rounds = [[runner.seconds() for runner in runners.values()] for _ in range(repeats)]
            result.medians = dict(zip(runners, map(statistics.median, zip(*rounds))))
        if result.falls_back:
            arguments = ours.arguments(_SEEDS[0])
            with ours.active():
                result.has_compiled_lines = bool(ours.function.explain(*arguments).compiled_lines)
    return result


def _first_difference(observed: list[Facts], expected: list[Facts]) -> str | None:
    return next(filter(None, map(difference, observed, expected)), None)


def _under_numba(program: Program, checkouts: Path) -> dict[str, Runner]:
    """The function under its own decorator or `njit`, and at its fastest, if Numba compiles it.

    Every function of the project gets a decorator too, unless it has one.
    """
    runners = {}
    for name, options in {
        "Numba": {},
        "Numba parallel": {"parallel": True, "fastmath": True},
    }.items():
        try:
            runner = Runner(program, checkouts, numba.njit(**options))
            shipped = operator.attrgetter(program.function)(runner.module)
            if not options and numba.extending.is_jitted(shipped):
                runner.function = shipped
            for module in runner.modules.values():
                for key, value in list(vars(module).items()):
                    if isinstance(value, FunctionType) and value.__module__ in runner.modules:
                        setattr(module, key, numba.njit(value, fastmath=bool(options)))
            runner.observe(_SEEDS[0])
        except Exception:  # Numba refuses with errors of many types.
            break
        runners[name] = runner
    return runners


def enter(scratch: str) -> None:
    """Keeps the files that programs and compilers write out of the checkouts and the caches."""
    os.chdir(scratch)
    os.environ.update(MPLBACKEND="Agg", TENFUSE_CACHE_DIR=scratch, NUMBA_CACHE_DIR=scratch)
    numba.config.reload_config()
    sys.dont_write_bytecode = True
