"""Tries each function of a suite in a process of its own, and reports."""

import statistics
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.measure import Failure, in_fresh_process
from benchmarks.public.chosen import CHOSEN
from benchmarks.public.fresh import FRESH
from benchmarks.public.trials import Trial, enter, trial
from benchmarks.workload import OURS

SUITES = {"chosen": CHOSEN, "fresh": FRESH}
HEADING = f"{'':<56}{'compiles':<12}{'strict':<9}{'plain':<9}{'CPU s':>6}{'NumPy':>9}{'Numba':>9}"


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


def row(suite: str, name: str, checkouts: Path, repeats: int, timeout: float) -> Row:
    """Both trials share a process, unless it crashes or hangs: then each gets its own."""

    def outcomes(*modes: tuple[bool, int]) -> list[Trial | Failure]:
        with tempfile.TemporaryDirectory() as scratch:
            try:
                arguments = suite, name, scratch, checkouts.resolve(), modes
                return in_fresh_process(timeout, _trials, *arguments)
            except Failure as failure:
                return [failure] if len(modes) == 1 else [outcomes(mode)[0] for mode in modes]

    return Row(name, *outcomes((True, 0), (False, repeats)))


def _trials(
    suite: str, name: str, scratch: str, checkouts: Path, modes: tuple[tuple[bool, int], ...]
) -> list[Trial]:
    enter(scratch)
    return [trial(SUITES[suite].programs[name], checkouts, *mode) for mode in modes]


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
