"""Constants, as the graph compares them."""

import numpy as np

from tenfuse.ops import Constant


def test_constants_are_equal_only_if_every_byte_is():
    weights = np.arange(5000.0)
    assert len({Constant.of(weights), Constant.sharing(weights.copy())}) == 1
    for size in (1, 32, 33, 5000):
        for at in range(min(8 * size, 300)):
            other = weights[:size].copy()
            other.view(np.uint8)[at] ^= 1
            assert Constant.of(weights[:size]) != Constant.sharing(other)
