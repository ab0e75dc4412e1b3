"""Fourier transforms, whole and short-time, and their windows."""

import math
from functools import partial
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import Array, as_array, check, full, widened
from tenfuse.decompositions.extents import any_size
from tenfuse.decompositions.fourier import transform
from tenfuse.decompositions.framing import overlap_add
from tenfuse.decompositions.windows import padded
from tenfuse.frontends.torch.aten.conventions import along, aten
from tenfuse.tracing.dispatch import call

_LEAST_ENVELOPE = 1e-11


def _norm(normalization: int, forward: bool) -> str:
    """ATen says what to divide by: nothing, the root of the length, or the length."""
    return ("backward", "ortho", "forward")[normalization if forward else 2 - normalization]


@aten("_fft_c2c")
def complex_transform(x: Array, dims: list[int], normalization: int, forward: bool) -> Array:
    for dim in reversed(dims):
        x = transform("fft" if forward else "ifft", x, None, dim, _norm(normalization, forward))
    return x


@aten("_fft_r2c")
def of_real(x: Array, dims: list[int], normalization: int, onesided: bool) -> Array:
    if onesided:
        x, dims = transform("rfft", x, None, dims[-1], _norm(normalization, True)), dims[:-1]
    return complex_transform(x, dims, normalization, True)


@aten("_fft_c2r")
def to_real(x: Array, dims: list[int], normalization: int, length: int) -> Array:
    x = complex_transform(x, dims[:-1], normalization, False)
    return transform("irfft", x, length, dims[-1], _norm(normalization, False))


@aten("unfold_backward")
def unfold_backward(frames: Array, shape: list[Any], dim: int, size: int, step: int) -> Array:
    if not shape:
        return frames.reshape(())
    dim %= len(shape)
    signal = overlap_add(np.moveaxis(widened(frames), dim, -2), step)
    return np.moveaxis(_of_length(signal, shape[dim]), -1, dim)


def _of_length(x: Array, length: Any) -> Array:
    return padded(x, [(0, any_size(length) - x.extents[-1])], 0)


@aten("istft")
def istft(
    spectra: Array,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Array = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: Any = None,
    return_complex: bool = False,
) -> Array:
    """PyTorch's own version asks, on the host, whether the windows cover every sample."""
    hop, width = hop_length or n_fft // 4, win_length or n_fft
    function, norm = "ifft" if return_complex else "irfft", "ortho" if normalized else None
    frames = transform(function, spectra.mT, n_fft, -1, norm, "C")
    window = full((width,), frames.real.dtype.type(1)) if window is None else widened(window)
    window = padded(window, [((n_fft - width) // 2, (n_fft - width + 1) // 2)], 0)
    start = n_fft // 2 if center else 0
    kept = slice(start, -start or None) if length is None else slice(start, start + length)
    envelope = overlap_add(np.broadcast_to(window * window, frames.shape[-2:]), hop)[kept]
    message = "istft: the windows do not overlap enough to cover every sample"
    check(~(abs(envelope) < _LEAST_ENVELOPE), RuntimeError, message)
    signal = along(overlap_add(frames * window, hop), -1, kept) / envelope
    return signal if length is None else _of_length(signal, length)


def _window(shape: Any, length: int, periodic: bool = True, *settings: float, **like: Any) -> Array:
    """`shape` takes positions from -1 to 1."""
    if length == 1:
        return 1
    points = length + 1 if periodic else length
    return as_array(shape(np.linspace(-1, 1, points)[:length], *settings))


def _hamming(x: Array, alpha: float = 0.54, beta: float = 0.46) -> Array:
    return alpha + beta * np.cos(math.pi * x)


_WINDOWS = {
    "hann": partial(_hamming, alpha=0.5, beta=0.5),
    "hamming": _hamming,
    "blackman": lambda x: _hamming(x, 0.42, 0.5) + 0.08 * np.cos(math.tau * x),
    "bartlett": lambda x: 1 - abs(x),
    "kaiser": lambda x, beta=12.0: np.i0(beta * np.sqrt(1 - x * x)) / np.i0(beta),
}
for _name, _shape in _WINDOWS.items():
    aten(f"{_name}_window")(partial(_window, _shape))
aten("fft_fftfreq")(lambda *args, **like: call(np.fft.fftfreq, *args))
aten("fft_rfftfreq")(lambda *args, **like: call(np.fft.rfftfreq, *args))
