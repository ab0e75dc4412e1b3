"""Tries each function of a suite in processes of its own, and reports."""

import statistics
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.measure import Failure, in_fresh_process
from benchmarks.public.chosen import CHOSEN
from benchmarks.public.trials import Trial, enter, trial
from benchmarks.workload import OURS

SUITES = {"chosen": CHOSEN}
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
    """The strict trial starts from an empty cache, which the plain one then shares."""
    outcomes = []
    with tempfile.TemporaryDirectory() as scratch:
        for mode in (True, 0), (False, repeats):
            try:
                arguments = suite, name, scratch, checkouts.resolve(), *mode
                outcomes.append(in_fresh_process(timeout, _trial, *arguments))
            except Failure as failure:
                outcomes.append(failure)
    return Row(name, *outcomes)


def _trial(
    suite: str, name: str, scratch: str, checkouts: Path, strict: bool, repeats: int
) -> Trial:
    enter(scratch)
    return trial(SUITES[suite].programs[name], checkouts, strict, repeats)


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
