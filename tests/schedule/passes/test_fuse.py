"""Nests that become one body."""

import numpy as np
from support.schedules import Scheduled

from tenfuse.loopir.statements import Nest


def test_siblings_with_different_boxes_share_one_body():
    def f(x, a, b):
        t = np.tanh(x)
        a[1:-2, 2:-2] = t[1:-2, 2:-2] + 1
        b[2:-2, 1:-2, :, 0] = t[2:-2, 1:-2] * 2
        b[2:-2, 1:-2, 1:, 1] = t[2:-2, 1:-2, 1:] * 3

    scheduled = Scheduled(f, (40, 50, 26), (40, 50, 26), (40, 50, 26, 2))
    assert len(scheduled.stmts(Nest)) == scheduled.count("tanh") == 1
    assert scheduled.program.shared_bytes == scheduled.program.private_bytes == 0
