"""Attention in one kernel."""

import pytest
import torch
import torch.nn.functional as F
from support.gpu_checks import thinned
from support.gpu_layers import checked, normal

ATTENTION = {
    "plain": {},
    "causal": {"is_causal": True},
    "masked": {"attn_mask": torch.arange(90) % 7 < torch.arange(70)[:, None] % 5},
    "biased": {"attn_mask": torch.where(normal(2, 1, 90) > 1, torch.finfo().min, normal(90))},
}


@pytest.mark.parametrize("name", ATTENTION)
@pytest.mark.parametrize(
    ("precision", "least"), thinned([("fp16", 58), (None, 115), ("bf16", 40), ("tf32", 52)], 4)
)
def test_attention_stores_no_scores(name, precision, least):
    def attend(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, **ATTENTION[name])

    arguments = normal(1, 2, 70, 24), normal(1, 2, 90, 24), normal(1, 2, 90, 10)
    engine = checked(attend, *arguments, precision=precision, least=least)
    assert engine.scratch_bytes < 2 * 70 * 90 * 4


@pytest.mark.parametrize(("rows", "keys", "width"), [(1, 130, 1), (3, 1, 128), (20, 20, 130)])
def test_attention_of_any_size(rows, keys, width):
    arguments = (normal(2, 1, tokens, width) for tokens in (rows, keys, keys))
    checked(F.scaled_dot_product_attention, *arguments)
