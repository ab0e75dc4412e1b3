"""What a loop that appends is lowered to."""

import numpy as np
from support.schedules import Scheduled

from tenfuse.loopir.statements import Allocate, For, Nest, walk


def test_appending_to_an_array_copies_nothing():
    def halvings(x):
        log = np.zeros(0)
        while x[0] > 1e-9:
            x[0] /= 2
            log = np.append(log, x[0])
        return log

    loop, *_ = Scheduled(halvings, (3,)).stmts(For)
    assert loop.proceed
    assert not any(stmt.extents for stmt in walk(loop.body) if isinstance(stmt, Nest))
    assert sum(isinstance(stmt, Allocate) for stmt in loop.body) == 1


def test_a_list_whose_length_is_known_needs_no_allocation():
    def doubled(x):
        items = []
        for v in x:
            items.append(2 * v)
        return np.array(items)

    scheduled = Scheduled(doubled, (2_200_000,))
    assert not scheduled.stmts(Allocate)


def test_a_counted_loop_grows_its_list_once():
    def in_rounds(x):
        items = []
        while x[0] > 0.01:
            x[0] /= 2
            for v in x:
                items.append(2 * v)
        return np.array(items)

    loop, *_ = Scheduled(in_rounds, (50,)).stmts(For)
    assert (50,) in [stmt.extents for stmt in loop.body if isinstance(stmt, Nest)]
