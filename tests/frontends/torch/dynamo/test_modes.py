"""Grad mode, autocast and function transforms inside a compiled graph."""

from functools import partial

import pytest
import torch
from support.torch_checks import assert_like_eager, assert_same_use, strictly

from tenfuse import UnsupportedError


def test_grad_mode_follows_the_graph():
    def with_gradient(x):
        with torch.enable_grad():
            return x * 3

    def switching_off(x):
        torch.set_grad_enabled(False)
        return x + 1

    with torch.no_grad():
        assert strictly(with_gradient)(torch.ones(2, requires_grad=True)).grad_fn
    compiled = strictly(switching_off)
    for _ in range(2):
        with torch.enable_grad():
            compiled(torch.ones(2))
            assert not torch.is_grad_enabled()


def test_autocast():
    def f(a, b):
        with torch.autocast("cpu", torch.bfloat16):
            return torch.relu(a @ b), a + 1

    assert_like_eager(f, lambda: [torch.randn(3, 4), torch.randn(4, 5)])


@pytest.mark.parametrize(
    "context", [partial(torch.autocast, "cpu"), torch.inference_mode, torch.no_grad]
)
def test_a_refused_graph_leaves_no_mode_on(context):
    def f(x):
        with context():
            return torch.while_loop(lambda x: x.max() < 9, lambda x: (x.exp(),), (x,))

    with pytest.raises(UnsupportedError):
        strictly(f, fullgraph=True)(torch.ones(3))
    assert torch.is_grad_enabled() and not torch.is_inference_mode_enabled()
    assert not torch.is_autocast_enabled("cpu")


def test_function_transforms():
    def f(x):
        return torch.vmap(torch.func.grad(lambda row: (row.sin() * row).sum()))(x)

    assert_like_eager(f, lambda: [torch.randn(3, 4)])


def test_jvp_compiles():
    def f(x, tangent):
        return torch.func.jvp(lambda y: y.sin() * torch.tensor(2.0) + y.sum(), (x,), (tangent,))

    assert_same_use(f, lambda function: function(torch.randn(3), torch.randn(3)))
