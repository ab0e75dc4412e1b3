"""A small Demucs: transforms, convolutions, norms and attention together."""

import pytest
import torch
from support.gpu_checks import decibels, thorough

import tenfuse

pytestmark = thorough


@pytest.mark.parametrize(("precision", "least"), [(None, 100), ("fp16", 50)])
def test_a_small_demucs(precision, least):
    from demucs.htdemucs import HTDemucs

    torch.manual_seed(0)
    sizes = {"channels": 16, "depth": 2, "nfft": 64, "t_layers": 2, "t_heads": 2}
    gains = {"dconv_init": 0.5, "t_layer_scale": False}  # Small ones would hide errors.
    model = HTDemucs(["a", "b"], samplerate=250, segment=1, dconv_mode=3, **sizes, **gains).eval()
    mix = torch.randn(1, 2, 250)
    engine = tenfuse.build(model, mix, precision=precision)
    assert {kernel.kind for kernel in engine.kernels} == {"cuda"}
    for scale in (1, 0.1, 3):  # It is launched, then recorded, then replayed.
        assert decibels(engine(scale * mix.numpy()), model(scale * mix).detach()) > least
