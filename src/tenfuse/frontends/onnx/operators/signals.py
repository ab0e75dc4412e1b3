"""Fourier transforms and their windows. A last axis of two holds a complex number's parts."""

from typing import Any

import numpy as np

from tenfuse.decompositions.basics import Array, apply, as_array, cast
from tenfuse.decompositions.creation import counting
from tenfuse.decompositions.windows import sliding_windows
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.onnx.data_propagation import integers, numbers
from tenfuse.frontends.onnx.files import dtype_of
from tenfuse.frontends.onnx.operators.conventions import (
    arithmetic,
    axis_of,
    expand_function,
    on_axis,
    onnx,
)

expand_function("BlackmanWindow HammingWindow HannWindow")


def _joined(x: Array) -> Array:
    if x.ndim and not isinstance(x.extents[-1], int):
        raise UnsupportedError("the last axis, which tells real from complex, needs a fixed size")
    if x.extents[-1:] not in ((1,), (2,)):
        raise ValueError("the last axis must hold one part of a number, or two")
    return x[..., 0] if x.extents[-1] == 1 else apply("complex", x[..., 0], x[..., 1])


def _parted(x: Array) -> Array:
    return np.stack([x.real, x.imag], -1) if x.dtype.kind == "c" else x[..., None]


def _transform(x: Array, length: Any, axis: int, inverse: int, onesided: int) -> Array:
    if onesided and not inverse and x.dtype.kind == "c":
        raise ValueError("the transform of complex numbers is not symmetric, and has two sides")
    functions: Any = (np.fft.rfft, np.fft.irfft) if onesided else (np.fft.fft, np.fft.ifft)
    result = functions[bool(inverse)](x, length, axis)
    if not (onesided or x.dtype.kind == "c" or isinstance(points := result.shape[axis], int)):
        # A real signal's zero and Nyquist bins are real, but run-time twiddles leave a rounding.
        is_real = on_axis(2 * counting(result.extents[axis]) % points == 0, axis % x.ndim, x.ndim)
        result = np.where(is_real, result.real, result)
    return _parted(result)


@arithmetic("DFT")
def fourier(
    x: Array, length: Array = None, axis: Array = None, *, inverse: int = 0, onesided: int = 0
) -> Array:
    axis = axis_of(x, -2 if axis is None else numbers(as_array(axis), "the axis")[0])
    length = None if length is None else integers(length)[0]
    return _transform(_joined(x), length, axis, inverse, onesided)


@arithmetic("STFT")
def short_time_fourier(
    x: Array, step: Array, window: Array = None, length: Array = None, /, onesided: int = 1
) -> Array:
    if window is None and length is None:
        raise ValueError("it needs a window or a frame length")
    length = len(window) if length is None else numbers(length, "the frame length")[0]
    signal = x if x.ndim == 2 else _joined(x)
    frames = sliding_windows(signal, [length], numbers(step, "the frame step"), [1]).mT
    return _transform(frames if window is None else frames * window, length, -1, 0, onesided)


@onnx("MelWeightMatrix")
def mel_weights(*settings: Array, output_datatype: int = 1) -> Array:
    """A triangle for each band, whose corners are evenly spaced in mels and fall on whole bins."""
    bands, length, rate, *hertz = (numbers(x, "each setting")[0] for x in settings)
    low, high = 2595 * np.log10(1 + np.array(hertz) / 700)
    mels = np.linspace(low, high, bands + 2, endpoint=False)
    corners = (length + 1) * 700 * (10 ** (mels / 2595) - 1) // rate
    left, centre, right = corners[:-2], corners[1:-1], corners[2:]
    bins = np.arange(length // 2 + 1)[:, None]
    slopes = np.where(bins < centre, centre - left, right - centre)
    with np.errstate(all="ignore"):
        weights = np.where(bins == centre, 1, np.maximum(1 - abs(bins - centre) / slopes, 0))
    return cast(weights, dtype_of(output_datatype))
