"""Bands of nests, their windows, and what threads share."""

import numpy as np
import pytest
from support.schedules import Scheduled

import tenfuse
from tenfuse.loopir.buffers import Space
from tenfuse.loopir.statements import ParallelFor


def test_a_costly_producer_slides_and_runs_once():
    def f(x):
        t = np.tanh(x)
        return t[2:, 1:] + t[1:-1, :-1] + t[:-2, 1:]

    scheduled = Scheduled(f, (300, 2000))
    assert scheduled.count("tanh") == len(scheduled.kernels) == 1
    assert scheduled.temporaries(Space.PRIVATE) == [(3, 2000)]
    assert scheduled.temporaries(Space.SHARED) == []


def test_short_rows_slide_in_blocks():
    def f(x):
        t = np.exp(x)
        return t[1:] - t[:-1]

    scheduled = Scheduled(f, (100_003,))
    ((length,),) = scheduled.temporaries(Space.PRIVATE)
    assert 512 < length < 5000 and scheduled.temporaries(Space.SHARED) == []


def test_softmax_is_one_pass_with_no_full_temporary():
    def f(x):
        e = np.exp(x - x.max(axis=-1, keepdims=True))
        return e / e.sum(axis=-1, keepdims=True)

    scheduled = Scheduled(f, (3, 4, 200, 300))
    assert scheduled.count("exp") == len(scheduled.kernels) == 1
    assert scheduled.program.shared_bytes == 0 and scheduled.program.private_bytes < 40_000


@pytest.mark.parametrize(("side", "parallel_loops"), [(120, 2), (20, 0)])
def test_threads_copy_back_what_threads_computed(side, parallel_loops):
    def f(p):
        for _ in range(30):
            p[1:-1, 1:-1] = (p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2]) / 4.1
            p[:, 0] = p[:, 1]
            p[0] = p[1]

    assert len(Scheduled(f, (side, side)).stmts(ParallelFor)) == parallel_loops


@pytest.mark.parametrize("total", [np.sum, np.max, np.argmax])
def test_rows_computed_again_leave_a_second_total_alone(total):
    def f(x, y):
        passing, lasting = total(x * y, axis=1), total(x * x, axis=1)
        return passing[2:] - passing[:-2], lasting

    x, y = np.random.default_rng(0).integers(1, 99, (2, 40_000, 8)).astype(float)
    for got, want in zip(tenfuse.jit(f, strict=True)(x, y), f(x, y), strict=True):
        np.testing.assert_array_equal(got, want)
