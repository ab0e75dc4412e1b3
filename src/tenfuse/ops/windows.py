"""Adds up the elements of overlapping windows that share a place, with no scatter.

The view `x[i + k]` has the adjoint `sum(seed[j - k, k] for k)` at `j`, with zeros around the seed.
"""

from collections import Counter
from typing import NamedTuple

from tenfuse.ir.estimates import estimate
from tenfuse.ir.indexing import Axis, IndexMap, axes_of, index_of
from tenfuse.ir.sizes import Size, Symbol, provably_le, slope, substitute, symbols_in
from tenfuse.ops.index_maps import without_axes


class Window(NamedTuple):
    """One axis of a base, read at `start + slide + step * tap`, for two axes of the view."""

    slide: Axis
    tap: Axis
    step: int

    @property
    def reach(self) -> Size:
        return (self.tap.extent - 1) * abs(self.step)


class Overlap(NamedTuple):
    """`padded` places a seed amid zeros, and `skewed` reads that so that a sum over `taps` is the
    adjoint of the base's part `covered`."""

    padded_shape: tuple[Size, ...]
    padded: IndexMap
    skewed: IndexMap
    taps: tuple[int, ...]
    covered: IndexMap


def overlap_of(index_map: IndexMap) -> Overlap | None:
    """How to sum a view's overlapping windows, if they slide by one element and are not empty."""
    if not (windows := _windows(index_map)):
        return None
    shape, reaches = index_map.shape, {each.slide.position: each.reach for each in windows}
    margins = [reaches.get(axis, 0) for axis in range(len(shape))]
    padded = IndexMap(shape, tuple(i + n for i, n in zip(index_of(shape), margins)))
    box = tuple(extent + n for extent, n in zip(shape, margins))
    index, first = list(index_of(box)), list(index_of(box))
    for slide, tap, step in windows:
        # The tap that reads the lowest place is the first, or the last if taps run backwards.
        first[tap.position] = 0 if step > 0 else tap.extent - 1
        shift = (index[tap.position] - first[tap.position]) * step
        index[slide.position] += reaches[slide.position] - shift
    taps = tuple(sorted(each.tap.position for each in windows))
    values: dict[Symbol, Size] = dict(zip(axes_of(shape), first))
    covered = IndexMap(box, tuple(substitute(at, values) for at in index_map.index))
    padded_shape = tuple(extent + n for extent, n in zip(box, margins))
    return Overlap(
        padded_shape, padded, IndexMap(box, tuple(index)), taps, without_axes(covered, taps)
    )


def _windows(index_map: IndexMap) -> list[Window]:
    axes = [[a for a in axes_of(index_map.shape) if a in symbols_in(at)] for at in index_map.index]
    uses, found = Counter(axis for each in axes for axis in each), []
    for at, moving in zip(index_map.index, axes):
        if len(moving) > 2 or any(uses[axis] > 1 or not slope(at, axis) for axis in moving):
            return []
        if len(moving) == 2:
            tap, slide = sorted(moving, key=lambda axis: estimate(axis.extent))
            if slope(at, slide) != 1 or not all(provably_le(1, axis.extent) for axis in moving):
                return []
            found.append(Window(slide, tap, slope(at, tap) or 0))
    return found
