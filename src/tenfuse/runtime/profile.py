"""Each kernel's measured time, beside the work that it does."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from tenfuse.runtime.program import KernelInfo

# The seconds and the number of calls of each kernel, in one run.
Tally: TypeAlias = Sequence[tuple[float, int]]


@dataclass(frozen=True)
class KernelTime:
    """`samples` has the seconds that all of a kernel's `calls` took together, in each run.

    `calls` is None inside a loop whose trips are too short to time. The loop is timed whole, and
    its kernels share that time by their work. `kernel` has its figures for the sizes that ran.
    """

    kernel: KernelInfo
    samples: tuple[float, ...]
    calls: int | None

    @property
    def seconds(self) -> float:
        return float(np.median(self.samples))

    @property
    def flops_per_second(self) -> float | None:
        return self._rate(self.kernel.flops)

    @property
    def bytes_per_second(self) -> float | None:
        return self._rate(self.kernel.bytes_moved)

    def _rate(self, amount: int) -> float | None:
        if self.kernel.is_guessed or not (self.calls and self.seconds):
            return None
        return amount * self.calls / self.seconds


class Profile(list[KernelTime]):
    """A row for each of the engine's kernels, in order. It prints as a table."""

    @staticmethod
    def of(kernels: Sequence[KernelInfo], tallies: Sequence[Tally]) -> "Profile":
        loops: defaultdict[int | None, int] = defaultdict(int)
        for kernel in kernels:
            loops[kernel.timed_with] += _work(kernel)
        rows = Profile()
        for number, kernel in enumerate(kernels):
            if (first := kernel.timed_with) is None:
                samples = tuple(tally[number][0] for tally in tallies)
                rows.append(KernelTime(kernel, samples, tallies[-1][number][1]))
            else:
                share = _work(kernel) / loops[first]
                rows.append(KernelTime(kernel, tuple(share * t[first][0] for t in tallies), None))
        return rows

    @property
    def seconds(self) -> float:
        return sum(row.seconds for row in self)

    def slowest(self, count: int | None = None) -> list[KernelTime]:
        return sorted(self, key=lambda row: -row.seconds)[:count]

    def table(self, rows: Sequence[KernelTime]) -> str:
        total = self.seconds
        lines = [f"{'ms':>9} {'share':>6} {'calls':>7} {'GFLOP/s':>8} {'GB/s':>7}  kernel"]
        for row in rows:
            rates = (row.flops_per_second, row.bytes_per_second)
            flops, moved = ("-" if rate is None else f"{rate / 1e9:.1f}" for rate in rates)
            lines.append(
                f"{1e3 * row.seconds:9.3f} {row.seconds / (total or 1):6.1%} "
                f"{'-' if row.calls is None else row.calls:>7} {flops:>8} {moved:>7}  "
                f"{row.kernel.name} {list(row.kernel.extents) or ''}".rstrip()
            )
        return "\n".join([*lines, f"{1e3 * total:9.3f} in {len(self)} kernels"])

    def __str__(self) -> str:
        return self.table(self)


def _work(kernel: KernelInfo) -> int:
    return 1 + kernel.flops + kernel.bytes_moved
