"""Writes to a module's weights and constants, which `build` freezes."""

import warnings

import pytest
import torch
import torch.nn.functional as F
from support.torch_checks import assert_close, assert_engine_agrees
from torch import nn

import tenfuse
from tenfuse import UnsupportedError


class Running(nn.Module):
    """Its `forward` runs the given statements."""

    def __init__(self, statements):
        super().__init__()
        self.statements, self.calls, self.state, self.history = statements, 0, None, []
        self.register_buffer("scale", torch.ones(4))

    def forward(self, x):
        exec(self.statements, {"torch": torch, "F": F, "self": self, "x": x})
        return x * self.scale


@pytest.mark.parametrize(
    ("statements", "message"),
    [
        ("self.scale.data = self.scale + 1", "changes Running.scale"),
        ("self.scale.data = x", "sets the .data"),
        ("self.scale.unsqueeze_(0)", "changes the shape or storage"),
        ("torch.add(x, 1, out=torch.empty(0))", "changes the shape or storage"),
        ("torch.zeros(4).set_(x)", "changes the shape or storage"),
        ("t = torch.ones(4); x * t; t.numpy()[0] = 5; x * t", "changed through NumPy"),
        ("t = torch.zeros(4); t += x[0]; t.apply_(abs)", "apply_ takes data out"),
        ("t = torch.zeros(()); t += x.sum(); torch.Tensor([t])", "use torch.tensor"),
        ("torch.autograd.grad(x.requires_grad_().sum(), x)", "use torch.func.grad"),
    ],
)
def test_what_an_engine_would_lose_is_refused(statements, message):
    model = Running(statements)
    with pytest.raises(UnsupportedError, match=message):
        tenfuse.build(model, torch.randn(3, 4))
    assert_close(model.scale, torch.ones(4))


@pytest.mark.parametrize(
    "statements",
    [
        "self.state = torch.arange(4).cos()",
        "self.scale = self.scale.double()",
        "self.scale.data = self.scale.clone()",
    ],
)
def test_a_cache_builds_with_no_warning(statements):
    model, x = Running(statements), torch.randn(3, 4)
    with warnings.catch_warnings(action="error"):
        engine = tenfuse.build(model, x)
    assert_engine_agrees(engine, model, x)
