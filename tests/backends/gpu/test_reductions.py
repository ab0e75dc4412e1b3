"""Reductions and scans, and the selection by a mask that rests on them."""

import numpy as np
import pytest
from support.gpu_checks import (
    assert_like_numpy,
    thinned,
    thorough,
    whole_numbers,
)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((40001,), None), ((37, 1100), 1), ((1100, 37), 0), ((300, 5), 1), ((6, 70, 9), (0, 2))],
)
def test_reductions(shape, axis):
    def reduce(x):
        return x.sum(axis), x.max(axis), (x > 8).any(axis), x.argmin(0)

    assert_like_numpy(reduce, whole_numbers(shape, "f4"))


def test_a_maximum_is_nan_if_any_element_is():
    x = whole_numbers((9, 3000))
    x[[1, 4], [0, 2999]] = np.nan
    assert_like_numpy(lambda x: (x.max(1), x.min(0), np.maximum.accumulate(x[4, 2000:])), x)


@pytest.mark.parametrize(
    ("shape", "axis"), [((5,), 0), ((20001,), 0), ((7, 2100), 1), ((300, 41), 0), ((5, 9, 3), 1)]
)
@pytest.mark.parametrize("dtype", thinned(["f4", "i8"], 2))
def test_scans(shape, axis, dtype):
    assert_like_numpy(lambda x: np.cumsum(x, axis), whole_numbers(shape, dtype))


@thorough
def test_selection_by_a_long_mask():
    assert_like_numpy(lambda x: (x[x > 3], x[x > 3].sum(), x[x > 9]), whole_numbers(17000))
