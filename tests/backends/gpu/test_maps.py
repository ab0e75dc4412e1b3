"""Maps, at sizes that take many blocks and leave the last one ragged."""

import numpy as np
import pytest
from support.gpu_checks import (
    assert_like_numpy,
    engine_for,
    needs_gpu,
    thinned,
    whole_numbers,
)


@pytest.mark.parametrize("dtype", thinned(["f8", "f2", "i1", "?"], 3))
def test_neighbouring_stores_with_different_boxes(dtype):
    def fill(out, a):
        out[:, 1:, 0, 0] = a[:, 1:]
        out[:, :-1, 0, 1] = a[:, 1:]
        out[:, :, 1, 0] = a[::-1]
        out[:, 1:, 1, 1] = a[:, :-1]

    assert_like_numpy(fill, whole_numbers((47, 26, 2, 2), dtype), whole_numbers((47, 26), dtype))


@pytest.mark.parametrize("order", thinned([(2, 0, 1), (2, 1, 0), (0, 2, 1)], 3))
def test_transposes(order):
    def add(out, x):
        out += x.transpose(order)

    x = whole_numbers((17, 33, 40))
    assert_like_numpy(add, whole_numbers(x.transpose(order).shape), x)


def test_a_swap_loads_before_it_stores():
    def swap(a, b):
        a[...], b[...] = b.copy(), a.copy()

    assert_like_numpy(swap, whole_numbers((70, 33)), whole_numbers((33, 70)).T)


@needs_gpu
def test_more_elements_than_32_bits_count():
    def step(x):
        x[1:] += 1
        return x[-5:].copy(), x.max()

    x = np.zeros(2**31 + 1000, np.int8)
    x[-2] = 7
    tail, most = engine_for(step, x).run(x)
    assert (tail.tolist(), most, x[0], np.count_nonzero(x)) == ([1, 1, 1, 8, 1], 8, 0, x.size - 1)
