"""Runs a whole simulation with its plotting left in, and compares its pictures and its time."""

import contextlib
import io
import time
import warnings
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np

import tenfuse
from benchmarks.public.agreement import difference, words_and_numbers
from benchmarks.public.projects import Project
from benchmarks.public.trials import enter
from benchmarks.public.unplotted import without_plotting

# Rounding may move a colour to its neighbour in the map, or shade an edge a little differently.
_SHADES, _STRAY_PIXELS = 8, 1e-3

# Those that run by default.
USUAL = ["finitevolume", "latticeboltzmann", "navier-stokes-spectral", "constrainedtransport"]
USUAL += ["quantumspectral", "pic", "finitedifference"]

HEADING = (
    f"{'':<24}{'pictures':>9}{'identical':>10}{'close':>7}"
    f"{'eager s':>9}{'jit s':>8}{'no plots':>9}{'ratio':>7}{'first call':>11}"
)


@dataclass
class Run:
    """One call of `main`."""

    pictures: list[bytes] = field(default_factory=list)  # RGBA, compressed.
    output: str = ""
    seconds: float = 0  # Outside matplotlib.

    def keep(self, pixels: Any) -> None:
        self.pictures.append(zlib.compress(pixels, 1))


@dataclass
class Comparison:
    name: str
    pictures: int
    identical: int
    close: int  # The pictures before the first that differs by more than rounding.
    eager: float
    plotted: float
    unplotted: float
    first_call: float
    fault: str | None

    def __str__(self) -> str:
        counts = f"{self.name:<24}{self.pictures:>9}{self.identical:>10}{self.close:>7}"
        times = f"{self.eager:9.3f}{self.plotted:8.3f}{self.unplotted:9.3f}"
        line = f"{counts}{times}{self.plotted / self.unplotted:7.2f}{self.first_call:11.1f}"
        return f"{line}\n    DIFFERS: {self.fault}" if self.fault else line


def compare(name: str, project: Project, checkouts: Path, scratch: str) -> Comparison:
    """Runs `main` eagerly, twice under `jit`, and compiled whole with its plotting taken out."""
    enter(scratch)
    warnings.simplefilter("ignore")
    main = project.load(checkouts, name).main
    unplotted, attributes = without_plotting(main)
    unplotted, plotted = tenfuse.jit(unplotted, strict=True), tenfuse.jit(main)
    calls = unplotted, main, plotted, unplotted, plotted, unplotted
    _, eager, first, before, second, after = map(_Studio(attributes).run, calls)
    close = min(_count_close(run.pictures, eager.pictures) for run in (first, second))
    identical = sum(ours == theirs for ours, theirs in zip(second.pictures, eager.pictures))
    fault = _fault(first, eager) or _fault(second, eager)
    if close < len(eager.pictures):
        fault = fault or f"picture {close + 1} is another"
    times = eager.seconds, second.seconds, (before.seconds + after.seconds) / 2, first.seconds
    return Comparison(name, len(eager.pictures), identical, close, *times, fault)


def _fault(ours: Run, eager: Run) -> str | None:
    if len(ours.pictures) != len(eager.pictures):
        return f"{len(ours.pictures)} pictures"
    got, expected = (words_and_numbers(run.output) for run in (ours, eager))
    parts = ["the printed text", "the printed numbers"]
    return difference(list(zip(parts, got)), list(zip(parts, expected)))


def _count_close(ours: list[bytes], theirs: list[bytes]) -> int:
    for count, pair in enumerate(zip(ours, theirs)):
        if pair[0] != pair[1]:
            a, b = (np.frombuffer(zlib.decompress(x), np.uint8).astype(np.int16) for x in pair)
            if a.size != b.size or (abs(a - b) > _SHADES).mean() > _STRAY_PIXELS:
                return count
    return min(len(ours), len(theirs))


class _Studio:
    """Watches matplotlib: keeps each picture in place of sleeping, and times the calls."""

    def __init__(self, attributes: set[str]) -> None:
        import matplotlib.pyplot as plt
        from matplotlib.axis import Axis
        from matplotlib.colors import Colormap

        self.current, self.is_inside = Run(), False
        plt.figure()  # Choosing a back end edits pyplot's functions, so it comes first.
        plt.close()
        plt.FigureCanvasBase.start_event_loop = lambda canvas, timeout: self.current.keep(
            canvas.buffer_rgba()
        )
        for owner in plt, plt.Figure, plt.Axes, Axis, Colormap:
            for name in attributes:
                if isinstance(function := getattr(owner, name, None), FunctionType):
                    setattr(owner, name, self._untimed(function))

    def _untimed(self, function: FunctionType) -> FunctionType:
        def wrapper(*arguments: Any, **options: Any) -> Any:
            if self.is_inside:
                return function(*arguments, **options)
            self.is_inside, start = True, time.perf_counter()
            try:
                return function(*arguments, **options)
            finally:
                self.is_inside = False
                self.current.seconds -= time.perf_counter() - start

        # With no source, the compiler leaves it alone, as it would the installed original.
        wrapper.__code__ = wrapper.__code__.replace(co_filename="<matplotlib>")
        return wrapper

    def run(self, main: Callable[[], Any]) -> Run:
        import matplotlib.pyplot as plt
        from PIL import Image

        run = self.current = Run()
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            start = time.perf_counter()
            main()
            run.seconds += time.perf_counter() - start
        self.current, run.output = Run(), printed.getvalue()
        for file in sorted(Path().glob("*.png")):
            with Image.open(file) as image:
                run.keep(image.tobytes())
            file.unlink()
        plt.close("all")
        return run
