"""NumPy's operators, through `jit`. `tools/coverage.py` runs them all, and this file a slice."""

import random

import numpy as np
import pytest
from support import numpy_api
from support.eager import agrees

import tenfuse

ONES, NINES = np.ones(4), np.full(4, 9.0)


def scatter_into_halves(x, y):
    halves = x.astype(np.float16)
    np.add.at(halves, np.array([0, 3, 0]), 1)
    return halves


def complex_numbers_in_order(x, y):
    z = np.array([2 + 1j, complex(0, np.nan), 2 - 1j, complex(np.nan, 0)]) + x
    return np.argsort(z, kind="stable"), np.sort(z[::2]), np.unique(y + 1j)


def members_of_a_long_table(x, y):
    table = np.append(np.arange(300.0)[::-3].repeat(3), np.nan) + x[0]
    return np.isin(np.append(y + np.array([0, 2, 900, -50]), np.nan), table), np.isin(
        9, np.arange(300) * int(x[0])
    )


@pytest.mark.parametrize(
    "function", [scatter_into_halves, complex_numbers_in_order, members_of_a_long_table]
)
def test_scatters_sorts_and_searches(function):
    agrees(function, (ONES, NINES), (NINES, ONES))


def test_an_empty_mask_fits_an_axis_of_any_length():
    def picked(x, y):
        grid, mask = np.outer(x, y), y[y > 2] > 0
        grid[mask] *= 2
        grid[y[:0] > 0] = 5
        return grid, grid[:, mask], grid[grid[:0] > 0], x[x > 0][mask]

    agrees(picked, (ONES, NINES), (NINES, ONES))
    with pytest.raises(IndexError, match="boolean axis is 2"):
        tenfuse.jit(picked)(ONES, np.arange(1.0, 5))


def test_the_sign_of_an_infinite_complex_number():
    def signs(z):
        return np.sign(z).real.copy(), np.sign(z).imag.copy()

    parts = [0, -2, np.inf, -np.inf, np.nan]
    agrees(signs, (np.array([complex(x, y) for x in parts for y in parts], np.complex64),))


def test_a_slice_agrees_or_is_refused():
    outcomes = {
        name: numpy_api.outcome(name) for name in random.Random(0).sample(numpy_api.functions(), 40)
    }
    assert not {name: each for name, each in outcomes.items() if each[0] == "wrong"}
    assert sum(status == "pass" for status, _ in outcomes.values()) >= 30
