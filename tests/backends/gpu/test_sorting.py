"""Sorting, as a merge sort of generated kernels."""

import numpy as np
import pytest
from support.gpu_checks import assert_like_numpy, thinned, whole_numbers


@pytest.mark.parametrize("shape", thinned([(5, 37), (2,), (700,), (1,)], 3))
def test_a_sort_is_stable_and_puts_nan_last(shape):
    x = whole_numbers(shape)
    x[x == 9] = np.nan
    assert_like_numpy(lambda x: (np.argsort(x, kind="stable"), np.sort(x[x > 0])), x)
