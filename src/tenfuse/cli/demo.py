"""`tenfuse demo`: the bundled example, compiled, checked and timed."""

import statistics
import time
from collections.abc import Callable
from typing import Annotated

import numpy as np
import typer

import tenfuse
from tenfuse.examples.isoneutral import isoneutral_mixing, make_inputs

_REPEATS = 5
_TOLERANCE = 1e-12  # As a share of each field's largest value.


def demo(
    grid: Annotated[
        tuple[int, int, int], typer.Option(help="Cells to the east, to the north and down.")
    ] = (160, 160, 32),
) -> None:
    """Compile an ocean-mixing scheme written in plain NumPy, check it and time it."""
    if min(grid) < 3:
        raise typer.BadParameter("each axis needs at least 3 cells", param_hint="--grid")
    ocean, expected = make_inputs(grid)
    _, mixing = make_inputs(grid)
    compiled = tenfuse.jit(isoneutral_mixing, strict=True)
    typer.echo(f"Isoneutral mixing on {' x '.join(map(str, grid))} cells, in float64")

    first_call = _seconds(compiled, ocean, mixing)
    isoneutral_mixing(ocean, expected)
    for name, field in vars(expected).items():
        difference = np.abs(getattr(mixing, name) - field).max()
        if not difference <= _TOLERANCE * np.abs(field).max():
            typer.echo(f"error: {name} differs from NumPy's by {difference:.3g}", err=True)
            raise typer.Exit(1)

    rounds = [
        (_seconds(isoneutral_mixing, ocean, expected), _seconds(compiled, ocean, mixing))
        for _ in range(_REPEATS)
    ]
    eager, fused = map(statistics.median, zip(*rounds))
    report = {
        "operators in": len(tenfuse.capture(isoneutral_mixing, ocean, mixing).nodes),
        "kernels out": len(compiled.engine(ocean, mixing).kernels),
        "compile time": f"{first_call:.2f} s (the first call; later processes use the disk cache)",
        "results": f"all {len(vars(mixing))} fields agree with NumPy",
        "NumPy": f"{1e3 * eager:.1f} ms",
        "tenfuse": f"{1e3 * fused:.1f} ms",
        "speed-up": f"{eager / fused:.1f}x",
    }
    for label, value in report.items():
        typer.echo(f"  {label:<14}{value}")


def _seconds(function: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start
