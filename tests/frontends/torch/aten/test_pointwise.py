"""Promotion and rounding in pointwise operators."""

import pytest
import torch
from support.torch_checks import assert_like_eager


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_halves_meet_single_numbers_as_in_eager(dtype):
    def f(small, large, scale):
        return small * scale, large / scale, large // scale, large % 0.1, large.fmod(0.1)

    small, large = torch.tensor([[0.01, -0.2], [-60000, 3000]], dtype=dtype)
    assert_like_eager(f, lambda: (small, large, torch.tensor(65536.0)))
