"""Updates are made in place, or in a second buffer that is swapped."""

import pytest
from support.schedules import Scheduled

from tenfuse.loopir.buffers import Space
from tenfuse.loopir.statements import For, Kind, Nest, SwapBuffers, walk


def test_an_update_costs_its_slice():
    def f(a):
        a[5, 3:9] += a[7, 3:9]

    scheduled = Scheduled(f, (500, 500))
    assert [nest.extents for nest in scheduled.stmts(Nest)] == [(6,)]


def test_an_overlapping_update_copies_only_its_slice():
    def f(a):
        a[5, 1:] = a[5, :-1]

    assert Scheduled(f, (500, 500)).temporaries(Space.SHARED) == [(499,)]


@pytest.mark.parametrize("steps", [40, 41])
def test_a_stencil_in_place_in_a_loop_swaps_buffers(steps):
    def f(p):
        for _ in range(steps):
            p[1:-1, 1:-1] = 0.25 * (p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2])

    scheduled = Scheduled(f, (30, 40))
    (loop,) = scheduled.stmts(For)
    inside = list(walk(loop.body))
    assert sum(isinstance(step, SwapBuffers) for step in inside) == 1
    assert [s.kind for s in inside if isinstance(s, Nest) and s.extents] == [Kind.MAP]
