"""Threads share independent loops."""

import numpy as np
import pytest
from support.schedules import Scheduled

import tenfuse
from tenfuse.loopir.statements import ParallelFor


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
