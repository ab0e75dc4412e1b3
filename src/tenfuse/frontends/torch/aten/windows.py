"""Convolution and pooling, as products and reductions over a view of sliding windows."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import Array, full, iota, reshaped, widened
from tenfuse.frontends.torch.aten.conventions import aten
from tenfuse.frontends.torch.aten.indexing import scatter_add
from tenfuse.frontends.torch.aten.movement import padded
from tenfuse.ir.dtypes import kind
from tenfuse.ir.indexing import IndexMap, index_of, packed_strides
from tenfuse.ir.sizes import dot
from tenfuse.ops.reduction import identity

Sizes = Sequence[int]


def _each_axis(rank: int, *settings: Sizes | int) -> list[list[int]]:
    """One number serves for all axes."""
    lists = [[setting] if isinstance(setting, int) else list(setting) for setting in settings]
    return [setting * rank if len(setting) == 1 else setting for setting in lists]


def _reach(kernel: Sizes, dilation: Sizes) -> list[int]:
    return [(size - 1) * gap + 1 for size, gap in zip(kernel, dilation)]


def _windows(x: Array, kernel: Sizes, stride: Sizes, dilation: Sizes) -> Array:
    """A view of shape `(..., *kernel, *positions)`, for windows that slide along the last axes."""
    lead, rank = x.ndim - len(kernel), len(kernel)
    spans = zip(x.shape[lead:], _reach(kernel, dilation), stride)
    shape = (*x.shape[:lead], *kernel, *((n - reach) // step + 1 for n, reach, step in spans))
    index = index_of(shape)
    within, positions = index[lead : lead + rank], index[lead + rank :]
    places = (k * gap + p * step for k, gap, p, step in zip(within, dilation, positions, stride))
    return x.view_through(IndexMap(shape, (*index[:lead], *places)))


def _columns(x: Array, kernel: Sizes, stride: Sizes, dilation: Sizes, groups: int) -> Array:
    """`(batch, group, all that a window holds, *positions)`."""
    windows = _windows(x, kernel, stride, dilation)
    depth = x.shape[1] // groups * math.prod(kernel)
    return reshaped(windows, (len(x), groups, depth, *windows.shape[-len(kernel) :]))


def _as_matrices(x: Array) -> Array:
    return reshaped(x, (*x.shape[:3], math.prod(x.shape[3:])))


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
    x, weight, kernel = widened(x), widened(weight), weight.shape[2:]
    rank = len(kernel)
    stride, padding, dilation, extra = _each_axis(rank, stride, padding, dilation, output_padding)
    margins = [(n, n) for n in padding]
    filters = weight.reshape(groups, len(weight) // groups, *weight.shape[1:])
    if transposed:  # The same as mirrored filters on an input that is spread out with zeros.
        spread = full((*x.shape[:2], *_reach(x.shape[2:], stride)), x.dtype.type(0))
        spread[(..., *(slice(None, None, step) for step in stride))] = x
        x, stride = spread, [1] * rank
        filters = np.flip(filters.swapaxes(1, 2), tuple(range(-rank, 0)))
        borders = [reach - 1 - n for reach, n in zip(_reach(kernel, dilation), padding)]
        margins = [(border, border + more) for border, more in zip(borders, extra)]
    columns = _columns(padded(x, margins, 0), kernel, stride, dilation, groups)
    result = filters.reshape(*filters.shape[:2], columns.shape[2]) @ _as_matrices(columns)
    result = result.reshape(len(x), groups * filters.shape[1], *columns.shape[3:])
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
    covered = zip(_reach(small.shape[2:], stride), _reach(kernel, dilation), padding)
    unseen = [n - (a + b - 1 - 2 * pad) for n, (a, b, pad) in zip(large.shape[2:], covered)]
    margins = [(pad, pad - rest) for pad, rest in zip(padding, unseen)]

    of_x = convolution(
        gradient, weight, None, stride, padding, dilation, not transposed, unseen, groups
    )[(..., *map(slice, x.shape[2:]))]
    columns = _as_matrices(_columns(padded(large, margins, 0), kernel, stride, dilation, groups))
    rows = small.reshape(len(x), groups, small.shape[1] // groups, columns.shape[-1])
    of_weight = (rows @ columns.mT).sum(0).reshape(weight.shape)
    return of_x, of_weight, gradient.sum((0, *range(2, x.ndim)))


class _Pool:
    """The windows of a pooling operator over the last `rank` axes of `shape`."""

    def __init__(
        self,
        rank: int,
        shape: Sizes,
        kernel: Sizes,
        stride: Sizes = (),
        padding: Sizes | int = 0,
        dilation: Sizes | int = 1,
        ceil_mode: bool = False,
    ) -> None:
        self.shape = tuple(shape[-rank:])
        self.axes = tuple(range(-2 * rank, -rank))  # Those within a window.
        settings = _each_axis(rank, kernel, stride or kernel, padding, dilation)
        self.kernel, self.stride, padding, self.dilation = settings
        self.margins = [(pad, pad) for pad in padding]
        self.overhang = []  # Of a last window that `ceil_mode` adds.
        reaches = _reach(self.kernel, self.dilation)
        for n, pad, reach, step in zip(self.shape, padding, reaches, self.stride):
            room = n + 2 * pad - reach
            more = -room % step
            self.overhang.append((0, more if ceil_mode and room + more < n + pad else 0))

    def windows(self, x: Array, margin: Any, overhang: Any) -> Array:
        whole = padded(padded(x, self.margins, margin), self.overhang, overhang)
        return _windows(whole, self.kernel, self.stride, self.dilation)


def _max_pool(rank: int, x: Array, *settings: Any) -> tuple[Array, Array]:
    """The peaks, and where each is in its plane: the first among equals, but the last NaN."""
    x, pool = widened(x), _Pool(rank, x.shape, *settings)
    least, beyond = identity("maximum", x.dtype)[()], math.prod(pool.shape)
    windows = pool.windows(x, least, least)
    flat = iota(pool.shape, dot(index_of(pool.shape), packed_strides(pool.shape)))
    places = pool.windows(flat, beyond, beyond)
    peaks = windows.max(pool.axes)
    first = np.where(windows == np.expand_dims(peaks, pool.axes), places, beyond).min(pool.axes)
    if kind(x.dtype) != "f":
        return peaks, first
    last_nan = np.where(np.isnan(windows), places, 0).max(pool.axes)
    return peaks, np.where(np.isnan(peaks), last_nan, first)


def _max_pool_backward(rank: int, gradient: Array, x: Array, *settings: Any) -> Array:
    def planes(array: Array) -> Array:
        return array.reshape(*array.shape[:-rank], -1)

    zeros = planes(np.zeros_like(x))
    return scatter_add(zeros, -1, planes(settings[-1]), planes(gradient)).reshape(x.shape)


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
    x, pool = widened(x), _Pool(rank, x.shape, kernel, stride, padding, 1, ceil_mode)
    if divisor is None:
        ones = full(pool.shape, x.dtype.type(1))
        divisor = pool.windows(ones, int(count_padding), 0).sum(pool.axes)
    total = pool.windows(x, 0, 0).sum(pool.axes)
    return total / divisor if kind(x.dtype) == "f" else (total - np.fmod(total, divisor)) // divisor


for _rank in (2, 3):
    aten(f"max_pool{_rank}d_with_indices")(partial(_max_pool, _rank))
    aten(f"max_pool{_rank}d_with_indices_backward")(partial(_max_pool_backward, _rank))
    aten(f"avg_pool{_rank}d")(partial(_avg_pool, _rank))
