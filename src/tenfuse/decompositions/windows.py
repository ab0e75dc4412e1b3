"""Padding, convolution and pooling, on arrays laid out as `(batch, channels, *space)`."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from tenfuse.decompositions.basics import Array, cast, full, primitive, reshaped
from tenfuse.decompositions.extents import require
from tenfuse.decompositions.slicing import span
from tenfuse.ir.indexing import IndexMap, index_of
from tenfuse.ir.sizes import Size, maximum, minimum, provably_le
from tenfuse.ops.convolution import Convolution, window_count
from tenfuse.tracing.number import number

Steps: TypeAlias = Sequence[int]
Margins: TypeAlias = Sequence[tuple[Size, Size]]  # Before and after, for each of the last axes.


def _require_lengths(lengths: Iterable[Size]) -> None:
    """Two negative lengths would make a positive number of elements, which no buffer holds."""
    for length in map(number, lengths):
        require(length >= 0, ValueError, "the input is too small: a length would be {}", length)


def padded(x: Array, margins: Margins, value: Any) -> Array:
    """The last axes get `margins`, filled with `value`. A negative margin takes elements off."""
    shape, starts = list(x.extents), {}
    for axis, (before, after) in enumerate(margins, start=x.ndim - len(margins)):
        kept = maximum(shape[axis] + minimum(before, 0) + minimum(after, 0), 0)
        x = span(x, axis, maximum(-before, 0), kept)
        shape[axis], starts[axis] = shape[axis] + before + after, maximum(before, 0)
    _require_lengths(shape)
    if x.extents == tuple(shape):
        return x
    result = interior = full(tuple(shape), cast(value, x.dtype))
    for axis, start in starts.items():
        interior = span(interior, axis, start, x.extents[axis])
    interior.store(x.value)
    return result


def sliding_windows(x: Array, kernel: Steps, stride: Steps, dilation: Steps) -> Array:
    """A view of shape `(..., *kernel, *positions)`, for windows that slide along the last axes."""
    lead, rank = x.ndim - len(kernel), len(kernel)
    positions = list(map(window_count, x.extents[lead:], kernel, stride, dilation))
    _require_lengths(positions)
    shape = (*x.extents[:lead], *kernel, *positions)
    index = index_of(shape)
    within, at = index[lead : lead + rank], index[lead + rank :]
    places = (k * gap + p * step for k, gap, p, step in zip(within, dilation, at, stride))
    return x.view_through(IndexMap(shape, (*index[:lead], *places)))


def convolve(
    x: Array, weight: Array, stride: Steps, margins: Margins, dilation: Steps, groups: int
) -> Array:
    """`weight` is `(features, channels of a group, *kernel)`, and the margins hold zeros."""
    features, channels, *kernel = weight.extents
    by_group = reshaped(weight, (groups, features // groups, channels, *kernel))
    filters = np.moveaxis(by_group, (2, 1), (-2, -1))
    result = _convolved(x, filters, stride, margins, dilation)
    return np.moveaxis(reshaped(result, (*result.extents[:-2], features)), -1, 1)


def _convolved(x: Array, filters: Array, stride: Steps, margins: Margins, dilation: Steps) -> Array:
    """The primitive, which has channels last: vectors run along them, whatever the stride."""
    x = padded(np.moveaxis(x, 1, -1), [*margins, (0, 0)], 0)
    x = reshaped(x, (*x.extents[:-1], filters.extents[0], filters.extents[-2]))
    _require_lengths(map(window_count, x.extents[1:], filters.extents[1:], stride, dilation))
    return primitive(Convolution(tuple(stride), tuple(dilation)), x, filters)


def convolve_transposed(
    x: Array, weight: Array, stride: Steps, margins: Margins, dilation: Steps, groups: int
) -> Array:
    """`weight` is `(channels, features of a group, *kernel)`; `margins` come off the result.

    The positions that are alike modulo the stride, a phase, are a plain convolution by some taps.
    """
    channels, features, *kernel = weight.extents
    by_group = reshaped(weight, (groups, channels // groups, features, *kernel))
    filters = np.moveaxis(by_group, (1, 2), (-2, -1))
    if all(k % step == 0 and gap == 1 for k, step, gap in zip(kernel, stride, dilation)):
        # Whole rounds of phases that would come off are not computed.
        unused = [(maximum(a, 0) // n, maximum(b, 0) // n) for (a, b), n in zip(margins, stride)]
        margins = [(a - c * n, b - d * n) for (a, b), (c, d), n in zip(margins, unused, stride)]
        whole = _phases_together(x, filters, stride, unused)
    else:
        whole = _phases_apart(x, filters, stride, dilation)
    cropped = padded(whole, [*((-before, -after) for before, after in margins), (0, 0)], 0)
    return np.moveaxis(cropped, -1, 1)


def _spread(x: Array, filters: Array, dilation: Steps, unused: Margins) -> Array:
    """Adds each element times its filter to the positions from its own on, but for the `unused`."""
    rank, reach = len(dilation), [(k - 1) * gap for k, gap in zip(filters.extents[1:], dilation)]
    margins = [(n - before, n - after) for n, (before, after) in zip(reach, unused)]
    flipped = np.flip(filters, tuple(range(1, 1 + rank)))
    return _convolved(x, flipped, [1] * rank, margins, dilation)


def _phases_together(x: Array, filters: Array, stride: Steps, unused: Margins) -> Array:
    """Every phase has as many taps, so phases can count as further features."""
    (groups, *kernel, channels, features), rank = filters.extents, len(stride)
    taps = [k // step for k, step in zip(kernel, stride)]
    split = reshaped(filters, (groups, *itertools.chain(*zip(taps, stride)), channels, features))
    moved = np.moveaxis(split, range(2, 2 * rank + 1, 2), range(-rank - 1, -1))
    widened = reshaped(moved, (groups, *taps, channels, math.prod(stride) * features))
    result = _spread(x, widened, [1] * rank, unused)
    batch, *positions = result.extents[:-2]
    phased = reshaped(result, (batch, *positions, groups, *stride, features))
    woven = np.moveaxis(phased, range(-rank - 1, -1), range(2, 2 * rank + 1, 2))
    space = (n * step for n, step in zip(positions, stride))
    return reshaped(woven, (batch, *space, groups * features))


def _phases_apart(x: Array, filters: Array, stride: Steps, dilation: Steps) -> Array:
    groups, *kernel, _, features = filters.extents
    settings = zip(x.extents[2:], kernel, stride, dilation)
    space = [(n - 1) * step + (k - 1) * gap + 1 for n, k, step, gap in settings]
    whole = full((x.extents[0], *space, groups * features), cast(0, x.dtype))
    periods = [step // math.gcd(step, gap) for step, gap in zip(stride, dilation)]
    gaps = [gap * period // step for gap, period, step in zip(dilation, periods, stride)]
    phase_counts = (min(int(number(k)), period) for k, period in zip(kernel, periods))
    for firsts in itertools.product(*map(range, phase_counts)):
        taps = (slice(first, None, period) for first, period in zip(firsts, periods))
        part, phase = _spread(x, filters[:, *taps], gaps, [(0, 0)] * len(gaps)), whole
        for axis, (first, gap, step) in enumerate(zip(firsts, dilation, stride), start=1):
            phase = span(phase, axis, first * gap, part.extents[axis], step)
        phase.store(reshaped(part, phase.extents).value)
    return whole


class Pool:
    """The windows of a pooling operator over the last axes of an array, whose sizes are `space`.

    With `ceil_mode` a last window may hang over the margin, if it starts before that.
    """

    def __init__(
        self,
        space: Sequence[Size],
        kernel: Steps,
        stride: Steps,
        margins: Margins,
        dilation: Steps,
        ceil_mode: bool = False,
    ) -> None:
        self.space, self.margins, self._settings = tuple(space), margins, (kernel, stride, dilation)
        self.axes = tuple(range(-2 * len(kernel), -len(kernel)))  # The axes within a window.
        self._overhang: list[tuple[Size, Size]] = []
        for n, (before, after), k, step, gap in zip(space, margins, kernel, stride, dilation):
            last_fit = n + before + after - (k - 1) * gap - 1
            last_start = minimum(last_fit + -last_fit % step, (n + before - 1) // step * step)
            hangs = ceil_mode and not provably_le(last_start, last_fit)
            self._overhang.append((0, maximum(last_start - last_fit, 0) if hangs else 0))

    def windows(self, x: Array, margin: Any, overhang: Any) -> Array:
        """`(..., *kernel, *positions)`, given what lies in the margins and past them."""
        whole = padded(padded(x, self.margins, margin), self._overhang, overhang)
        return sliding_windows(whole, *self._settings)
