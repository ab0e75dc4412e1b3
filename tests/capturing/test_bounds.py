"""The upper bounds that `build` chooses for `Dim`s with no `max`."""

import numpy as np
from support.onnx_checks import normal

import tenfuse
from tenfuse import Dim, fake


def test_open_dims_get_smaller_bounds_also_when_a_float_is_compiled_in():
    def program(x, share):
        return np.outer(x, x) * float(f"{share:.1f}")

    engine = tenfuse.build(program, fake((Dim("n"),), np.float32), 0.5)
    assert [each.shape[0].max for each in engine.inputs] == [2**15]


def test_an_input_gets_a_smaller_bound_even_if_no_result_is_as_large():
    engine = tenfuse.build(np.sum, fake([Dim(name) for name in "abcd"], np.float32))
    assert engine(np.ones((2, 3, 4, 5), np.float32)) == 120


def test_a_broadcast_of_open_dims_gets_a_smaller_bound_with_them():
    def program(x, y):
        return x[:, 1:, 1:] + y

    b, n, m, p, q = map(Dim, "bnmpq")
    engine = tenfuse.build(program, fake((b, n, m), np.float32), fake((b, p, q), np.float32))
    for rows, others in (3, 2), (2, 5), (1, 1):
        x, y = normal(2, rows, 3), normal(2, others, 2)
        np.testing.assert_array_equal(engine(x, y), program(x, y), strict=True)
