"""`python -m benchmarks.idioms`: loops against Numba, sorting against NumPy, and crossings."""

import random
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
import typer
from numba.core.errors import NumbaError

import tenfuse
from benchmarks.idioms import crossings
from benchmarks.idioms.loops import LOOPS
from benchmarks.measure import wait_until_idle

app = typer.Typer(add_completion=False)
Maker = Callable[[np.random.Generator], tuple[Any, ...]]

_ROUNDS = 5
_SORTED = 10**6
_ORDERS: dict[str, Callable[[Any], Any]] = {
    "random": lambda x: x,
    "sorted": np.sort,
    "reversed": lambda x: np.sort(x)[::-1].copy(),
    "few values": lambda x: np.floor(x) % 8,
    "NaNs": lambda x: np.where(np.arange(len(x)) % 100, x, np.nan).astype(x.dtype),
}
_SORTS: dict[str, Callable[[Any], Any]] = {
    "sort": lambda x: np.sort(x),
    "argsort": lambda x: np.argsort(x),
    "median": lambda x: np.median(x),
    "unique": lambda x: np.unique(x),
}


def _seeded(make: Maker) -> tuple[Any, ...]:
    random.seed(0)
    np.random.seed(0)
    return make(np.random.default_rng(0))


def _outcome(function: Callable[..., Any], make: Maker) -> list[Any]:
    """The result, what is left in the arguments, and the next draw from each generator."""
    arguments = _seeded(make)
    result = function(*arguments)
    left = (x.random() if isinstance(x, np.random.Generator) else x for x in arguments)
    return [result, *(x for x in left if type(x) is not dict), random.random(), np.random.random()]


def _compiled(function: Callable[..., Any], make: Maker) -> Callable[..., Any]:
    compiled = tenfuse.jit(function, strict=True)
    for got, expected in zip(_outcome(compiled, make), _outcome(function, make), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-10, atol=1e-13)
    return compiled


def _seconds(functions: list[Callable[..., Any]], arguments: Any, calls: int = 1) -> list[float]:
    """The least time of a call of each. They take turns, which spreads the machine's noise."""

    def least(function: Callable[..., Any]) -> float:
        wait_until_idle()
        return min(timeit.repeat(partial(function, *arguments), number=calls, repeat=3)) / calls

    return list(map(min, zip(*([*map(least, functions)] for _ in range(_ROUNDS)))))


@app.command()
def loops() -> None:
    """Samplers and filters, against NumPy and Numba."""
    typer.echo(f"{'':14}{'tenfuse, ms':>12}{'NumPy':>8}{'Numba':>8}")
    for function, make in LOOPS.items():
        contenders, arguments = [_compiled(function, make), numba.njit(function)], _seeded(make)
        try:
            contenders[1](*arguments)
        except NumbaError:
            del contenders[1]
        ours, *theirs = _seconds(contenders, arguments)
        eager = min(timeit.repeat(partial(function, *arguments), number=1, repeat=2))
        against = f"{theirs[0] / ours:.2f}" if theirs else "refused"
        typer.echo(f"{function.__name__:14}{1e3 * ours:12.2f}{eager / ours:8.0f}{against:>8}")


@app.command()
def sorting() -> None:
    """A million elements, against NumPy."""
    typer.echo(f"{'':18}" + "".join(f"{name:>12}" for name in _ORDERS))
    values = np.random.default_rng(0).normal(size=_SORTED) * 1e8
    for name, function in _SORTS.items():
        for dtype in map(np.dtype, ("float64", "float32", "int64", "int32")):
            compiled, ratios = tenfuse.jit(function, strict=True), []
            for order in list(_ORDERS)[: None if dtype.kind == "f" else -1]:
                x = _ORDERS[order](values.astype(dtype)).astype(dtype)
                expected = np.argsort(x, stable=True) if name == "argsort" else function(x)
                np.testing.assert_array_equal(compiled(x), expected, strict=True)
                eager, ours = _seconds([function, compiled], [x])
                ratios.append(f"{eager / ours:12.2f}")
            typer.echo(f"{name:9}{dtype.name:9}{''.join(ratios)}")


@app.command("crossings")
def time_crossings() -> None:
    """Microseconds for a whole call, and for a trip that makes one host call."""
    typer.echo(f"{'':22}{'Python':>8}{'tenfuse':>8}")

    def show(function: Callable[..., Any], make: Maker, calls: int, trips: int) -> None:
        times = _seconds([function, _compiled(function, make)], _seeded(make), calls)
        typer.echo(f"{function.__name__:22}" + "".join(f"{1e6 * t / trips:8.2f}" for t in times))

    for function, make in crossings.ENTRIES.items():
        show(function, make, 10_000, 1)
    for function in crossings.HOST_CALLS:
        show(function, lambda rng: (rng.random(crossings.TRIPS + 8),), 1, crossings.TRIPS)


if __name__ == "__main__":
    app()
