"""An assignment between overlapping arrays reads what NumPy's does."""

import itertools

import numpy as np
from support.eager import agrees, count

import tenfuse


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
