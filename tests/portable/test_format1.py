"""Engines of format version 1, which every later tenfuse must open and run.

The files in `format1/` were built from the functions of their names, and must never be built again.
They always recompile. `solver.pickle` and `for_gpu.engine` are whole, as tenfuse 0.1.0 wrote them.
The others' code is left out, and its interface is one that no version has.
"""

import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import tenfuse


def waves(*shape):
    return np.sin(np.arange(np.prod(shape)) ** 1.5).reshape(shape)


def numerics(x, at, state):
    if at[0] < 0:
        raise IndexError("the first index is negative")
    grid = state["grid"]
    while grid.max() > 0.25:
        grid[1:-1] = (grid[2:] + grid[:-2]) / 4
        grid *= 0.5
    if x.sum() > 0:
        x = np.tanh(x)
    totals = np.zeros(4)
    np.add.at(totals, at, x[at])
    rows = np.empty((3, 12))
    for k in range(3):
        rows[k] = x * k + np.arange(12)
    return {
        "chosen": np.sort(x[x > 0]).cumsum(),
        "bits": np.frexp(x)[1],
        "others": (
            totals,
            np.fft.rfft(rows),
            np.linalg.solve(np.eye(3) * 99 + rows @ rows.T, rows),
        ),
    }


def weights(*shape):
    return torch.from_numpy(waves(*shape)).float() / 4


FILTERS, DENSE = weights(8, 2, 3, 3), weights(8, 8)


def network(image):
    features = F.max_pool2d(F.conv2d(image, FILTERS, padding=1).relu(), 2)
    tokens = F.layer_norm(features.flatten(2).mT, [8])[:, None]
    return F.gelu(F.scaled_dot_product_attention(tokens, tokens, tokens, is_causal=True) @ DENSE)


WIDE_FILTERS, LAYER_INPUT = weights(24, 24, 3, 3), (1, 24, 24, 24)


def layer(image):
    """Its convolution is stored in Winograd's form, and its loop fills an empty array."""
    features = F.conv2d(image, WIDE_FILTERS, padding=1)
    rows, settings = features[0, :5, :1, :8], (False, 1, 0.0, False, False, False)
    return features, torch.rnn_tanh(rows, torch.zeros(1, 1, 8), [DENSE, DENSE], *settings)[0]


def solver(a, b):
    """The pickle holds the engine of its gradient, which calls `solve` and has a tape."""
    for _ in range(20):
        b = np.sin(a @ b) / 8 + 0.5
    return np.linalg.solve(a, b).sum()


def for_gpu(x):
    """It was built for sm_90."""
    return np.tanh(x).sum(1)


FOLDER = Path(__file__).with_name("format1")


def opened(name):
    with pytest.warns(tenfuse.RecompileWarning, match="another interface"):
        return tenfuse.load(FOLDER / f"{name}.engine")


def test_loops_branches_writes_checks_and_host_calls():
    engine, at = opened("numerics"), np.array([3, 0, 3, 1])
    for x in (waves(12), -waves(12)):
        ours, theirs = ({"grid": waves(9) * 5} for _ in range(2))
        got, want = engine(x, at, ours), numerics(x, at, theirs)
        for key in ("chosen", "bits"):
            np.testing.assert_allclose(got[key], want[key], 1e-12, strict=True)
        for pair in zip(got["others"], want["others"], strict=True):
            np.testing.assert_allclose(*pair, atol=1e-12, strict=True)
        assert np.array_equal(ours["grid"], theirs["grid"])
    with pytest.raises(IndexError, match="the first index is negative"):
        engine(x, -at, ours)


def test_a_network_with_a_batch_that_varies():
    engine = opened("network")
    for batch in (1, 4):
        image = weights(batch, 2, 12, 12)
        np.testing.assert_allclose(engine(image), network(image), atol=1e-5)


def test_winograds_convolution_and_an_empty_array():
    image = weights(*LAYER_INPUT)
    for pair in zip(opened("layer")(image), layer(image), strict=True):
        np.testing.assert_allclose(*pair, atol=1e-4)


def test_a_pickled_gradient_with_library_calls():
    with pytest.warns(tenfuse.RecompileWarning, match="another interface"):
        engine = pickle.loads((FOLDER / "solver.pickle").read_bytes())
    a, b, step = waves(3, 3) + 4 * np.eye(3), waves(3), waves(3, 3).T
    change = (solver(a + 1e-6 * step, b) - solver(a - 1e-6 * step, b)) / 2e-6
    np.testing.assert_allclose((engine(a, b) * step).sum(), change, rtol=1e-6)


def test_an_engine_for_a_gpu():
    x = waves(4, 8).astype("f4")
    np.testing.assert_allclose(opened("for_gpu")(x), for_gpu(x), atol=1e-6)
