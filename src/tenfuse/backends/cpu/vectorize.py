"""Reshapes a nest so that its vectors are full, and chooses which axis they run along.

It joins axes that the body treats as one, writes out a very short last axis, and lays short rows
end to end under a guard.

    map i < n, j < 25:                      map k < 26 * n - 1:
      y[i, j] = x[i, j + 1]         =>        y[k // 26, k % 26] = x[k // 26, k % 26 + 1]
                                                if k % 26 < 25
"""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from tenfuse.backends.cpu.accumulators import widest, with_narrow_sums, with_wide_bools
from tenfuse.backends.cpu.assignments import scatters_rows, skippable
from tenfuse.backends.cpu.masks import WORD_LANES
from tenfuse.backends.cpu.positions import with_quick_casts, with_tests
from tenfuse.cost_model.cpu import CpuCostModel, VectorCosts
from tenfuse.cost_model.fixed import MAX_JOINED_TESTED_ROW, MAX_SHUFFLED_STRIDE
from tenfuse.ir.dtypes import BOOL
from tenfuse.ir.estimates import estimate, estimated_count, is_given
from tenfuse.ir.indexing import Index, index_of
from tenfuse.ir.sizes import (
    Size,
    Symbol,
    provably_le,
    substitute,
    symbolic_slope,
    terms,
)
from tenfuse.loopir.buffers import upper_bound
from tenfuse.loopir.expressions import (
    Apply,
    Holds,
    apply,
    holds,
    load,
)
from tenfuse.loopir.statements import Kind, Nest
from tenfuse.schedule.nests import reduces_rows, stride
from tenfuse.schedule.passes.pad_rows import row_pitch
from tenfuse.schedule.searches import Search, search_of


class Vectorized(NamedTuple):
    """Vectors of `lanes` points run along `axis`, which may be rows of `pitch` laid end to end.

    A total may have another dtype than its buffer. With a `search`, the value is its test.
    """

    nest: Nest
    axis: int
    lanes: int
    pitch: int | None = None
    search: Search | None = None


def vectorize(nest: Nest, model: CpuCostModel, is_jammed: bool = False) -> Vectorized:
    """If `is_jammed`, loads that are far apart along the last axis are made by transposing."""
    costs, nest = model.vectors, with_tests(nest) if nest.extents else nest
    if nest.kind is Kind.SCAN and nest.along != (len(nest.extents) - 1,):
        in_registers = nest.along == (len(nest.extents) - 2,) and _is_tiny(nest, costs)
        nest = _unrolled(nest) if in_registers else _scanning_through_memory(nest)
    nest = _collapsed(nest)
    while nest.kind is Kind.MAP and len(nest.extents) > 1 and _is_tiny(nest, costs):
        nest = _collapsed(_unrolled(nest))
    if nest.kind is Kind.REDUCE and _has_few_columns(nest, costs):
        nest = _unrolled(nest, nest.along[0] - 1)
    axis = len(nest.extents) - 1
    along_rows, search = nest.kind is Kind.REDUCE and reduces_rows(nest), None
    if along_rows:
        count = estimated_count(nest.extents[nest.along[0] :])
        search = search_of(nest) if count >= costs.min_searched else None
        if search:
            nest = replace(nest, stores=(nest.stores[0]._replace(value=search.test),))
        else:
            nest = with_narrow_sums(nest)
    elif nest.kind is Kind.REDUCE:
        axis = nest.along[0] - 1
    is_serial = nest.kind is not Kind.REDUCE and axis in nest.along
    is_serial &= not (nest.kind is Kind.SCATTER and scatters_rows(nest, costs))
    if axis < 0 or is_serial or not (is_jammed or _repays_vectors(nest, axis, costs)):
        return Vectorized(nest, axis, 1, search=search)

    stored = (store.value if along_rows else store.buffer for store in nest.stores)
    itemsize = max(widest(nest.scalars, nest.axes[axis]), *(each.dtype.itemsize for each in stored))
    nest, native = with_quick_casts(nest), model.lanes(itemsize)
    lanes = native if is_jammed else native * _vectors_in_flight(nest, axis, itemsize, costs)
    if search:
        # LLVM would pack masks of several registers before it joined them.
        joins_masks = sum(isinstance(s, Apply) and s.dtype == BOOL for s in nest.scalars) > 2
        lanes = min(native if joins_masks else lanes, WORD_LANES)
    elif nest.kind is Kind.REDUCE:
        nest = with_wide_bools(nest, itemsize)
    pitch = None if nest.kind is Kind.SCATTER else _pitch(nest, axis, native, costs)
    if pitch:
        while lanes > (costs.max_rows_spanned - 1) * pitch:
            lanes //= 2
        return Vectorized(_merged(nest, axis - 1, pitch), axis - 1, lanes, pitch, search)
    length = upper_bound(nest.extents[axis])
    longest_tail = costs.max_tail_share * length
    most = length if itemsize < 4 else 2 * length - 1  # Narrow elements are dear to mask.
    while lanes > 1 and (lanes > most or (lanes > native and length % lanes > longest_tail)):
        lanes //= 2
    return Vectorized(nest, axis, lanes, search=search)


def _vectors_in_flight(nest: Nest, axis: int, itemsize: int, costs: VectorCosts) -> int:
    """More than one, where a single chain of dependent instructions would leave units idle."""
    # A row of run-time length may be short, but columns gain by taking whole cache lines.
    is_wide = isinstance(nest.extents[axis], int) or (
        axis not in nest.along and is_given(nest.extents[axis])
    )
    if nest.kind is Kind.REDUCE and len(nest.scalars) < costs.busy_reduction_scalars:
        is_crowded = len(nest.stores) > 2  # Their totals would not fit in the registers.
        return math.ceil(costs.accumulators / (1 if is_wide and not is_crowded else 2))
    if skippable(nest, costs):  # A test of few lanes would often be mispredicted.
        return costs.packed_masks
    # Bytes need no packing, and longer vectors would leave the pieces of a join no interior.
    if itemsize == 1 and any(isinstance(scalar, Holds) for scalar in nest.scalars):
        return 1
    # Masks become bytes by packing several vectors into one, which is dear for a lone vector.
    if nest.kind is Kind.MAP and all(store.buffer.dtype == BOOL for store in nest.stores):
        is_long = estimated_count(nest.extents[axis:]) >= costs.min_packed_masks
        is_light = len(nest.scalars) < costs.busy_reduction_scalars
        return costs.packed_masks if is_long and is_light else 1
    return 1


def _repays_vectors(nest: Nest, axis: int, costs: VectorCosts) -> bool:
    """Whether there is more to gain in arithmetic than to lose in scattered accesses."""
    scattered = sum(stride(nest, access, axis) > MAX_SHUFFLED_STRIDE for access in nest.accesses)
    return nest.cost > costs.scattered_access_cost * scattered


def _can_join(nest: Nest, outer: int) -> bool:
    """Whether axis `outer` and the next play the same part."""
    roles = {outer in nest.along, outer + 1 in nest.along}
    return outer >= 0 and len(roles) == 1


def _joined(nest: Nest, outer: int, row: Size) -> tuple[tuple[Size, ...], tuple[int, ...]]:
    """The extents and `along` axes once axis `outer` takes in the next, with rows `row` apart."""
    length = (nest.extents[outer] - 1) * row + nest.extents[outer + 1]
    along = tuple(axis - (axis > outer) for axis in nest.along if axis != outer + 1)
    return (*nest.extents[:outer], length, *nest.extents[outer + 2 :]), along


def _collapsed(nest: Nest) -> Nest:
    """Joins neighbouring axes that everything in the body treats as one."""
    for outer in reversed(range(len(nest.extents) - 1)):
        row, (down, across) = nest.extents[outer + 1], nest.axes[outer : outer + 2]
        if row == 0 or not (provably_le(0, row) and _can_join(nest, outer)):
            continue
        slopes = {
            size: (symbolic_slope(size, down), symbolic_slope(size, across))
            for size in nest.integers
        }
        uneven = {size: (a, b) for size, (a, b) in slopes.items() if b is None or a != b * row}
        # A test of the outer position alone is one of the joined position too.
        is_short = isinstance(row, int) and row <= MAX_JOINED_TESTED_ROW
        tests = _only_tested(nest) if uneven and is_short else ()
        if all(size in tests and pair in ((1, 0), (-1, 0)) for size, pair in uneven.items()):
            extents, along = _joined(nest, outer, row)
            index = index_of(extents)
            # Indices then run past their own axes, but to the same addresses, unless they wrap.
            pairs = [(0, index[outer]), (index[outer] // row, index[outer] % row)]
            for pair in pairs[1:] if uneven else pairs:
                point = (*index[:outer], *pair, *index[outer + 1 :])
                if _keeps_addresses(nest, point):
                    nest = nest.over(extents, point, along=along)
                    break
    return nest


def _only_tested(nest: Nest) -> set[Size]:
    """The integers in a map's body that serve as conditions of its values, and as nothing else."""
    tests = Counter(scalar.sizes[0] for scalar in nest.scalars if isinstance(scalar, Holds))
    return set(tests) - set(Counter(nest.integers) - tests) if nest.kind is Kind.MAP else set()


def _keeps_addresses(nest: Nest, point: Index) -> bool:
    """Whether each index, taken at `point`, gives the address that its formula does there."""
    values: dict[Symbol, Size] = dict(zip(nest.axes, point))
    return all(
        buffer.address(tuple(substitute(position, values) for position in index))
        == substitute(buffer.address(index), values)
        for buffer, index, _ in nest.accesses
        if any(not isinstance(atom, Symbol) for position in index for atom in terms(position))
    )


def _pitch(nest: Nest, axis: int, lanes: int, costs: VectorCosts) -> int | None:
    """How far apart to lay short rows, so that vectors run on from one into the next."""
    row = nest.extents[axis]
    if not (isinstance(row, int) and 0 < row < costs.short_row_vectors * lanes and row % lanes):
        return None
    if not _can_join(nest, axis - 1) or nest.extents[axis - 1] == 1:
        return None
    pitch = row_pitch(nest, axis - 1, costs)
    if not pitch or (costs.max_rows_spanned - 1) * pitch < lanes:
        return None
    # An access at another pitch needs a masked move for each row, which only a long body hides.
    is_even = all(stride(nest, a, axis - 1) == stride(nest, a, axis) * pitch for a in nest.accesses)
    is_light = nest.cost <= costs.max_overlapped_cost and may_overlap_vectors(nest, axis, lanes)
    return None if is_light and not is_even else pitch


def may_overlap_vectors(nest: Nest, axis: int, lanes: int) -> bool:
    """Whether a row's last vector may overlap the one before it, rather than have a mask."""
    if nest.blocked or axis in nest.along or not provably_le(lanes, nest.extents[axis]):
        return False
    loaded = {access.buffer for access in nest.accesses if not access.writes}
    return loaded.isdisjoint(store.buffer for store in nest.stores)


def _merged(nest: Nest, outer: int, pitch: int) -> Nest:
    extents, along = _joined(nest, outer, pitch)
    index = index_of(extents)
    row, column = index[outer] // pitch, index[outer] % pitch
    guard = nest.extents[outer + 1] - 1 - column
    return nest.over(
        extents, (*index[:outer], row, column, *index[outer + 1 :]), [guard], along=along
    )


def _has_few_columns(nest: Nest, costs: VectorCosts) -> bool:
    """Whether a long reduction runs down columns that are too few to fill a vector."""
    columns, last = nest.along[0] - 1, len(nest.extents) - 1
    if columns < 0 or reduces_rows(nest) or not _is_tiny(nest, costs, columns):
        return False
    is_near = all(stride(nest, access, last) <= MAX_SHUFFLED_STRIDE for access in nest.accesses)
    return is_near and estimate(nest.extents[last]) >= costs.min_column_length


def _is_tiny(nest: Nest, costs: VectorCosts, axis: int = -1) -> bool:
    """Whether an axis is short enough to be written out."""
    row = nest.extents[axis]
    has_bytes = all(buffer.dtype.itemsize == 1 for buffer in nest.accesses_to)
    longest = MAX_SHUFFLED_STRIDE if has_bytes else costs.max_unrolled_axis
    tiny = isinstance(row, int) and 0 < row <= longest and not nest.blocked
    return tiny and upper_bound(row) * len(nest.scalars) <= costs.max_unrolled_body


def _unrolled(nest: Nest, axis: int = -1) -> Nest:
    """An axis written out, so that its elements become interleaved vectors."""
    axis %= len(nest.extents)
    extents = (*nest.extents[:axis], *nest.extents[axis + 1 :])
    index, along = index_of(extents), tuple(n - (n > axis) for n in nest.along)
    copies = [
        nest.over(extents, (*index[:axis], k, *index[axis:]), along=along)
        for k in range(upper_bound(nest.extents[axis]))
    ]
    return replace(copies[0], stores=tuple(store for copy in copies for store in copy.stores))


def _scanning_through_memory(nest: Nest) -> Nest:
    """A scan along an outer axis, which reads each running total back from the row before."""
    (axis,), index = nest.along, index_of(nest.extents)
    before = nest.over(nest.extents, (*index[:axis], index[axis] - 1, *index[axis + 1 :]))
    stores = []
    for store, earlier in zip(nest.stores, before.stores):
        assert store.combine
        total = apply(store.combine, load(earlier.buffer, earlier.index), store.value)
        value = apply("where", holds(index[axis] - 1), total, store.value)
        stores.append(store._replace(value=value, combine=None))
    return replace(nest, stores=tuple(stores))
