"""Programs whose time is that of passing between Python and compiled code."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import interpolate, signal
from scipy.linalg import blas

Array = NDArray[Any]

TRIPS = 2000
_SPLINE = interpolate.CubicSpline(np.linspace(0, 1, 9), np.arange(9.0) ** 2)


def add(a: Array, b: Array) -> Array:
    return a + b


def item_of_dict(table: dict[str, Array]) -> Array:
    return table["7"] * 2


def item_of_list(items: list[float], a: Array) -> Array:
    return items[7] * a


def a_fortran_routine(x: Array) -> float:
    total = 0.0
    for i in range(TRIPS):
        total += blas.dnrm2(x[i : i + 4])
    return total


def a_function_of_scipy(x: Array) -> float:
    total = 0.0
    for i in range(TRIPS):
        total += signal.lfilter([1.0, 0.5], [1.0, 0.2], x[i : i + 8])[3]
    return total


def an_object_of_scipy(x: Array) -> float:
    total = 0.0
    for i in range(TRIPS):
        total += _SPLINE(x[i])
    return total


def the_clock(x: Array) -> float:
    total = 0.0
    for i in range(TRIPS):
        total += x[i] * (time.perf_counter() > 0)
    return total


ENTRIES: dict[Callable[..., Any], Callable[[np.random.Generator], tuple[Any, ...]]] = {
    add: lambda rng: (rng.random(2), rng.random(2)),
    item_of_dict: lambda rng: ({str(k): rng.random(2) for k in range(1000)},),
    item_of_list: lambda rng: (rng.random(1500).tolist(), rng.random(2)),
}
HOST_CALLS = (a_fortran_routine, a_function_of_scipy, an_object_of_scipy, the_clock)
