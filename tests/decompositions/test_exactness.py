"""Where NumPy's own steps decide a result, though the mathematics would allow another."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from support.eager import agrees, count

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


def test_so_it_is_in_a_matrix_product_that_is_spelled_as_a_sum():
    x, y = np.tile([0.1, -0.1], (40, 8)), np.full((16, 40), 0.3)
    exactly(lambda x, y: [(x[:, :, None] * y).sum(1)], x, y)


def test_overlapping_vectors_are_assigned_in_numpys_order():
    slices = [np.s_[first::step] for first in (0, 1, 6, -1, -4) for step in (1, 2, 3, -1, -2)]
    pairs = list(itertools.product(slices, slices))

    def assign(rows):
        for row, (target, source) in zip(range(len(pairs)), pairs):
            length = min(len(rows[row][target]), len(rows[row][source]))
            rows[row][target][:length] = rows[row][source][:length]

    ours, theirs = (np.tile(np.arange(25.0), (len(pairs), 1)) for _ in range(2))
    tenfuse.jit(assign, strict=True)(ours), assign(theirs)
    np.testing.assert_array_equal(ours, theirs)


def test_a_column_is_assigned_to_a_row_chosen_at_run_time():
    def assign(a, i, j):
        a[i] = a[:, j]
        for k in range(len(a) - 1):
            a[:, k] = a[k + 1]

    square = np.arange(25.0).reshape(5, 5)
    for a in (square, square.T):
        agrees(assign, *((a, i, j) for i in range(5) for j in range(5)))


def test_overlapping_vectors_of_any_length():
    def spread(a, mask):
        a[::2] = a[: (len(a) + 1) // 2]
        np.copyto(a[1::3], a[2 : 2 + (len(a) + 1) // 3], where=mask[1::3])

    agrees(spread, *((np.arange(n), np.arange(n) % 5 > 0) for n in (9, 12, 31, 64, 200, 777)))


def test_overlapping_arguments_and_parts_of_complex_numbers():
    def assign(target, source, z):
        target[...] = source
        z.imag[::3] = z.imag[1:5]

    def arguments():
        a = np.arange(12.0)
        return a[::3], a[1:5], a * (1 + 2j)

    agrees(assign, arguments)


def test_copies_that_cannot_read_their_own_writes_stay_plain():
    def mirror(a, v):
        for i in range(len(a)):
            a[i:, i] = a[i, i:]
            v[:4] = v[i : i + 8 : 2]
            v[i : 2 * i] = v[:i]

    assert count("gather", mirror, np.ones((20, 20)), np.ones(30)) == 0
