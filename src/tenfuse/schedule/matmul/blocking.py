"""Chooses the sizes of a product's tiles and blocks, from its shape and the machine's.

A tile of sums fills the vector registers. A block of `y` is packed to fill half of a core's own
cache, and every row of `x` then passes over it. Weights come packed, and take smaller blocks, so
that the next one can be fetched meanwhile.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from tenfuse.ir.sizes import provably_le
from tenfuse.loopir.buffers import upper_bound
from tenfuse.loopir.expressions import Load
from tenfuse.loopir.statements import Nest
from tenfuse.schedule.machine import Machine
from tenfuse.schedule.matmul.matching import COLUMN, DEPTH, ROW, MatMulNest
from tenfuse.schedule.nests import stride

_FEWEST_LANES = 8  # Narrower vectors are no faster.
_MOST_TILE_ROWS = 12
_MOST_POINTERS = 8  # Rows of a tile that are read from unevenly spaced places.
_FURTHEST_STEP = 512  # Bytes along the depth, up to which `x` is read where it lies.
_PACKED_TILES = 12  # Of `x` at a time, so that a transposed one is read in whole cache lines.
_DEEPEST_BLOCK = 512
_TALLEST_BLOCK = 1024  # Rows whose sums are kept from one layer of depth to the next.
_WIDEST_ROW_OF_TILES = 24 * 1024  # Bytes of sums, which should stay in the first-level cache.
_MOST_SHARES = 16  # That a product with few rows is cut into, for threads.

_WEIGHTS_SHARE = 8  # A block of them takes one in this many bytes of the cache.

DEEPEST_UNROLLED = 4
_SMALLEST_UNROLLED = 1024  # Sums in one matrix.
_AWKWARD_ROWS = range(5, 128)  # Too long for a map to unroll, and too short for its vectors.

# Costs are in multiplications of one vector.
_VECTOR_MOVE = 3
_ELEMENT_MOVE = 1.5
_LATENCY = 4
_LEAST_PARALLEL_COST = 12_000  # Below this, waking another thread costs more than it saves.


class Tile(NamedTuple):
    rows: int
    vectors: int
    lanes: int

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes


class Blocking(NamedTuple):
    """A block is `height` by `width` tiles, and `depth` slabs deep."""

    tile: Tile
    height: int
    width: int
    depth: int
    group: int | None  # How many tiles of `x` are packed at a time, unless it is read in place.
    parts: int  # Of the whole depth, that are summed apart and then added.
    packed: bool  # Whether `y` is packed already.
    parallel: bool


def is_better_unrolled(nest: Nest, product: MatMulNest) -> bool:
    """Whether the sums of `nest` are so short that one plain map beats tiles."""
    _, rows, columns, depth = product.extents
    shallow = isinstance(depth, int) and depth <= DEEPEST_UNROLLED
    awkward = upper_bound(nest.extents[nest.along[0] - 1]) in _AWKWARD_ROWS
    return shallow and not awkward and upper_bound(rows * columns) >= _SMALLEST_UNROLLED


def choose_blocking(product: MatMulNest, machine: Machine, alone: bool = False) -> Blocking:
    """`alone` says that one thread does all of the product."""
    assert machine.cache_bytes
    batch, rows, columns, depth = map(upper_bound, product.extents)
    tile, itemsize = _best_tile(product, machine), product.x.dtype.itemsize
    down, across = math.ceil(rows / tile.rows), math.ceil(columns / tile.columns)

    # Threads that share out rows each pack the same `y`, so few rows call for other cuts.
    shares = 0 if alone else min(int(cost(product, machine) / _LEAST_PARALLEL_COST), _MOST_SHARES)
    slabs, slab, parts = upper_bound(product.slabs), math.prod(product.slab), 1
    packed = is_packed(product, machine)
    if isinstance(product.slabs, int) and not packed:
        parts = _power_of_two(min(shares // batch, depth // max(8 * rows, _DEEPEST_BLOCK), slabs))
    fewest_blocks = _power_of_two(min(shares // (batch * parts), columns // (2 * rows)))

    in_place = _can_read_in_place(product)
    # `x` is packed again for each block of columns, so then wide blocks beat deep ones.
    room, deepest = machine.cache_bytes // 2, _DEEPEST_BLOCK // (1 if in_place else 2)
    if packed and in_place:
        room = machine.cache_bytes // _WEIGHTS_SHARE
        deepest = 2 * room // (tile.columns * itemsize)
    deep = even_part(math.ceil(slabs / parts), deepest // slab)
    widest = min(room // (deep * slab), _WIDEST_ROW_OF_TILES // tile.rows) // itemsize
    width = even_part(across, min(widest // tile.columns, across // fewest_blocks))
    if packed:
        width = max(n for n in range(1, width + 1) if across % n == 0)
    height = even_part(down, _TALLEST_BLOCK // tile.rows) if deep * parts < slabs else down
    group = None if in_place else even_part(height, _PACKED_TILES)
    return Blocking(tile, height, width, deep, group, parts, packed, parallel=shares > 0)


def is_packed(product: MatMulNest, machine: Machine) -> bool:
    """Whether tiles can read `y` where it lies."""
    lanes = _lanes(upper_bound(product.extents[COLUMN]), product.x.dtype.itemsize, machine)
    fits = product.panel and 3 * product.panel // lanes + 2 <= machine.vector_registers
    return bool(product.panel and fits and product.panel % lanes == 0)


def panel_width(rows: int, columns: int, itemsize: int, machine: Machine) -> int:
    """How many columns of a matrix of weights are best kept together."""
    tiles = _tiles(_lanes(columns, itemsize, machine), _MOST_POINTERS, machine)
    narrow = (tile for tile in tiles if tile.vectors <= 4)
    return min(narrow, key=lambda tile: _step_cost(rows, columns, tile)).columns


def cost(product: MatMulNest, machine: Machine) -> float:
    """Rough time for the sums, the packing of `y` and the finish."""
    batch, rows, columns, depth = map(upper_bound, product.extents)
    tile, epilogue = _best_tile(product, machine), product.epilogue

    def moving_a_row(step: float) -> float:
        whole = math.ceil(columns / tile.lanes) * _VECTOR_MOVE
        return whole if step <= 1 else columns * _ELEMENT_MOVE

    packing = 0 if is_packed(product, machine) else moving_a_row(product.stride(product.y, COLUMN))
    finishing = moving_a_row(max(stride(epilogue, access, COLUMN) for access in epilogue.accesses))
    return batch * (depth * (_step_cost(rows, columns, tile) + packing) + rows * finishing)


def _best_tile(product: MatMulNest, machine: Machine) -> Tile:
    _, rows, columns, _ = map(upper_bound, product.extents)
    # A tall tile of a transposed `x` is packed to whole vectors, and then crowds the cache.
    may_be_tall = has_even_rows(product, _MOST_TILE_ROWS) and _has_near_steps(product)
    tallest = _MOST_TILE_ROWS if may_be_tall else _MOST_POINTERS
    tiles = _tiles(_lanes(columns, product.x.dtype.itemsize, machine), tallest, machine)
    if is_packed(product, machine):
        tiles = [tile for tile in tiles if tile.columns == product.panel]
    return min(tiles, key=lambda tile: _step_cost(rows, columns, tile))


def _lanes(columns: int, itemsize: int, machine: Machine) -> int:
    return min(machine.vector_bytes // itemsize, max(_FEWEST_LANES, whole_vector(columns)))


def _tiles(lanes: int, tallest: int, machine: Machine) -> list[Tile]:
    # Besides the sums, registers hold a row of `y`, an element of `x` and perhaps their product.
    spare = machine.vector_registers - 2
    return [
        Tile(rows, vectors, lanes)
        for rows in range(1, tallest + 1)
        for vectors in range(1, spare // (rows + 1) + 1)
    ]


def _step_cost(rows: int, columns: int, tile: Tile) -> float:
    """Of one step in depth, for all tiles. Loads of `y` come from further than those of `x`."""
    bottleneck = max(tile.rows * tile.vectors, tile.rows + tile.vectors, _LATENCY)
    each = bottleneck + 0.4 * tile.vectors + 0.25 * tile.rows
    return math.ceil(rows / tile.rows) * math.ceil(columns / tile.columns) * each


def _can_read_in_place(product: MatMulNest) -> bool:
    return isinstance(product.x, Load) and not product.x.operands and _has_near_steps(product)


def _has_near_steps(product: MatMulNest) -> bool:
    return product.stride(product.x, DEPTH) * product.x.dtype.itemsize <= _FURTHEST_STEP


def has_even_rows(product: MatMulNest, rows: int) -> bool:
    """Whether `x` has so many rows, and one pointer reaches them all."""
    evenly = math.isfinite(product.stride(product.x, ROW))
    return evenly and provably_le(rows, product.extents[ROW])


def whole_vector(length: int) -> int:
    """The least power of two that holds `length`."""
    return 1 << (length - 1).bit_length()


def _power_of_two(most: int) -> int:
    """The greatest that is at most `most`, or else one."""
    return 1 << (max(most, 1).bit_length() - 1)


def even_part(length: int, most: int) -> int:
    """The size of the fewest, and then most nearly equal, parts of at most `most`."""
    return math.ceil(length / math.ceil(length / max(most, 1)))
