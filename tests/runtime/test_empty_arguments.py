"""An empty argument spans no memory, whatever its strides are."""

import numpy as np
import pytest
from support.guarded import guarded_copy

import tenfuse
from tenfuse.driver.compiler import compile_graph
from tenfuse.ir.indexing import stride_symbol

MATRIX = tenfuse.fake((tenfuse.Dim("rows", 0), tenfuse.Dim("columns", 0)), np.float64)
ROW_PITCH = stride_symbol("pitch", 100).expr, 1


@pytest.mark.parametrize("shape", [(0, 40), (40, 0)])
def test_padding_loads_nothing_from_it(shape):
    engine = compile_graph(tenfuse.capture(lambda x: np.pad(x, 2), MATRIX), [ROW_PITCH])
    (padded,) = engine.run(guarded_copy(np.ones(shape), "end"))
    np.testing.assert_array_equal(padded, np.zeros(np.add(shape, 4)), strict=True)
