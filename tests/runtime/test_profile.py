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


def test_only_a_run_at_the_largest_sizes_has_rates():
    engine = tenfuse.build(np.tanh, tenfuse.fake((tenfuse.Dim("n", max=999),), np.float64))
    short, whole = (engine.profile(np.ones(n), runs=1)[0] for n in (9, 999))
    assert short.seconds > 0 and short.bytes_per_second is None and whole.bytes_per_second > 0
