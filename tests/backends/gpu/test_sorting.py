"""Sorting, as a merge sort of generated kernels."""

import numpy as np
import pytest
from support.gpu_checks import assert_like_numpy, thinned, whole_numbers

import tenfuse


@pytest.mark.parametrize("shape", thinned([(5, 37), (2,), (700,), (1,)], 3))
def test_a_sort_is_stable_and_puts_nan_last(shape):
    x = whole_numbers(shape)
    x[x == 9] = np.nan
    assert_like_numpy(lambda x: (np.argsort(x, kind="stable"), np.sort(x[x > 0])), x)


def test_searches_need_no_host_call():
    def searches(table, x):
        return np.searchsorted(table.repeat((table > 2) * 2)[::2][:15], x[x > 1]), np.isin(
            x.astype("i8"), table.astype("i8")
        )

    table, x = np.arange(20.0) ** 1.5, whole_numbers((40,))
    assert_like_numpy(searches, table, x)
    engine = tenfuse.build(searches, table, x, device="cuda", target="sm_90")
    assert all(kernel.kind != "host" for kernel in engine.program.kernels)
