import numpy as np

import tenfuse


def test_a_row_whose_bound_passes_64_bits():
    grid = tenfuse.fake((tenfuse.Dim("rows"), tenfuse.Dim("columns")), np.float64)
    engine, x = tenfuse.build(lambda x: np.sort(x, axis=None), grid), np.sin(np.arange(35.0))
    np.testing.assert_array_equal(engine(x.reshape(5, 7)), np.sort(x))
