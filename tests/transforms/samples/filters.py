"""Convolution, attention, and the filters of `scipy.signal` and `scipy.ndimage`."""

from functools import partial

from scipy import ndimage, signal
from support.rule_samples import composite, sample

from tenfuse.decompositions.attention import attention
from tenfuse.decompositions.windows import convolve


def strided(x, weight):
    return convolve(x, weight, (2, 3), [(1, 0), (0, 2)], (2, 1), groups=2)


def in_modes(function, *args, **keywords):
    return lambda x, y: [function(x, y, m, *args, **keywords) for m in ("full", "same", "valid")]


def at_edges(x, w):
    modes = ("reflect", "constant", "nearest", "mirror", "wrap")
    return [ndimage.convolve1d(x, w, mode=mode, cval=0.5, origin=-1) for mode in modes]


SAMPLES = {
    "convolution": sample(strided, (2, 4, 5, 7), (6, 2, 2, 3), is_eager=False),
    "attention": sample(lambda *xs: attention(*xs), *[(2, 3, 4)] * 3, is_eager=False),
    "fftconvolve": composite(in_modes(signal.fftconvolve), (4,), (7,)),
    "oaconvolve": composite(partial(signal.oaconvolve, axes=1), (2, 5), (1, 2)),
    "correlate": composite(in_modes(signal.correlate), (4,), (6,)),
    "convolve2d": composite(in_modes(signal.convolve2d, "symm"), (4, 5), (2, 3)),
    "correlate2d": composite(lambda x, w: signal.correlate2d(x, w + 1j, "same"), (4, 5), (2, 3)),
    "lfilter": sample(lambda b, a, x: signal.lfilter(b, a, x), (3,), [2.0, 0.5], (2, 6)),
    "delays": composite(lambda x, z: signal.lfilter([1, 2], [2, 0.5, 0.1], x, zi=z), (5,), (2,)),
    "lfiltic": composite(signal.lfiltic, (2,), [1.5, 0.5, 0.2, 0.1], (4,), (1,)),
    "filtfilt": composite(lambda b, x: signal.filtfilt(b, [1, -0.4], x), (2,), (9,)),
    "freqz": composite(lambda b, a: signal.freqz(b, a, 8)[1], (3,), [2.0, 0.4]),
    "hilbert": composite(lambda x: signal.hilbert(signal.detrend(x)), (2, 6)),
    "savgol": composite(lambda x: signal.savgol_filter(x, 5, 3, 1, axis=0), (8, 2)),
    "welch": composite(lambda x: signal.welch(x, 2.0, nperseg=6)[1], (17,)),
    "shift": composite(ndimage.shift, (6,), -1.3),
    "mapped": composite(partial(ndimage.map_coordinates, order=1), (3, 4), [[0.5, 9], [2.2, 1.5]]),
    "weights": composite(lambda x, w: ndimage.convolve(x, w, origin=(0, -1)), (4, 5), (3, 4)),
    "edges": composite(at_edges, (3,), (4,)),
    "gaussian": composite(lambda x, s: ndimage.gaussian_filter(x, s, (0, 2)), (4, 5), 1.3),
    "stencils": composite(lambda x: ndimage.laplace(ndimage.uniform_filter(x, (2, 3))), (4, 5)),
    "sobel": composite(ndimage.sobel, (3, 4)),
}
