"""Temporaries share the arena."""

import numpy as np
from support.schedules import Scheduled


def test_temporaries_that_are_not_alive_together_share_memory():
    def f(x):
        for _ in range(4):
            x = np.tanh(x)
            x = x + x.T + x[::-1]
        return x

    assert Scheduled(f, (300, 300)).program.shared_bytes < 3.1 * 300 * 300 * 8
