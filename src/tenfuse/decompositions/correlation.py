"""`np.correlate` and `np.convolve`, whose operands' lengths may be known only at run time."""

from collections.abc import Callable

import numpy as np

from tenfuse.cost_model.fixed import MAX_UNORDERED_TAPS
from tenfuse.decompositions.basics import Array, as_array, cast, full
from tenfuse.decompositions.extents import require
from tenfuse.decompositions.products import promoted, sum_of_products
from tenfuse.decompositions.regions import branch
from tenfuse.decompositions.registry import register_decomposition
from tenfuse.decompositions.slicing import span
from tenfuse.ir.indexing import IndexMap, index_of
from tenfuse.ir.sizes import Size, maximum, minimum, provably_le
from tenfuse.tracing.number import number


@register_decomposition(np.correlate)
def correlate(a: Array, v: Array, mode: str = "valid") -> Array:
    a, v = promoted(a, v)
    n, m = _lengths(a, v)
    start, length = _kept(n, m, mode)
    if mode == "same":  # NumPy centres the result from its other end if `v` is the longer.
        start = (minimum(n, m) - 1 + minimum(maximum(m - n, 0), 1)) // 2
    return _along_the_shorter(
        n,
        m,
        lambda: _correlated(a, v, start, length),
        lambda: _mirrored(_correlated(v, a, n + m - 1 - length - start, length)).copy(),
    )


@register_decomposition(np.convolve)
def convolve(a: Array, v: Array, mode: str = "full") -> Array:
    a, v = map(np.atleast_1d, promoted(a, v))
    n, m = _lengths(a, v)
    start, length = _kept(n, m, mode)
    return _along_the_shorter(
        n,
        m,
        lambda: _correlated(a, _mirrored(v), start, length),
        lambda: _correlated(v, _mirrored(a), start, length),
    )


def _mirrored(x: Array) -> Array:
    (n,) = x.extents
    return span(x, 0, n - 1, n, -1).conj()


def _lengths(a: Array, v: Array) -> tuple[Size, Size]:
    message = "the operands must be one-dimensional and not empty"
    if a.ndim != 1 or v.ndim != 1:
        raise ValueError(message)
    require((a.size > 0) & (v.size > 0), ValueError, message)
    return a.extents[0], v.extents[0]


def _kept(n: Size, m: Size, mode: str) -> tuple[Size, Size]:
    """The start and the length of the part of the full result that `mode` keeps."""
    shorter, longer = minimum(n, m), maximum(n, m)
    parts = {
        "valid": (shorter - 1, longer - shorter + 1),
        "same": ((shorter - 1) // 2, longer),
        "full": (0, n + m - 1),
    }
    if mode not in parts:
        raise ValueError("mode must be one of 'valid', 'same', or 'full'")
    start, length = parts[mode]
    return start, maximum(length, 0)


def _along_the_shorter(
    n: Size, m: Size, along_m: Callable[[], Array], along_n: Callable[[], Array]
) -> Array:
    """Either way gives the result, but sums along the longer operand would take quadratic time."""
    for limits in ((n, m), (MAX_UNORDERED_TAPS, MAX_UNORDERED_TAPS)):
        if provably_le(m, limits[0]):
            return along_m()
        if provably_le(n, limits[1]):
            return along_n()
    return branch(as_array(number(m) <= number(n)), lambda: [along_m()], lambda: [along_n()])[0]


def _correlated(a: Array, v: Array, start: Size, length: Size) -> Array:
    """A part of the full correlation, as sums along `v`."""
    (n,), (width,) = a.extents, v.extents
    before, total = width - 1 - start, maximum(length + width - 1, 0)

    def windows(x: Array) -> Array:
        if (before, total) != (0, n):
            x, inner = full((total,), cast(0, x.dtype)), x
            span(x, 0, before, n).store(inner.value)
        return x.view_through(IndexMap((length, width), (sum(index_of((length, width))),)))

    if (before, total) == (0, n):
        return sum_of_products(windows(a), v.conj())
    # The padding is no real zero: a weight that is not finite must not turn it into NaN.
    inside = windows(np.ones_like(a, bool))
    return sum_of_products(windows(a), np.where(inside, v.conj(), cast(0, v.dtype)))
