"""Rules for the spectra and smoothers of `scipy.signal`. The values are the library's."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import Array, as_array
from tenfuse.decompositions.windows import sliding_windows
from tenfuse.frontends.numpy.autodiff.custom import stop_gradient
from tenfuse.frontends.numpy.host.differentiable.rules import (
    Plain,
    fixed,
    fixed_shape,
    inexact,
    insist,
    may_be_active,
    positions,
    rule,
    with_derivative_of,
)
from tenfuse.frontends.numpy.host.differentiable.stencils import correlated

_HOME = "scipy.signal"


def _along_last(x: Any, axis: int) -> tuple[Array, int]:
    x = np.moveaxis(inexact(x), axis, -1)
    return x, fixed_shape(x)[-1]


def _are_constant(*settings: Any) -> bool:
    return not may_be_active(*(as_array(x).value for x in settings if x is not None))


@rule(_HOME, "freqz")
def _freqz(
    plain: Plain, /, b: Any, a: Any = 1, worN: Any = 512, whole: bool = False, **settings: Any
) -> Any:
    fs = settings.get("fs", 2 * np.pi)
    b, a = np.atleast_1d(inexact(b)), np.atleast_1d(inexact(a))
    insist(b.ndim == a.ndim == 1 and _are_constant(worN, fs))
    w, response = plain()
    w = stop_gradient(w)
    delay = np.exp(-2j * np.pi / fs * w)
    ratio = np.polyval(b[::-1], delay) / np.polyval(a[::-1], delay)
    return w, with_derivative_of(ratio, response)


@rule(_HOME, "hilbert")
def _hilbert(plain: Plain, /, x: Any, N: int | None = None, axis: int = -1) -> Array:
    result, (x, n) = plain(), _along_last(x, axis)
    k = np.arange(n := n if N is None else N)
    gains = (k > 0) * 1.0 * (2 * k < n) + (2 * k <= n)
    return with_derivative_of(np.moveaxis(np.fft.ifft(np.fft.fft(x, n) * gains), -1, axis), result)


def _without_trend(x: Array, kind: Any) -> Array:
    insist(kind in ("linear", "l", "constant", "c", False))
    x = x - x.mean(-1, keepdims=True) if kind else x
    if kind not in ("linear", "l") or x.shape[-1] == 1:
        return x
    line = positions(x.extents[-1]) - (x.shape[-1] - 1) / 2
    return x - line * (np.sum(x * line, -1, keepdims=True) / np.sum(line * line))


@rule(_HOME, "detrend")
def _detrend(plain: Plain, /, data: Any, axis: int = -1, type: str = "linear") -> Array:
    result, x = plain(), _along_last(data, axis)[0]
    return with_derivative_of(np.moveaxis(_without_trend(x, type), -1, axis), result)


@rule(_HOME, "savgol_filter")
def _savitzky_golay(
    plain: Plain, /, x: Any, window_length: int, *args: Any, axis: int = -1, **keywords: Any
) -> Array:
    """The library's filter of one window has the weights for the middle and for both edges."""
    insist(len(args) <= 3 and keywords.pop("mode", "interp") == "interp" and window_length % 2 == 1)
    result, x, half = plain(), _along_last(x, axis)[0], window_length // 2
    settings = [fixed(y).item() for y in args], {k: fixed(y).item() for k, y in keywords.items()}
    library = importlib.import_module(_HOME).savgol_filter
    weights = library(np.eye(window_length), window_length, *settings[0], **settings[1])
    middle = as_array(weights[:, half].reshape(*[1] * (x.ndim - 1), -1))
    parts = [
        x[..., :window_length] @ weights[:, :half],
        correlated(x, middle, [(0, 0)] * x.ndim, "constant"),
        x[..., -window_length:] @ weights[:, half + 1 :],
    ]
    return with_derivative_of(np.moveaxis(np.concatenate(parts, -1), -1, axis), result)


@rule(_HOME, "welch")
def _welch(
    plain: Plain,
    /,
    x: Any,
    fs: Any = 1.0,
    window: Any = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = "constant",
    *,
    scaling: str = "density",
    axis: int = -1,
) -> Any:
    """The one-sided spectrum of a real signal."""
    x, n = _along_last(x, axis)
    insist(x.dtype.kind == "f" and isinstance(window, str) and _are_constant(fs))
    (frequencies, result), length = plain(), min(256 if nperseg is None else nperseg, n)
    step, nfft = length - (length // 2 if noverlap is None else noverlap), nfft or length
    taper = importlib.import_module(_HOME).get_window(window, length)
    segments = sliding_windows(x, [length], [step], [1]).mT
    spectra, k = (
        np.fft.rfft(_without_trend(segments, detrend) * taper, nfft),
        np.arange(nfft // 2 + 1),
    )
    power = (spectra.real**2 + spectra.imag**2).mean(-2) * (1.0 + ((k > 0) & (2 * k < nfft)))
    power = power / (fs * float(taper @ taper) if scaling == "density" else taper.sum() ** 2)
    return stop_gradient(frequencies), with_derivative_of(np.moveaxis(power, -1, axis), result)


@rule(_HOME, "periodogram")
def _periodogram(
    plain: Plain, /, x: Any, fs: Any = 1.0, window: Any = "boxcar", *, axis: int = -1, **more: Any
) -> Any:
    n = _along_last(x, axis)[1]
    insist((more.get("nfft") or n) >= n)
    return _welch(plain, x, fs, window, n, 0, axis=axis, **more)
