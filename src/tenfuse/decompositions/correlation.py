"""`np.correlate` and `np.convolve`, whose operands' lengths may be known only at run time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tenfuse.cost_model.fixed import (
    BAND_COLUMNS,
    MAX_UNORDERED_TAPS,
    MIN_BANDED_RESULTS,
    MIN_BANDED_TAPS,
    MIN_BANDED_WORK,
    TAPS_IN_A_PIECE,
)
from tenfuse.decompositions.basics import Array, as_array, cast, full, is_inexact, reshaped
from tenfuse.decompositions.extents import any_size, require
from tenfuse.decompositions.products import matmul, promoted, sum_of_products
from tenfuse.decompositions.regions import branch, loop
from tenfuse.decompositions.registry import register_decomposition
from tenfuse.decompositions.slicing import span
from tenfuse.ir.estimates import estimate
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
    (width,), v = v.extents, v.conj()
    before, taps, results = width - 1 - start, estimate(width), estimate(length)
    is_long = taps >= MIN_BANDED_TAPS and results >= MIN_BANDED_RESULTS
    if not is_long or taps * results < MIN_BANDED_WORK or a.dtype.char not in "fdFD":
        return _sliding(a, v, before, length)
    # The band's zeros would turn a number that is not finite into NaN in its neighbours' results.
    is_finite = np.isfinite(a).all() & np.isfinite(v).all()
    is_full = isinstance(width, int) and (start, length) == (0, a.extents[0] + width - 1)
    # Pieces pay where the padding is a good part of the work.
    in_pieces = is_full and taps >= max(4 * TAPS_IN_A_PIECE, results // 8)
    return branch(
        is_finite,
        lambda: [_by_pieces(a, v) if in_pieces else _banded(a, v, before, length)],
        lambda: [_sliding(a, v, before, length)],
    )[0]


def _sliding(a: Array, v: Array, before: Size, length: Size) -> Array:
    shape = (length, v.extents[0])
    total = maximum(sum(shape) - 1, 0)
    windows = IndexMap(shape, (sum(index_of(shape)),))
    if (before, total) != (0, a.extents[0]) and is_inexact(a.dtype):
        # The padding is no real zero: a weight that is not finite must not turn it into NaN.
        inside = _padded(np.ones_like(a, bool), before, total).view_through(windows)
        v = np.where(inside, v, cast(0, v.dtype))
    return sum_of_products(_padded(a, before, total).view_through(windows), v)


def _banded(a: Array, v: Array, before: Size, length: Size) -> Array:
    """Each row of a matrix product has the next few results, from the stretch that they read."""
    rows, depth = (length + BAND_COLUMNS - 1) // BAND_COLUMNS, v.extents[0] + BAND_COLUMNS - 1
    row, k = index_of((rows, depth))
    stretches = _padded(a, before, maximum(rows * BAND_COLUMNS + v.extents[0] - 1, 0))
    stretches = stretches.view_through(IndexMap((rows, depth), (row * BAND_COLUMNS + k,)))
    k, column = index_of((depth, BAND_COLUMNS))
    band = _padded(v, BAND_COLUMNS - 1, depth + BAND_COLUMNS - 1)
    band = band.view_through(IndexMap((depth, BAND_COLUMNS), (k - column + BAND_COLUMNS - 1,)))
    (at,) = index_of((length,))
    in_order = IndexMap((length,), (at // BAND_COLUMNS, at % BAND_COLUMNS))
    return matmul(stretches, band).view_through(in_order)


def _by_pieces(a: Array, v: Array) -> Array:
    """The full correlation, as the sum of those with each piece of `v`."""
    (n,), (width,), piece = a.extents, v.extents, TAPS_IN_A_PIECE
    count = (width + piece - 1) // piece
    pieces = reshaped(_padded(v, count * piece - width, count * piece), (count, piece))

    def step(k: Any, total: Array) -> tuple[bool, list[Array], list[Array]]:
        reached = span(total, 0, any_size(k) * piece, n + piece - 1)
        reached += _banded(a, pieces[::-1][k], piece - 1, n + piece - 1)
        return True, [total], []

    (total,), _ = loop(step, [full((n + count * piece - 1,), cast(0, a.dtype))], count)
    return span(total, 0, 0, n + width - 1)


def _padded(x: Array, before: Size, total: Size) -> Array:
    if (before, total) == (0, x.extents[0]):
        return x
    padded = full((total,), cast(0, x.dtype))
    span(padded, 0, before, x.extents[0]).store(x.value)
    return padded
