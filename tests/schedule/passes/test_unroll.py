"""Short vectors that a loop updates live in registers."""

import numpy as np
from support.schedules import Scheduled

from tenfuse.loopir.buffers import Space
from tenfuse.loopir.statements import For, Nest, walk


def test_a_stepper_on_three_numbers_has_no_arrays():
    def f(y, turn):
        def slope(y):
            return np.array([y[1] - y[0], y[0] * (2 - y[2]), y[0] * y[1] - y @ y])

        for _ in range(100):
            y = y + 0.001 * (turn @ slope(y + 0.0005 * slope(y)))
        return y * 2

    scheduled = Scheduled(f, (3,), (3, 3))
    (loop,) = scheduled.stmts(For)
    assert not any(stmt.extents for stmt in walk(loop.body) if isinstance(stmt, Nest))
    assert scheduled.temporaries(Space.SHARED) == []


def test_an_array_that_data_indexes_stays_whole():
    def f(x):
        sums = np.zeros(3)
        for value in x:
            sums[int(value * 2)] += value
            sums *= 0.5
        return sums.max()

    assert Scheduled(f, (50,)).temporaries(Space.SHARED) == [(3,)]


def test_nests_of_a_few_short_rows_fuse_into_one():
    def f(y, turn):
        for _ in range(100):
            y = y + 0.001 * np.array([y[1] - y[0], y[0] * (2 - y[2]), np.sum(y * turn, 0)])
        return y * 2

    (loop,) = Scheduled(f, (3, 16), (3, 16)).stmts(For)
    assert [nest.extents for nest in loop.body] == [(16,)]
