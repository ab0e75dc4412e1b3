"""Transposed operands, which are read in runs."""

import numpy as np
import pytest
from support.eager import agrees
from support.guarded import guard_pages, guarded_copy
from support.schedules import Scheduled

import tenfuse
from tenfuse.backends.cpu.transposing import jammed, neighbours
from tenfuse.loopir.statements import Nest
from tenfuse.schedule.nests import Crossing


def turned(a):
    return a.T.copy(), np.rot90(a).copy(), np.ascontiguousarray(a.T[1:] != a.T[:-1])


@pytest.mark.parametrize("dtype", ["?", "i2", "f4", "f8"])
def test_every_element_finds_its_place(dtype):
    a = np.random.default_rng(0).integers(0, 2 if dtype == "?" else 999, (75, 37)).astype(dtype)
    with guard_pages("end"):
        np.testing.assert_equal(tenfuse.jit(turned, strict=True)(guarded_copy(a, "end")), turned(a))


def test_at_any_size():
    shapes = [(300, 200), (301, 201), (302, 202), (303, 203), (70, 3), (2, 17), (9, 9)]
    agrees(
        lambda a: a.T.copy(), *((np.arange(n * m, dtype="f4").reshape(n, m),) for n, m in shapes)
    )


def test_rows_made_together_share_their_loads():
    (nest,) = Scheduled(lambda a: a.T.copy(), (40, 42)).stmts(Nest)
    groups, rest = jammed(nest, Crossing(0, 4))
    assert (groups.extents, rest.extents) == ((10, 40), (2, 40))
    assert [len(run) for run in neighbours(groups)] == [2, 2]
