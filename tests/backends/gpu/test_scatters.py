"""Scatters whose entries collide."""

import numpy as np
import pytest
from support.gpu_checks import assert_like_numpy, engine_for, whole_numbers

rng = np.random.default_rng(0)


@pytest.mark.parametrize("dtype", ["f8", "i1", "c8"])
def test_the_last_entry_of_a_scatter_wins(dtype):
    def put(a, at, values):
        a[at] = values

    at = rng.integers(-50, 50, 900)
    assert_like_numpy(put, np.zeros((60, 3), dtype), at, whole_numbers((900, 3), dtype))


@pytest.mark.parametrize(
    ("ufunc", "dtype"),
    [("add", "f4"), ("add", "i8"), ("add", "i1"), ("maximum", "i4"), ("minimum", "f8")],
)
def test_a_scatter_combines_every_entry(ufunc, dtype):
    def combine(a, at, values):
        getattr(np, ufunc).at(a, at, values)

    arguments = (
        whole_numbers((7, 20), dtype),
        rng.integers(0, 7, 60),
        whole_numbers((60, 20), dtype),
    )
    assert_like_numpy(combine, *arguments)


@pytest.mark.parametrize("combine", [np.maximum, np.minimum])
def test_a_scatter_of_extremes_keeps_nan_and_infinity(combine):
    a = np.array([np.nan, 1, -np.inf, np.inf, -2, -1e-40], "f4")
    values = np.array([3, -np.nan, 2, -5, np.inf, -3, -1, -2e-40, np.nan], "f4")
    at = np.array([0, 1, 1, 2, 3, 4, 4, 5, 1])
    assert_like_numpy(lambda a, at, values: combine.at(a, at, values), a, at, values)


@pytest.mark.parametrize("entries", [(), (1,), (300,), (40, 40)])
def test_a_scattered_sum_keeps_denormals(entries):
    least = np.finfo("f4").smallest_subnormal
    a, at = whole_numbers(8, "f4") * least, np.asarray(rng.integers(0, 8, entries))
    terms = np.asarray(np.where(at < 2, 1, least) * whole_numbers(entries), "f4")
    assert_like_numpy(lambda a, at, terms: np.add.at(a, at, terms.T), a, at, terms.T.copy())
    engine_for(lambda a, at, terms: np.add.at(a, at, terms.T), a, at, terms, target="sm_90")
