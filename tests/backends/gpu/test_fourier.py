"""Fourier transforms, as generated kernels."""

import numpy as np
import pytest
from support.gpu_checks import assert_like_numpy, thinned

rng = np.random.default_rng(0)


@pytest.mark.parametrize("length", thinned([360, 512, 97, 4096], 4))
def test_fourier_transforms(length):
    def filtered(x):
        return np.fft.irfft(np.fft.rfft(x) * np.arange(length // 2 + 1), length)

    assert_like_numpy(filtered, rng.normal(size=(3, length)), tolerance=1e-9)
