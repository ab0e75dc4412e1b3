"""Variables whose kind depends on the path, or that the first trip of a loop binds."""

import numpy as np
import pytest
from support.eager import agrees, count, normal

import tenfuse

X = abs(normal(6))
CALLS = (X,), (-X,), (X - 0.3,)


def total_of_hits(x):
    total = 0
    for level in (0.3, 0.6):
        if np.any(x > level):
            total = total + np.where(x > level, x, 0)
    return total * x, total, np.sum(total), isinstance(total, int)


def summed_in_place(x):
    total, first = 0.0, x.copy()
    for i in range(2000):
        if x[i % 6] > 0:
            total += first
    first += total
    return total, first


def shares_the_argument(x):
    scale = x if x[0] > 0 else 2
    scale *= 3
    x[:] = scale
    return scale


def label(x):
    kind = "none"
    for value in x:
        if value > 0.5:
            kind = "high"
        elif value > 0:
            kind = "low"
    return kind, x * 2 if kind in ("high", "other") else x, kind.upper()


def dtype_by_path(x):
    y = np.arange(6)
    while x.sum() > y.sum() - 14:
        y = y * 1.5
    return y, y.mean(), y // 2


def guarded_by_a_flag(x):
    best, found = 0, False
    for i in range(5):
        if x[i] > 0:
            best, found = x[i : i + 2] * 2, True
    return best[1] if found else x[0]


def none_or_either(x):
    out = None
    if x[0] > 0:
        out = x + 1 if x[1] > 0 else 1.0
    return out if out is None else out * 2


def first_bound_in_trip_zero(x):
    for n in range(5000):
        x = np.cos(x)
        if n > 0 and abs(last - x.sum()) < 1e-6:  # noqa: F821
            break
        last = x.sum()  # noqa: F841
    return x, n


def none_until_a_hit(x):
    previous, seen, total = None, False, x[0]
    for i in range(3000):
        if seen:
            total += (x - previous)[0]
        if x[i % 6] > 0.2:
            previous, seen = x * i, True
    return total


def none_as_an_operand(x):
    best = row = None
    for i in range(6):
        if abs(x[i]) > 0.2:
            best, row = i, x * i
    return np.outer(x, x)[:, best], np.abs(row), float(best)


def added_in_place_unless_none(x):
    step = x * 2 if x[0] != 0 else None
    x += step


@pytest.mark.parametrize(
    "function",
    [
        total_of_hits,
        summed_in_place,
        shares_the_argument,
        label,
        dtype_by_path,
        guarded_by_a_flag,
        none_or_either,
        first_bound_in_trip_zero,
        none_until_a_hit,
        none_as_an_operand,
        added_in_place_unless_none,
    ],
)
def test_agrees_on_every_path(function):
    agrees(function, *CALLS)


def test_a_late_binding_needs_no_peeled_trip():
    assert count("reduce", first_bound_in_trip_zero, X) <= 2


def test_an_option_that_the_operation_rejects_raises_as_eagerly():
    def second(x):
        return (x if x[0] > 0 else 0)[1]

    compiled = tenfuse.jit(second)
    assert compiled(X) == X[1]
    with pytest.raises(TypeError, match="not subscriptable"):
        compiled(-X)
