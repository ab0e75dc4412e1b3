"""Fourier transforms."""

import numpy as np
from scipy import fft, fftpack
from support.rule_samples import composite, sample

SAMPLES = {
    "fft": sample(lambda x, y: np.fft.fft(x + 1j * y, axis=0), (3, 4), (3, 4)),
    "ifft": sample(lambda x, y: np.fft.ifft(x + 1j * y, 5, norm="ortho"), (3, 4), (3, 4)),
    "rfft": sample(lambda x: (np.fft.rfft(x), np.fft.rfft(x, axis=0)), (3, 4)),
    "irfft": sample(lambda x, y: [np.fft.irfft(x + 1j * y, n) for n in (6, 7)], (2, 4), (2, 4)),
    "scipy": composite(lambda x: fft.fftshift(fft.fft2(x, norm="ortho")), (3, 4)),
    "fftpack": composite(lambda x: fftpack.ifft(x, 5), (3, 4)),
    "dct": composite(lambda x: [fft.dct(x, k, 4, 0, "ortho") for k in (1, 2, 3, 4)], (3, 2)),
    "dst": composite(lambda x: [fft.idst(x, k) for k in (1, 2, 3, 4)], (3,)),
    "dctn": composite(lambda x: (fft.idctn(x, norm="forward"), fftpack.idct(x)), (3, 4)),
}
