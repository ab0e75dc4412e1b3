"""Compiled code draws from PyTorch's own generator, and leaves it where eager code would."""

import pytest
import torch
import torch.nn.functional as F
from support.torch_checks import assert_close, strictly
from torch.utils._pytree import tree_leaves

from tenfuse import FallbackWarning, UnsupportedError


def assert_same_draws(compiled, eager, *args):
    """From a fresh seed, and then from places in the middle of the generator's state."""
    outcomes = []
    for function in (compiled, eager):
        torch.manual_seed(5)
        outcomes.append([(function(*args), torch.rand(n)) for n in (1, 623, 700)])
    for got, expected in zip(*map(tree_leaves, outcomes), strict=True):
        assert_close(got, expected)


def test_uniform_and_normal_numbers():
    def draws(x):
        return (
            torch.rand(3),
            torch.rand_like(x.t()),
            torch.empty_like(x, dtype=torch.float64).t().uniform_(-2, 3),
            torch.randn(2, 16),
            torch.randn_like(x),
            torch.empty_like(x).normal_(3, 2),
            torch.randn(19, dtype=torch.float64),
        )

    assert_same_draws(strictly(draws, fullgraph=True), draws, torch.zeros(31, 45))


@pytest.mark.parametrize("requires_grad", [False, True])
def test_dropout(requires_grad):
    def dropped(x):
        return F.dropout(x.t(), 0.3), F.dropout2d(x[None, :, None], 0.5)

    x = torch.randn(31, 45, requires_grad=requires_grad)
    compiled = strictly(dropped, fullgraph=True)
    assert_same_draws(compiled, dropped, x)
    if requires_grad:
        result = compiled(x)[0].t()
        assert_close(torch.autograd.grad(result.sum(), x)[0], (result != 0) / 0.7)


def test_a_graph_that_calls_pytorch_leaves_all_draws_to_it():
    def mixed(x):
        return torch.rand(5), torch.poisson(x), torch.rand(5)

    torch._dynamo.reset()
    with pytest.warns(FallbackWarning, match="poisson"):
        assert_same_draws(torch.compile(mixed, backend="tenfuse"), mixed, torch.full([9], 4.0))
    with pytest.raises(UnsupportedError, match=r"cannot compile aten.poisson[^,]*$"):
        strictly(mixed)(torch.ones(9))
