"""Rules for `scipy.fft` and `scipy.fftpack`, in terms of NumPy's transforms."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tenfuse.decompositions.basics import Array, as_array, cast
from tenfuse.frontends.numpy.host.differentiable.rules import (
    Plain,
    fixed_shape,
    inexact,
    insist,
    rule,
    with_derivative_of,
)
from tenfuse.ops.fourier import OPPOSITE_NORMS
from tenfuse.tracing import dispatch

# A transform of `n` points sums the cosines or sines of `pi * (k + a) * (j + b) / (n + c)`. For
# each: a, b, c, and the terms `j` that count half.
_WAVES: dict[tuple[str, int], tuple[float, float, int, list[int]]] = {
    ("dct", 1): (0, 0, -1, [0, -1]),
    ("dct", 2): (0, 0.5, 0, []),
    ("dct", 3): (0.5, 0, 0, [0]),
    ("dct", 4): (0.5, 0.5, 0, []),
    ("dst", 1): (1, 1, 1, []),
    ("dst", 2): (1, 0.5, 0, []),
    ("dst", 3): (0.5, 1, 0, [-1]),
    ("dst", 4): (0.5, 0.5, 0, []),
}
_INVERSE_TYPES = {1: 1, 2: 3, 3: 2, 4: 4}


def _register(home: str, name: str, function: Callable[..., Array]) -> None:
    @rule(home, name)
    def transform(plain: Plain, /, *args: Any, overwrite_x: bool = False, **keywords: Any) -> Array:
        keywords.pop("workers", None)
        result = function(*args, **keywords)
        # Only the library leaves what it does in an array that it may overwrite.
        return with_derivative_of(result, plain()) if overwrite_x else result


def _as_numpy(name: str, /, x: Any, *args: Any, **keywords: Any) -> Array:
    x = as_array(x)
    insist(x.dtype.char in "fdFD" and x.ndim > 0 and len(args) <= 3)
    return dispatch.call(getattr(np.fft, name), x, *args, **keywords)


def _as_fftpack(name: str, /, x: Any, *args: Any, **keywords: Any) -> Array:
    insist(len(args) <= 2)
    return _as_numpy(name, x, *args, **{"s" if k == "shape" else k: y for k, y in keywords.items()})


for _name in ["fft", "ifft", "fft2", "ifft2", "fftn", "ifftn"]:
    _register("scipy.fftpack", _name, partial(_as_fftpack, _name))
    _register("scipy.fft", _name, partial(_as_numpy, _name))
for _name in [
    "rfft",
    "irfft",
    "rfft2",
    "irfft2",
    "rfftn",
    "irfftn",
    "hfft",
    "ihfft",
    "fftshift",
    "ifftshift",
]:
    _register("scipy.fft", _name, partial(_as_numpy, _name))


def _waves(kind: str, type_: int, x: Array, n: int | None, axis: int, norm: str) -> Array:
    """A cosine or sine transform: a part of a Fourier transform of twice the length."""
    x = np.moveaxis(x, axis, -1)
    n = fixed_shape(x)[-1] if n is None else n
    (a, b, c, halved), x = _WAVES[kind, type_], x[..., :n]
    insist(min(n, n + c) >= 1)
    period, k = 2 * (n + c), np.arange(n)
    scale = 2 / {"backward": 1, "ortho": math.sqrt(period), "forward": period}[norm]
    before, after = np.ones(n), scale * np.exp(-2j * np.pi * (k + a) * b / period)
    before[halved] = math.sqrt(0.5) if norm == "ortho" else 0.5
    after[_WAVES[kind, _INVERSE_TYPES[type_]][3]] *= math.sqrt(0.5) if norm == "ortho" else 1
    wide = np.result_type(x.dtype, 1j)
    if a:
        before = before * np.exp(-2j * np.pi * a * k / period)
    terms = x * cast(before[: x.shape[-1]], wide if a else x.dtype)
    sums = (np.fft.fft if a else np.fft.rfft)(terms, period)[..., :n] * cast(after, wide)
    return np.moveaxis(sums.real if kind == "dct" else -sums.imag, -1, axis).copy()


def _along_axes(
    name: str,
    is_scaled: bool,
    /,
    x: Any,
    type: int = 2,
    s: Any = None,
    axes: Any = None,
    norm: str | None = None,
) -> Array:
    """An inverse that `is_scaled` undoes its transform. That of `scipy.fftpack` is not."""
    x, norm = inexact(x), norm or "backward"
    insist(x.dtype.char in "fd" and type in _INVERSE_TYPES and norm in OPPOSITE_NORMS)
    if name.startswith("i"):
        type, norm = _INVERSE_TYPES[type], OPPOSITE_NORMS[norm] if is_scaled else norm
    axes = range(-(x.ndim if s is None else len(s)), 0) if axes is None else axes
    axes = normalize_axis_tuple(axes, x.ndim)
    for axis, n in zip(axes, [None] * len(axes) if s is None else s, strict=True):
        x = _waves(name[-3:], type, x, n, axis, norm)
    insist(len(axes) > 0)
    return x


def _along_one(
    name: str,
    is_scaled: bool,
    /,
    x: Any,
    type: int = 2,
    n: Any = None,
    axis: int = -1,
    *args: Any,
    **keywords: Any,
) -> Array:
    return _along_axes(name, is_scaled, x, type, [n], [axis], *args, **keywords)


for _name in ("dct", "idct", "dst", "idst"):
    for _home in ("scipy.fft", "scipy.fftpack"):
        _register(_home, _name, partial(_along_one, _name, _home == "scipy.fft"))
        _register(_home, f"{_name}n", partial(_along_axes, _name, _home == "scipy.fft"))
