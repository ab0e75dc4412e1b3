"""Assignments by index and by mask."""

import numpy as np
import pytest
from support.eager import agrees, normal
from support.schedules import Scheduled

from tenfuse.backends.cpu.assignments import scatters_rows, skippable
from tenfuse.driver.pipeline import pipeline_for
from tenfuse.loopir.statements import Kind, Nest

COSTS = pipeline_for("cpu", "x86-64-v4").costs.vectors


def scattered(a, rows, new):
    np.add.at(a, rows, new)
    a[rows[:3], ::-1] = new[:3]
    np.add.at(a, (rows[:, None], np.arange(a.shape[1]) // 2), new)


@pytest.mark.parametrize("dtype", ["u1", "f8", "c16"])
def test_rows_that_repeat_are_written_in_order(dtype):
    a, new = (np.abs(9 * normal(n, 43, seed=n)).astype(dtype) for n in (4, 5))
    agrees(scattered, (a, np.array([3, 0, -1, 0, 0]), new))


def test_only_distinct_elements_share_a_vector():
    def program(a, rows, new):
        scattered(a, rows.astype(int), new)

    nests = Scheduled(program, (4, 43), (5,), (5, 43)).stmts(Nest)
    scatters = [nest for nest in nests if nest.kind is Kind.SCATTER]
    assert [scatters_rows(nest, COSTS) for nest in scatters] == [True, True, False]


def test_a_mask_skips_what_it_leaves():
    def cleared(a, weights):
        a[weights > 1.45] = 0

    for shape in ((200, 301), (200,)):
        scheduled = Scheduled(cleared, (200, 301), shape)
        nests = [nest for nest in scheduled.stmts(Nest) if nest.extents]
        assert skippable(nests[-1], COSTS)
