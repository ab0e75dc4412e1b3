"""Resizing, sampling on a grid, and pooling to a given size."""

from functools import partial
from typing import Any

import numpy as np

from tenfuse.decompositions import resampling
from tenfuse.decompositions.basics import Array, as_array, broadcast, cast, reshaped, widened
from tenfuse.decompositions.creation import counting
from tenfuse.decompositions.extents import as_extent
from tenfuse.decompositions.searching import picked
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.torch.aten.backward import backward_of, pullback, transposed
from tenfuse.frontends.torch.aten.conventions import aten
from tenfuse.frontends.torch.aten.convolution import (
    flat_places,
    max_pool_backward,
    peaks_and_places,
)
from tenfuse.ir.dtypes import FLOAT32, INT64, kind
from tenfuse.ir.sizes import Size

_SMALL_IMAGE = 128  # The largest height plus width for PyTorch's kernel for small images.


def _repeated(x: Array, axis: int, count: Size) -> Array:
    before, length, after = x.extents[:axis], x.extents[axis], x.extents[axis + 1 :]
    spread = broadcast(as_array(np.expand_dims(x, axis + 1)), (*before, length, count, *after))
    return reshaped(spread, (*before, length * count, *after))


def _ignores_scales(x: Array, sizes: list[Any]) -> Any:
    """Whether PyTorch picks the CPU kernel that copies or doubles an axis whatever its scale."""
    is_small = x.ndim == 4 and sum(sizes) <= _SMALL_IMAGE
    is_channels_last = x.ndim > 3 and x.transpose([0, *range(2, x.ndim), 1]).is_packed("C")
    return is_small | (is_channels_last and x.shape[1] > 3)


def _nearest(offset: float, x: Array, sizes: list[Any], *scales: Any) -> Array:
    ignores = not offset and _ignores_scales(x, sizes)
    for axis, (size, scale) in enumerate(zip(sizes, (*scales, *[None] * len(sizes))), start=2):
        old, new = x.extents[axis], as_extent(size)
        factor = new // old
        is_whole = isinstance(factor, int) and new == old * factor
        if is_whole and (scale in (None, 0, factor) or (ignores is True and factor in (1, 2))):
            x = _repeated(x, axis, factor)
            continue
        step = cast(1 / scale if scale else x.shape[axis] / size, FLOAT32)
        for times in (1, 2) if scale else ():
            if (is_exact := ignores & (size == times * x.shape[axis])) is not False:
                step = np.where(is_exact, np.float32(1 / times), step)
        x = resampling.taken(x, axis, cast((cast(counting(new), FLOAT32) + offset) * step, INT64))
    return x


def _smooth(
    kernel: resampling.Filter,
    antialias: bool,
    x: Array,
    sizes: list[Any],
    align_corners: bool,
    *scales: Any,
) -> Array:
    if kind(x.dtype) != "f":
        raise UnsupportedError("PyTorch resizes integers with fixed-point weights")
    x = widened(x)
    for axis, (size, scale) in enumerate(zip(sizes, (*scales, *[None] * len(sizes))), start=2):
        old, new = x.shape[axis], as_extent(size)
        if new == x.extents[axis] and (antialias or not scale or kernel is resampling.LINEAR):
            continue
        if align_corners:
            step = (old - 1) * (size > 1) / (size - 1 + (size == 1))
        else:
            step = 1 / scale if scale else old / size
        centre = 0 if align_corners and not antialias else 0.5
        positions = (cast(counting(new), x.dtype) + centre) * step - centre
        width = resampling.smoothing(step) if antialias else 1
        x = resampling.filtered(x, axis, positions, kernel, width, excludes_outside=antialias)
    return x


def _resize_backward(rule: Any, gradient: Array, sizes: Any, shape: Any, *settings: Any) -> Array:
    return transposed(lambda x: rule(x, sizes, *settings), shape, gradient)


_RESIZERS = {
    "upsample_nearest1d upsample_nearest2d upsample_nearest3d": partial(_nearest, 0),
    " ".join(f"_upsample_nearest_exact{rank}d" for rank in "123"): partial(_nearest, 0.5),
    "upsample_linear1d upsample_bilinear2d upsample_trilinear3d": partial(
        _smooth, resampling.LINEAR, False
    ),
    "upsample_bicubic2d": partial(_smooth, resampling.cubic(), False),
    "_upsample_bilinear2d_aa": partial(_smooth, resampling.LINEAR, True),
    "_upsample_bicubic2d_aa": partial(_smooth, resampling.cubic(-0.5), True),
}
for _names, _rule in _RESIZERS.items():
    for _name in _names.split():
        aten(f"{_name}.default")(_rule)
        aten(f"{_name}_backward")(partial(_resize_backward, _rule))


@aten("grid_sampler_2d grid_sampler_3d")
def grid_sample(x: Array, grid: Array, mode: int, padding: int, align_corners: bool) -> Array:
    settings = ("linear", "nearest", "cubic")[mode], ("zeros", "border", "reflection")[padding]
    return resampling.grid_sample(widened(x), widened(grid), *settings, align_corners)


@aten("grid_sampler_2d_backward grid_sampler_3d_backward")
def grid_sample_backward(gradient: Array, x: Array, grid: Array, *settings: Any) -> list[Array]:
    return pullback(lambda *both: grid_sample(*both, *settings[:3]), [x, grid], [gradient])


def _cells(x: Array, axis: int, size: Any) -> tuple[Array, Array]:
    """Splits `axis` into `(cell, place)`, and says which places count. The others repeat one."""
    old, new = x.extents[axis], as_extent(size)
    if isinstance(new, int) and old % new == 0:
        return reshaped(x, (*x.extents[:axis], new, old // new, *x.extents[axis + 1 :])), None
    cell, length = counting(new)[:, None], x.shape[axis]
    first, end = cell * length // size, -(-(cell + 1) * length // size)
    places = first + counting(as_extent(length // size + 2))
    cells = picked(np.moveaxis(x, axis, 0), np.minimum(places, end - 1))
    counts = (places < end)[(..., *[None] * (x.ndim - axis - 1))]
    return np.moveaxis(cells, (0, 1), (axis, axis + 1)), counts


def _adaptive_average(x: Array, sizes: list[Any]) -> Array:
    x = widened(x)
    for axis, size in enumerate(sizes, start=x.ndim - len(sizes)):
        cells, counts = _cells(x, axis, size)
        if counts is None:
            x = cells.mean(axis + 1)
        else:
            x = np.where(counts, cells, 0).sum(axis + 1) / cast(counts.sum(1), x.dtype)
    return x


def _adaptive_max(x: Array, sizes: list[Any]) -> tuple[Array, Array]:
    def windows(x: Array) -> Array:
        for done, size in enumerate(sizes):
            x = _cells(x, x.ndim - len(sizes) + done, size)[0]
        return x

    places, axes = flat_places(x.extents[-len(sizes) :]), tuple(range(1 - 2 * len(sizes), 0, 2))
    return peaks_and_places(windows(widened(x)), windows(places), axes)


def _adaptive_average_backward(rank: int, gradient: Array, x: Array) -> Array:
    return backward_of(_adaptive_average)(gradient, x, gradient.shape[-rank:])


for _rank in (2, 3):
    aten(f"_adaptive_avg_pool{_rank}d")(_adaptive_average)
    aten(f"_adaptive_avg_pool{_rank}d_backward")(partial(_adaptive_average_backward, _rank))
    aten(f"adaptive_max_pool{_rank}d")(_adaptive_max)
    aten(f"adaptive_max_pool{_rank}d_backward")(partial(max_pool_backward, _rank))
