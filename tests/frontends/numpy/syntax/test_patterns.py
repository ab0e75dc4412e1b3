"""`match` statements, on constants and on run-time values."""

from dataclasses import dataclass

import numpy as np
import pytest
from support.eager import agrees, falls_back, normal

X = normal(12)


@dataclass
class Scale:
    factor: float
    axis: int = 0


def on_data(x):
    total = 0.0
    for value in x:
        match int(2 * value), value > 0:
            case (0, _):
                continue
            case (1 | 2, up) if up and value < 1:
                total += value
            case (n, _) if n < -3:
                break
            case (n, _):
                total = total * n + 1
    return total


def on_options(x, option):
    match option:
        case None | "same":
            return x
        case int(n) | float(n) if False:
            return n
    return -x


def on_structure(x, option):
    match option:
        case Scale(factor, axis=0):
            return x * factor
        case Scale() | None | "same":
            return x
        case [first, *middle, last]:
            return x * first + len(middle) - last
        case {"shift": float(shift) as same}:
            return x + shift + same
        case np.ndarray():
            return x + option
        case _:
            return -x


def test_on_run_time_values():
    agrees(on_data, (X,), (-X,))


@pytest.mark.parametrize(
    "option",
    [None, "same", "ab", Scale(2.0), Scale(2.0, 1), (1, 2), [3, 0, 0, 1], [1], {"shift": 0.5}],
)
def test_on_structure(option):
    agrees(on_structure, (X, option))


def test_alternatives_that_bind_names_fall_back():
    falls_back(on_options, X, 2, match="alternatives that bind names")
