"""Gradients through `torch.compile`, against eager PyTorch."""

import copy

import pytest
import torch
import torch.nn.functional as F
from support.torch_checks import (
    assert_close,
    assert_same_use,
    strictly,
)
from torch.utils.checkpoint import checkpoint


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        nn = torch.nn
        self.image = nn.Sequential(
            nn.Conv2d(2, 4, 3, stride=2, padding=1, groups=2),
            nn.BatchNorm2d(4),
            nn.ReLU(),
            nn.MaxPool2d(2),
        )
        self.tokens = nn.TransformerEncoderLayer(4, 2, 8, 0.0, "gelu", batch_first=True)

    def forward(self, x):
        return self.tokens(self.image(x).flatten(2).transpose(1, 2)).mean(1)


def test_training_compiles_both_passes():
    torch.manual_seed(0)
    eager, x, labels = Network().double(), torch.randn(3, 2, 8, 9).double(), torch.tensor([0, 3, 1])
    model = copy.deepcopy(eager)
    for function in (eager, strictly(model, fullgraph=True)):
        F.cross_entropy(function(x), labels).backward()
    for got, expected in zip(model.parameters(), eager.parameters()):
        assert_close(got.grad, expected.grad)
    for got, expected in zip(model.buffers(), eager.buffers()):
        assert_close(got, expected)


def test_a_backward_pass_takes_lazy_gradients():
    def use(square):
        x, seed = torch.randn(2, 4, dtype=torch.cfloat)
        zero = torch._efficientzerotensor(4, dtype=x.dtype)
        seeds = seed, seed.conj(), seed._neg_view(), seed, zero
        x.requires_grad_()
        return [torch.autograd.grad(square(x), x, each)[0] for each in seeds]

    assert_same_use(lambda x: x * x, use)


def test_a_checkpoint_with_dropout_compiles():
    def use(function):
        x = torch.randn(4, 8, requires_grad=True)
        return torch.autograd.grad(function(x).sum(), x), torch.rand(3)

    assert_same_use(lambda x: checkpoint(lambda y: F.dropout(y).sin(), x, use_reentrant=False), use)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_gradient_passes_through_a_later_write_to_a_returned_view(dynamic):
    def views(x):
        y = x * 2
        return x[1:], y, y[1:], y.detach()[1:]

    def use(function):
        x, weight = torch.randn(4), torch.randn(3, requires_grad=True)
        of_x, y, of_y, detached = function(x)
        of_x.mul_(weight)
        of_y.mul_(weight)
        return torch.autograd.grad((x + y).sum(), weight), detached.requires_grad

    assert_same_use(views, use, dynamic=dynamic)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_a_grid_has_its_gradient_exactly_on_the_pixels(padding):
    def use(sample):
        grid = torch.cartesian_prod(*[torch.arange(-14, 15) / 4] * 2)[None, None].requires_grad_()
        return torch.autograd.grad(sample(torch.randn(1, 2, 5, 5), grid).sum(), grid)

    assert_same_use(lambda x, grid: F.grid_sample(x, grid, "bilinear", padding, True), use)
