"""Tests of integers go where their ranges settle them, and only there."""

import numpy as np
import pytest

import tenfuse
from tenfuse.driver.pipeline import optimise
from tenfuse.errors import LimitError
from tenfuse.ops import Check


def checks(function, *arguments):
    graph = optimise(tenfuse.capture(function, *arguments))
    return [node.op.error for node in graph.walk() if isinstance(node.op, Check)]


def test_a_counter_neither_overflows_nor_counts_from_the_end():
    def f(x):
        i = 0
        while x[i] > 0:
            i += 1
        return i

    assert checks(f, np.ones(5)) == [IndexError]
    fast = tenfuse.jit(f, strict=True)
    assert fast(np.array([1.0, 2, 3, 0, 1])) == 3
    with pytest.raises(IndexError, match="index 5 is out of bounds"):
        fast(np.ones(5))


def test_a_counter_that_falls_still_wraps():
    def f(x):
        i = 1
        while x[i] > 0:
            i -= 1
        return i

    assert tenfuse.jit(f, strict=True)(np.array([1.0, 2, 0, 3, 1])) == -3


@pytest.mark.parametrize(
    ("start", "step"),
    [
        (2**63 - 50, lambda n: n + 1),
        (50 - 2**63, lambda n: n - 1),
        (0, lambda n: n + 2**57),
        (1, lambda n: n + n),
        (-1, lambda n: 3 * n),
    ],
)
def test_what_can_overflow_keeps_its_check(start, step):
    def f(x):
        n = start
        for value in x:
            if value > 0:
                n = step(n)
        return n

    assert checks(f, np.ones(100)) == [LimitError]
    with pytest.raises(LimitError):
        tenfuse.build(f, np.ones(100))(np.ones(100))
