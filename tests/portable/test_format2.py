"""Engines of format version 2, which every later tenfuse must open and run.

The files in `format2/` were built from the programs of their names, and must never be built again.
They always recompile: their code is left out, and their interface is one that no version has.
"""

from pathlib import Path

import numpy as np
import pytest

import tenfuse


def waves(*shape):
    return np.sin(np.arange(np.prod(shape)) ** 1.5).reshape(shape)


WEIGHTS = waves(4, 6)


def sizes(grid, rows):
    """`grid` has two `Dim`s with no `max`, and `rows` a batch from 0 to 50 that is typically 8."""
    sums = []
    while grid.max() > 0.25:
        grid[1:] = (grid[1:] + grid[:-1]) / 2
        grid *= 0.9
        sums.append(grid.sum())
    return np.array(sums), grid[grid > 0], np.tanh(rows @ WEIGHTS), rows[::2]


def strides(x):
    """`jit` made it for vectors of any length and any positive stride, which is also an input."""
    x *= 2
    return x.cumsum()


class Cache:
    """It was saved after one call, on `waves(2, 4)`."""

    def __init__(self):
        self.keys, self.calls = None, 0

    def __call__(self, x):
        self.keys = x @ WEIGHTS if self.keys is None else np.concatenate([self.keys, x @ WEIGHTS])
        self.calls += 1
        return self.keys * self.calls


def opened(name):
    with pytest.warns(tenfuse.RecompileWarning, match="another interface"):
        return tenfuse.load(Path(__file__).with_name("format2") / f"{name}.engine")


def test_sizes_with_no_limit_a_list_and_a_view():
    engine = opened("sizes")
    assert engine.inputs[1].shape == (tenfuse.Dim("batch", 0, 50, 8), 4)
    for shape, batch in [((2, 3), 0), ((70_000, 2), 50)]:
        ours, theirs, rows = waves(*shape), waves(*shape), waves(batch, 4)
        results = engine(ours, rows)
        for pair in zip(results, sizes(theirs, rows), strict=True):
            np.testing.assert_allclose(*pair, 1e-9, 1e-12, strict=True)
        assert np.array_equal(ours, theirs)
    assert np.shares_memory(results[-1], rows)


def test_strides_that_vary():
    engine = opened("strides")
    assert any(variable.is_stride for variable in engine.program.variables)
    for step in (2, 7):
        ours, theirs = waves(90), waves(90)
        assert np.array_equal(engine.run(ours[::step], np.array(step))[0], strides(theirs[::step]))
        assert np.array_equal(ours, theirs)


def test_state_as_saved_and_as_built():
    engine, eager = opened("cache"), Cache()
    eager(waves(2, 4))
    for rows in (1, 5):
        np.testing.assert_allclose(engine(waves(rows, 4)), eager(waves(rows, 4)), atol=1e-12)
    engine.reset()
    np.testing.assert_allclose(engine(waves(3, 4)), Cache()(waves(3, 4)), atol=1e-12)
