"""Which numbers become run-time values, and which stay fixed."""

import numpy as np
from support.eager import agrees, normal

X = normal(6)


def test_floats_never_recompile_and_ints_once():
    def power(x, factor, n):
        for _ in range(n):
            x = x * factor
        return x[: n + 1]

    calls = [(X, 0.5 + n, n) for n in (7, 8, 1, 3, 100)]
    compiled = agrees(power, *calls)
    assert len({compiled.engine(*call) for call in calls}) == 1


def test_numbers_that_python_needs_stay_fixed():
    def grid(n, offset, length):
        return np.arange(n) + offset, np.zeros(int(length / 0.5))

    compiled = agrees(grid, (3, 1, 2.0), (4, 2, 2.0), (4, 3, 3.0), (4, 2**40, 3.0))
    assert compiled.engine(4, 50, 3.0) is compiled.engine(4, 60, 3.0)
