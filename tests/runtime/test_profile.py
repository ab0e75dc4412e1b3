import pickle

import numpy as np
import pytest

import tenfuse


def relax(grid, weights):
    for _ in range(50):
        grid = np.tanh(grid @ weights)
    total = 0.0
    for k in range(100):
        total = total * 0.5 + grid[0, k]
    return total


def test_kernels_are_counted_and_a_short_loop_is_timed_whole():
    grid, weights = np.random.default_rng(0).normal(size=(2, 128, 128))
    engine = tenfuse.jit(relax, strict=True).engine(grid, weights)
    before = engine(grid, weights)
    profile = engine.profile(grid, weights, runs=3)
    assert [row.kernel for row in profile] == engine.kernels
    [product] = [row for row in profile if "matmul" in row.kernel.operators]
    assert product.calls == 50 and len(product.samples) == 3
    assert product.flops_per_second > 0 and product.bytes_per_second > 0
    [loop] = [row for row in profile if row.calls is None]
    assert loop.seconds > 0 and loop.flops_per_second is None
    assert len(str(profile).splitlines()) == len(profile) + 2
    assert engine(grid, weights) == before
    with pytest.raises(ValueError, match="at least one run"):
        engine.profile(grid, weights, runs=0)


def test_work_is_counted_at_the_sizes_that_ran():
    weights = np.random.default_rng(0).random((64, 32))
    rows = tenfuse.fake((tenfuse.Dim("n", typical=100), 64), np.float64)
    engine = pickle.loads(pickle.dumps(tenfuse.build(lambda x: x @ weights, rows)))
    for n in (9, 1000):
        [row] = engine.profile(np.ones((n, 64)), runs=1)
        assert row.kernel.flops == 2 * n * 64 * 32 and n in row.kernel.extents
        assert row.kernel.bytes_moved == 8 * (n * 64 + 64 * 32 + n * 32)
        assert row.flops_per_second == row.kernel.flops / row.seconds
    assert [kernel.flops for kernel in engine.kernels] == [2 * 100 * 64 * 32]


def test_work_that_is_only_guessed_has_no_rate():
    engine = tenfuse.build(lambda k: np.sin(np.arange(k)), np.array(3))
    [row] = [row for row in engine.profile(np.array(9), runs=1) if "sin" in row.kernel.operators]
    assert row.seconds > 0 and row.flops_per_second is None
