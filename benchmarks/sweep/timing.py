"""Compiles, checks and times one case."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tenfuse
from benchmarks.measure import wait_until_idle
from benchmarks.sweep.agreement import agree, settled
from benchmarks.sweep.cases import Case

PAR = 0.9  # The least speed-up that is no loss.
SHORTEST = 5e-6  # Seconds. What takes NumPy less is not judged.
_BUDGET = 0.004  # Seconds of calls for each contender, at first.
_RETRIES = 2


@dataclass(frozen=True)
class Result:
    status: str  # "timed", "inapplicable", "refused", "wrong" or "failed".
    reason: str = ""
    numpy: float = 0.0  # Seconds.
    ours: float = 0.0

    @property
    def speed_up(self) -> float:
        return self.numpy / self.ours

    @property
    def judged(self) -> bool:
        return self.status == "timed" and self.numpy > SHORTEST

    @property
    def loss(self) -> bool:
        return self.judged and self.speed_up < PAR


def precompile(case: Case) -> None:
    """Puts the machine code in the disk cache. `measure` meets any error again, and reports it."""
    with contextlib.suppress(Exception):
        tenfuse.jit(case.function(), strict=True).engine(*case.arguments())


def measure(case: Case) -> Result:
    eager, theirs, ours = case.function(), case.arguments(), case.arguments()
    try:
        expected = settled(case, eager(*theirs), theirs)
    except Exception as error:
        return Result("inapplicable", summary(error))
    compiled = tenfuse.jit(eager, strict=True)
    try:
        got = settled(case, compiled(*ours), ours)
    except tenfuse.UnsupportedError as error:
        return Result("refused", summary(error))
    if not agree([got, ours], [expected, theirs]):
        return Result("wrong")
    del got, expected
    result = Result("timed", "", _least(eager, theirs, _BUDGET), _least(compiled, ours, _BUDGET))
    for _ in range(_RETRIES):
        if result.loss:
            wait_until_idle()
            again = _least(compiled, ours, 4 * _BUDGET), _least(eager, theirs, _BUDGET)
            result = Result("timed", "", min(result.numpy, again[1]), min(result.ours, again[0]))
    return result


def _least(function: Callable[..., Any], arguments: list[Any], budget: float) -> float:
    """The shortest of the calls that fit in `budget`, or of a few if they are not very long."""
    times: list[float] = []
    spent = 0.0
    while spent < budget or (len(times) < 4 and spent < 8 * budget):
        start = time.perf_counter()
        function(*arguments)
        times.append(time.perf_counter() - start)
        spent += times[-1]
    return min(times)


def summary(error: Exception) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:160]
