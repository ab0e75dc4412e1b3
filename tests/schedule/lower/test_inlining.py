"""Which values get a nest of their own."""

import numpy as np
from support.schedules import Scheduled

from tenfuse.loopir.statements import Nest, ParallelFor


def test_cheap_producers_are_inlined():
    def f(x):
        doubled = 2 * x
        return doubled[1:] + doubled[:-1]

    scheduled = Scheduled(f, (400, 300))
    assert len(scheduled.stmts(Nest)) == 1
    assert scheduled.program.shared_bytes == scheduled.program.private_bytes == 0


def test_a_reduction_takes_in_its_producer():
    def f(x, y):
        return np.sum(np.sqrt(x) * y), np.sum(x - y)

    scheduled = Scheduled(f, (1000, 700), (1000, 700))
    assert len(scheduled.stmts(ParallelFor)) == 1 and scheduled.program.shared_bytes < 10_000
