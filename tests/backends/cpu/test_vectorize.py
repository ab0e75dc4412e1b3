import itertools

import numpy as np
import pytest

import tenfuse


@pytest.mark.parametrize("sizes", [(2, 3, 4), (2, 3, 5), (4, 6, 18)])
def test_joined_axes_read_through_any_reshape(sizes):
    """The address is linear in the new axes here, though no single index is."""
    x = np.arange(np.prod(sizes), dtype=np.float32).reshape(sizes)
    for shape in itertools.permutations(sizes):

        def shifted(x, shape=shape):
            return x.reshape(shape) + 1

        np.testing.assert_array_equal(tenfuse.jit(shifted, strict=True)(x), shifted(x))
