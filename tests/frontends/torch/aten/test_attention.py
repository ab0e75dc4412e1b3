"""Attention, and the fused layers that PyTorch's modules use in inference."""

import pytest
import torch
import torch.nn.functional as F
from support.torch_checks import assert_close, assert_like_eager, strictly
from torch import nn


def heads(count, tokens, features=8):
    """Views of one `[batch, token, feature]` product, as in a network."""
    return torch.randn(2, tokens, count, features).transpose(1, 2)


def test_scaled_dot_product_attention():
    def variants(q, k, v, allowed, bias):
        attend = F.scaled_dot_product_attention
        return (
            attend(q, k, v, is_causal=True, scale=0.7),
            attend(q, k, v, attn_mask=allowed),
            attend(q, k[:, :2], v[:, :2], attn_mask=bias, enable_gqa=True),
        )

    def arguments():
        allowed = torch.rand(9, 21) < 0.5
        allowed[3] = False
        return heads(4, 9), heads(4, 21), heads(4, 21), allowed, torch.randn(2, 1, 1, 21)

    assert_like_eager(variants, arguments)


@pytest.mark.parametrize("need_weights", [False, True])
def test_the_fused_multi_head_operator(need_weights):
    layer = nn.MultiheadAttention(16, 2, batch_first=True).eval()
    hidden = torch.arange(7) >= torch.tensor([[7], [4]])
    weights = layer.in_proj_weight, layer.in_proj_bias, layer.out_proj.weight, layer.out_proj.bias

    def attend(x, y):
        results = torch._native_multi_head_attention(
            x, y, y, 16, 2, *weights, hidden, need_weights, True, 1
        )
        return results[: 1 + need_weights]

    x, y = torch.randn(2, 2, 7, 16)
    with torch.no_grad():
        for got, expected in zip(strictly(attend)(x, y), attend(x, y), strict=True):
            assert_close(got, expected)


@pytest.mark.parametrize("norm_first", [False, True])
def test_the_inference_path_of_an_encoder_layer(norm_first):
    activation = "gelu" if norm_first else "relu"
    layer = torch.nn.TransformerEncoderLayer(
        8, 2, 12, 0.0, activation, 1e-5, True, norm_first
    ).eval()
    padding = torch.arange(5) >= torch.tensor([[5], [3]])
    causal = torch.ones(5, 5, dtype=torch.bool).triu(1)

    def f(x):
        return layer(x), layer(x, causal), layer(x, None, padding)

    with torch.no_grad():
        assert_like_eager(f, lambda: [torch.randn(2, 5, 8)])
