"""Resizing, and sampling on a grid."""

import itertools
import math
from fractions import Fraction
from typing import Any

import numpy as np

from tenfuse.decompositions import resampling
from tenfuse.decompositions.basics import Array, as_array, cast, check, known, widened
from tenfuse.decompositions.creation import counting
from tenfuse.decompositions.extents import as_extent, as_size, require_allocatable
from tenfuse.frontends.onnx.data_propagation import as_length, folded, lengths, prefer_examples
from tenfuse.frontends.onnx.operators.conventions import (
    arithmetic,
    axes_of,
    chosen,
    expand_function,
    on_axis,
    one_of,
    onnx,
)
from tenfuse.ir.dtypes import FLOAT32, FLOAT64, INT64, kind
from tenfuse.ir.sizes import Size, maximum
from tenfuse.tracing.number import number

expand_function("AffineGrid")

_ROUNDINGS: dict[str, Any] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_TRANSFORMS = """half_pixel half_pixel_symmetric pytorch_half_pixel tf_half_pixel_for_nn
align_corners asymmetric tf_crop_and_resize"""


def _given(x: Array) -> bool:
    """Whether an input is present. Before opset 13, one was left out by being empty."""
    return x is not None and 0 not in x.extents


def _intended_ratio(scale: float) -> Fraction:
    """The short fraction that rounds to `scale`.

    Taken exactly, 0.7 as a float32 would turn a length of 10 into 6, and a third would pick the
    elements 0, 2 and 5 in place of 0, 3 and 6.
    """
    if not 0 < scale < math.inf:
        raise ValueError(f"a scale of {scale} is not positive")
    near = (Fraction(scale).limit_denominator(10**digits) for digits in itertools.count())
    return next(ratio for ratio in near if np.float32(float(ratio)) == np.float32(scale))


def _scaled(length: Size, scale: float) -> tuple[Size, int, int]:
    above, below = _intended_ratio(scale).as_integer_ratio()
    if isinstance(length, int):
        return int(np.float32(length) * np.float32(scale)), above, below
    new = length * above // below
    if above / below != scale:  # In float32, 90 * 1.3 truncates to 116, as for a fixed length.
        rounded = cast(cast(number(length), FLOAT32) * np.float32(scale), INT64)
        new = maximum(new + as_size(rounded - number(new), -1, 1), 0)
    return new, above, below


def _targets(extents: list[Size], scales: Array, wanted: Array, policy: str) -> list[Any]:
    """For each axis the new length, and the scale as a numerator and a denominator."""
    if _given(scales) == _given(wanted):
        raise ValueError("it needs either scales or sizes")
    if _given(scales):
        prefer_examples(scales, "the scales")
        return [_scaled_by(n, scale) for n, scale in zip(extents, scales, strict=True)]
    pick = chosen("policy", policy, {"stretch": None, "not_larger": min, "not_smaller": max})
    pairs = list(zip(lengths(wanted, "the sizes"), map(number, extents), strict=True))
    if pick is None:
        return [(as_extent(new), new, old) for new, old in pairs]
    if all(isinstance(n, int) for pair in pairs for n in pair):
        scale = pick(Fraction(new, old) for new, old in pairs)
        return [(int(scale * old + Fraction(1, 2)), *scale.as_integer_ratio()) for _, old in pairs]
    news, olds = (cast(list(each), INT64) for each in zip(*pairs))
    best = (news / olds).argmin() if pick is min else (news / olds).argmax()
    above, below = news[best], olds[best]
    return [(as_extent((2 * above * old + below) // (2 * below)), above, below) for old in olds]


def _scaled_by(length: Size, scale: Array) -> tuple[Size, Any, Any]:
    if (factor := known(folded(scale))) is not None:
        return _scaled(length, factor)
    check(scale > 0, ValueError, "a scale of {} is not positive", scale)
    new = cast(number(length), FLOAT32) * cast(scale, FLOAT32)
    require_allocatable(new)
    return as_length(cast(new, INT64)), cast(scale, FLOAT64), 1


def _sources(transform: str, old: Any, new: Any, above: Any, below: Any, roi: Any) -> Array:
    """Where each new element lies among the old. The scale is `above / below`."""
    places = cast(counting(as_extent(new)), FLOAT64)
    if transform == "asymmetric":
        return places * below / above
    if transform == "align_corners":
        return places * (old - 1) / np.maximum(new - 1, 1)
    if transform == "tf_crop_and_resize":
        start, end = roi
        share = np.where(as_array(new) > 1, places / np.maximum(new - 1, 1), 0.5)
        return (start + share * (end - start)) * (old - 1)
    centres = (places + 0.5) * below / above
    if transform == "half_pixel_symmetric":
        return centres - 0.5 + (old - new * below / above) / 2
    if transform == "pytorch_half_pixel":
        return np.where(as_array(new) > 1, centres - 0.5, 0)
    return centres - 0.5 if transform == "half_pixel" else centres


@onnx("Resize")
def resize(
    x: Array,
    roi: Array = None,
    scales: Array = None,
    sizes: Array = None,
    /,
    antialias: int = 0,
    axes: Any = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Array:
    transform = one_of(
        "coordinate_transformation_mode", coordinate_transformation_mode, _TRANSFORMS
    )
    filters = {
        "nearest": None,
        "linear": resampling.LINEAR,
        "cubic": resampling.cubic(cubic_coeff_a),
    }
    kernel = chosen("mode", mode, filters)
    rounded = chosen("nearest_mode", nearest_mode, _ROUNDINGS)
    dtype, axes, crops = x.dtype, axes_of(x, axes), transform == "tf_crop_and_resize"
    if crops and not _given(roi):
        raise ValueError("cropping needs `roi`")
    if kernel:
        x = widened(x) if kind(dtype) == "f" else cast(x, FLOAT64)
    targets = _targets([x.extents[axis] for axis in axes], scales, sizes, keep_aspect_ratio_policy)
    outside: list[Array] = []
    for k, (axis, (new, above, below)) in enumerate(zip(axes, targets)):
        old = x.extents[axis]
        if new == old and (above == below) is True and not crops:
            continue
        if not kernel and _repeats(transform, nearest_mode, above, below, old, new):
            x = x.repeat(number(new // old), axis)
            continue
        region = cast(roi, FLOAT64)[k :: len(axes)] if crops else None
        sources = _sources(transform, number(old), number(new), above, below, region)
        if kernel:
            width = resampling.smoothing(below / above) if antialias else 1
            x = resampling.filtered(x, axis, sources, kernel, width, bool(exclude_outside))
        else:
            x = resampling.taken(x, axis, cast(rounded(sources), INT64))
        if crops:
            outside.append(on_axis((sources < 0) | (sources > number(old - 1)), axis, x.ndim))
    if kernel and kind(dtype) != "f":
        x = np.clip(np.rint(x), float(np.iinfo(dtype).min), float(np.iinfo(dtype).max))
    for mask in outside:
        x = np.where(mask, cast(extrapolation_value, x.dtype), x)
    return cast(x, dtype)


def _repeats(transform: str, rounding: str, above: Any, below: Any, old: Size, new: Size) -> bool:
    """Whether the nearest elements are the old ones, each repeated alike."""
    is_whole = (
        old != 0 and isinstance(times := new // old, int) and (above == below * times) is True
    )
    if transform == "asymmetric":
        return is_whole and rounding == "floor"
    return is_whole and transform == "half_pixel" and rounding.startswith("round")


@onnx("Upsample")
def upsample(x: Array, scales: Array, *, mode: str = "nearest") -> Array:
    settings: Any = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return resize(x, None, cast(scales, FLOAT32), mode=mode, **settings)


@arithmetic("GridSample")
def grid_sample(
    x: Array,
    grid: Array,
    /,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Array:
    mode = one_of("mode", mode.removeprefix("bi"), "nearest linear cubic")
    padding = one_of("padding_mode", padding_mode, "zeros border reflection")
    values = x if kind(x.dtype) == "f" else cast(x, FLOAT64)
    return resampling.grid_sample(values, grid, mode, padding, bool(align_corners))
