"""Convolution and pooling."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from tenfuse.decompositions import networks
from tenfuse.decompositions.basics import Array, cast, full, iota, reshaped
from tenfuse.decompositions.extents import as_shape, conform, require
from tenfuse.decompositions.scattering import scattered
from tenfuse.decompositions.slicing import positions, span
from tenfuse.decompositions.windows import Pool, convolve, convolve_transposed, padded
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.onnx.data_propagation import numbers, sizes
from tenfuse.frontends.onnx.operators.conventions import arithmetic, one_of, onnx, refuse_attributes
from tenfuse.ir.indexing import index_of, packed_strides
from tenfuse.ir.sizes import Size, dot, maximum, product
from tenfuse.ops.convolution import window_count
from tenfuse.ops.reduction import identity
from tenfuse.tracing.number import number

Ints: TypeAlias = Sequence[int]


class Windows:
    """The attributes that say how windows slide. A rule takes them with `**`, to pass on."""

    def __init__(
        self,
        kernel: Sequence[Any] | None = None,
        /,
        *,
        kernel_shape: Ints | None = None,
        strides: Ints = (),
        dilations: Ints = (),
        pads: Ints = (),
        auto_pad: str = "NOTSET",
        **others: Any,
    ) -> None:
        refuse_attributes(others)
        self.kernel = list(kernel or kernel_shape or ())
        rank = len(self.kernel)
        if not rank or list(kernel_shape or self.kernel) != self.kernel:
            raise ValueError(f"kernel_shape={kernel_shape} does not fit the inputs")
        self.stride, self.dilation = list(strides or [1] * rank), list(dilations or [1] * rank)
        self.auto_pad = one_of("auto_pad", auto_pad, "NOTSET VALID SAME_UPPER SAME_LOWER")
        pads = pads if pads and auto_pad == "NOTSET" else [0] * 2 * rank
        if {len(self.stride), len(self.dilation), len(pads) / 2} != {rank}:
            raise ValueError(f"the strides, dilations and pads do not all fit {rank} axes")
        if min(*self.stride, *self.dilation, *self.kernel) < 1:
            raise ValueError("strides, dilations and the kernel's sizes must be positive")
        self.pads: list[tuple[Size, Size]] = list(zip(pads, pads[rank:]))
        self.reach = [(k - 1) * gap + 1 for k, gap in zip(self.kernel, self.dilation)]

    def halves(self, total: Size) -> tuple[Size, Size]:
        less, more = total // 2, total - total // 2
        return (less, more) if self.auto_pad == "SAME_UPPER" else (more, less)

    def margins(self, x: Array) -> list[tuple[Size, Size]]:
        if x.ndim != len(self.kernel) + 2:
            raise ValueError(
                f"a kernel of shape {self.kernel} does not fit an input of {x.extents}"
            )
        settings = list(zip(x.extents[2:], self.stride, self.reach))
        if self.auto_pad.startswith("SAME"):
            totals = (reach - 1 - (n - 1) % step for n, step, reach in settings)
            return [self.halves(maximum(total, 0)) for total in totals]
        for (n, _, reach), (before, after) in zip(settings, self.pads):
            length, message = number(n + before + after), "a window of {} does not fit into {}"
            require(length >= reach, ValueError, message, reach, length)
        return self.pads

    def pool(self, x: Array, ceil_mode: int) -> Pool:
        rounds_up = bool(ceil_mode) and self.auto_pad == "NOTSET"
        margins = self.margins(x)
        return Pool(x.extents[2:], self.kernel, self.stride, margins, self.dilation, rounds_up)


def _with_channels(x: Array, channels: Size, features: Size, group: int) -> Array:
    if group < 1 or features % group != 0:
        raise ValueError(f"{features} filters do not make {group} groups")
    message = f"the filters take {channels} channels, but the input has {x.extents[1]}"
    return conform(x, (x.extents[0], channels, *x.extents[2:]), message)


@arithmetic("Conv")
def convolution(
    x: Array, weight: Array, bias: Array = None, /, group: int = 1, **sliding: Any
) -> Array:
    windows = Windows(weight.extents[2:], **sliding)
    x = _with_channels(x, weight.extents[1] * group, weight.extents[0], group)
    result = convolve(x, weight, windows.stride, windows.margins(x), windows.dilation, group)
    return networks.affine(result, None, *networks.per_channel(result, bias))


@arithmetic("ConvTranspose")
def transposed_convolution(
    x: Array,
    weight: Array,
    bias: Array = None,
    /,
    group: int = 1,
    output_padding: Ints = (),
    output_shape: Sequence[Size] = (),
    **sliding: Any,
) -> Array:
    windows, space = Windows(weight.extents[2:], **sliding), x.extents[2:]
    x = _with_channels(x, weight.extents[0], weight.extents[0], group)
    extra, margins = output_padding or [0] * len(space), windows.pads
    if not output_shape and windows.auto_pad.startswith("SAME"):
        output_shape = [n * step for n, step in zip(space, windows.stride)]
    if output_shape:
        settings = zip(space, windows.stride, windows.reach, extra, output_shape[-len(space) :])
        totals = [(n - 1) * step + reach + more - out for n, step, reach, more, out in settings]
        # What the result has beyond the filters' reach is at its end.
        befores = (windows.halves(maximum(total, 0))[0] for total in totals)
        margins = [(before, total - before) for before, total in zip(befores, totals)]
    margins = [(a, b - more) for (a, b), more in zip(margins, extra, strict=True)]
    result = convolve_transposed(x, weight, windows.stride, margins, windows.dilation, group)
    return networks.affine(result, None, *networks.per_channel(result, bias))


@arithmetic("MaxPool")
def max_pool(
    x: Array, /, node: Any, ceil_mode: int = 0, storage_order: int = 0, **sliding: Any
) -> tuple[Array, ...]:
    pool, least = Windows(**sliding).pool(x, ceil_mode), identity("maximum", x.dtype)[()]
    windows = pool.windows(x, least, least)
    peaks = windows.max(pool.axes)
    if not any(node.proto.output[1:]):
        return (peaks,)
    flat = iota(x.extents, dot(index_of(x.extents), packed_strides(x.extents)))
    is_peak = (windows == np.expand_dims(peaks, pool.axes)) | (windows != windows)
    first = np.where(is_peak, pool.windows(flat, x.size, x.size), x.size).min(pool.axes)
    if not storage_order:
        return peaks, first
    plane, *place = np.unravel_index(first, (x.shape[0] * x.shape[1], *x.shape[2:]))
    for position, length in zip(place[::-1], x.shape[::-1]):
        plane = plane * length + position
    return peaks, plane


@arithmetic("AveragePool")
def average_pool(
    x: Array, /, ceil_mode: int = 0, count_include_pad: int = 0, **sliding: Any
) -> Array:
    windows = Windows(**sliding)
    # Where a window hangs over the margin, PyTorch and ONNX Runtime leave that part out of the
    # count. ONNX's reference counts it, and only a dilated window cannot have come from PyTorch.
    if ceil_mode and count_include_pad and max(windows.dilation) > 1:
        raise UnsupportedError("runtimes differ on `ceil_mode` with dilations and counted padding")
    pool = windows.pool(x, ceil_mode)
    counts = pool.windows(full(pool.space, cast(1, x.dtype)), count_include_pad, 0).sum(pool.axes)
    return pool.windows(x, 0, 0).sum(pool.axes) / counts


@arithmetic("LpPool")
def norm_pool(x: Array, /, ceil_mode: int = 0, p: int = 2, **sliding: Any) -> Array:
    pool = Windows(**sliding).pool(x, ceil_mode)
    return pool.windows(abs(x) ** p, 0, 0).sum(pool.axes) ** (1 / p)


def _space(x: Array) -> tuple[int, ...]:
    return tuple(range(2, x.ndim))


arithmetic("GlobalAveragePool")(lambda x, /: networks.average(x, _space(x)))
arithmetic("GlobalMaxPool")(lambda x, /: x.max(_space(x), keepdims=True))


@arithmetic("GlobalLpPool")
def global_norm_pool(x: Array, /, p: int = 2) -> Array:
    return (abs(x) ** p).sum(_space(x), keepdims=True) ** (1 / p)


@onnx("MaxUnpool")
def max_unpool(x: Array, indices: Array, shape: Array = None, /, **sliding: Any) -> Array:
    windows = Windows(**sliding)
    settings = zip(x.extents[2:], windows.stride, windows.reach, windows.pads, strict=True)
    space = ((n - 1) * step + reach - a - b for n, step, reach, (a, b) in settings)
    whole = (*x.extents[:2], *space) if shape is None else as_shape(sizes(shape, "the shape"))
    places = positions(conform(indices, x.extents, "each value needs an index"), 0, product(whole))
    return reshaped(scattered(full((product(whole),), cast(0, x.dtype)), [places], x, None), whole)


@arithmetic("Col2Im")
def columns_to_image(x: Array, image: Array, block: Array, /, **sliding: Any) -> Array:
    windows = Windows(numbers(block, "the block's shape"), **sliding)
    inner = as_shape(sizes(image, "the image's shape"))
    space = [n + before + after for n, (before, after) in zip(inner, windows.pads, strict=True)]
    counts = list(map(window_count, space, windows.kernel, windows.stride, windows.dilation))
    channels = x.shape[1] // math.prod(windows.kernel)
    blocks = x.reshape(x.shape[0], channels, *windows.kernel, *map(number, counts))
    whole = full((*blocks.extents[:2], *space), cast(0, x.dtype))
    for tap in np.ndindex(*windows.kernel):
        part = whole
        settings = zip(tap, windows.dilation, counts, windows.stride)
        for axis, (k, gap, count, step) in enumerate(settings, start=2):
            part = span(part, axis, k * gap, count, step)
        part += blocks[:, :, *tap]
    return padded(whole, [(-before, -after) for before, after in windows.pads], 0)
