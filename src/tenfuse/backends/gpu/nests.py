"""How each kind of nest is cut into tiles, and the code for one block of threads."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import accumulate

import numpy as np

from tenfuse.backends.gpu.body import Body
from tenfuse.backends.gpu.elementwise import apply, cast
from tenfuse.backends.gpu.epilogues import epilogue_of, own_stores, result_of, without_epilogue
from tenfuse.backends.gpu.indexing import Side, is_wide
from tenfuse.backends.gpu.source import Source
from tenfuse.backends.gpu.values import Tile
from tenfuse.ir.dtypes import BOOL, DType
from tenfuse.ir.indexing import Axis
from tenfuse.loopir.dependence import follows
from tenfuse.loopir.expressions import Load
from tenfuse.loopir.statements import Kind, Nest, Store
from tenfuse.ops.reduction import identity
from tenfuse.schedule.nests import reduces_rows, stride, stride_cost

WARPS = 4
_THREADS = 32 * WARPS
_BUSY_BLOCKS = 512  # About as many as keep a large GPU busy.
_LIGHT_BODY, _HEAVY_BODY = 48, 200  # In scalars.
_EARLY_BYTES = 128 * 4 * _THREADS  # Half of the registers that a block's threads may have.
_SHORT_SCAN, _MANY_ROWS = 64, 1 << 14
_SQUARE = 32  # The side of a tile that is read by columns and written by rows.
_INT32: DType = np.dtype(np.int32)
_ATOMICS = {
    "add": "add",
    "maximum": "max",
    "minimum": "min",
    "bitwise_and": "and",
    "bitwise_or": "or",
    "bitwise_xor": "xor",
}


class Tiled:
    """A nest, cut into `blocks` pieces that may run in any order."""

    blocks: int
    warps = WARPS
    stages = 1  # How many trips of a loop have their loads in flight at once.

    def __init__(self, nest: Nest) -> None:
        self.nest = nest

    def write(self, source: Source) -> None:
        raise NotImplementedError

    def finish(self, body: Body, results: Sequence[Tile], shape: tuple[int, ...]) -> None:
        """Stores a result for each of the nest's own stores, or runs its epilogue on the one."""
        if epilogue := epilogue_of(self.nest):
            body.give(result_of(self.nest.stores[0]), *results)
            body.store(
                [body.write(s, body.value(s.value), s.guards) for s in epilogue.stores], shape
            )
        else:
            body.store(list(map(body.write, self.nest.stores, results)), shape)


def tiled(nest: Nest) -> Tiled:
    if nest.kind is Kind.REDUCE:
        return _Reduction(nest)
    if nest.kind is Kind.SCAN:
        return _Scan(nest)
    return _Ordered(nest) if nest.kind is Kind.SCATTER and not is_atomic(nest) else _Map(nest)


def is_atomic(nest: Nest) -> bool:
    """Whether the GPU has one instruction for what a scatter does with each entry."""
    store = nest.stores[0]
    dtype = store.buffer.dtype
    exists = store.combine in _ATOMICS and (dtype.kind != "f" or store.combine == "add")
    return exists and dtype.itemsize >= 4


def colliding_axes(nest: Nest) -> list[int]:
    """The axes along which two points of a scatter may name the same element."""
    distinct = {run[0] for at in nest.stores[0].index if (run := follows(at))}
    return [axis for axis in range(len(nest.extents)) if axis not in distinct]


def side(axes: Sequence[Axis], widest: int, narrowest: int = 1) -> Side:
    """The side with the widest tile allowed that is not mostly empty. Widths are powers of two."""
    whole = Side(tuple(axes))
    return replace(whole, width=max(min(1 << (whole.points - 1).bit_length(), widest), narrowest))


def split(nest: Nest, along: Sequence[int]) -> tuple[list[Axis], list[Axis]]:
    """The axes that are not in `along`, and those that are."""
    return [a for a in nest.axes if a.position not in along], [nest.axes[k] for k in along]


@contextmanager
def each_tile(source: Source, along: Side) -> Iterator[str | None]:
    """Loops over the tiles of a side, as far as its outermost axis reaches in this run."""
    if along.tiles == 1:
        yield None
        return
    reach = along.axes[0].extent * (along.points // along.lengths[0])
    count = (reach + along.width - 1) // along.width
    stop = (
        count if isinstance(count, int) else Body(source, {}).indexing.size(count, is_wide(count))
    )
    tile = source.fresh()
    with source.block(f"for {tile} in range({stop})"):
        yield tile


def _tile_points(nest: Nest) -> int:
    """Light bodies get 16 bytes for each thread and access. Heavy ones need the registers."""
    if len(nest.scalars) > _LIGHT_BODY:
        return _THREADS * (1 if len(nest.scalars) > _HEAVY_BODY else 2)
    smallest = min(access.buffer.dtype.itemsize for access in nest.accesses)
    return _THREADS * min(16 // smallest, 8)


def _early_loads(nest: Nest, points: int) -> list[Load]:
    """The loads that a long body starts with, as many as the registers hold.

    Divisions and math functions branch, and the assembler moves no load across a branch. Left in
    their places, the loads would wait for memory one after another.
    """
    if len(nest.scalars) <= _LIGHT_BODY:
        return []
    loads = [s for s in nest.scalars if isinstance(s, Load) and not s.operands]
    totals = accumulate(points * max(load.dtype.itemsize, 4) for load in loads)
    return [load for load, total in zip(loads, totals) if total <= _EARLY_BYTES]


def _transposed_cut(nest: Nest) -> int | None:
    """One past an outer axis along which a load runs, if that load jumps along the last axis."""
    if len(nest.scalars) > _LIGHT_BODY or len(nest.extents) < 2:
        return None
    for access in nest.accesses:
        *outer, last = (stride(nest, access, axis) for axis in range(len(nest.extents)))
        if 1 in outer and last >= _SQUARE // 2:
            cut = outer.index(1) + 1
            if (
                min(Side(nest.axes[cut - 1 : cut]).points, Side(nest.axes[cut:]).points)
                >= _SQUARE // 2
            ):
                return cut
    return None


class _Map(Tiled):
    """Independent points, or a scatter whose entries are combined atomically."""

    def __init__(self, nest: Nest) -> None:
        super().__init__(nest)
        widest = _tile_points(nest)
        if widest < nest.points < _BUSY_BLOCKS * _THREADS:
            widest = _THREADS
        self._sides = [side(nest.axes, widest)] if nest.axes else []
        if nest.points > widest and (cut := _transposed_cut(nest)):
            self._sides = [side(axes, _SQUARE) for axes in (nest.axes[:cut], nest.axes[cut:])]
        self.blocks = math.prod(each.tiles for each in self._sides)

    def write(self, source: Source) -> None:
        nest, block = self.nest, "tl.program_id(0)"
        if len(self._sides) == 2:
            rows, columns = self._sides
            flats = {
                rows: rows.lanes(source, source.let(f"{block} // {columns.tiles}"), "[:, None]"),
                columns: columns.lanes(
                    source, source.let(f"{block} % {columns.tiles}"), "[None, :]"
                ),
            }
        else:
            flats = {points: points.lanes(source, block) for points in self._sides}
        body, shape = Body(source, flats), tuple(each.width for each in self._sides)
        for early in _early_loads(nest, math.prod(shape)):
            body.value(early)
        writes = [body.write(s, body.value(s.value), s.guards) for s in nest.stores]
        if nest.kind is Kind.MAP:
            body.store(writes, shape)
            return
        for store, write in zip(nest.stores, writes):
            assert store.combine
            body.update_atomically(_ATOMICS[store.combine], write, shape)


class _Ordered(Tiled):
    """A scatter that goes through its entries one by one, and each entry's elements at once."""

    def __init__(self, nest: Nest) -> None:
        super().__init__(nest)
        across, along = split(nest, colliding_axes(nest))
        self._across, self._along = side(across, _THREADS), side(along, 1)
        self.blocks = self._across.tiles

    def write(self, source: Source) -> None:
        across, along = self._across, self._along
        columns = across.lanes(source, "tl.program_id(0)")
        with each_tile(source, along) as entry:
            body = Body(source, {across: columns, along: along.lanes(source, entry)})
            writes = [body.write(s, body.value(s.value), s.guards) for s in self.nest.stores]
            body.store(writes, (across.width,))
            source.barrier()


class _Combining(Tiled):
    """Tiles have a row for each result, and run along the axes that are combined."""

    def __init__(self, nest: Nest, kept: Side, along: Side) -> None:
        super().__init__(nest)
        self._kept, self._along = kept, along
        self._shape, self.blocks = (kept.width, along.width), kept.tiles

    def _rows(self, source: Source) -> str:
        return self._kept.lanes(source, "tl.program_id(0)", "[:, None]")

    def _body(self, source: Source, rows: str, tile: str | None) -> Body:
        columns = self._along.lanes(source, tile, "[None, :]")
        return Body(source, {self._kept: rows, self._along: columns})

    def _terms(self, body: Body, store: Store) -> Tile:
        """The store's values, with the identity at the points that do not count."""
        terms = cast(body.value(store.value), _total_dtype(store))
        if counts := body.counts(store.guards, [self._along]):
            terms = terms.new(counts, BOOL).select(terms, _identity(body.source, store))
        return terms.new(body.spread(terms.name, self._shape))


def _sides(nest: Nest, along_is_contiguous: bool) -> tuple[Side, Side]:
    """The kept side and the combined one. The contiguous one gets its width first."""
    (kept, along), points = split(nest, nest.along), 2 * _tile_points(nest)
    width = side(along, points).width
    rows = side(kept, points // width if along_is_contiguous else max(points // width, 32))
    return rows, side(along, points // rows.width)


class _Reduction(_Combining):
    def __init__(self, nest: Nest) -> None:
        own = without_epilogue(nest)
        super().__init__(nest, *_sides(own, reduces_rows(own)))

    def write(self, source: Source) -> None:
        stores, rows = own_stores(self.nest), self._rows(source)
        totals = [_accumulator(_identity(source, s, exact=False), self._shape) for s in stores]
        with each_tile(source, self._along) as tile:
            body = self._body(source, rows, tile)
            for store, total in zip(stores, totals):
                assert store.combine
                source.line(f"{total} = {apply(store.combine, total, self._terms(body, store))}")
        body = Body(source, {self._kept: rows})
        results = [cast(_row_totals(t, s), s.buffer.dtype) for s, t in zip(stores, totals)]
        self.finish(body, results, (self._kept.width, 1))


class _Scan(_Combining):
    def __init__(self, nest: Nest) -> None:
        best = min(range(len(nest.extents)), key=lambda axis: (stride_cost(nest, axis), -axis))
        kept, along = _sides(nest, best in nest.along)
        # Where it costs little, a thread goes through a row in order, and so rounds as NumPy does.
        if along.points <= _SHORT_SCAN or (best not in nest.along and kept.points >= _MANY_ROWS):
            kept, along = side(kept.axes, _THREADS), side(along.axes, 1)
        super().__init__(nest, kept, along)

    def write(self, source: Source) -> None:
        (store,), rows, width = self.nest.stores, self._rows(source), self._along.width
        assert store.combine
        carry = _accumulator(_identity(source, store), (self._kept.width, 1))
        with each_tile(source, self._along) as tile:
            body = self._body(source, rows, tile)
            running = self._terms(body, store)
            if width > 1:
                running = running.new(
                    f"associative_scan({running}, 1, {combiner(running, store.combine)})"
                )
            last = running = apply(store.combine, carry, running)
            if width > 1:
                is_last = running.new(f"tl.arange(0, {width})[None, :] == {width - 1}", BOOL)
                last = _row_totals(is_last.select(running, _identity(source, store)), store)
            source.line(f"{carry} = {last}")
            write = body.write(store, cast(running, store.buffer.dtype), store.guards)
            body.store([write], self._shape)


def _total_dtype(store: Store) -> DType:
    return _INT32 if store.buffer.dtype == BOOL else store.buffer.dtype


def _identity(source: Source, store: Store, exact: bool = True) -> Tile:
    """Only -0.0 leaves every float as it is, but a sum of nothing is 0.0."""
    assert store.combine
    dtype = _total_dtype(store)
    is_sum = store.combine == "add" and dtype.kind == "f"
    value = -0.0 if is_sum and exact else identity(store.combine, dtype)
    return Tile(source, source.literal(value, dtype), dtype)


def _accumulator(start: Tile, shape: tuple[int, int]) -> Tile:
    return replace(start, name=start.source.variable(f"tl.broadcast_to({start}, {shape})"))


def _row_totals(terms: Tile, store: Store) -> Tile:
    assert store.combine
    return terms.new(f"reduce({terms}, 1, {combiner(terms, store.combine)})[:, None]")


def combiner(terms: Tile, combine: str) -> str:
    """The name of a function of two values, which is added to the kernel's module."""
    name, helper = f"{combine}_{terms.dtype}", Source(terms.source.control, {})
    a, b = (Tile(helper, operand, terms.dtype) for operand in "ab")
    helper.line(f"return {apply(combine, a, b)}")
    terms.source.helpers[name] = helper.text(name, "a, b")
    return name
