"""What each `precision` rounds, and what it leaves in float32."""

import numpy as np
import pytest
import torch.nn.functional as F
from support.gpu_checks import decibels
from support.gpu_layers import checked, normal
from torch import nn


@pytest.mark.parametrize(
    ("precision", "least", "most"),
    [(None, 120, 200), ("tf32", 55, 90), ("fp16", 60, 90), ("bf16", 43, 60)],
)
def test_each_precision_rounds_as_far_as_it_says(precision, least, most):
    model, x = nn.Sequential(nn.Linear(64, 48), nn.LayerNorm(48)), normal(40, 64)
    engine = checked(model, x, precision=precision, least=least)
    assert decibels(engine(x.numpy()), model(x).detach()) < most
    assert engine.outputs[0].dtype == np.float32


def test_norms_and_sums_stay_in_float32():
    def program(x):
        return F.layer_norm(x, [300]).softmax(-1) + x.sum()

    checked(program, 1e5 * normal(4, 300), precision="fp16")
