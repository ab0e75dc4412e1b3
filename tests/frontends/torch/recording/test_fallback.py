"""What cannot be compiled runs in PyTorch with a warning, or is an error with `strict`."""

import warnings

import pytest
import torch
from support.torch_checks import assert_close, assert_like_eager, leniently, strictly
from torch.autograd import forward_ad

from tenfuse import FallbackWarning, UnsupportedError


def with_missing_operators(x):
    x.mul_(2)
    y = torch.randint_like(x, 9).t()
    return torch.special.airy_ai(y) - torch.empty_like(y).uniform_(), x.digamma_()


def test_strict_names_every_missing_operator_and_its_line():
    with pytest.raises(UnsupportedError) as raised:
        strictly(with_missing_operators)(torch.rand(3, 4))
    first = with_missing_operators.__code__.co_firstlineno
    assert f"aten.randint_like.default at {__file__}:{first + 2}" in str(raised.value)
    assert f"aten.special_airy_ai.default at {__file__}:{first + 3}" in str(raised.value)


def test_missing_operators_run_in_pytorch_with_one_warning():
    compiled = leniently(with_missing_operators, dynamic=True)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for rows in (3, 3, 5):
            assert_like_eager(with_missing_operators, lambda n=rows: [torch.rand(n, 4)], compiled)
    (warning,) = (w for w in caught if w.category is FallbackWarning)
    assert "tenfuse the rest" in str(warning.message)


def test_a_graph_that_cannot_be_captured_runs_in_pytorch():
    def function(x):
        return torch.while_loop(lambda x: x.max() < 9, lambda x: (x.exp(),), (x,))

    with pytest.warns(FallbackWarning, match="the whole graph"):
        assert_like_eager(function, lambda: [torch.randn(8)], leniently(function, fullgraph=True))
    with pytest.raises(UnsupportedError, match="higher-order"):
        strictly(function, fullgraph=True)(torch.randn(8))


def test_an_input_given_other_data_is_left_to_pytorch():
    def f(x, y):
        x.data = y
        return x + 1

    with pytest.warns(FallbackWarning):
        assert_like_eager(f, lambda: [torch.randn(3), torch.randn(3)], leniently(f))


def test_a_forward_mode_tangent_is_not_dropped():
    torch._dynamo.reset()
    compiled, x = torch.compile(lambda x: x.sin(), backend="tenfuse"), torch.randn(3)
    compiled(x)
    with forward_ad.dual_level(), pytest.warns(FallbackWarning, match="tangent"):
        result = compiled(forward_ad.make_dual(x, torch.ones(3)))
        assert_close(forward_ad.unpack_dual(result).tangent, x.cos())
