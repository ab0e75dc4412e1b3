"""Operators of object detectors."""

import math
from functools import reduce
from typing import Any

import numpy as np

from tenfuse.decompositions import networks, resampling
from tenfuse.decompositions.basics import Array, cast, full
from tenfuse.decompositions.creation import counting
from tenfuse.decompositions.extents import as_extent, bind
from tenfuse.decompositions.regions import loop
from tenfuse.decompositions.slicing import positions
from tenfuse.frontends.onnx.operators.conventions import arithmetic, on_axis, one_of, onnx
from tenfuse.frontends.onnx.operators.convolution import Windows
from tenfuse.ir.dtypes import INT64
from tenfuse.tracing.number import number


@onnx("NonMaxSuppression")
def suppress(
    boxes: Array,
    scores: Array,
    most: Array = None,
    overlap: Array = None,
    least: Array = None,
    /,
    center_point_box: int = 0,
) -> Array:
    """Each trip picks the best box that is left, for every image and class at once."""
    first, second = boxes[:, None, :, :2], boxes[:, None, :, 2:]
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    low, high = np.minimum(first, second), np.maximum(first, second)
    limit = 0 if overlap is None else overlap.reshape(())
    places = counting(scores.extents[-1])
    if most is None or 0 in scores.extents:
        return full((0, 3), 0)

    def pick(trip: Any, left: Array) -> Any:
        peak = np.where(left, scores, -math.inf).max(-1, keepdims=True, initial=-math.inf)
        best = (left & (scores == peak)).argmax(-1, keepdims=True)
        own_low, own_high = (np.take_along_axis(v, best[..., None], 2) for v in (low, high))
        shared = np.maximum(np.minimum(high, own_high) - np.maximum(low, own_low), 0).prod(-1)
        either = (high - low).prod(-1) + (own_high - own_low).prod(-1) - shared
        rest = left & (places != best) & ~(shared / either > limit)
        return rest.any(), [rest], [np.where(left.any(-1), best[..., 0], -1)]

    trips = bind(np.clip(most.reshape(()), 0, scores.shape[-1]), 0, scores.extents[-1])
    candidates = scores == scores if least is None else scores > least.reshape(())
    picks = np.moveaxis(loop(pick, [candidates], trips, candidates.any())[1][0], 0, -1)
    image, kind, rank = np.nonzero(picks >= 0)
    return np.stack([image, kind, picks[image, kind, rank]], -1)


@arithmetic("RoiAlign")
def align_regions(
    x: Array,
    regions: Array,
    images: Array,
    /,
    coordinate_transformation_mode: str = "output_half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Array:
    """Each trip takes one sample from every bin of every region."""
    transform = coordinate_transformation_mode
    one_of("coordinate_transformation_mode", transform, "half_pixel output_half_pixel")
    averages, bins = one_of("mode", mode, "avg max") == "avg", (output_height, output_width)
    corners = regions[:, ::-1] * spatial_scale - (0.5 if transform == "half_pixel" else 0)
    starts, spans = corners[:, 2:], corners[:, :2] - corners[:, 2:]
    spans = (spans if transform == "half_pixel" else np.maximum(spans, 1)) / cast(bins, x.dtype)
    counts = full(spans.extents, sampling_ratio) if sampling_ratio else cast(np.ceil(spans), INT64)
    counts = np.maximum(counts, 0)
    samples = counts.prod(-1)[:, None, None]
    image = positions(images, 0, x.extents[0])[:, None, None]

    def sample(trip: Any, total: Array) -> Any:
        places, inside = [], trip < samples
        for axis, nth in enumerate(np.divmod(trip, np.maximum(counts[:, 1], 1))):
            within = (cast(nth, x.dtype) + 0.5) / cast(np.maximum(counts[:, axis], 1), x.dtype)
            steps = cast(counting(bins[axis]), x.dtype) + within[:, None]
            place = np.expand_dims(starts[:, axis, None] + steps * spans[:, axis, None], 2 - axis)
            inside = inside & (place >= -1) & (place <= x.shape[2 + axis])
            places.append(np.clip(place, 0, x.shape[2 + axis] - 1))
        terms = resampling.terms(x, image, places, resampling.LINEAR, "border")
        value = np.where(inside[..., None], reduce(np.add if averages else np.maximum, terms), 0)
        if averages:
            return True, [total + value], ()
        peak = np.where(trip == 0, value, np.maximum(total, value))
        return True, [np.where((trip < samples)[..., None], peak, total)], ()

    trips = sampling_ratio**2 or as_extent(samples.max(initial=0))
    zeros = full((regions.extents[0], *bins, x.extents[1]), cast(0, x.dtype))
    (total,), _ = loop(sample, [zeros], trips)
    divisor = cast(np.maximum(samples, 1), x.dtype)[..., None] if averages else 1
    return np.moveaxis(total / divisor, -1, 1)


@arithmetic("DeformConv")
def deformed_convolution(
    x: Array,
    weight: Array,
    offsets: Array,
    bias: Array = None,
    mask: Array = None,
    /,
    group: int = 1,
    offset_group: int = 1,
    **sliding: Any,
) -> Array:
    windows, (batch, channels, *_) = Windows(weight.extents[2:], **sliding), x.shape
    rank, space, items = len(windows.kernel), offsets.shape[2:], batch * offset_group
    offsets = offsets.reshape(items, *windows.kernel, rank, *space)
    places = []
    for axis, (before, _) in enumerate(windows.margins(x)):
        tap = on_axis(counting(windows.kernel[axis]), axis, 2 * rank) * windows.dilation[axis]
        start = on_axis(counting(offsets.extents[axis - rank]), axis, rank) * windows.stride[axis]
        offset = offsets[:, *[slice(None)] * rank, axis]
        places.append(cast(tap + start - number(before), x.dtype) + offset)
    planes = x.reshape(items, channels // offset_group, *x.shape[2:])
    columns = resampling.sampled(planes, places, resampling.LINEAR, "zeros")
    if mask is not None:
        columns = columns * mask.reshape(items, 1, *windows.kernel, *space)
    filters = weight.reshape(group, weight.shape[0] // group, -1)
    result = filters @ columns.reshape(batch, group, filters.shape[-1], -1)
    result = result.reshape(batch, weight.shape[0], *space)
    return networks.affine(result, None, *networks.per_channel(result, bias))
