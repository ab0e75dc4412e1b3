"""Lists, arrays and tapes that grow while the program runs."""

import numpy as np
import pytest
from support.gpu_checks import commands_of, whole_numbers

import tenfuse
from tenfuse.runtime.cuda import plan


def collatz(start):
    n, orbit = int(start), []
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        orbit.append(n)
    return np.array(orbit)


def by_parity(limits):
    odd, even = [], []
    for i in range(limits[0]):
        for j in range(limits[1]):
            if (i + j) % 3:
                odd.append(10 * i + j)
            else:
                even.append(i - j)
    return np.array(odd), np.array(even)


def test_a_small_loop_that_appends_needs_the_host_only_to_double_its_list(meter):
    engine = tenfuse.build(collatz, np.array(7))
    np.testing.assert_array_equal(engine(np.array(27)), collatz(27))
    assert len(collatz(27)) == 111 and len(meter.grids) < 40
    meter.clear()
    np.testing.assert_array_equal(engine(np.array(7)), collatz(7))
    assert len(meter.grids) < 8 and not meter.allocated


def test_a_loop_resumes_inside_other_loops_and_branches():
    engine = tenfuse.build(by_parity, np.array([2, 2]))
    assert len(commands_of(engine, plan.LaunchLoop)) == 1
    for limits in map(np.array, [(3, 4), (5, 5)]):
        for got, expected in zip(engine(limits), by_parity(limits), strict=True):
            np.testing.assert_array_equal(got, expected, strict=True)


def test_a_check_that_fails_ends_a_loop_that_appends():
    def follow(links):
        path, at = [], links[0]
        while at:
            path.append(at)
            at = links[at]
        return np.array(path)

    engine = tenfuse.build(follow, np.zeros(6, int))
    with pytest.raises(IndexError, match="99"):
        engine(np.array([1, 2, 3, 4, 5, 99]))
    assert engine(np.array([3, 0, 1, 2, 0, 0])).tolist() == [3, 2, 1]


def history(x):
    states = []
    while x.max() < 14:
        x += 1
        states.append(x[::-1] * 2)
    return np.stack(states)


def test_a_list_of_large_arrays_keeps_its_contents_as_it_grows(meter):
    engine = tenfuse.build(history, tenfuse.fake((tenfuse.Dim("n"),), float))
    x = whole_numbers(300)
    meter.limit = 3 * x.nbytes
    with pytest.raises(MemoryError):
        engine(given := x.copy())
    np.testing.assert_array_equal(given, x)
    meter.limit = float("inf")
    for length in (300, 7):
        np.testing.assert_array_equal(engine(x[:length].copy()), history(x[:length].copy()))


def test_the_gradient_of_a_loop_with_no_limit():
    def settle(x):
        while x.sum() > 1:
            x = x * x
        return x.sum()

    x = np.array([0.9, 0.95, 0.8])
    np.testing.assert_allclose(tenfuse.grad(settle)(x), 16 * x**15, rtol=1e-12)
