"""Results round where NumPy's do, though the mathematics would allow other steps."""

import ml_dtypes
import numpy as np
import pytest

import tenfuse


def exactly(function, *args):
    with np.errstate(all="ignore"):
        got, want = tenfuse.jit(function, strict=True)(*args), function(*args)
    for ours, theirs in zip(got, want, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
        numbers = ~np.isnan(theirs)
        np.testing.assert_array_equal(np.signbit(ours)[numbers], np.signbit(theirs)[numbers])


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_running_totals_of_halves_round_at_each_step(dtype):
    def totals(x):
        return x.cumsum(), x.cumsum(0), np.cumsum(x[:, ::-1], 1), x.cumprod(1), x[:0].cumsum(0)

    exactly(totals, np.random.default_rng(0).uniform(0, 3, (3, 4000)).astype(dtype))


def test_a_running_product_of_halves_stays_infinite():
    exactly(lambda x: [x.cumprod()], np.array([300, 300, 0.001], np.float16))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_a_running_sum_keeps_a_negative_zero(dtype):
    exactly(lambda x: (x.cumsum(0), x.cumsum(1)), -np.zeros((3, 5), dtype))


@pytest.mark.parametrize("shape", [(2,), (50, 2), (2, 50)])
def test_a_product_is_rounded_before_it_is_summed(shape):
    axis = shape.index(2)
    for pair in ([-1e308, 1e308], [1, 2]), ([0.1, -0.1], [0.3, 0.3]):
        x, y = (np.moveaxis(np.resize(each, (50, 2)[-len(shape) :]), -1, axis) for each in pair)
        exactly(lambda x, y: [(x * y).sum(axis)], x.copy(), y.astype(float, order="C"))


def test_a_matrix_product_written_as_a_sum_rounds_each_product():
    x, y = np.tile([0.1, -0.1], (40, 8)), np.full((16, 40), 0.3)
    exactly(lambda x, y: [(x[:, :, None] * y).sum(1)], x, y)
