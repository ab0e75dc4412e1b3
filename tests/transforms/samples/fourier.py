"""Fourier transforms."""

import numpy as np
from support.rule_samples import sample

SAMPLES = {
    "fft": sample(lambda x, y: np.fft.fft(x + 1j * y, axis=0), (3, 4), (3, 4)),
    "ifft": sample(lambda x, y: np.fft.ifft(x + 1j * y, 5, norm="ortho"), (3, 4), (3, 4)),
    "rfft": sample(lambda x: (np.fft.rfft(x), np.fft.rfft(x, axis=0)), (3, 4)),
    "irfft": sample(lambda x, y: [np.fft.irfft(x + 1j * y, n) for n in (6, 7)], (2, 4), (2, 4)),
}
