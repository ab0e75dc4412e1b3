"""An empty argument spans no memory, whatever its strides are."""

import numpy as np
import pytest
from support.guarded import guarded_copy

import tenfuse
from tenfuse.driver.compiler import compile_graph
from tenfuse.ir.indexing import stride_symbol

MATRIX = tenfuse.fake((tenfuse.Dim("rows", 0), tenfuse.Dim("columns", 0)), np.float64)
ROW_PITCH = stride_symbol("pitch", 100).expr, 1


def scaled_then_indexed(x, y, at):
    x *= 2
    y[at[0]] = x.sum()
    return y[int(y[0])]


@pytest.mark.parametrize("shape", [(0, 40), (40, 0)])
def test_padding_loads_nothing_from_it(shape):
    engine = compile_graph(tenfuse.capture(lambda x: np.pad(x, 2), MATRIX), [ROW_PITCH])
    (padded,) = engine.run(guarded_copy(np.ones(shape), "end"))
    np.testing.assert_array_equal(padded, np.zeros(np.add(shape, 4)), strict=True)


def test_an_undo_log_copies_nothing_of_it():
    y, at = np.full(3, 9.0), np.ones(1, int)
    graph = tenfuse.capture(scaled_then_indexed, MATRIX, y, at)
    engine = compile_graph(graph, [ROW_PITCH, None, None], atomic=True)
    with pytest.raises(IndexError):
        engine.run(guarded_copy(np.ones((40, 0)), "end"), y, at)
    assert y.tolist() == [9, 9, 9]
