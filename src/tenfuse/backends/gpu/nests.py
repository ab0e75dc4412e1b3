"""How maps, scatters, reductions and scans are cut into tiles, and the code for one block."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import accumulate

import numpy as np

from tenfuse.backends.gpu.atomics import ATOMICS, colliding_axes, is_atomic
from tenfuse.backends.gpu.builder import KernelBuilder
from tenfuse.backends.gpu.elementwise import apply, cast
from tenfuse.backends.gpu.emitter import TileEmitter
from tenfuse.backends.gpu.epilogues import epilogue_of, own_stores, result_of, without_epilogue
from tenfuse.backends.gpu.indexing import AS_COLUMN, AS_ROW, TileDim
from tenfuse.backends.gpu.values import TritonValue
from tenfuse.cost_model.gpu import GpuCostModel, GpuTilingCosts
from tenfuse.ir.dtypes import BOOL, DType
from tenfuse.ir.indexing import Axis
from tenfuse.ir.sizes import Size, product
from tenfuse.loopir.expressions import Load
from tenfuse.loopir.printer import summary
from tenfuse.loopir.statements import Kind, Nest, Store
from tenfuse.ops.reduction import identity
from tenfuse.schedule.nests import reduces_rows, stride, stride_cost

_INT32: DType = np.dtype(np.int32)
_REGISTER_BYTES = 4


class TiledNest(ABC):
    """A nest, cut into `blocks` tiles that may run in any order.

    `stages` is how many trips of the kernel's loop have their loads in flight at once.
    """

    blocks: Size

    def __init__(self, nest: Nest, warps: int, stages: int = 1) -> None:
        self.nest, self.warps, self.stages = nest, warps, stages

    @abstractmethod
    def emit(self, builder: KernelBuilder) -> None:
        """Adds the code that one block runs."""

    def emit_epilogue(
        self, emitter: TileEmitter, results: Sequence[TritonValue], shape: tuple[int, ...]
    ) -> None:
        """Runs the nest's epilogue on its one result. With no epilogue, it stores the results."""
        if epilogue := epilogue_of(self.nest):
            emitter.bind(result_of(self.nest.stores[0]), *results)
            emitter.store(list(map(emitter.evaluate, epilogue.stores)), shape)
        else:
            emitter.store(list(map(emitter.pending, self.nest.stores, results)), shape)


def tiled(nest: Nest, costs: GpuCostModel) -> TiledNest:
    if nest.kind is Kind.REDUCE:
        return _TiledReduction(nest, costs)
    if nest.kind is Kind.SCAN:
        return _TiledScan(nest, costs)
    if nest.kind is Kind.SCATTER and not is_atomic(nest):
        return _OrderedScatter(nest, costs)
    return _TiledMap(nest, costs)


def is_power_of_two(number: int) -> bool:
    return number.bit_count() == 1


def fitted_dim(axes: Sequence[Axis], widest: int, narrowest: int = 1) -> TileDim:
    """The widest tile allowed that is not mostly empty. Triton's widths are powers of two."""
    whole = TileDim(tuple(axes))
    covering, allowed = 1 << (whole.points - 1).bit_length(), 1 << max(widest, 1).bit_length() - 1
    return replace(whole, width=max(min(covering, allowed), narrowest))


def partition_axes(nest: Nest, chosen: Sequence[int]) -> tuple[list[Axis], list[Axis]]:
    """The axes that are not `chosen`, and those that are."""
    return [a for a in nest.axes if a.position not in chosen], [nest.axes[k] for k in chosen]


@contextmanager
def each_tile(builder: KernelBuilder, dim: TileDim) -> Iterator[str | None]:
    """Loops over the tiles of `dim`."""
    if dim.tiles == 1:
        yield None
        return
    stop = TileEmitter(builder, {}).indexing.operand(dim.tiles, dim.is_wide)
    tile = builder.fresh()
    with builder.block(f"for {tile} in range({stop})"):
        yield tile


def block_count(builder: KernelBuilder, count: Size) -> str:
    """`count`, which is at most the number of the nest's blocks, with as many bits as that."""
    return TileEmitter(builder, {}).indexing.operand(count, builder.has_wide_blocks)


def _decided(nest: Nest, dims: Sequence[TileDim], costs: GpuCostModel) -> list[TileDim]:
    """A tile's rows and columns, or its columns alone, with their overrides."""
    if not dims:
        return []
    decision = costs.decide("tiling", summary([nest]))
    knobs = ("rows", "columns")[-len(dims) :]
    return [
        replace(dim, width=decision.choose(knob, dim.width, is_power_of_two))
        for knob, dim in zip(knobs, dims)
    ]


def _tile_points(nest: Nest, model: GpuCostModel) -> int:
    """A light body gives each thread a vector of each access. A long one needs the registers."""
    costs, length = model.tiling, len(nest.scalars)
    if length > costs.max_light_scalars:
        return costs.threads * (1 if length > costs.max_medium_scalars else costs.medium_points)
    smallest = min(access.buffer.dtype.itemsize for access in nest.accesses)
    return costs.threads * min(model.gpu.vector_bytes // smallest, costs.max_light_points)


def _early_loads(nest: Nest, points: int, costs: GpuTilingCosts) -> list[Load]:
    """The loads that a long body starts with, as many as the registers hold.

    Divisions and math functions branch, and the assembler moves no load across a branch. Left in
    their places, the loads would wait for memory one after another.
    """
    if len(nest.scalars) <= costs.max_light_scalars:
        return []
    loads = [s for s in nest.scalars if isinstance(s, Load) and not s.operands]
    totals = accumulate(points * max(load.dtype.itemsize, _REGISTER_BYTES) for load in loads)
    budget = costs.threads * costs.early_load_registers * _REGISTER_BYTES
    return [load for load, total in zip(loads, totals) if total <= budget]


def _transposed_cut(nest: Nest, costs: GpuTilingCosts) -> int | None:
    """How many axes a square tile's rows take, if an access is contiguous on the last of those."""
    if len(nest.scalars) > costs.max_light_scalars or len(nest.extents) < 2:
        return None
    for access in nest.accesses:
        *outer, last = (stride(nest, access, axis) for axis in range(len(nest.extents)))
        if 1 in outer:
            cut = outer.index(1) + 1
            contiguous, inner = TileDim(nest.axes[cut - 1 : cut]), TileDim(nest.axes[cut:])
            if min(last, contiguous.points, inner.points) >= costs.min_transposed_side:
                return cut
    return None


class _TiledMap(TiledNest):
    """Independent points, or a scatter whose entries are combined atomically."""

    def __init__(self, nest: Nest, model: GpuCostModel) -> None:
        self._costs = costs = model.tiling
        super().__init__(nest, costs.warps)
        widest = _tile_points(nest, model)
        if widest < nest.points < costs.min_blocks * costs.threads:
            widest = costs.threads
        dims = [fitted_dim(nest.axes, widest)] if nest.axes else []
        if nest.points > widest and (cut := _transposed_cut(nest, costs)):
            halves = nest.axes[:cut], nest.axes[cut:]
            dims = [fitted_dim(axes, costs.transposed_side) for axes in halves]
        self._dims = _decided(nest, dims, model)
        self.blocks = product(dim.tiles for dim in self._dims)

    def emit(self, builder: KernelBuilder) -> None:
        nest, shape = self.nest, tuple(dim.width for dim in self._dims)
        emitter = TileEmitter(builder, self._positions(builder))
        for early in _early_loads(nest, math.prod(shape), self._costs):
            emitter.value(early)
        stores = list(map(emitter.evaluate, nest.stores))
        if nest.kind is Kind.MAP:
            emitter.store(stores, shape, self._costs.max_joined_stores)
            return
        for store, pending in zip(nest.stores, stores):
            assert store.combine
            emitter.update_atomically(ATOMICS[store.combine], pending, shape)

    def _positions(self, builder: KernelBuilder) -> dict[TileDim, str]:
        block = builder.block_number
        if len(self._dims) < 2:
            return {dim: dim.lanes(builder, block) for dim in self._dims}
        rows, columns = self._dims
        across = block_count(builder, columns.tiles)
        return {
            rows: rows.lanes(builder, builder.let(f"{block} // {across}"), AS_COLUMN),
            columns: columns.lanes(builder, builder.let(f"{block} % {across}"), AS_ROW),
        }


class _OrderedScatter(TiledNest):
    """A scatter that goes through its entries one by one, and each entry's elements at once."""

    def __init__(self, nest: Nest, model: GpuCostModel) -> None:
        self._costs = costs = model.tiling
        super().__init__(nest, costs.warps)
        elements, entries = partition_axes(nest, colliding_axes(nest))
        (self._elements,) = _decided(nest, [fitted_dim(elements, costs.threads)], model)
        self._entries, self.blocks = TileDim(tuple(entries)), self._elements.tiles

    def emit(self, builder: KernelBuilder) -> None:
        elements, entries = self._elements, self._entries
        own = elements.lanes(builder, builder.block_number)
        with each_tile(builder, entries) as entry:
            emitter = TileEmitter(builder, {elements: own, entries: entries.lanes(builder, entry)})
            stores = list(map(emitter.evaluate, self.nest.stores))
            emitter.store(stores, (elements.width,), self._costs.max_joined_stores)
            builder.barrier()


class _TiledRows(TiledNest):
    """A tile has a row for each result, and its block steps along the axes that are combined."""

    def __init__(self, nest: Nest, kept: TileDim, along: TileDim, costs: GpuCostModel) -> None:
        super().__init__(nest, costs.tiling.warps)
        self._kept, self._along = _decided(nest, [kept, along], costs)
        self._shape, self.blocks = (self._kept.width, self._along.width), self._kept.tiles

    def _rows(self, builder: KernelBuilder) -> str:
        return self._kept.lanes(builder, builder.block_number, AS_COLUMN)

    def _emitter(self, builder: KernelBuilder, rows: str, tile: str | None) -> TileEmitter:
        columns = self._along.lanes(builder, tile, AS_ROW)
        return TileEmitter(builder, {self._kept: rows, self._along: columns})

    def _terms(self, emitter: TileEmitter, store: Store) -> TritonValue:
        """The store's values, with the identity at the points that do not count."""
        terms = cast(emitter.value(store.value), _total_dtype(store))
        if mask := emitter.mask(store.guards, [self._along]):
            terms = terms.new(mask, BOOL).select(terms, _identity(emitter.builder, store))
        return terms.new(emitter.broadcast(terms.name, self._shape))


def _row_dims(
    nest: Nest, along_is_contiguous: bool, model: GpuCostModel
) -> tuple[TileDim, TileDim]:
    """The kept dimension and the combined one. The contiguous one gets its width first."""
    kept, along = partition_axes(nest, nest.along)
    points = model.tiling.reduction_factor * _tile_points(nest, model)
    most_rows = points // fitted_dim(along, points).width
    if not along_is_contiguous:
        most_rows = max(most_rows, model.tiling.min_contiguous_rows)
    rows = fitted_dim(kept, most_rows)
    return rows, fitted_dim(along, points // rows.width)


class _TiledReduction(_TiledRows):
    """Each lane keeps a partial result, and a row's lanes are combined at the end."""

    def __init__(self, nest: Nest, costs: GpuCostModel) -> None:
        own = without_epilogue(nest)
        super().__init__(nest, *_row_dims(own, reduces_rows(own), costs), costs)

    def emit(self, builder: KernelBuilder) -> None:
        stores, rows = own_stores(self.nest), self._rows(builder)
        totals = [_accumulator(_identity(builder, s, exact=False), self._shape) for s in stores]
        with each_tile(builder, self._along) as tile:
            emitter = self._emitter(builder, rows, tile)
            for store, total in zip(stores, totals):
                assert store.combine
                combined = apply(store.combine, total, self._terms(emitter, store))
                builder.line(f"{total} = {combined}")
        emitter = TileEmitter(builder, {self._kept: rows})
        results = [cast(_row_totals(t, s), s.buffer.dtype) for s, t in zip(stores, totals)]
        self.emit_epilogue(emitter, results, (self._kept.width, 1))


class _TiledScan(_TiledRows):
    """Each tile is scanned alone, and then combined with a carry from those before it."""

    def __init__(self, nest: Nest, costs: GpuCostModel) -> None:
        best = min(range(len(nest.extents)), key=lambda axis: (stride_cost(nest, axis), -axis))
        kept, along = _row_dims(nest, best in nest.along, costs)
        has_many_rows = best not in nest.along and kept.points >= costs.scans.min_serial_rows
        # Where it costs little, a thread goes through a row in order, and so rounds as NumPy does.
        if along.points <= costs.scans.max_serial_length or has_many_rows:
            kept, along = fitted_dim(kept.axes, costs.tiling.threads), TileDim(along.axes)
        super().__init__(nest, kept, along, costs)

    def emit(self, builder: KernelBuilder) -> None:
        (store,), rows, width = self.nest.stores, self._rows(builder), self._along.width
        assert store.combine
        carry = _accumulator(_identity(builder, store), (self._kept.width, 1))
        with each_tile(builder, self._along) as tile:
            emitter = self._emitter(builder, rows, tile)
            running = self._terms(emitter, store)
            if width > 1:
                function = combiner(running, store.combine)
                running = running.new(f"associative_scan({running}, 1, {function})")
            last = running = apply(store.combine, carry, running)
            if width > 1:
                is_last = running.new(f"tl.arange(0, {width}){AS_ROW} == {width - 1}", BOOL)
                last = _row_totals(is_last.select(running, _identity(builder, store)), store)
            builder.line(f"{carry} = {last}")
            pending = emitter.pending(store, cast(running, store.buffer.dtype), store.guards)
            emitter.store([pending], self._shape)


def _total_dtype(store: Store) -> DType:
    return _INT32 if store.buffer.dtype == BOOL else store.buffer.dtype


def _identity(builder: KernelBuilder, store: Store, exact: bool = True) -> TritonValue:
    """For a sum of floats, an `exact` identity is -0.0, but a sum of nothing is 0.0."""
    assert store.combine
    dtype = _total_dtype(store)
    is_sum = store.combine == "add" and dtype.kind == "f"
    value = -0.0 if is_sum and exact else identity(store.combine, dtype)
    return TritonValue(builder, builder.literal(value, dtype), dtype)


def _accumulator(start: TritonValue, shape: tuple[int, int]) -> TritonValue:
    return replace(start, name=start.builder.variable(f"tl.broadcast_to({start}, {shape})"))


def _row_totals(terms: TritonValue, store: Store) -> TritonValue:
    assert store.combine
    return terms.new(f"reduce({terms}, 1, {combiner(terms, store.combine)}){AS_COLUMN}")


def combiner(terms: TritonValue, combine: str) -> str:
    """The name of a function of two values, which is added to the kernel's module."""
    name, helper = f"{combine}_{terms.dtype}", KernelBuilder(terms.builder.control, {})
    a, b = (TritonValue(helper, operand, terms.dtype) for operand in "ab")
    helper.line(f"return {apply(combine, a, b)}")
    terms.builder.helpers[name] = helper.text(name, "a, b")
    return name
