"""Rows of a fixed length, whose edges have constant masks."""

import numpy as np
import pytest
from support.guarded import guard_pages, guarded_copy
from support.schedules import Scheduled

import tenfuse
from tenfuse.backends.cpu.columns import Columns
from tenfuse.backends.description import Request
from tenfuse.driver.pipeline import optimise, pipeline_for
from tenfuse.loopir.statements import Nest


def edges(a, b):
    spread = np.pad(b, ((0, 2), (2, 0))) + np.pad(b, ((2, 0), (0, 2))) + np.roll(a, (1, -1), (0, 1))
    a[1:-1, 1:-1] += b
    return spread, spread[1:, 3:] * 2


@pytest.mark.parametrize(
    ("dtype", "length", "side"), [("f8", 25, "start"), ("f8", 50, "end"), ("f4", 55, "end")]
)
def test_edges_stay_inside_their_arrays(dtype, length, side):
    a = np.arange(6 * length, dtype=dtype).reshape(6, length)
    b = -a[2:, 2:]
    with guard_pages(side):
        ours = guarded_copy(a, side)
        got = tenfuse.jit(edges, strict=True)(ours, guarded_copy(b, side))
        np.testing.assert_equal((*got, ours), (*edges(a, b), a))


def test_a_row_falls_into_a_few_stretches():
    (nest,) = Scheduled(lambda x: np.pad(x, 1), (3, 40)).stmts(Nest)
    columns = Columns(nest, 42)
    assert columns.is_regular
    assert columns.stretches(4) == [range(0, 4, 4), range(4, 40, 4), range(40, 44, 4)]
    assert [columns.used[load] for load in columns.loads] == [2**41 - 2]


@pytest.mark.parametrize("target", ["x86-64-v3", "x86-64-v4", "aarch64"])
def test_no_mask_on_the_column_is_computed(target):
    graph = optimise(tenfuse.capture(lambda x: np.pad(x, 1), np.ones((3, 60))))
    code = pipeline_for("cpu", target).emit(Request(graph, None), graph).text()
    assert "select <" in code
    assert "icmp sge <" not in code
