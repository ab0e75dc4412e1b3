"""Fourier transforms, as generated kernels."""

import numpy as np
import pytest
from support.gpu_checks import assert_like_numpy, thinned

import tenfuse

rng = np.random.default_rng(0)


@pytest.mark.parametrize("length", thinned([360, 512, 97, 4096], 4))
def test_fourier_transforms(length):
    def filtered(x):
        return np.fft.irfft(np.fft.rfft(x) * np.arange(length // 2 + 1), length)

    assert_like_numpy(filtered, rng.normal(size=(3, length)), tolerance=1e-9)


def test_a_length_that_is_known_only_at_run_time():
    def spectra(x):
        return np.fft.rfft(x)

    engine = tenfuse.build(spectra, tenfuse.fake((3, tenfuse.Dim("n")), float), device="cuda")
    for length in (1, 16, 105, 22):
        x = rng.normal(size=(3, length))
        np.testing.assert_allclose(engine(x), spectra(x), atol=1e-12)
