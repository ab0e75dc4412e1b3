"""An engine for all sizes is scheduled as one for a typical size is."""

import numpy as np
import pytest
import torch
from torch import nn

import tenfuse
from tenfuse import Dim, fake
from tenfuse.backends.description import Request
from tenfuse.driver.pipeline import pipeline_for
from tenfuse.loopir.buffers import Space
from tenfuse.loopir.statements import Allocate, Assert, For, ParallelFor, users_of, walk

GRID = fake((Dim("n", min=3), Dim("m", min=3)), np.float64)


def scheduled(program, *examples):
    graph, pipeline = tenfuse.capture(program, *examples), pipeline_for("cpu", "x86-64-v3")
    return pipeline.schedule(Request(graph, None), pipeline.prepare(graph))


def stmts(program, kind):
    return [stmt for stmt in walk(program.body) if isinstance(stmt, kind)]


def shared_arrays(program):
    return [b for b in users_of(program.body) if b.space is Space.SHARED and len(b.shape) > 2]


def slopes(u):
    t = np.tanh(u)
    return t[2:, 1:-1] - t[:-2, 1:-1] + t[1:-1, 2:] - t[1:-1, :-2]


def test_a_stencil_slides_a_window_and_shares_only_large_grids():
    program = scheduled(slopes, GRID)
    (loop,) = stmts(program, ParallelFor)
    assert program.shared_bytes == 0 and loop.surplus != 0
    engine = tenfuse.build(slopes, GRID)
    for shape in [(3, 3), (5, 41), (301, 203)]:
        u = np.random.default_rng(0).normal(size=shape)
        np.testing.assert_allclose(engine(u), slopes(u), atol=1e-14)


def biharmonic(u):
    return slopes(slopes(u))


def test_slices_that_may_be_empty_fuse_too():
    grid = fake((Dim("n", min=0), Dim("m", min=0)), np.float64)
    assert scheduled(biharmonic, grid).shared_bytes == 0
    engine = tenfuse.build(biharmonic, grid)
    for shape in [(0, 0), (1, 1), (2, 70_000), (70_000, 3), (4, 4), (5, 5), (301, 203)]:
        u = np.random.default_rng(0).normal(size=shape)
        np.testing.assert_allclose(engine(u), biharmonic(u), atol=1e-14, strict=True)


def test_checks_of_sizes_come_before_all_kernels():
    net = nn.Sequential(nn.Conv2d(3, 8, 3), nn.MaxPool2d(2), nn.Conv2d(8, 8, 3)).eval()
    images = fake((1, 3, Dim("h"), Dim("w")), torch.float32)
    kinds = [isinstance(stmt, Assert) for stmt in scheduled(net, images).body]
    assert any(kinds) and kinds == sorted(kinds, reverse=True)
    with pytest.raises(RuntimeError):
        tenfuse.build(net, images)(torch.zeros(1, 3, 5, 5))


def test_convolutions_stream_as_for_one_image():
    torch.manual_seed(0)
    net = nn.Sequential(
        *(nn.Conv2d(8, 32, 1), nn.ReLU(), nn.Conv2d(32, 32, 3, 1, 1, groups=32), nn.ReLU()),
        *(nn.Conv2d(32, 16, 1), nn.Upsample(scale_factor=2), nn.Conv2d(16, 16, 3, 1, 1)),
    ).eval()
    images = fake((Dim("batch"), 8, Dim("h", typical=128), Dim("w", typical=128)), torch.float32)
    general, fixed = (scheduled(net, x) for x in (images, torch.zeros(1, 8, 128, 128)))
    assert len(stmts(general, ParallelFor)) <= len(stmts(fixed, ParallelFor))
    assert len(shared_arrays(general)) <= len(shared_arrays(fixed))
    assert not stmts(general, Assert)
    engine = tenfuse.build(net, images)
    for shape in [(1, 8, 1, 1), (3, 8, 7, 13), (1, 8, 70, 51)]:
        x = torch.randn(shape)
        np.testing.assert_allclose(engine(x), net(x).detach(), atol=1e-5)


def test_an_epilogue_fuses_through_a_reshape():
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 64)).eval()
    engine = tenfuse.build(net, fake((Dim("batch"), Dim("length"), 64), torch.float32))
    assert len(engine.kernels) == 2
    for shape in [(1, 1, 64), (1, 16, 64), (3, 41, 64)]:
        x = torch.randn(shape)
        np.testing.assert_allclose(engine(x), net(x).detach(), atol=1e-5)


def row_minima(x):
    out = np.empty(len(x))
    for i in range(len(x)):
        out[i] = np.sort(x[i, : i + 1])[0]
    return out


def test_a_modest_bound_keeps_a_loop_parallel():
    program = scheduled(row_minima, GRID)
    assert not stmts(program, Allocate)
    assert any(isinstance(s, For) for loop in stmts(program, ParallelFor) for s in walk(loop.body))


@pytest.mark.parametrize("scale", [1.05, 1.5, 2, 2.04])
def test_nearest_resizing_follows_pytorch_at_any_size(scale):
    net = nn.Upsample(scale_factor=scale)
    engine = tenfuse.build(net, fake((1, 2, Dim("h"), Dim("w")), torch.float32))
    for shape in [(1, 2, 10, 7), (1, 2, 10, 150)]:
        x = torch.randn(shape)
        np.testing.assert_array_equal(engine(x), net(x))
