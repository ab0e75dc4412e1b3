"""Threads share independent loops."""

import numpy as np
import pytest
from support.guarded import guard_pages
from support.schedules import Scheduled

import tenfuse
from tenfuse.loopir.statements import ParallelFor, allocated_in


def test_independent_rows_of_a_recurrence_are_threaded():
    def f(a):
        for i in range(300):
            for j in range(1, i):
                a[i, j] += 0.5 * a[i, j - 1]

    (sweep,) = Scheduled(f, (300, 300)).program.body
    assert isinstance(sweep, ParallelFor)


def test_a_threaded_loop_reports_its_earliest_failure():
    def f(table, picks):
        totals = np.zeros(len(picks))
        for i in range(len(picks)):
            for j in range(picks.shape[1]):
                totals[i] += table[picks[i, j]]
        return totals

    fast, picks = tenfuse.jit(f, strict=True), np.ones((400, 300), dtype=int)
    assert fast(np.arange(5.0), picks).tolist() == [300] * 400
    picks[390, 0], picks[190, 7] = 9, 6
    with pytest.raises(IndexError, match="index 6 is out of bounds"):
        fast(np.arange(5.0), picks)


def orbit_medians(starts, weights):
    medians = np.empty(len(starts))
    for i in range(len(starts)):
        orbit = [starts[i]]
        while orbit[-1] > 1:
            orbit.append(orbit[-1] - weights[len(orbit) % 3])
        later = np.array(orbit)
        medians[i] = np.cumsum(later[later > 2])[::-1].cumsum().sum() + later[len(later) // 2]
    return medians


@pytest.mark.parametrize("side", ["start", "end"])
def test_each_thread_has_arrays_of_its_own_that_grow(side):
    (loop,) = [
        s for s in Scheduled(orbit_medians, (64,), (3,)).program.body if isinstance(s, ParallelFor)
    ]
    assert {bool(buffer.capacity) for buffer in allocated_in(loop.body)} == {True, False}
    starts, weights = np.geomspace(0.5, 3e4, 64), np.array([1.0, 2.0, 0.5])
    with guard_pages(side):
        found = tenfuse.jit(orbit_medians, strict=True)(starts, weights)
    np.testing.assert_allclose(found, orbit_medians(starts, weights), 1e-12)


def test_a_loop_that_allocates_and_adds_to_its_results_is_not_repeated():
    def f(starts):
        totals = np.sqrt(starts)
        for i in range(len(starts)):
            orbit = [starts[i]]
            while orbit[-1] > 1:
                orbit.append(orbit[-1] - 1)
            totals[i] += orbit[len(orbit) // 2]
        return totals

    starts = np.geomspace(0.5, 3e4, 64)
    np.testing.assert_array_equal(tenfuse.jit(f, strict=True)(starts), f(starts))
