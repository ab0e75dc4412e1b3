"""Code for x86-64-v3, run here, and code for aarch64, exported and run under qemu-user.

SAMPLE_STEP=1 runs every sample, in place of one in forty.
"""

import os
import platform

import ml_dtypes
import numpy as np
import pytest
import torch
from support.fakes import check_sample
from support.samples import SAMPLES
from support.standalone import CAN_RUN_AARCH64, exported

import tenfuse
from tenfuse.driver.compiler import compile_graph

STEP = int(os.environ.get("SAMPLE_STEP", 40))


@pytest.fixture(params=["x86-64-v3", "aarch64"])
def target(request):
    if not (CAN_RUN_AARCH64 if request.param == "aarch64" else platform.machine() == "x86_64"):
        pytest.skip("needs qemu-user and a cross compiler, or else the processor itself")
    return request.param


def outputs_of(engine, arrays, folder):
    if engine.program.target == "aarch64":
        return exported(engine, folder)(*arrays)
    return engine.flat_call(*arrays)


@pytest.mark.parametrize("sample", SAMPLES[::STEP], ids=lambda sample: sample.name)
def test_samples(sample, target, tmp_path):
    def execute(graph, arrays):
        return outputs_of(compile_graph(graph, target=target), arrays, tmp_path)

    check_sample(sample, execute)


def numerics(x, grid):
    for _ in range(3):
        grid[1:-1, 1:-1] = (grid[2:, 1:-1] + grid[:-2, 1:-1] + grid[1:-1, 2:] + grid[1:-1, :-2]) / 4
    functions = (np.exp, np.tanh, np.sin, np.log, np.sqrt, np.arctan, np.rint)
    return [
        *(function(array) for function in functions for array in (x, x.astype("f4"))),
        *(x.astype(dtype) for dtype in (np.float16, ml_dtypes.bfloat16)),
        np.maximum(x, x[::-1]),
        np.sort(x),
        np.fft.rfft(grid[:3]),
        grid.sum(axis=0),
        grid.T @ grid,
    ]


def test_numerics(target, tmp_path):
    random = np.random.default_rng(0)
    x = np.r_[random.normal(0, 9, 200), 0, -0.0, 1e-310, 1e300, np.inf, -np.inf, np.nan]
    grid = random.random((300, 75))
    engine, copy = tenfuse.build(numerics, x, grid, target=target), grid.copy()
    with np.errstate(all="ignore"):
        expected = numerics(x, copy)
    for got, want in zip(outputs_of(engine, [x, grid], tmp_path), expected, strict=True):
        tolerance = 64 * float(ml_dtypes.finfo(want.dtype).eps) if want.itemsize > 2 else 0
        floor = tolerance * np.abs(want).max() if want.dtype.kind == "c" else 0
        assert got.dtype == want.dtype
        np.testing.assert_allclose(got.astype("c16"), want.astype("c16"), tolerance, floor)
    assert np.array_equal(grid, copy)


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution = torch.nn.Conv2d(16, 32, 3, padding=1)
        self.encoder = torch.nn.TransformerEncoderLayer(32, 2, 48, 0, "gelu", batch_first=True)

    def forward(self, x):
        return self.encoder(self.convolution(x).relu().flatten(2).mT)


def test_a_network(target, tmp_path):
    torch.manual_seed(0)
    network, x = Network().eval(), torch.randn(1, 16, 9, 10)
    [got] = outputs_of(tenfuse.build(network, x, target=target), [x.numpy()], tmp_path)
    np.testing.assert_allclose(got, network(x).detach(), atol=2e-5)
