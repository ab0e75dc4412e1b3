"""Sums of products as matrix products, on the tensor cores wherever the precision allows.

A convolution is one of them: its rows are positions, and its depth runs over taps and channels.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tenfuse.backends.gpu.body import Body
from tenfuse.backends.gpu.epilogues import own_stores
from tenfuse.backends.gpu.indexing import Side
from tenfuse.backends.gpu.nests import Tiled, each_tile, side, split
from tenfuse.backends.gpu.source import Source, type_name
from tenfuse.backends.gpu.values import Tile
from tenfuse.cost_model.common import ReductionCosts
from tenfuse.ir.dtypes import FLOAT32, HALVES
from tenfuse.loopir.expressions import Apply, Scalar
from tenfuse.loopir.statements import Nest
from tenfuse.schedule.matmul.factors import Factors, factorings, kept_axes_in
from tenfuse.schedule.nests import split_reduction

LEAST_SIDE = 16  # Of a tile that Triton multiplies.
SHARED_BYTES = 96 << 10  # What a block may have on every GPU from sm_80 on.
_PROCESSORS = 128  # About as many as a large GPU has.
_BAND = 8  # Tiles of rows that run together, and so share their columns in the cache.
_FETCH = 40  # Loading an element costs about as much as this many of its multiplications.
_SHORTEST_PART = 512  # Of a depth that is shared among blocks.
# By the size of an operand: the most sums in a tile, and its greatest depth.
_LIMITS = {2: (128 * 128, 64), 4: (64 * 128, 32), 8: (64 * 64, 16)}


class Tiles(NamedTuple):
    rows: int
    columns: int
    depth: int
    warps: int
    stages: int


def factors_of(nest: Nest) -> Factors | None:
    """The nest as a matrix product, if it is one and fills enough of a tile."""
    ways = factorings(nest)
    if not ways or len(own_stores(nest)) != 1 or nest.stores[0].value.dtype.kind != "f":
        return None
    # The columns should be the last kept axis, along which the result is contiguous.
    x, y, rows, columns = ways[0 if nest.along[0] - 1 in kept_axes_in(nest, ways[0].y) else 1]
    x, y = as_halves(x, y)
    narrowest = 2 if x.dtype in HALVES else LEAST_SIDE // 4
    short, long = sorted(_side(nest, axes).points for axes in (rows, columns))
    fits = short >= narrowest and long >= LEAST_SIDE // 2
    return Factors(x, y, rows, columns) if fits else None


def _side(nest: Nest, positions: Sequence[int], width: int = 1) -> Side:
    return Side(tuple(nest.axes[k] for k in positions), width)


def as_halves(*factors: Scalar) -> list[Scalar]:
    """The factors before they were widened, if all were. Their products are exact in float32."""
    narrow = [f.operands[0] if _is(f, "cast") and f.dtype == FLOAT32 else f for f in factors]
    alike = narrow[0].dtype in HALVES and all(each.dtype == narrow[0].dtype for each in narrow)
    return narrow if alike else list(factors)


def dot_options(scalar: Scalar, tf32: bool) -> str:
    """For products of the likes of `scalar`."""
    total = FLOAT32 if scalar.dtype in HALVES else scalar.dtype
    precision = "tf32" if tf32 and scalar.dtype == FLOAT32 else "ieee"
    return f'input_precision="{precision}", out_dtype={type_name(total)}'


def separated(nest: Nest) -> Iterator[Nest]:
    """Gives each product a nest of its own, and cuts a deep one with few results into parts."""
    apart = [replace(nest, stores=(store,)) for store in nest.stores]
    if not any(map(factors_of, apart)):
        yield nest
        return
    for each in apart:
        kept, along = (Side(tuple(axes)).points for axes in split(each, each.along))
        parts = min(2 * _PROCESSORS * 64 * 64 // kept, along // _SHORTEST_PART)
        if parts >= 4 and factors_of(each):
            chunk = 1 << (along // parts).bit_length() - 1
            yield from split_reduction(
                replace(each, blocked=True), ReductionCosts(column_chunk=chunk)
            )
        else:
            yield each


def _is(scalar: Scalar, function: str) -> bool:
    return isinstance(scalar, Apply) and scalar.function == function


def likely_tiles(nest: Nest, factors: Factors) -> list[Tiles]:
    """The ways to tile a product, from the one that should be fastest."""
    itemsize = factors.x.dtype.itemsize
    area, deepest = _LIMITS[itemsize]
    kept, along = (Side(tuple(axes)).points for axes in split(nest, nest.along))
    height, width = _side(nest, factors.rows).points, _side(nest, factors.columns).points
    depths = (depth for depth in (deepest, deepest // 2) if -along % depth <= along // 8)
    depth = max(next(depths, deepest // 4 if along < 4 * deepest else deepest // 2), LEAST_SIDE)

    def cost(shape: tuple[int, int]) -> float:
        rows, columns = shape
        blocks = kept // (height * width) * math.ceil(height / rows) * math.ceil(width / columns)
        waves = math.ceil(blocks / _PROCESSORS)
        # Hopper's fastest instruction takes 64 rows.
        return waves * (max(rows, 64) * columns + _FETCH * (rows + columns))

    def tiles(shape: tuple[int, int]) -> Tiles:
        rows, columns = shape
        room = SHARED_BYTES // ((rows + columns) * depth * itemsize)
        stages = max(min(room, 4 if itemsize == 2 else 3, math.ceil(along / depth)), 1)
        return Tiles(rows, columns, depth, 8 if rows * columns == area > 64 * 64 else 4, stages)

    def sides(length: int) -> list[int]:
        return [n for n in (128, 64, 32, 16) if n == LEAST_SIDE or n < 2 * length]

    shapes = [(r, c) for r in sides(height) for c in sides(width) if r * c <= area]
    return [tiles(shape) for shape in sorted(shapes, key=cost)]


class Product(Tiled):
    def __init__(self, nest: Nest, factors: Factors, tiles: Tiles, tf32: bool) -> None:
        super().__init__(nest)
        self._factors, self._options = factors, dot_options(factors.x, tf32)
        self.warps, self.stages = tiles.warps, tiles.stages
        kept, along = split(nest, nest.along)
        self._batch = side([a for a in kept if a.position not in factors.rows + factors.columns], 1)
        self._rows = _side(nest, factors.rows, tiles.rows)
        self._columns = _side(nest, factors.columns, tiles.columns)
        self._depth = Side(tuple(along), tiles.depth)
        self.blocks = self._batch.tiles * self._rows.tiles * self._columns.tiles

    def write(self, source: Source) -> None:
        store, rows, columns, depth = self.nest.stores[0], self._rows, self._columns, self._depth
        matrix, row, column = self._place(source)
        down = {self._batch: matrix, rows: rows.lanes(source, row, "[:, None]")}
        across = {self._batch: matrix, columns: columns.lanes(source, column, "[None, :]")}
        shape, dtype = (rows.width, columns.width), store.value.dtype
        total = source.variable(f"tl.full({shape}, 0, {type_name(dtype)})")
        with each_tile(source, depth) as tile:
            body = Body(source, {**down, depth: depth.lanes(source, tile, "[None, :]")})
            left = body.operand(self._factors.x, store.guards, (rows.width, depth.width))
            body = Body(source, {**across, depth: depth.lanes(source, tile, "[:, None]")})
            right = body.operand(self._factors.y, store.guards, (depth.width, columns.width))
            source.line(f"{total} = dot({left}, {right}, {total}, {self._options})")
        self.finish(Body(source, down | across), [Tile(source, total, dtype)], shape)

    def _place(self, source: Source) -> tuple[str, str, str]:
        """Which matrix this block works on, and which tile of its rows and of its columns."""
        let, rows, columns = source.let, self._rows.tiles, self._columns.tiles
        matrix = let(f"tl.program_id(0) // {rows * columns}")
        tile = let(f"tl.program_id(0) % {rows * columns}")
        if columns <= _BAND:
            return matrix, let(f"{tile} // {columns}"), let(f"{tile} % {columns}")
        top = let(f"{tile} // {_BAND * columns} * {_BAND}")
        height = let(f"tl.minimum({rows} - {top}, {_BAND})")
        within = let(f"{tile} % {_BAND * columns}")
        return matrix, let(f"{top} + {within} % {height}"), let(f"{within} // {height}")
