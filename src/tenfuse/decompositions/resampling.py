"""Values between an array's elements. A position is a float, and element `k` lies at `k`."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from tenfuse.decompositions.basics import Array, cast, full, primitive
from tenfuse.decompositions.creation import counting
from tenfuse.decompositions.extents import as_extent, stretch_all
from tenfuse.decompositions.searching import picked
from tenfuse.ir.dtypes import INT64
from tenfuse.ops import Gather
from tenfuse.tracing.number import number


class Filter(NamedTuple):
    """An element's weight, given its distance, which is at most `radius`."""

    radius: int
    weight: Callable[[Array], Array]


LINEAR = Filter(1, lambda distance: 1 - distance)


def cubic(a: float = -0.75) -> Filter:
    """Keys's cubic convolution, whose slope at distance one is `a`."""

    def weight(d: Array) -> Array:
        return np.where(
            d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
        )

    return Filter(2, weight)


def taken(x: Array, axis: int, places: Array) -> Array:
    """The elements at integer `places` along one axis, whose ends extend outwards."""
    inside = np.clip(places, 0, x.shape[axis] - 1)
    return np.moveaxis(picked(np.moveaxis(x, axis, 0), inside), 0, axis)


def smoothing(step: Any) -> Any:
    """The `width` of a kernel that prevents aliasing, for positions that lie `step` apart."""
    return max(step, 1) if isinstance(step, int | float) else np.maximum(step, 1)


def filtered(
    x: Array,
    axis: int,
    positions: Array,
    kernel: Filter,
    width: Any = 1,
    excludes_outside: bool = False,
) -> Array:
    """`x` at a vector of `positions` along one axis. A kernel `width` above one smooths it."""
    if not isinstance(width, int | float):
        return _filtered_widely(x, axis, positions, kernel, width, excludes_outside)
    reach, below = math.ceil(kernel.radius * width), np.floor(positions)
    taps = []
    for offset in range(1 - reach, reach + 1):
        place = below + offset
        weight = kernel.weight(np.minimum(abs(place - positions) / width, kernel.radius))
        if excludes_outside:
            weight = np.where((place >= 0) & (place < x.shape[axis]), weight, 0)
        taps.append((cast(place, INT64), weight))
    total = reduce(np.add, (weight for _, weight in taps))
    column = (slice(None), *[None] * (x.ndim - axis - 1))

    def share(places: Array, weight: Array) -> Array:
        values, weight = taken(x, axis, places), cast(weight / total, x.dtype)[column]
        # A widened or clipped filter has taps of weight zero, which must not bring in a NaN.
        has_spares = width > 1 or excludes_outside
        return (np.where(weight == 0, 0, values) if has_spares else values) * weight

    return reduce(np.add, itertools.starmap(share, taps))


def _filtered_widely(
    x: Array, axis: int, positions: Array, kernel: Filter, width: Array, excludes_outside: bool
) -> Array:
    """As `filtered`, for a run-time `width`. The taps are an axis, which is summed."""
    width = cast(np.where(positions.size, width, 1), positions.dtype)  # It is infinite for none.
    reach = as_extent(cast(np.ceil(kernel.radius * width), INT64))
    offsets = cast(counting(2 * reach) + number(1 - reach), positions.dtype)
    places = np.floor(positions) + offsets[:, None]
    weights = kernel.weight(np.minimum(abs(places - positions) / width, kernel.radius))
    if excludes_outside:
        weights = np.where((places >= 0) & (places < x.shape[axis]), weights, 0)
    weights = cast(weights / weights.sum(0), x.dtype)[(..., *[None] * (x.ndim - 1))]
    values = picked(np.moveaxis(x, axis, 0), np.clip(cast(places, INT64), 0, x.shape[axis] - 1))
    return np.moveaxis((np.where(weights == 0, 0, values) * weights).sum(0), 0, axis)


def _reflected(position: Array, length: Any, at_centres: bool) -> Array:
    """Folded back at the outer elements' centres, or else at their far edges."""
    low, span = (0, length - 1) if at_centres else (-0.5, length)
    folded = abs(position - low) % cast(2 * np.maximum(span, 1), position.dtype)
    return np.minimum(folded, 2 * span - folded) + low


def terms(
    x: Array,
    items: Array,
    positions: Sequence[Array],
    kernel: Filter | None,
    padding: str,
    at_centres: bool = False,
) -> Iterator[Array]:
    """Each neighbour's share of the value of `x[items, :, *positions]`, with channels last.

    With no `kernel` there is one, the nearest. Outside `x` lie "zeros", its "border", or its
    "reflection".
    """

    def taps(position: Array, length: Any) -> Iterator[tuple[Array, Any, Any]]:
        base = np.floor(position) if kernel else np.rint(position)
        for offset in range(1 - kernel.radius, kernel.radius + 1) if kernel else [0]:
            place = base + offset
            # Not `abs`, whose slope of zero would lose the gradient of a position on an element.
            distance = place - position if offset > 0 else position - place
            weight = kernel.weight(distance) if kernel else 1
            if padding == "reflection":
                place = _reflected(place, length, at_centres)
            inside = (place >= 0) & (place < length) if padding == "zeros" else True
            yield cast(np.fmin(np.fmax(place, 0), length - 1), INT64), weight, inside

    table = np.moveaxis(x, 1, -1)
    for corner in itertools.product(*map(taps, positions, x.shape[2:])):
        places, weights, insides = zip(*corner)
        values = primitive(Gather(), table, *stretch_all([items, *places]))
        if kernel:
            values = values * cast(reduce(np.multiply, weights), x.dtype)[..., None]
        if padding == "zeros":
            values = np.where(reduce(np.logical_and, insides)[..., None], values, 0)
        yield values


def sampled(x: Array, positions: Sequence[Array], *settings: Any) -> Array:
    """`(batch, channels, *points)`, for `positions` of shape `(batch, *points)` on each axis."""
    if 0 in x.extents:
        return full((*x.extents[:2], *positions[0].extents[1:]), cast(0, x.dtype))
    items = counting(x.extents[0])[(slice(None), *[None] * (positions[0].ndim - 1))]
    return np.moveaxis(reduce(np.add, terms(x, items, positions, *settings)), -1, 1)


def grid_sample(x: Array, grid: Array, mode: str, padding: str, align_corners: bool) -> Array:
    """`grid` spans `x` from -1 to 1, last axis first. `mode` is "nearest", "linear" or "cubic"."""
    if grid.extents[-1:] != (x.ndim - 2,) or grid.extents[0] != x.extents[0]:
        raise ValueError(f"a grid of shape {grid.extents} does not fit an input of {x.extents}")
    positions = []
    for axis, length in enumerate(x.shape[2:]):
        share = grid[..., -1 - axis] + 1
        position = share / 2 * (length - 1) if align_corners else (share * length - 1) / 2
        if mode != "cubic" and padding != "zeros":  # A cubic kernel pads each neighbour instead.
            if padding == "reflection":
                position = _reflected(position, length, align_corners)
            # Not `clip`: on the border itself, PyTorch gives the grid no gradient.
            position = np.where(position >= length - 1, length - 1, position)
            position = np.where(position <= 0, 0, position)
        positions.append(position)
    kernel = {"nearest": None, "linear": LINEAR, "cubic": cubic()}[mode]
    outside = "border" if padding == "reflection" and mode != "cubic" else padding
    return sampled(x, positions, kernel, outside, align_corners)
