"""Transformations of one nest: reordering and splitting axes, and splitting a long reduction."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tenfuse.cost_model.common import ReductionCosts
from tenfuse.cost_model.cpu import VectorCosts
from tenfuse.cost_model.fixed import (
    BROADCAST_LOAD_COST,
    MAX_SHUFFLED_STRIDE,
    MAX_SLIDING_TAPS,
    MIN_SPLIT_ROW_LENGTH,
    MIN_SPLIT_ROWS,
    TYPICAL_LANES,
)
from tenfuse.ir.dtypes import BOOL
from tenfuse.ir.estimates import estimate, estimated_count, is_given
from tenfuse.ir.graph import ArrayType
from tenfuse.ir.indexing import Index, index_of
from tenfuse.ir.sizes import (
    Atom,
    Quotient,
    Remainder,
    Size,
    Symbol,
    factors_of,
    minimum,
    slope,
    substitute,
    symbolic_slope,
    terms,
)
from tenfuse.loopir.buffers import Buffer, Space, upper_bound
from tenfuse.loopir.dependence import follows, varies
from tenfuse.loopir.expressions import data_in, load
from tenfuse.loopir.statements import Access, Kind, Nest, Store
from tenfuse.schedule.searches import search_of

UNEVEN = 1 << 40  # Stands for a stride that varies: longer than any real one.


def stride(nest: Nest, access: Access, axis: int) -> int:
    """How many elements one step along `axis` moves an access; very many if that varies."""
    return usual_step(access.buffer.address(access.index), nest.axes[axis])


def usual_step(address: Size, symbol: Symbol) -> int:
    """How far `address` moves with `symbol`. A step of run-time length never counts as short."""
    step = symbolic_slope(address, symbol)
    if isinstance(step, int):
        return abs(step)
    if step is None or varies(step):
        return UNEVEN
    return max(estimate(step), estimate(-step), MAX_SHUFFLED_STRIDE + 1)


def stride_cost(nest: Nest, axis: int) -> float:
    """How badly the loads suit vectors along `axis`: lowest if they are contiguous on it."""
    strides = [stride(nest, access, axis) for access in nest.accesses if not access.writes]
    loads = sum(min(step, MAX_SHUFFLED_STRIDE) or BROADCAST_LOAD_COST for step in strides)
    idle_lanes = TYPICAL_LANES / min(max(estimate(nest.extents[axis]), 1), TYPICAL_LANES) - 1
    return loads + idle_lanes * max(len(strides), 1)


class Crossing(NamedTuple):
    """An outer axis along which a load is contiguous, and how many rows to take at once on it."""

    axis: int
    rows: int


def is_far(nest: Nest, buffer: Buffer, index: Index) -> bool:
    """Whether an access takes even steps along the last axis, too long for shuffles."""
    return MAX_SHUFFLED_STRIDE < usual_step(buffer.address(index), nest.axes[-1]) < UNEVEN


def crossing_of(nest: Nest, costs: VectorCosts) -> Crossing | None:
    """How a short map reads a transposed array, if it does."""
    if nest.kind is not Kind.MAP or nest.blocked or nest.prefetch or len(nest.extents) < 2:
        return None
    for access in nest.accesses:
        if access.writes or data_in(*access.index) or not is_far(nest, *access[:2]):
            continue
        rows = min(costs.transposed_bytes // access.buffer.dtype.itemsize, costs.max_jammed_rows)
        if rows * nest.cost > costs.max_jammed_cost or estimate(nest.extents[-1]) < 2 * rows:
            return None
        for axis, extent in enumerate(nest.extents[:-1]):
            if stride(nest, access, axis) == 1 and estimate(extent) >= rows:
                return Crossing(axis, rows)
    return None


def reordered(nest: Nest, order: Sequence[int]) -> Nest:
    """The nest with only the axes in `order`, outermost first. The others have length one."""
    if list(order) == list(range(len(nest.extents))):
        return nest
    extents = tuple(nest.extents[axis] for axis in order)
    new = dict(zip(order, index_of(extents)))
    along = tuple(sorted(order.index(axis) for axis in nest.along if axis in order))
    return nest.over(extents, tuple(new.get(a, 0) for a in range(len(nest.extents))), along=along)


def prefetching(nest: Nest, rows: int, *also: Buffer) -> Nest:
    """`nest`, asking early for what it would touch `rows` further along its first axis.

    The hardware's prefetcher does not follow rows that are short and far apart.
    """
    later: dict[Symbol, Size] = {nest.axes[0]: nest.axes[0].expr + rows}
    prefetch = {
        (buffer, substitute(buffer.address(index), later)): None
        for buffer, index, _ in nest.accesses
        if (buffer.space is not Space.PRIVATE or buffer in also) and not data_in(*index)
    }
    return replace(nest, prefetch=tuple(prefetch))


def _unflattened(nest: Nest) -> Nest:
    """Splits each axis whose position the body divides, as it does to read through a reshape."""
    for atom in _divisions(nest):
        if run := follows(atom.operands[0]):
            (axis, step, start), row = run, atom.operands[1]
            length = nest.extents[axis]
            is_even = start == 0 and length % row == 0
            is_long = is_even and MIN_SPLIT_ROW_LENGTH <= estimate(row) < estimate(length)
            if step != 1 or not (is_long or MIN_SPLIT_ROWS * estimate(row) <= estimate(length)):
                continue
            if isinstance(start, int) and isinstance(row, int) and is_given(length):
                return _unflattened(_split(nest, axis, row, start % row))
            if is_even:
                return _unflattened(_split(nest, axis, row, 0))
    return nest


def _divisions(nest: Nest) -> Iterator[Atom]:
    atoms = (each for size in nest.integers for atom in terms(size) for each in factors_of(atom))
    return (atom for atom in atoms if isinstance(atom, Quotient | Remainder))


def _split(nest: Nest, axis: int, row: Size, skipped: Size) -> Nest:
    """`axis` as rows of length `row`, the first of which lacks its first `skipped` points."""
    length = nest.extents[axis]
    is_even = skipped == 0 and length % row == 0
    rows = length // row if is_even else (length + skipped + row - 1) // row
    extents = (*nest.extents[:axis], rows, row, *nest.extents[axis + 1 :])
    index = index_of(extents)
    flat = index[axis] * row + index[axis + 1] - skipped
    guards = [] if is_even else [flat, length - 1 - flat]
    return nest.over(extents, (*index[:axis], flat, *index[axis + 2 :]), guards)


def with_even_depth(nest: Nest) -> Nest:
    """A matrix product whose sum is over two axes, if a factor has joined them by a reshape."""
    depth, length = nest.axes[-1], nest.extents[-1]
    row = next((a.operands[1] for a in _divisions(nest) if a.operands[0] == depth.expr), None)
    if row is None or length % row != 0:
        return nest
    extents = (*nest.extents[:-1], length // row, row)
    *kept, outer, inner = index_of(extents)
    return nest.over(extents, (*kept, outer * row + inner), along=(len(kept), len(kept) + 1))


def in_memory_order(nest: Nest) -> Nest:
    """Drops axes of length one, and orders the rest as the first store's memory is ordered."""
    nest = _unflattened(nest) if nest.kind is Kind.MAP else nest
    axes = [axis for axis, extent in enumerate(nest.extents) if extent != 1]
    written, *_ = (access for access in nest.accesses if access.writes)

    def rank(axis: int) -> tuple[bool, int]:
        if nest.kind is Kind.REDUCE and axis in nest.along:
            return True, -sum(stride(nest, access, axis) for access in nest.accesses)
        return False, -stride(nest, written, axis)

    nest = reordered(nest, axes if nest.kind is Kind.SCATTER else sorted(axes, key=rank))
    if nest.kind in (Kind.REDUCE, Kind.SCAN) and not nest.along:
        stores = tuple(store._replace(combine=None) for store in nest.stores)
        return replace(nest, kind=Kind.MAP, stores=stores)
    return nest


def reduces_rows(nest: Nest) -> bool:
    """Whether a reduction is better vectorised along its last reduced axis than a kept one."""
    if nest.blocked:
        return False
    first = nest.along[0]
    if first == 0:
        return True
    reduced, kept = nest.along[-1], first - 1
    taps, positions = (estimate(nest.extents[axis]) for axis in (reduced, kept))
    if _slides(nest) and taps <= min(MAX_SLIDING_TAPS, positions):
        return False
    return stride_cost(nest, reduced) <= stride_cost(nest, kept)


def _slides(nest: Nest) -> bool:
    """Whether a reduction is over a window that moves one element along its last kept axis."""
    axes = (nest.along[0] - 1, nest.along[-1])
    return axes[0] >= 0 and any(
        all(stride(nest, access, axis) == 1 for axis in axes) for access in nest.accesses
    )


def _with_rows_joined(nest: Nest) -> Nest:
    """A reduction whose last two axes are one, if rows of run-time length lie end to end.

    Such rows may be too short to sum apart.
    """
    if len(nest.along) < 2 or isinstance(row := nest.extents[-1], int):
        return nest
    slopes = ([symbolic_slope(size, axis) for axis in nest.axes[-2:]] for size in nest.integers)
    if not all(across is not None and down == across * row for down, across in slopes):
        return nest
    extents = (*nest.extents[:-2], nest.extents[-2] * row)
    *others, flat = index_of(extents)
    joined = nest.over(extents, (*others, flat // row, flat % row), along=nest.along[:-1])
    is_even = all(slope(size, joined.axes[-1]) is not None for size in joined.integers)
    return _with_rows_joined(joined) if is_even else nest


def _reads_only_bools(nest: Nest) -> bool:
    loads = [access for access in nest.accesses if not access.writes]
    return len(loads) == 1 and loads[0].buffer.dtype == BOOL and stride(nest, loads[0], -1) == 1


def split_reduction(nest: Nest, costs: ReductionCosts, of_parts: bool = False) -> list[Nest]:
    """A reduction as partial results and then their total, if it is long.

    That bounds rounding error as pairwise summation does, and gives threads independent work.
    The parts depend on sizes alone, so the result is the same on any number of threads. A sum
    `of_parts` is split again only if it is usually long, and any other if it can be.

        reduce over i < 80000:          reduce p < 10 over i < 8000:  part[p] add= x[8000 * p + i]
          s[] add= x[i]           =>    reduce over p < 10:           s[] add= part[p]
    """
    if nest.kind is not Kind.REDUCE:
        return [nest]
    nest = _with_rows_joined(nest)
    rows = reduces_rows(nest)
    # Threads would gain less on a scan of stored bools than stopping at the first does.
    if rows and costs.stops_early and search_of(nest) and _reads_only_bools(nest):
        return [nest]
    lengths = [(estimate if of_parts else upper_bound)(extent) for extent in nest.extents]
    few_columns = estimated_count(nest.extents[: nest.along[0]]) < costs.few_columns
    column_chunk = costs.column_chunk * (costs.few_columns_factor if few_columns else 1)
    longest = costs.row_chunk if rows else costs.window_chunk if _slides(nest) else column_chunk
    cut = next((a for a in nest.along[::-1] if math.prod(lengths[a:]) > 2 * longest), None)
    if cut is None:
        return [nest]
    chunk = max(longest // math.prod(lengths[cut + 1 :]), 1)
    chunk = math.ceil(lengths[cut] / math.ceil(lengths[cut] / chunk))
    if rows and cut == len(lengths) - 1:
        chunk += -chunk % costs.chunk_multiple

    (store,) = nest.stores
    outer = (*nest.extents[:cut], (nest.extents[cut] + chunk - 1) // chunk)
    # A length that is known only at run time may be far less than a chunk.
    extents = (*outer, minimum(chunk, nest.extents[cut]), *nest.extents[cut + 1 :])
    at = index_of(extents)
    along_cut: Size = at[cut] * chunk + at[cut + 1]
    # Column sums keep their columns contiguous in the partial results too.
    kept = nest.along[0]
    order = [*range(cut + 1)] if rows else [*range(kept, cut + 1), *range(kept)]
    partial = Buffer.holding(ArrayType(store.buffer.dtype, tuple(outer[axis] for axis in order)))
    first = nest.over(
        extents,
        (*at[:cut], along_cut, *at[cut + 2 :]),
        guards=[nest.extents[cut] - 1 - along_cut],
        along=tuple(range(cut + 1, len(extents))),
    )
    into_partial = first.stores[0]._replace(buffer=partial, index=tuple(at[a] for a in order))
    parts = load(partial, tuple(index_of(outer)[axis] for axis in order))
    total = Store(store.buffer, store.index, parts, combine=store.combine)
    second = Nest(outer, (total,), Kind.REDUCE, tuple(range(kept, cut + 1)), nest.nodes)
    return [
        in_memory_order(replace(first, stores=(into_partial,))),
        *split_reduction(in_memory_order(second), costs, of_parts=True),
    ]
