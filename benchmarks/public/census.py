"""Tries each function of a suite in a process of its own, and reports."""

import statistics
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.measure import Failure, in_fresh_process
from benchmarks.public.chosen import CHOSEN
from benchmarks.public.fresh import FRESH
from benchmarks.public.trials import Trial, enter, trial
from benchmarks.public.turns import Turns
from benchmarks.workload import OURS

SUITES = {"chosen": CHOSEN, "fresh": FRESH}
HEADING = f"{'':<56}{'compiles':<12}{'strict':<9}{'plain':<9}{'CPU s':>6}{'NumPy':>9}{'Numba':>9}"
_Modes = tuple[tuple[bool, int], ...]  # For each trial: whether it is strict, and its timed turns.


@dataclass
class Row:
    name: str
    strict: Trial | Failure
    plain: Trial | Failure

    @property
    def extent(self) -> str:
        if isinstance(self.strict, Trial) and not self.strict.refusal:
            return "whole"
        is_partial = isinstance(self.plain, Trial) and self.plain.has_compiled_lines
        return "in part" if is_partial else "not at all"

    @property
    def is_right(self) -> bool:
        return verdict(self.strict) in ("agrees", "refused") and verdict(self.plain) == "agrees"

    def speed_up(self, peer: str) -> float | None:
        """Of plain `jit`, over the fastest form of the peer."""
        medians = self.plain.medians if isinstance(self.plain, Trial) else {}
        times = [seconds for name, seconds in medians.items() if name.startswith(peer)]
        return min(times) / medians[OURS] if times else None

    def __str__(self) -> str:
        seconds = f"{self.strict.first_call:.1f}" if isinstance(self.strict, Trial) else ""
        ratios = (f"{x:.2f}x" if (x := self.speed_up(peer)) else "" for peer in ("NumPy", "Numba"))
        verdicts = f"{self.extent:<12}{verdict(self.strict):<9}{verdict(self.plain):<9}"
        lines = [f"{self.name:<56}{verdicts}{seconds:>6}" + "".join(f"{x:>9}" for x in ratios)]
        for mode, outcome in ("strict", self.strict), ("plain", self.plain):
            if (
                note := outcome.refusal or outcome.difference
                if isinstance(outcome, Trial)
                else outcome
            ):
                lines.append(f"    {mode}: {note}")
        return "\n".join(map(str.rstrip, lines))


def verdict(outcome: Trial | Failure) -> str:
    if isinstance(outcome, Failure):
        return "FAILED"
    return "refused" if outcome.refusal else "DIFFERS" if outcome.difference else "agrees"


def rows(
    suite: str, names: Sequence[str], checkouts: Path, repeats: int, timeout: float
) -> Iterator[Row]:
    """Functions are checked two at a time, and timed alone.

    Both trials share a process, unless it crashes or hangs: then each gets its own.
    """
    modes = (True, 0), (False, repeats)

    def outcomes(name: str, modes: _Modes, turns: Turns | None = None) -> list[Trial] | Failure:
        with tempfile.TemporaryDirectory() as scratch:
            try:
                arguments = suite, name, scratch, checkouts.resolve(), modes, turns
                return in_fresh_process(timeout * (2 if turns else 1), _trials, *arguments)
            except Failure as failure:
                return failure
            finally:
                if turns:
                    turns.leave()

    for first in range(0, len(names), 2):
        pair = names[first : first + 2]
        with tempfile.NamedTemporaryFile() as lock, ThreadPoolExecutor() as pool:
            turns = Turns(len(pair), lock.name)
            results = list(pool.map(partial(outcomes, modes=modes, turns=turns), pair))
        for name, both in zip(pair, results):
            if isinstance(both, Failure):
                apart = (outcomes(name, (mode,)) for mode in modes)
                both = [x if isinstance(x, Failure) else x[0] for x in apart]
            yield Row(name, *both)


def _trials(
    suite: str, name: str, scratch: str, checkouts: Path, modes: _Modes, turns: Turns | None
) -> list[Trial]:
    enter(scratch)
    alone = turns.alone if turns else nullcontext
    return [trial(SUITES[suite].programs[name], checkouts, *mode, alone) for mode in modes]


def totals(rows: list[Row]) -> Iterator[str]:
    extents = [row.extent for row in rows]
    counts = (f"{extents.count(extent)} {extent}" for extent in ("whole", "in part", "not at all"))
    yield f"Of {len(rows)} functions, these compile: {', '.join(counts)}"
    strict = sum(verdict(row.strict) == "agrees" for row in rows)
    plain = sum(verdict(row.plain) == "agrees" for row in rows)
    yield f"{strict} ({strict / len(rows):.0%}) agree under strict=True, {plain} under plain jit"
    for peer in "NumPy", "Numba":
        if ratios := [ratio for row in rows if (ratio := row.speed_up(peer))]:
            mean, slower = statistics.geometric_mean(ratios), sum(ratio < 1 for ratio in ratios)
            yield f"Against {peer}: geometric mean {mean:.2f}x over {len(ratios)}; {slower} slower"
