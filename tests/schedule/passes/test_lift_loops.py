"""Independent loops become axes of a nest."""

import math

import numpy as np
import pytest
from support.schedules import Scheduled

import tenfuse
from tenfuse.loopir.statements import For, ParallelFor


def test_independent_scalar_loops_become_one_nest():
    def f(a, b):
        for j in range(1, 299):
            for i in range(400):
                if a[i, j] > 1:
                    b[i, j] = a[i, j - 1] + a[i, j + 1]

    scheduled = Scheduled(f, (400, 300), (400, 300))
    (sweep,) = scheduled.program.body
    assert [nest.extents for nest in sweep.nests] == [(400, 298)]


@pytest.mark.parametrize("offset", [-1, 1])
def test_dependent_trips_stay_in_order(offset):
    def f(a):
        for i in range(1, 399):
            for j in range(1, 299):
                a[i, j] = 0.5 * (a[i + offset, j + 1] + a[i, j])

    scheduled = Scheduled(f, (400, 300))
    assert isinstance(scheduled.program.body[0], For)


def roots(x, out):
    for i in range(len(x)):
        out[i] = math.sqrt(x[i])


def test_dear_checks_are_not_computed_twice():
    def f(x):
        out = np.zeros(len(x))
        for i in range(len(x)):
            out[i] = math.sqrt(math.exp(x[i]) - 1)
        return out

    assert Scheduled(f, (5000,)).count("sqrt") == 1


def test_a_loop_with_checks_is_vectorised_and_still_fails_at_the_right_trip():
    scheduled = Scheduled(roots, (50_000,), (50_000,))
    assert any(nest.extents == (50_000,) for s in scheduled.stmts(ParallelFor) for nest in s.nests)
    x, out = np.full(50_000, 4.0), np.zeros(50_000)
    x[777] = -1
    with pytest.raises(ValueError, match=r"math domain error|nonnegative"):
        tenfuse.jit(roots, strict=True)(x, out)
    assert out.tolist() == [2] * 777 + [0] * 49_223
