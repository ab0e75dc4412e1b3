"""The headline workloads against their peers: one table, and a chart of it."""

import math
import statistics
import sys
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import NamedTuple

from benchmarks.gradients import Halving
from benchmarks.measure import Race, first_calls, in_fresh_process, race
from benchmarks.networks import Network
from benchmarks.suites import Npbench, Pyhpc
from benchmarks.workload import OURS, Workload

_PYHPC = {
    "isoneutral_mixing": "Isoneutral mixing",
    "equation_of_state": "Equation of state",
    "turbulent_kinetic_energy": "Turbulent kinetic energy",
}
_NPBENCH = (
    *("hdiff", "vadv", "jacobi_2d", "heat_3d", "fdtd_2d", "cavity_flow"),
    *("softmax", "nbody", "arc_distance", "seidel_2d", "syrk", "gemver"),
)
_NETWORKS = {
    "demucs": "Demucs",
    "resnet50": "ResNet-50",
    "minilm": "MiniLM",
    "distilgpt2": "distilgpt2",
}


class Row(NamedTuple):
    """`ratio` is the peer's time over ours."""

    title: str
    peer: str
    ratio: float | None
    seconds: float | None = None
    roofline: float | None = None
    is_part_of_mean: bool = False

    @staticmethod
    def of(title: str, result: Race, is_part_of_mean: bool = False) -> "Row":
        seconds, share = result.medians[OURS], result.share_of_roofline
        return Row(title, result.fastest_peer, result.speed_up, seconds, share, is_part_of_mean)


def measured(
    pyhpc: Path, npbench: Path, exports: Path, repeats: int, timeout: float
) -> Iterator[Row]:
    def raced(workload: Workload) -> Race:
        print(workload.title, file=sys.stderr)
        return in_fresh_process(timeout, race, workload, repeats)

    oceans = {name: Pyhpc(pyhpc / "benchmarks" / name, 2**20) for name in _PYHPC}
    for name, title in _PYHPC.items():
        yield Row.of(title, raced(oceans[name]))

    programs = [Npbench(npbench / f"bench_info/{name}.json", "M") for name in _NPBENCH]
    parts = [Row.of(f"`{program.name}`", raced(program), True) for program in programs]
    mean = statistics.geometric_mean(part.ratio for part in parts)
    yield Row("NPBench, geometric mean of 12", "best for each", mean)
    yield from parts

    yield Row.of("Looping gradient", raced(Halving()))
    networks = {name: raced(Network(name, exports)) for name in _NETWORKS}
    for name, title in _NETWORKS.items():
        yield Row.of(title, networks[name])

    first = first_calls(oceans["isoneutral_mixing"], timeout)
    cold, build = first[f"{OURS}, cold"], networks["demucs"].build_seconds
    yield Row("First call of isoneutral mixing", "JAX", first["JAX"] / cold, cold)
    yield Row("Cold build of Demucs", "", None, build)


def markdown(rows: list[Row]) -> str:
    table = [["Workload", OURS, "Against", "Speed-up", "Roofline"], ["---"] * 5]
    for row in rows:
        ratio = f"{row.ratio:.2f}" if row.ratio else ""
        time = _duration(row.seconds) if row.seconds else ""
        share = f"{row.roofline:.0%}" if row.roofline else ""
        table.append([row.title, time, row.peer, ratio, share])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in table)


def _duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def chart(rows: list[Row]) -> str:
    """A bar for each speed-up, and a line where the peer is."""
    shown = [row for row in rows if row.ratio and not row.is_part_of_mean]
    left, span, pitch = 230, 400, 26
    unit = span / math.ceil(max(row.ratio for row in shown))
    bottom = pitch * len(shown) + 10
    marks = []
    for number, row in enumerate(shown):
        y, end = 10 + pitch * number, left + unit * row.ratio
        label = f"{row.ratio:.2f} ({row.peer})"
        marks += [
            f'<text x="{left - 8}" y="{y + 13}" text-anchor="end">{escape(row.title)}</text>',
            f'<rect x="{left}" y="{y}" width="{end - left:.0f}" height="17" fill="#4c8bd0"/>',
            f'<text x="{max(end, left + unit) + 6:.0f}" y="{y + 13}">{escape(label)}</text>',
        ]
    legend = "Speed-up over the fastest peer. The dashed line is a tie."
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 760 {bottom + 26}" '
            'font-family="sans-serif" font-size="13">',
            '<rect width="100%" height="100%" fill="white"/>',
            *marks,
            f'<path d="M{left + unit:.0f} 4V{bottom}" stroke="#222" stroke-dasharray="3"/>',
            f'<text x="{left}" y="{bottom + 16}" fill="#555">{legend}</text>',
            "</svg>\n",
        ]
    )
