"""All of `np.fft`, for any length."""

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tenfuse.decompositions.basics import (
    Array,
    as_array,
    cast,
    deliver,
    full,
    iota,
    memory_order,
    primitive,
    widened,
)
from tenfuse.decompositions.extents import any_size, as_extent, require
from tenfuse.decompositions.registry import register_decomposition
from tenfuse.decompositions.slicing import span
from tenfuse.ir.dtypes import FLOAT32, FLOAT64, HALVES, part_dtype
from tenfuse.ir.indexing import index_of
from tenfuse.ir.sizes import Size, maximum, minimum
from tenfuse.ops.fourier import OPPOSITE_NORMS, Fourier
from tenfuse.tracing import layout
from tenfuse.tracing.number import number


def _length(n: Any) -> Size:
    """A number of points, which is sure to be positive even in a call that its check will end."""
    size = any_size(n)
    message = "Invalid number of FFT data points ({}) specified."
    require(number(size) >= 1, ValueError, message, number(size))
    return maximum(as_extent(number(size)), 1)


def _fitted(x: Array, axis: int, points: Size) -> Array:
    """`x`, cut or padded with zeros along `axis`."""
    if x.extents[axis] == points:
        return x
    kept = span(x, axis, 0, minimum(x.extents[axis], points))
    if kept.extents[axis] == points:
        return kept
    result = full((*x.extents[:axis], points, *x.extents[axis + 1 :]), cast(0, x.dtype))
    span(result, axis, 0, kept.extents[axis]).store(kept.value)
    return result


def transform(function: str, x: Array, n: Any, axis: int, norm: Any, order: Any = "K") -> Array:
    """One of fft, ifft, rfft and irfft, laid out in `order`. `x` is cut or padded to fit `n`."""
    x, axis = widened(as_array(x)), normalize_axis_index(axis, np.ndim(x))
    if n is None:
        n = 2 * (x.shape[axis] - 1) if function == "irfft" else x.shape[axis]
    n = _length(n)
    if (norm := "backward" if norm is None else norm) not in OPPOSITE_NORMS:
        raise ValueError(f'Invalid norm value {norm}; should be "backward", "ortho" or "forward".')
    if function == "rfft" and x.dtype.kind == "c":
        raise TypeError("rfft takes real numbers")
    order, real = memory_order(x, order), FLOAT32 if part_dtype(x.dtype) == FLOAT32 else FLOAT64
    op, x = Fourier(function, n, order.index(axis), norm), x.permuted(order)
    x = _fitted(x, op.axis, op.points(function))
    x = cast(x, real if function == "rfft" else np.result_type(real, 1j))
    return primitive(op, x).permuted(layout.inverse(order))


def _along_one(
    function: str, a: Array, n: Any = None, axis: int = -1, norm: Any = None, out: Any = None
) -> Array:
    a = as_array(a)
    result = transform(function, a, n, axis, norm)
    if function == "irfft" and a.dtype in HALVES:
        result = cast(result, a.dtype)
    return deliver(result, out, "same_kind")


def _opposite(norm: Any) -> Any:
    return OPPOSITE_NORMS.get("backward" if norm is None else norm, norm)


@register_decomposition(np.fft.hfft)
def hfft(a: Array, n: Any = None, axis: int = -1, norm: Any = None) -> Array:
    return _along_one("irfft", np.conjugate(as_array(a)), n, axis, _opposite(norm))


@register_decomposition(np.fft.ihfft)
def ihfft(a: Array, n: Any = None, axis: int = -1, norm: Any = None, out: Any = None) -> Array:
    return deliver(np.conjugate(transform("rfft", a, n, axis, _opposite(norm))), out, "same_kind")


def _or_whole(n: Any, whole: Any) -> Any:
    """An entry of `s`, where -1 stands for the `whole` axis."""
    is_whole = number(any_size(n)) == -1
    return (
        (whole if is_whole else n) if isinstance(is_whole, bool) else np.where(is_whole, whole, n)
    )


def _along_many(
    function: str, usual_axes: Any, a: Array, s: Any = None, axes: Any = ..., norm: Any = None
) -> Array:
    """A transform along several axes. In a real transform, only the last of them is real."""
    a, axes = as_array(a), usual_axes if axes is ... else axes
    if axes is None:
        axes = range(-(a.ndim if s is None else len(s)), 0)
    lengths = [None] * len(axes) if s is None else list(s)
    if len(lengths) != len(axes):
        raise ValueError("Shape and axes have different lengths.")
    steps = [
        (
            function.replace("r", ""),
            n if n is None else _or_whole(n, a.shape[axis]),
            axis,
        )
        for n, axis in zip(lengths, axes)
    ]
    if function.endswith("rfft"):
        steps[-1] = (function, *steps[-1][1:])
    for name, n, axis in steps if function == "irfft" else reversed(steps):
        a = _along_one(name, a, n, axis, norm)
    return a


for _name in ("fft", "ifft", "rfft", "irfft"):
    register_decomposition(getattr(np.fft, _name))(partial(_along_one, _name))
    register_decomposition(getattr(np.fft, f"{_name}2"))(partial(_along_many, _name, (-2, -1)))
    register_decomposition(getattr(np.fft, f"{_name}n"))(partial(_along_many, _name, None))


def _frequencies(both_signs: bool, n: Any, d: Any = 1.0, device: Any = None) -> Array:
    size = as_extent(n)
    require((n := number(size)) >= 1, ValueError, "a transform has at least one point")
    shape = (size if both_signs else size // 2 + 1,)
    k = iota(shape, index_of(shape)[0])
    return (np.where(2 * k < n, k, k - n) if both_signs else k) * (1.0 / (n * d))


register_decomposition(np.fft.fftfreq)(partial(_frequencies, True))
register_decomposition(np.fft.rfftfreq)(partial(_frequencies, False))
