"""`np.vecdot` along any axis."""

import numpy as np
import pytest

import tenfuse


@pytest.mark.parametrize("dtype", ["?", "i4", "f4", "c16"])
def test_vecdot_along_an_axis(dtype):
    def dots(a, b):
        others = np.vecdot(a, b[:, 0, 0], axis=0), np.vecdot(a[0], b, axis=-2)
        return np.vecdot(a, b, axis=0), np.vecdot(a.T, b.T, axis=1), *others

    a, b = np.random.default_rng(0).integers(0, 3, (2, 3, 4, 5)).astype(dtype)
    if dtype == "c16":
        a = a + 1j * b
    for got, expected in zip(tenfuse.jit(dots, strict=True)(a, b), dots(a, b), strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)
        assert got.strides == expected.strides
