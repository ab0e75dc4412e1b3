"""`torch.compile` with sizes that vary."""

from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support.torch_checks import (
    assert_like_eager,
    assert_same_use,
    keeping_graphs,
    strictly,
)

import tenfuse
from tenfuse import Dim, fake
from tenfuse.frontends.torch.dynamo import compiled as compiled_module


def engine_counts(function, shapes, make=torch.randn, **settings):
    compiled, graphs = keeping_graphs(function, **settings)
    for shape in shapes:
        assert_like_eager(function, lambda shape=shape: [make(shape)], compiled)
    return [len(graph.engines) for graph in graphs]


def test_one_engine_keeps_the_writes_strides_and_aliases_at_every_size():
    def f(x):
        x[1:-1] += x.shape[0] * x[2:]
        y = x.T * 2
        return x, x[1], x.reshape(-1)[: x.shape[1]] / x.numel(), y, y, y[::2, 1:], x.shape[0] + 1

    assert engine_counts(f, [(5, 3), (7, 4), (40, 300)], dynamic=True) == [1]


@torch.no_grad()
def test_a_module_with_floats_for_settings_gets_one_engine():
    norm, linear = torch.nn.LayerNorm(8), torch.nn.Linear(8, 4)
    model = torch.nn.Sequential(norm, torch.nn.Dropout().eval(), linear, torch.nn.Softplus(2.0))
    assert engine_counts(model, [(2, 5, 8), (3, 9, 8), (4, 70, 8)], dynamic=True) == [1]


def test_inputs_may_be_transposed_or_have_gaps():
    def make(shape):
        return torch.randn(shape).T[:, ::2]

    assert engine_counts(lambda x: x.cumsum(0) + 1, [(9, 3), (13, 4)], make, dynamic=True) == [1]
    assert engine_counts(lambda x: x.T.contiguous(), [(9, 3), (13, 4)], make, dynamic=True) == [1]


def test_written_inputs_that_overlap_are_noticed():
    def f(a, b):
        return a.add_(1) * b

    compiled = strictly(f, dynamic=True)
    assert_like_eager(f, lambda: [torch.randn(5), torch.randn(5)], compiled)
    assert_like_eager(f, lambda: [(x := torch.randn(9))[:6], x[3:]], compiled)


def test_an_integer_argument_may_be_a_size():
    def f(x, n):
        return x[:n].sum() + torch.arange(n)

    compiled, graphs = keeping_graphs(f, dynamic=True)
    for n in (3, 5, 8):
        assert_like_eager(f, lambda n=n: [torch.randn(9), n], compiled)
    assert [len(graph.engines) for graph in graphs] == [1]


def test_sizes_have_no_limit():
    assert engine_counts(torch.sin, [5, 60_000, 3_000_000, 6], dynamic=True) == [1]


def test_by_default_the_second_size_gets_a_general_engine():
    assert engine_counts(lambda x: x + 1, range(2, 10)) == [1, 1]


def test_sizes_that_depend_on_data_stay_in_the_graph():
    def f(x):
        return x[x > 0] * 2, x.nonzero()

    assert engine_counts(f, [8]) == [1]


def test_cond_stays_in_the_graph():
    def f(x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)) + 1

    compiled, graphs = keeping_graphs(f)
    for sign in (1, -1):
        assert_like_eager(f, lambda sign=sign: [sign * torch.rand(8)], compiled)
    assert [len(graph.engines) for graph in graphs] == [1]


def test_one_engine_draws_eagers_random_numbers_at_every_size():
    def f(x):
        return F.dropout(x, 0.3), torch.rand_like(x.T)

    assert engine_counts(f, [(5, 3), (7, 4), (40, 300)], dynamic=True) == [1]


def test_both_passes_of_training_serve_every_size(monkeypatch):
    def loss(x, weight):
        return F.dropout(F.gelu(x @ weight), 0.25).square().mean()

    compiled, weight = strictly(loss, dynamic=True), torch.nn.Parameter(torch.randn(6, 3))
    for rows in (4, 9, 30):
        x = torch.randn(rows, 6)
        outcomes = []
        for function in (compiled, loss):
            torch.manual_seed(rows)
            outcomes.append((*torch.autograd.grad(function(x, weight), weight), torch.rand(3)))
        torch.testing.assert_close(*outcomes)
        monkeypatch.setattr(compiled_module, "capture", lambda *_, **__: pytest.fail("it compiles"))


@pytest.mark.parametrize("transposed", [False, True])
def test_one_engine_has_a_convolutions_gradients_at_every_size(transposed):
    def gradients(x, seed):
        settings = [2, 1], [1, 1], [1, 2], transposed, [0, 0], 2
        backward = torch.ops.aten.convolution_backward
        return backward(seed, x, weight, [4], *settings, [True, True, True])

    weight = torch.randn(4, 2, 3, 3)
    sizes = Dim("batch", max=4), 4, Dim("height", 5, 40), Dim("width", 5, 40)
    forward = partial(F.conv_transpose2d if transposed else F.conv2d, weight=weight, groups=2)
    forward = partial(forward, stride=(2, 1), padding=1, dilation=(1, 2))
    engine = tenfuse.build(lambda x: gradients(x, forward(x).sin()), fake(sizes, torch.float32))
    for shape in ((1, 4, 5, 5), (4, 4, 6, 40), (3, 4, 19, 8)):
        x = torch.randn(shape)
        for got, expected in zip(engine(x), gradients(x, forward(x).sin()), strict=True):
            torch.testing.assert_close(torch.from_numpy(got), expected, rtol=1e-4, atol=1e-3)


def test_a_general_engine_notices_that_two_storages_overlap():
    def use(function):
        memory = np.arange(9.0)
        return function(torch.from_numpy(memory[:-1]), torch.from_numpy(memory[1:]))

    assert_same_use(lambda a, b: a.add_(1) + b, use, dynamic=True)


def test_instance_norm_trains_with_every_size_open():
    def use(norm):
        x = torch.randn(3, 3, 4, requires_grad=True)
        return torch.autograd.grad(norm(x).sin().sum(), x)

    assert_same_use(lambda x: F.instance_norm(x, eps=0.1), use, dynamic=True)
