"""Picks the matrix products that a CPU blocks, and puts them in one form.

Whatever its axes were, a product comes out with four: batch, rows, columns and depth. Each may be
several of the old ones, flattened. So this convolution

    reduce i0 < 6, i1 < 6, i2 < 16 over i3 < 3, i4 < 8:
      sums[i0, i1, i2] add= multiply(image[i0, i1 + i3, i4], filters[i3, i4, i2])

becomes a `MatMulNest` that stands for

    reduce i0 < 1, i1 < 36, i2 < 16 over i3 < 24:
      t0 = image[i1 // 6, i1 % 6 + i3 // 8, i3 % 8]
      sums[i1 // 6, i1 % 6, i2] add= multiply(t0, filters[i3 // 8, i3 % 8, i2])
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce

from tenfuse.cost_model.fixed import (
    MAX_PANEL_BYTES,
    MAX_SLAB_DEPTH,
    MIN_MATMUL_MULTIPLICATIONS,
    TYPICAL_LANES,
)
from tenfuse.ir.estimates import estimate, estimated_count
from tenfuse.ir.indexing import Axis, Index, axes_of, index_of, packed_strides, unravel
from tenfuse.ir.sizes import Shape, Size, Symbol, dot, product, symbolic_slope, symbols_in
from tenfuse.loopir.buffers import Buffer, Space, upper_bound
from tenfuse.loopir.expressions import Load, Scalar, Substituter, apply, in_order, load
from tenfuse.loopir.statements import Nest
from tenfuse.schedule.matmul.factors import factorings
from tenfuse.schedule.nests import UNEVEN, in_memory_order, usual_step

ROW, COLUMN, DEPTH = 1, 2, 3


@dataclass(frozen=True)
class MatMulNest:
    """Sums of `x * y` over the last axis of `extents`, which are batch, rows, columns and depth.

    `x` is the same in every column, and `y` in every row. `epilogue` is a map over the other three
    axes that stores the results; its loads from `totals` stand for the sum at the same point.
    The depth is a row of slabs, each a box of shape `slab`, such as a filter's taps and channels.
    """

    extents: Shape
    x: Scalar
    y: Scalar
    epilogue: Nest
    totals: Buffer
    slab: tuple[int, ...]
    fused: bool  # As for a `Store`.
    is_symmetric: bool = False  # Whether sums above the diagonal are copied from those below.

    @property
    def slabs(self) -> Size:
        return self.extents[DEPTH] // math.prod(self.slab)

    def step(self, slab: Size, *within: Size) -> Size:
        """How far along the depth a point of a slab is."""
        return dot((slab, *within), packed_strides((1, *self.slab)))

    @cached_property
    def panel(self) -> int | None:
        """How many columns of `y` lie together, if it is a constant in the order of its use."""
        y, (batch, _, columns, depth) = self.y, self.extents
        if not (isinstance(y, Load) and y.buffer.space is Space.CONSTANT and not y.operands):
            return None
        width = upper_bound(y.buffer.shape[-1])
        if width * y.dtype.itemsize > MAX_PANEL_BYTES or not isinstance(depth, int):
            return None
        panels = math.ceil(upper_bound(columns) / width)
        matrix, panel, k, within = index_of((batch, panels, depth, width))
        (moved,) = in_order([self.at(y, (matrix, 0, panel * width + within, k))])
        assert isinstance(moved, Load)
        in_matrix = y.buffer.address(moved.index) - (panel * depth + k) * width - within
        is_whole = y.buffer.length % (panels * depth * width) == 0
        return width if is_whole and symbols_in(in_matrix) <= symbols_in(matrix) else None

    def at(self, factor: Scalar, index: Index) -> Scalar:
        return Substituter(dict(zip(self._axes, index, strict=True))).scalar(factor)

    def stride(self, factor: Scalar, axis: int) -> float:
        """The furthest that a step along `axis` moves a load of `factor`; infinite if uneven."""
        symbol: Symbol = self._axes[axis]
        if axis == DEPTH and self.slab:
            box = (*self.extents[:DEPTH], self.slabs, *self.slab)
            at, symbol = index_of(box), axes_of(box)[-1]
            factor = self.at(factor, (*at[:DEPTH], self.step(*at[DEPTH:])))
        loads = [scalar for scalar in in_order([factor]) if isinstance(scalar, Load)]
        steps = [usual_step(each.buffer.address(each.index), symbol) for each in loads]
        return max((math.inf if step == UNEVEN else step for step in steps), default=0)

    def epilogue_at(self, extents: Shape, index: Index, total: Scalar) -> Nest:
        """The epilogue of the point `index`, whose sum is `total`, as a map over `extents`."""

        def fetch(buffer: Buffer, at: Index) -> Scalar:
            return total if buffer is self.totals else load(buffer, at)

        return self.epilogue.over(extents, index, fetch=fetch)

    def as_map(self, terms: Sequence[Scalar]) -> Nest:
        """The whole product as one map, given the terms of its sum at a general point."""
        extents = self.epilogue.extents
        total = reduce(partial(apply, "add"), terms)
        return in_memory_order(self.epilogue_at(extents, index_of(extents), total))

    @property
    def _axes(self) -> tuple[Axis, ...]:
        return axes_of(self.extents)


def is_matmul(nest: Nest) -> bool:
    """Whether `nest`, which has one store, is a matrix product that is worth blocking."""
    store, ways = nest.stores[0], factorings(nest)
    if not ways or store.guards or nest.blocked or store.value.dtype.kind not in "iuf":
        return False
    sides = (*(way.columns for way in ways), nest.along)
    lengths = [estimated_count(nest.extents[axis] for axis in side) for side in sides]
    return min(lengths) > 1 and math.prod(lengths) >= MIN_MATMUL_MULTIPLICATIONS


def orientations(nest: Nest, epilogue: Nest) -> Iterator[MatMulNest]:
    """`nest` as a product, with either factor as `y`. `epilogue` is a map over its kept axes."""
    kept = range(nest.along[0])
    for x, y, rows, all_columns in factorings(nest):
        columns = _joinable(nest, epilogue, all_columns)
        batch = [axis for axis in kept if axis not in rows + columns]
        groups = (batch, rows, columns, nest.along)
        extents = tuple(product(nest.extents[axis] for axis in group) for group in groups)
        at: dict[int, Size] = {}
        for group, flat in zip(groups, index_of(extents)):
            at.update(zip(group, unravel(flat, tuple(nest.extents[axis] for axis in group))))
        flattened = Substituter({axis: at[axis.position] for axis in nest.axes})
        yield MatMulNest(
            extents,
            flattened.scalar(x),
            flattened.scalar(y),
            epilogue.over(extents[:DEPTH], tuple(at[axis] for axis in kept)),
            nest.stores[0].buffer,
            _slab(nest),
            nest.stores[0].fused,
        )


def _slab(nest: Nest) -> tuple[int, ...]:
    """The lengths of as many of the last summed axes as fit in a slab, but never of them all."""
    slab: tuple[int, ...] = ()
    for axis in reversed(nest.along[1:]):
        length = nest.extents[axis]
        if not isinstance(length, int) or not 0 < length * math.prod(slab) <= MAX_SLAB_DEPTH:
            break
        slab = (length, *slab)
    return slab


def _joinable(nest: Nest, epilogue: Nest, axes: list[int]) -> list[int]:
    """The last of `axes`, with as many before it as are contiguous with it in every access.

    An axis too short to fill a vector is joined to others even if that scatters the accesses.
    """
    addresses = [buffer.address(index) for buffer, index, _ in nest.accesses + epilogue.accesses]
    joined = axes[-1:]
    for outer in reversed(axes[:-1]):
        inner, length = nest.axes[joined[-1]], product(nest.extents[axis] for axis in joined)
        pair = nest.axes[outer], inner
        steps = ([symbolic_slope(each, axis) for axis in pair] for each in addresses)
        is_adjacent = all(across is not None and down == across * length for down, across in steps)
        if not is_adjacent and estimate(length) >= TYPICAL_LANES:
            break
        joined.insert(0, outer)
    return joined
