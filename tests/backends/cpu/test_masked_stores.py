"""Stores under masks touch only their own elements."""

import numpy as np
from support.schedules import Scheduled


def test_stores_with_edges_to_main_memory_leave_the_edges_alone():
    def f(a, b):
        for corner in range(4):
            a[:, 1:, corner] = np.tanh(b[:, 1:] * corner - b[:, :-1])

    Scheduled(f, (6000, 26, 4), (6000, 26))
