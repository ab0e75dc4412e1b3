"""Rules for the convolutions and filters of `scipy.signal`."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tenfuse.decompositions.basics import Array, as_array, cast, check, full
from tenfuse.decompositions.regions import loop
from tenfuse.frontends.numpy.host.differentiable.rules import (
    Plain,
    fixed_shape,
    formula,
    inexact,
    insist,
    rule,
    with_derivative_of,
)
from tenfuse.frontends.numpy.host.differentiable.stencils import correlated

_HOME = "scipy.signal"
_BOUNDARIES = {"fill": "constant", "wrap": "wrap", "circular": "wrap", "symm": "symmetric"}


def _operands(in1: Any, in2: Any, mode: str) -> list[Array]:
    x, y = as_array(in1), as_array(in2)
    insist(x.ndim == y.ndim > 0 and 0 not in fixed_shape(x) + fixed_shape(y))
    insist(mode in ("full", "same", "valid") and np.result_type(x.dtype, y.dtype).char in "fdFD")
    return [x, y]


def _larger_first(x: Array, y: Array, axes: Any) -> list[Array]:
    """The operands of a "valid" convolution."""
    if all(x.shape[k] >= y.shape[k] for k in axes):
        return [x, y]
    insist(all(x.shape[k] <= y.shape[k] for k in axes))
    return [y, x]


@formula(_HOME, "fftconvolve")
def _by_transforms(in1: Any, in2: Any, mode: str = "full", axes: Any = None) -> Array:
    x, y = map(inexact, _operands(in1, in2, mode))
    axes = range(x.ndim) if axes is None else normalize_axis_tuple(axes, x.ndim)
    insist(len(axes) > 0)
    axes = [k for k in axes if 1 not in (x.shape[k], y.shape[k])]
    x, y = _larger_first(x, y, axes) if mode == "valid" else (x, y)
    sizes = list(enumerate(zip(x.shape, y.shape)))
    whole = [n + m - 1 if k in axes else max(n, m) for k, (n, m) in sizes]
    valid = [n - m + 1 if k in axes else max(n, m) for k, (n, m) in sizes]
    if axes:
        is_real = "c" not in (x.dtype.kind, y.dtype.kind)
        there, back = (np.fft.rfftn, np.fft.irfftn) if is_real else (np.fft.fftn, np.fft.ifftn)
        fast = [importlib.import_module("scipy.fft").next_fast_len(whole[k], True) for k in axes]
        result = back(there(x, fast, axes) * there(y, fast, axes), fast, axes)
    else:
        result = x * y
    kept = {"full": whole, "same": x.shape, "valid": valid}[mode]
    return result[tuple(slice((n - m) // 2, (n + m) // 2) for n, m in zip(whole, kept))].copy()


@rule(_HOME, "oaconvolve")
def _by_overlaps(plain: Plain, /, *args: Any, **keywords: Any) -> Array:
    return with_derivative_of(_by_transforms(*args, **keywords), plain())


def _direct(x: Array, y: Array, mode: str, boundary: str = "constant", fill: Any = 0) -> Array:
    """Convolution, as sums over the elements of `y`."""
    x, y = _larger_first(x, y, range(x.ndim)) if mode == "valid" else (x, y)
    margins = [(m // 2, (m - 1) // 2) if mode == "same" else (m - 1, m - 1) for m in y.shape]
    margins = [(0, 0)] * y.ndim if mode == "valid" else margins
    return correlated(x, np.flip(y), margins, boundary, fill)


@formula(_HOME, "convolve")
def _convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Array:
    x, y = _operands(in1, in2, mode)
    if method == "auto":
        like = (np.broadcast_to(np.zeros((), each.dtype), each.shape) for each in (x, y))
        method = importlib.import_module(_HOME).choose_conv_method(*like, mode)
    if method == "fft":
        _larger_first(x, y, range(x.ndim) if mode == "valid" else ())
        return cast(_by_transforms(x, y, mode), np.result_type(x.dtype, y.dtype))
    insist(method == "direct")
    return _direct(*((y, x) if mode == "full" and y.size > x.size else (x, y)), mode)


@formula(_HOME, "correlate")
def _correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Array:
    return _convolve(in1, np.flip(as_array(in2)).conj(), mode, method)


@formula(_HOME, "convolve2d")
def _convolve2d(
    in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Array:
    x, y = _operands(in1, in2, mode)
    insist(x.ndim == 2 and boundary in _BOUNDARIES)
    insist(np.can_cast(as_array(fillvalue).dtype, np.result_type(x.dtype, y.dtype), "same_kind"))
    return _direct(x, y, mode, _BOUNDARIES[boundary], fillvalue)


@formula(_HOME, "correlate2d")
def _correlate2d(in1: Any, in2: Any, *args: Any, **keywords: Any) -> Array:
    """With a kernel of even length, "same" is centred from the other end than in `convolve2d`."""
    x, y = as_array(in1), as_array(in2)
    # If SciPy swaps the operands, it conjugates the other one.
    insist(x.size >= y.size or "c" not in (x.dtype.kind, y.dtype.kind))
    mirrored = _convolve2d(np.flip(x), y.conj(), *args, **keywords)
    return np.flip(mirrored).copy()


@formula(_HOME, "lfilter")
def _lfilter(b: Any, a: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    """Direct form II transposed, with time on the first axis and the delays on the last."""
    given = [as_array(each) for each in (b, a, x, zi) if each is not None]
    dtype = np.result_type(*(each.dtype for each in given))
    b, a = (cast(np.atleast_1d(each), dtype) for each in given[:2])
    insist(dtype.char in "fdFD" and b.ndim == a.ndim == 1)
    insist(0 not in (*fixed_shape(a), *fixed_shape(b), *given[2].extents))
    check(a[0] != 0, ValueError, "the filter's a[0] is zero")
    x, taps = np.moveaxis(cast(given[2], dtype), axis, 0), max(a.size, b.size)
    if a.size == 1 and zi is None:
        weights = (b / a[0])[::-1].reshape(-1, *[1] * (x.ndim - 1))
        y = correlated(x, weights, [(taps - 1, 0), *[(0, 0)] * (x.ndim - 1)], "constant")
        return np.moveaxis(y, 0, axis).copy()
    b, a = (np.pad(each / a[0], (0, taps - each.size)) for each in (b, a))
    delays = full((*x.extents[1:], taps - 1), cast(0, dtype))
    if zi is not None:
        insist(given[3].ndim == x.ndim and given[3].extents[axis] == taps - 1)
        delays[...] = np.moveaxis(given[3], axis, -1)

    def step(k: Any, delays: Array) -> tuple[bool, list[Array], list[Array]]:
        now = x[k, ..., None]
        y, following = delays[..., :1] + b[0] * now, np.zeros_like(delays)
        following[..., :-1] = delays[..., 1:]
        return True, [following + now * b[1:] - y * a[1:]], [y[..., 0]]

    insist(taps > 1)
    (delays,), (y,) = loop(step, [delays], x.extents[0])
    y = np.moveaxis(y, 0, axis).copy()
    return y if zi is None else (y, np.moveaxis(delays, -1, axis).copy())


@formula(_HOME, "lfiltic")
def _lfiltic(b: Any, a: Any, y: Any, x: Any = None) -> Array:
    """The delays that earlier outputs `y` and inputs `x` have left, latest first."""
    b, a, y = (np.atleast_1d(inexact(each)) for each in (b, a, y))
    x = np.zeros_like(y) if x is None else inexact(x)
    count = max(*fixed_shape(a), *fixed_shape(b)) - 1
    insist(count > 0 and all(each.ndim == 1 and each.dtype.char == "d" for each in (b, a, y, x)))
    check(a[0] != 0, ValueError, "the filter's a[0] is zero")

    def delayed(weights: Array, past: Array) -> Array:
        past = np.pad(past[:count], (0, count - past[:count].shape[0]))
        return correlated(weights[1:], past, [(0, 2 * count - weights.size)], "constant")

    # Only later versions of SciPy divide by `a[0]`.
    is_scaled = importlib.import_module(_HOME).lfiltic([1.0], [2.0, 2.0], [1.0])[0] == -1
    return (delayed(b, x) - delayed(a, y)) / (a[0] if is_scaled else 1)


@formula(_HOME, "sosfilt")
def _sosfilt(sos: Any, x: Any, axis: int = -1) -> Array:
    sections = np.atleast_2d(as_array(sos))
    count, width = fixed_shape(sections)
    insist(count > 0 and width == 6)
    check(sections[:, 3] == 1, ValueError, "sos[:, 3] should be all ones")
    for k in range(count):
        x = _lfilter(sections[k, :3], sections[k, 3:], x, axis)
    return x


@rule(_HOME, "filtfilt")
def _filtfilt(
    plain: Plain, /, b: Any, a: Any, x: Any, axis: int = -1, *, padlen: int | None = None
) -> Array:
    """Each pass starts in the steady state for its first sample, on a signal extended oddly."""
    result, x = plain(), np.moveaxis(inexact(x), axis, -1)
    b, a = np.atleast_1d(inexact(b)), np.atleast_1d(inexact(a))
    taps = max(*fixed_shape(a), *fixed_shape(b))
    edge = 3 * taps if padlen is None else padlen
    b, a = (np.pad(each / a[0], (0, taps - each.size)) for each in (b, a))
    steady = np.cumsum((b - a * (b.sum() / a.sum()))[:0:-1])[::-1]
    head, tail = x[..., edge:0:-1], x[..., -2 : -edge - 2 : -1]
    x = np.concatenate([2 * x[..., :1] - head, x, 2 * x[..., -1:] - tail], -1)
    for _ in range(2):
        x = _lfilter(b, a, x, -1, steady * x[..., :1])[0][..., ::-1]
    return with_derivative_of(np.moveaxis(x[..., edge : x.shape[-1] - edge], -1, axis), result)
