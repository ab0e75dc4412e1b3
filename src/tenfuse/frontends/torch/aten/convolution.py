"""Convolution and pooling."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import Array, full, iota, widened
from tenfuse.decompositions.windows import Pool, convolve, convolve_transposed
from tenfuse.frontends.torch.aten.backward import backward_of
from tenfuse.frontends.torch.aten.conventions import aten
from tenfuse.frontends.torch.aten.indexing import scatter_add
from tenfuse.ir.dtypes import kind
from tenfuse.ir.indexing import IndexMap, index_of, packed_strides
from tenfuse.ir.sizes import Shape, Size, dot
from tenfuse.ops.reduction import identity

Sizes = Sequence[int]


def _each_axis(rank: int, *settings: Sizes | int) -> list[list[int]]:
    """Each setting as a list with a number for each axis. A single number serves for all."""
    lists = [[setting] if isinstance(setting, int) else list(setting) for setting in settings]
    return [setting * rank if len(setting) == 1 else setting for setting in lists]


def _reach(kernel: Shape, dilation: Sizes) -> list[Size]:
    return [(size - 1) * gap + 1 for size, gap in zip(kernel, dilation)]


@aten("convolution")
def convolution(
    x: Array,
    weight: Array,
    bias: Array,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
) -> Array:
    x, weight, rank = widened(x), widened(weight), weight.ndim - 2
    stride, padding, dilation, extra = _each_axis(rank, stride, padding, dilation, output_padding)
    margins = [(pad, pad - more if transposed else pad) for pad, more in zip(padding, extra)]
    operator = convolve_transposed if transposed else convolve
    result = operator(x, weight, stride, margins, dilation, groups)
    return result if bias is None else result + widened(bias).reshape(-1, *[1] * rank)


@aten("convolution_backward")
def convolution_backward(
    gradient: Array,
    x: Array,
    weight: Array,
    bias_shape: Any,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
    wanted: list[bool],
) -> tuple[Array, Array, Array]:
    gradient, x, kernel = widened(gradient), widened(x), weight.shape[2:]
    stride, padding, dilation = _each_axis(len(kernel), stride, padding, dilation)
    # The windows slide over `large`, and have a position for each element of `small`.
    large, small = (gradient, x) if transposed else (x, gradient)
    covered = zip(_reach(small.extents[2:], stride), _reach(kernel, dilation), padding)
    unseen: list[Any] = [
        n - (a + b - 1 - 2 * pad) for n, (a, b, pad) in zip(large.extents[2:], covered)
    ]
    margins = [(pad, pad - rest) for pad, rest in zip(padding, unseen)]

    of_x = convolution(
        gradient, weight, None, stride, padding, dilation, not transposed, unseen, groups
    )[(..., *map(slice, x.shape[2:]))]
    # With batch and channels exchanged, `small` is a set of filters that slides over `large`.
    batch, channels, *space = large.shape
    by_group = large.reshape(batch, groups, channels // groups, *space).swapaxes(0, 2)
    samples = by_group.reshape(channels // groups, groups * batch, *space)
    of_weight = convolve(samples, small.swapaxes(0, 1), dilation, margins, stride, groups)
    of_weight = of_weight.swapaxes(0, 1)
    return of_x, of_weight, gradient.sum((0, *range(2, x.ndim)))


def _pool(
    rank: int,
    x: Array,
    kernel: Sizes,
    stride: Sizes = (),
    padding: Sizes | int = 0,
    dilation: Sizes | int = 1,
    ceil_mode: bool = False,
) -> Pool:
    kernel, stride, pads, gaps = _each_axis(rank, kernel, stride or kernel, padding, dilation)
    return Pool(x.extents[-rank:], kernel, stride, [(n, n) for n in pads], gaps, ceil_mode)


def flat_places(space: Shape) -> Array:
    return iota(space, dot(index_of(space), packed_strides(space)))


def peaks_and_places(windows: Array, places: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
    """The place is that of the first among equals, but of the last NaN."""
    peaks, beyond = windows.max(axes), np.iinfo(places.dtype).max
    first = np.where(windows == np.expand_dims(peaks, axes), places, beyond).min(axes)
    if kind(windows.dtype) != "f":
        return peaks, first
    last_nan = np.where(np.isnan(windows), places, 0).max(axes)
    return peaks, np.where(np.isnan(peaks), last_nan, first)


def _max_pool(rank: int, x: Array, *settings: Any) -> tuple[Array, Array]:
    x, pool = widened(x), _pool(rank, x, *settings)
    least, beyond = identity("maximum", x.dtype)[()], math.prod(x.shape[-rank:])
    places = pool.windows(flat_places(pool.space), beyond, beyond)
    return peaks_and_places(pool.windows(x, least, least), places, pool.axes)


def max_pool_backward(rank: int, gradient: Array, x: Array, *settings: Any) -> Array:
    def planes(array: Array) -> Array:
        return array.reshape(*array.shape[:-rank], -1)

    zeros = planes(np.zeros_like(x))
    return scatter_add(zeros, -1, planes(settings[-1]), planes(gradient)).reshape(x.shape)


def _max_pool_backward(rank: int, gradient: Array, x: Array, *settings: Any) -> Array:
    """Where windows tile the input, each element only asks whether it is its window's peak."""
    kernel, stride, padding, dilation = _each_axis(
        rank, settings[0], settings[1] or settings[0], *settings[2:4]
    )
    tiled = tuple(n * k for n, k in zip(gradient.extents[-rank:], kernel))
    if kernel != stride or any(padding) or max(dilation) > 1 or tiled != x.extents[-rank:]:
        return max_pool_backward(rank, gradient, x, *settings)
    at = index_of(x.extents)
    window = IndexMap(x.extents, (*at[:-rank], *(i // k for i, k in zip(at[-rank:], kernel))))
    is_peak = settings[-1].view_through(window) == flat_places(x.extents[-rank:])
    return np.where(is_peak, gradient.view_through(window), 0)


def _avg_pool(
    rank: int,
    x: Array,
    kernel: Sizes,
    stride: Sizes = (),
    padding: Sizes | int = 0,
    ceil_mode: bool = False,
    count_padding: bool = True,
    divisor: Any = None,
) -> Array:
    x, pool = widened(x), _pool(rank, x, kernel, stride, padding, 1, ceil_mode)
    if divisor is None:
        ones = full(pool.space, x.dtype.type(1))
        divisor = pool.windows(ones, int(count_padding), 0).sum(pool.axes)
    total = pool.windows(x, 0, 0).sum(pool.axes)
    return total / divisor if kind(x.dtype) == "f" else (total - np.fmod(total, divisor)) // divisor


for _rank in (2, 3):
    aten(f"max_pool{_rank}d_with_indices")(partial(_max_pool, _rank))
    aten(f"max_pool{_rank}d_with_indices_backward")(partial(_max_pool_backward, _rank))
    aten(f"avg_pool{_rank}d")(partial(_avg_pool, _rank))
    aten(f"avg_pool{_rank}d_backward")(backward_of(partial(_avg_pool, _rank)))
