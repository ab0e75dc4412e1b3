"""Caches whose keys hold sizes that vary, in a NumPy function that is built."""

from functools import cache, lru_cache

import numpy as np
import pytest

import tenfuse
from tenfuse import Dim, UnsupportedError, fake

GRID = fake((Dim("h"), Dim("w")))


def assert_serves(function):
    engine = tenfuse.build(function, GRID)
    for shape in [(1, 1), (3, 8), (8, 8), (2, 70000)]:
        x = np.random.default_rng(0).normal(size=shape)
        np.testing.assert_allclose(engine(x), function(x), atol=1e-12, strict=True)


def test_a_memoised_function_is_followed():
    @lru_cache(maxsize=2)
    def ramp(shape):
        return np.linspace(0, 1, shape[1])

    tenfuse.build(lambda x: x * ramp(x.shape), GRID)
    assert ramp.cache_info().currsize == 0
    for _ in range(2):
        assert_serves(lambda x: x * ramp(x.shape))


def test_a_memoised_method():
    class Taper:
        power = 2

        @cache  # noqa: B019
        def weights(self, n):
            return (np.arange(n) / n) ** self.power

    taper = Taper()
    assert_serves(lambda x: x * taper.weights(x.shape[1]))


def test_a_dict_that_caches_by_size():
    waves = {}

    def wave(n):
        if n not in waves:
            waves[n] = np.sin(np.arange(n))
        return waves[n]

    def f(x):
        return x * wave(x.shape[0])[:, None] + wave(x.shape[1])

    tenfuse.build(f, GRID)
    assert not waves
    for _ in range(2):
        assert_serves(f)


def test_an_entry_that_the_program_would_not_compute_is_never_passed_over():
    factors = {8: 2.0}
    with pytest.raises(UnsupportedError, match="a look-up in factors needs a size that varies"):
        tenfuse.build(lambda x: x * factors.get(len(x), 1.0), GRID)
    engine = tenfuse.build(lambda x: x * factors.setdefault(len(x), 1.0), GRID)
    np.testing.assert_array_equal(engine(np.ones((3, 2))), 1)
    with pytest.raises(ValueError, match="factors holds another entry"):
        engine(np.ones((8, 2)))


def test_a_cache_that_is_state_is_refused():
    firsts, total = {}, cache(lambda shape: np.zeros(shape))
    with pytest.raises(UnsupportedError, match="state for each size in firsts"):
        tenfuse.build(lambda x: x - firsts.setdefault(x.shape, x.mean()), GRID)
    with pytest.raises(UnsupportedError, match="a write to an array that total has cached"):
        tenfuse.build(lambda x: np.add(total(x.shape), x, out=total(x.shape)).sum(), GRID)
