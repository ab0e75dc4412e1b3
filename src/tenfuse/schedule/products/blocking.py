"""Chooses the sizes of a product's tiles and blocks, from its shape and the machine's.

A tile of sums fills the vector registers. A block of `y` is packed to fill half of a core's own
cache, and every row of `x` then passes over it.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from tenfuse.ir.sizes import provably_le
from tenfuse.schedule.buffers import capacity
from tenfuse.schedule.loops import Nest
from tenfuse.schedule.machine import Machine
from tenfuse.schedule.nests import stride
from tenfuse.schedule.products.matching import COLUMN, DEPTH, ROW, Product
from tenfuse.schedule.scalars import Load

_FEWEST_LANES = 8  # Narrower vectors are no faster.
_MOST_TILE_ROWS = 12
_FURTHEST_STEP = 512  # Bytes along the depth, up to which `x` is read where it lies.
_PACKED_TILES = 12  # Of `x` at a time, so that a transposed one is read in whole cache lines.
_DEEPEST_BLOCK = 512
_TALLEST_BLOCK = 1024  # Rows whose sums are kept from one layer of depth to the next.
_WIDEST_ROW_OF_TILES = 24 * 1024  # Bytes of sums, which should stay in the first-level cache.
_MOST_SHARES = 16  # That a product with few rows is cut into, for threads.

_DEEPEST_UNROLLED = 4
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
    """A block is `height` by `width` tiles, and `depth` deep."""

    tile: Tile
    height: int
    width: int
    depth: int
    group: int | None  # How many tiles of `x` are packed at a time, unless it is read in place.
    parts: int  # Of the whole depth, that are summed apart and then added.
    parallel: bool


def is_better_unrolled(nest: Nest, product: Product) -> bool:
    """Whether the sums of `nest` are so short that one plain map beats tiles."""
    _, rows, columns, depth = product.extents
    shallow = isinstance(depth, int) and depth <= _DEEPEST_UNROLLED
    awkward = capacity(nest.extents[nest.along[0] - 1]) in _AWKWARD_ROWS
    return shallow and not awkward and capacity(rows * columns) >= _SMALLEST_UNROLLED


def choose_blocking(product: Product, machine: Machine) -> Blocking:
    assert machine.cache_bytes
    batch, rows, columns, depth = map(capacity, product.extents)
    tile, itemsize = _best_tile(product, machine), product.x.dtype.itemsize
    down, across = math.ceil(rows / tile.rows), math.ceil(columns / tile.columns)

    # Threads that share out rows each pack the same `y`, so few rows call for other cuts.
    shares = min(int(cost(product, machine) / _LEAST_PARALLEL_COST), _MOST_SHARES)
    parts = 1
    if isinstance(product.extents[DEPTH], int):
        parts = _power_of_two(min(shares // batch, depth // max(8 * rows, _DEEPEST_BLOCK)))
    fewest_blocks = _power_of_two(min(shares // (batch * parts), columns // (2 * rows)))

    in_place = _can_read_in_place(product, tile)
    # `x` is packed again for each block of columns, so then wide blocks beat deep ones.
    deep = _even_part(math.ceil(depth / parts), _DEEPEST_BLOCK // (1 if in_place else 2))
    widest = min(machine.cache_bytes // 2 // deep, _WIDEST_ROW_OF_TILES // tile.rows) // itemsize
    width = _even_part(across, max(min(widest // tile.columns, across // fewest_blocks), 1))
    height = _even_part(down, _TALLEST_BLOCK // tile.rows) if deep * parts < depth else down
    group = None if in_place else _even_part(height, _PACKED_TILES)
    return Blocking(tile, height, width, deep, group, parts, parallel=shares > 0)


def cost(product: Product, machine: Machine) -> float:
    """Rough time for the sums, the packing of `y` and the finish."""
    batch, rows, columns, depth = map(capacity, product.extents)
    tile, finish = _best_tile(product, machine), product.finish

    def moving_a_row(step: float) -> float:
        whole = math.ceil(columns / tile.lanes) * _VECTOR_MOVE
        return whole if step <= 1 else columns * _ELEMENT_MOVE

    packing = moving_a_row(product.stride(product.y, COLUMN))
    finishing = moving_a_row(max(stride(finish, access, COLUMN) for access in finish.accesses))
    return batch * (depth * (_step_cost(product, tile) + packing) + rows * finishing)


def _best_tile(product: Product, machine: Machine) -> Tile:
    lanes = machine.vector_bytes // product.x.dtype.itemsize
    lanes = min(lanes, max(_FEWEST_LANES, whole_vector(capacity(product.extents[COLUMN]))))
    # Besides the sums, registers hold a row of `y`, an element of `x` and perhaps their product.
    spare = machine.vector_registers - 2
    tiles = (
        Tile(rows, vectors, lanes)
        for rows in range(1, _MOST_TILE_ROWS + 1)
        for vectors in range(1, spare // (rows + 1) + 1)
    )
    return min(tiles, key=lambda tile: _step_cost(product, tile))


def _step_cost(product: Product, tile: Tile) -> float:
    """Of one step in depth, for all tiles. Loads of `y` come from further than those of `x`."""
    _, rows, columns, _ = map(capacity, product.extents)
    bottleneck = max(tile.rows * tile.vectors, tile.rows + tile.vectors, _LATENCY)
    each = bottleneck + 0.5 * tile.vectors + 0.15 * tile.rows
    return math.ceil(rows / tile.rows) * math.ceil(columns / tile.columns) * each


def _can_read_in_place(product: Product, tile: Tile) -> bool:
    x = product.x
    return (
        isinstance(x, Load)
        and not x.operands
        and provably_le(tile.rows, product.extents[ROW])
        and math.isfinite(product.stride(x, ROW))
        and product.stride(x, DEPTH) * x.dtype.itemsize <= _FURTHEST_STEP
    )


def whole_vector(length: int) -> int:
    """The least power of two that holds `length`."""
    return 1 << (length - 1).bit_length()


def _power_of_two(most: int) -> int:
    """The greatest that is at most `most`, or else one."""
    return 1 << (max(most, 1).bit_length() - 1)


def _even_part(length: int, most: int) -> int:
    """The size of the fewest, and then most nearly equal, parts of at most `most`."""
    return math.ceil(length / math.ceil(length / most))
