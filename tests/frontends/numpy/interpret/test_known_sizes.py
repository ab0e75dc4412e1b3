"""A short loop whose trips decide its arrays' sizes is unrolled, so that those are fixed."""

import numpy as np
import pytest

import tenfuse
from tenfuse.ops import Loop


def by_powers(x):
    for k in range(6):
        x = (x.reshape(2**k, -1) * np.arange(2**k)[:, None]).ravel() + 1
    return x


def by_doubling(x):
    size = 1
    while size < len(x):
        x = (x.reshape(size, -1) + np.arange(size)[:, None]).ravel()
        size *= 2
    return x


def by_data(x):
    for k in range(6):
        x = x + np.arange(int(x[k])).sum() % 3
    return x


def for_long(x):
    size = 1
    while size < 200:
        x = x + np.ones(size).sum()
        size += 1
    return x


@pytest.mark.parametrize(
    ("program", "loops"), [(by_powers, 0), (by_doubling, 0), (by_data, 1), (for_long, 1)]
)
def test_only_a_few_trips_that_fix_sizes_are_unrolled(program, loops):
    x = np.arange(64.0)
    assert sum(isinstance(n.op, Loop) for n in tenfuse.capture(program, x).walk()) == loops
    np.testing.assert_array_equal(tenfuse.jit(program, strict=True)(x), program(x))
