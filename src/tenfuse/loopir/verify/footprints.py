"""Finds the values that an expression takes at the points of a reference.

Axes along which it moves evenly are handled in closed form. The others are enumerated. A box that
is too large for either is cut down to two opposite corners.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tenfuse.ir.indexing import Axis
from tenfuse.ir.sizes import Size, symbolic_slope, terms
from tenfuse.loopir.verify.integers import Bindings, evaluate
from tenfuse.loopir.verify.references import Reference
from tenfuse.loopir.verify.regions import NOWHERE, Piece, Region, spread

_MOST_ENUMERATED = 1 << 16  # Points.
_WIDEST_REGION = 1 << 22  # Addresses, each of which takes a bit.
_WIDEST_REMEMBERED = 1 << 18


class Cover(NamedTuple):
    """The addresses that a reference touches: all of them if `is_exact`, and otherwise some."""

    region: Region
    is_exact: bool
    is_injective: bool  # Whether no two of the points that were looked at share an address.


class _Domain(NamedTuple):
    """The points of the box `ranges` at which all `guards` hold."""

    ranges: list[range]
    guards: list[Size]
    enumerated: set[int]  # The axes that a guard ties together, or that move the value unevenly.


class _Values(NamedTuple):
    """Each of `starts`, plus any multiple of each step below its count."""

    starts: Any  # An int, or an array that is not empty.
    steps: list[tuple[int, int]]


def cover_of(reference: Reference, bindings: Bindings) -> Cover:
    key = tuple([bindings[symbol] for symbol in reference.symbols])
    if (known := reference.covers.get(key)) is not None:
        return known  # type: ignore[no-any-return]
    found, is_exact = _values(reference.address, reference, bindings, _WIDEST_REGION)
    region, is_injective, width = NOWHERE, True, 0
    for starts, steps in found:
        lowest, bits, points = (starts, 1, 1) if isinstance(starts, int) else _as_bits(starts)
        for step, count in sorted(steps):
            bits, points = spread(bits, step, count), points * count
        region |= Region(Piece(lowest, bits))
        is_injective &= bits.bit_count() == points
        width += bits.bit_length()
    cover = Cover(region, is_exact, is_injective)
    if width <= _WIDEST_REMEMBERED:
        reference.covers[key] = cover
    return cover


def extremes(size: Size, reference: Reference, bindings: Bindings) -> tuple[int, int] | None:
    """The least and greatest values that were found, or None if the reference has no points."""
    found, _ = _values(size, reference, bindings, math.inf)
    ends = []
    for starts, steps in found:
        low, high = (starts, starts) if isinstance(starts, int) else (starts.min(), starts.max())
        ends += [int(low), int(high) + sum(step * (count - 1) for step, count in steps)]
    return (min(ends), max(ends)) if ends else None


def grid(positions: dict[int, Sequence[int]]) -> Bindings:
    """Arrays for some axes, which broadcast to all the combinations of their `positions`."""
    arrays = (np.arange(p.start, p.stop) if isinstance(p, range) else p for p in positions.values())
    return dict(zip(positions, np.ix_(*arrays)))


def _as_bits(addresses: Any) -> tuple[int, int, int]:
    lowest = int(addresses.min())
    marks = np.zeros(int(addresses.max()) - lowest + 1, bool)
    marks[addresses - lowest] = True
    bits = int.from_bytes(np.packbits(marks, bitorder="little").tobytes(), "little")
    return lowest, bits, addresses.size


def movement(size: Size, bindings: Bindings) -> tuple[dict[int, int], frozenset[int]]:
    """The step along each axis that moves `size` evenly, and the axes inside its other terms."""
    slopes, uneven = _slopes(size)
    return {axis: step for axis, n in slopes.items() if (step := evaluate(n, bindings))}, uneven


@lru_cache(maxsize=1 << 14)
def _slopes(size: Size) -> tuple[dict[int, Size], frozenset[int]]:
    slopes, uneven = dict[int, Size](), set[int]()
    for atom, factor in terms(size).items():
        axes = [each for each in atom.symbols if isinstance(each, Axis)]
        slope = symbolic_slope(atom.expr, axes[0]) if len(axes) == 1 else None
        if slope is None:
            uneven.update(axis.position for axis in axes)
        else:
            slopes[axes[0].position] = slopes.get(axes[0].position, 0) + slope * factor
    return slopes, frozenset(uneven)


def _domain(reference: Reference, bindings: Bindings) -> _Domain | None:
    """None if it has no points. A guard on a single axis only shortens that axis."""
    ranges = [range(evaluate(extent, bindings)) for extent in reference.extents]
    domain = _Domain(ranges, [], set())
    if not all(ranges):
        return None
    origin = bindings | dict.fromkeys(range(len(ranges)), 0) if reference.guards else bindings
    for guard in reference.guards:
        steps, uneven = movement(guard, bindings)
        if uneven or len(steps) > 1:
            domain.guards.append(guard)
            domain.enumerated.update(steps, uneven)
            continue
        slack = evaluate(guard, origin)
        if not steps and slack < 0:
            return None
        for axis, step in steps.items():
            start, stop = ranges[axis].start, ranges[axis].stop
            if step > 0:
                ranges[axis] = range(max(start, -(slack // step)), stop)
            else:
                ranges[axis] = range(start, min(stop, slack // -step + 1))
    return domain if all(ranges) else None


def _values(
    size: Size, reference: Reference, bindings: Bindings, widest: float
) -> tuple[list[_Values], bool]:
    """Groups of values, none wider than `widest`, and whether they are all the values."""
    domain = _domain(reference, bindings)
    if domain is None:
        return [], True
    steps, uneven = movement(size, bindings)
    domain.enumerated.update(uneven)
    whole = [axis.stop - axis.start for axis in domain.ranges]
    counts = list(whole)
    while math.prod(counts[axis] for axis in domain.enumerated) > _MOST_ENUMERATED:
        counts[max(sorted(domain.enumerated), key=counts.__getitem__)] //= 2
    while True:
        found, too_wide = [], None
        for ranges in _corners(domain.ranges, counts, whole):
            if values := _values_in(size, steps, domain._replace(ranges=ranges), bindings):
                found.append(values)
                too_wide = too_wide or _widest_axis(values, steps, domain, counts, widest)
        if too_wide is None:
            return found, counts == whole
        axis, excess = too_wide
        counts[axis] = max(counts[axis] // max(excess, 2), 1)


def _corners(ranges: list[range], counts: list[int], whole: list[int]) -> Iterator[list[range]]:
    if counts == whole:
        yield ranges
    else:
        yield [axis[:count] for axis, count in zip(ranges, counts)]
        yield [axis[-count:] for axis, count in zip(ranges, counts)]


def _values_in(
    size: Size, steps: dict[int, int], domain: _Domain, bindings: Bindings
) -> _Values | None:
    point, even = dict(bindings), []
    for axis, positions in enumerate(domain.ranges):
        if axis not in domain.enumerated:
            step = steps.get(axis, 0)
            point[axis] = positions[0 if step >= 0 else -1]
            even.append((abs(step), positions.stop - positions.start))
    if not domain.enumerated:
        return _Values(evaluate(size, point), even)
    chosen: dict[int, Sequence[int]] = {axis: domain.ranges[axis] for axis in domain.enumerated}
    point |= grid(chosen)
    wanted = np.ones([len(positions) for positions in chosen.values()], bool)
    for guard in domain.guards:
        wanted &= evaluate(guard, point) >= 0
    starts = np.broadcast_to(evaluate(size, point), wanted.shape)[wanted]
    return _Values(starts, even) if starts.size else None


def _widest_axis(
    values: _Values, steps: dict[int, int], domain: _Domain, counts: list[int], widest: float
) -> tuple[int, int] | None:
    """If `values` are too far apart: the axis to shorten, and by about what factor."""
    uneven = 0 if isinstance(values.starts, int) else int(np.ptp(values.starts))
    if uneven + sum(step * (count - 1) for step, count in values.steps) <= widest:
        return None
    reaches = {
        axis: abs(step) * (counts[axis] - 1)
        for axis, step in steps.items()
        if axis not in domain.enumerated
    }
    if domain.enumerated:
        reaches[max(sorted(domain.enumerated), key=counts.__getitem__)] = uneven
    axis = max(reaches, key=reaches.__getitem__)
    return axis, min(int(reaches[axis] // widest), 64)
