"""Chooses the sizes of a product's tiles and blocks, from its shape and the cost model.

A tile of sums fills the vector registers. A block of `y` is packed to fill half of L2, and every
row of `x` then passes over it. Weights come packed, and take smaller blocks, so that the next one
can be fetched meanwhile.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from tenfuse.cost_model.cpu import CpuCostModel
from tenfuse.cost_model.decisions import Decision
from tenfuse.cost_model.matmul import MatMulCosts
from tenfuse.ir.estimates import estimate, estimated_count
from tenfuse.ir.sizes import Size, provably_le
from tenfuse.loopir.expressions import Load
from tenfuse.loopir.statements import Nest, undecided
from tenfuse.schedule.matmul.matching import COLUMN, DEPTH, ROW, MatMulNest
from tenfuse.schedule.nests import stride


class RegisterTile(NamedTuple):
    rows: int
    vectors: int
    lanes: int

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes


class MatMulBlocking(NamedTuple):
    """A block is `height` by `width` tiles, and `depth` slabs deep."""

    tile: RegisterTile
    height: int
    width: int
    depth: int
    group: int | None  # How many tiles of `x` are packed at a time, unless it is read in place.
    parts: int  # How many parts of the depth are summed apart, and then added.
    packed: bool  # Whether `y` is packed already.
    parallel: bool
    mirrors: bool = False  # Whether `x` is read from the packed `y`, which is its transpose.


def is_better_unrolled(nest: Nest, product: MatMulNest, model: CpuCostModel) -> bool:
    """Whether the sums of `nest` are so short that one plain map beats tiles."""
    costs, (_, rows, columns, depth) = model.matmul, product.extents
    shallow = isinstance(depth, int) and depth <= costs.max_unrolled_depth
    row = estimate(nest.extents[nest.along[0] - 1])
    awkward = model.vectors.max_unrolled_axis < row < costs.min_unrolled_row
    return shallow and not awkward and estimated_count([rows, columns]) >= costs.min_unrolled_sums


def choose_blocking(
    product: MatMulNest, model: CpuCostModel, decision: Decision, alone: bool
) -> MatMulBlocking:
    """`alone` says that one thread does all of the product."""
    costs, (batch, rows, columns, depth) = model.matmul, map(estimate, product.extents)
    packed, in_place = is_packed(product, model), _can_read_in_place(product, costs)
    best, itemsize = _best_tile(product, model), product.x.dtype.itemsize
    tile = RegisterTile(
        decision.choose("tile_rows", best.rows),
        decision.choose("tile_vectors", best.vectors, lambda n: n > 0 and not packed),
        best.lanes,
    )
    down, across = math.ceil(rows / tile.rows), math.ceil(columns / tile.columns)

    # Threads that share out rows each pack the same `y`, so few rows call for other cuts.
    worth = int(cost(product, model) / model.threads.min_matmul_cost)
    may_pay = worth > 0 or undecided(surplus(product, model)) != 0
    parallel = decision.choose_flag("parallel", may_pay and not alone, lambda: not alone)
    shares = min(worth, model.threads.max_matmul_shares) if parallel else 0
    slabs, slab = estimate(product.slabs), math.prod(product.slab)
    most_parts = slabs if parallel and isinstance(product.slabs, int) and not packed else 1
    part_depth = max(costs.part_depth_per_row * rows, costs.max_depth)
    parts = power_of_two(min(shares // batch, depth // part_depth, most_parts))
    parts = decision.choose("parts", parts, lambda n: 0 < n <= most_parts)
    share_columns = costs.share_columns_per_row * rows
    fewest_blocks = power_of_two(min(shares // (batch * parts), columns // share_columns))

    block_bytes, deepest = (
        costs.block_bytes,
        costs.max_depth if in_place else costs.max_packed_depth,
    )
    if packed and in_place:
        block_bytes = costs.weight_block_bytes
        deepest = costs.weight_panel_bytes // (tile.columns * itemsize)
    # If one block has all the columns of a symmetric product, it has all the rows too.
    whole_depth = block_bytes // max(across * tile.columns * itemsize, 1)
    may_mirror = product.is_symmetric and not in_place and whole_depth >= costs.min_mirrored_depth
    deepest = min(deepest, whole_depth) if may_mirror else deepest
    deep = decision.choose("depth", even_part(math.ceil(slabs / parts), deepest // slab))

    def may_span(width: int) -> bool:
        return width > 0 and not (packed and across % width)

    widest = min(block_bytes // (deep * slab), costs.tile_row_bytes // tile.rows) // itemsize
    width = even_part(across, min(widest // tile.columns, across // fewest_blocks))
    width = decision.choose("width", max(filter(may_span, range(width + 1))), may_span)
    # A block's sums wait in memory between layers, which a run may have even if few usually do.
    is_layered = not provably_le(product.slabs, deep * parts)
    height = even_part(down, costs.max_block_rows // tile.rows) if is_layered else down
    height = decision.choose("height", height)
    mirrors = may_mirror and provably_le(product.extents[COLUMN], width * tile.columns)
    packs_x = not (in_place or mirrors)
    group = decision.choose("group", even_part(height, costs.packed_tiles)) if packs_x else None
    return MatMulBlocking(tile, height, width, deep, group, parts, packed, parallel, mirrors)


def surplus(product: MatMulNest, model: CpuCostModel) -> Size:
    """By how many multiplications a product of run-time size passes the fewest worth sharing."""
    multiplications = math.prod(product.extents)
    if isinstance(multiplications, int):
        return 0
    each = max(cost(product, model), 1) / max(estimated_count(product.extents), 1)
    return multiplications - int(model.threads.min_matmul_cost / each)


def is_packed(product: MatMulNest, model: CpuCostModel) -> bool:
    """Whether tiles can read `y` where it lies."""
    lanes = _lanes(estimate(product.extents[COLUMN]), product.x.dtype.itemsize, model)
    # The registers must hold two rows of sums and one of `y`, and leave two to spare.
    fits = product.panel and 3 * product.panel // lanes + 2 <= model.cpu.vector_registers
    return bool(product.panel and fits and product.panel % lanes == 0)


def panel_width(rows: int, columns: int, itemsize: int, model: CpuCostModel) -> int:
    """How many columns of a matrix of weights are best kept together."""
    costs = model.matmul
    tiles = _tiles(_lanes(columns, itemsize, model), costs.max_row_pointers, model)
    narrow = (tile for tile in tiles if tile.vectors <= costs.max_panel_vectors)
    return min(narrow, key=lambda tile: _step_cost(rows, columns, tile, costs)).columns


def cost(product: MatMulNest, model: CpuCostModel) -> float:
    """Rough time for the sums, the packing of `y` and the epilogue."""
    costs, (batch, rows, columns, depth) = model.matmul, map(estimate, product.extents)
    tile, epilogue = _best_tile(product, model), product.epilogue

    def moving_a_row(step: float) -> float:
        whole = math.ceil(columns / tile.lanes) * costs.vector_move_cost
        return whole if step <= 1 else columns * costs.element_move_cost

    packing = 0 if is_packed(product, model) else moving_a_row(product.stride(product.y, COLUMN))
    storing = moving_a_row(max(stride(epilogue, access, COLUMN) for access in epilogue.accesses))
    return batch * (depth * (_step_cost(rows, columns, tile, costs) + packing) + rows * storing)


def _best_tile(product: MatMulNest, model: CpuCostModel) -> RegisterTile:
    costs, (_, rows, columns, _) = model.matmul, map(estimate, product.extents)
    if not isinstance(product.extents[ROW], int) and rows > costs.max_tile_rows:
        rows = math.lcm(*range(1, costs.max_tile_rows + 1))  # No height suits the last tile always.
    # A tall tile of a transposed `x` is packed to whole vectors, and then crowds the cache.
    may_be_tall = has_even_rows(product, costs.max_tile_rows) and _has_near_steps(product, costs)
    tallest = costs.max_tile_rows if may_be_tall else costs.max_row_pointers
    tiles = _tiles(_lanes(columns, product.x.dtype.itemsize, model), tallest, model)
    if is_packed(product, model):
        tiles = [tile for tile in tiles if tile.columns == product.panel]
    return min(tiles, key=lambda tile: _step_cost(rows, columns, tile, costs))


def _lanes(columns: int, itemsize: int, model: CpuCostModel) -> int:
    return min(model.lanes(itemsize), max(model.matmul.min_lanes, whole_vector(columns)))


def _tiles(lanes: int, tallest: int, model: CpuCostModel) -> list[RegisterTile]:
    # Besides the sums, registers hold a row of `y`, an element of `x` and perhaps their product.
    spare = model.cpu.vector_registers - 2
    return [
        RegisterTile(rows, vectors, lanes)
        for rows in range(1, tallest + 1)
        for vectors in range(1, spare // (rows + 1) + 1)
    ]


def _step_cost(rows: int, columns: int, tile: RegisterTile, costs: MatMulCosts) -> float:
    """The cost of one step in depth, for all the tiles of a matrix."""
    tiles = math.ceil(rows / tile.rows) * math.ceil(columns / tile.columns)
    return tiles * costs.step_cost(tile.rows, tile.vectors)


def _can_read_in_place(product: MatMulNest, costs: MatMulCosts) -> bool:
    is_plain_load = isinstance(product.x, Load) and not product.x.operands
    return is_plain_load and _has_near_steps(product, costs)


def _has_near_steps(product: MatMulNest, costs: MatMulCosts) -> bool:
    return product.stride(product.x, DEPTH) * product.x.dtype.itemsize <= costs.max_step_bytes


def has_even_rows(product: MatMulNest, rows: int) -> bool:
    """Whether `x` has so many rows, and one pointer reaches them all."""
    evenly = math.isfinite(product.stride(product.x, ROW))
    return evenly and provably_le(rows, product.extents[ROW])


def whole_vector(length: int) -> int:
    """The least power of two that holds `length`."""
    return 1 << (length - 1).bit_length()


def power_of_two(most: int) -> int:
    """The greatest power of two that is at most `most`, or else one."""
    return 1 << (max(most, 1).bit_length() - 1)


def even_part(length: int, most: int) -> int:
    """The size of the fewest, and then most nearly equal, parts of at most `most`."""
    return math.ceil(length / math.ceil(length / max(most, 1)))
