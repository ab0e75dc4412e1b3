"""Sums of products as matrix products, on the tensor cores wherever the precision allows.

A convolution is one of them: its rows are positions, and its depth runs over taps and channels.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from tenfuse.backends.gpu.builder import KernelBuilder, type_name
from tenfuse.backends.gpu.emitter import TileEmitter
from tenfuse.backends.gpu.epilogues import own_stores
from tenfuse.backends.gpu.indexing import AS_COLUMN, AS_ROW, TileDim
from tenfuse.backends.gpu.nests import (
    TiledNest,
    block_count,
    each_tile,
    is_power_of_two,
    partition_axes,
)
from tenfuse.backends.gpu.values import TritonValue
from tenfuse.cost_model.gpu import GpuCostModel, GpuMatMulCosts
from tenfuse.ir.dtypes import FLOAT32, HALVES
from tenfuse.ir.estimates import estimate
from tenfuse.ir.sizes import minimum
from tenfuse.loopir.expressions import Apply, Scalar
from tenfuse.loopir.printer import summary
from tenfuse.loopir.statements import Nest
from tenfuse.schedule.matmul.factors import Factors, factorings, kept_axes_in

MIN_DOT_SIDE = 16  # Triton multiplies no smaller tiles.


class MatMulConfig(NamedTuple):
    """A tile of sums, the depth of one step, and Triton's `num_warps` and `num_stages`."""

    rows: int
    columns: int
    depth: int
    warps: int
    stages: int


def factors_of(nest: Nest, costs: GpuMatMulCosts) -> Factors | None:
    """The nest as a matrix product, if it is one and fills enough of a tile."""
    ways = factorings(nest)
    if not ways or len(own_stores(nest)) != 1 or nest.stores[0].value.dtype.kind != "f":
        return None
    # The columns should include the last kept axis, along which the result is contiguous.
    last_kept = nest.along[0] - 1
    x, y, rows, columns = ways[0] if last_kept in kept_axes_in(nest, ways[0].y) else ways[1]
    x, y = as_halves(x, y)
    narrowest = costs.min_half_short_side if x.dtype in HALVES else costs.min_short_side
    short, long = sorted(_dim(nest, axes).points for axes in (rows, columns))
    fits = short >= narrowest and long >= costs.min_long_side
    return Factors(x, y, rows, columns) if fits else None


def as_halves(*factors: Scalar) -> list[Scalar]:
    """The factors before they were widened, if all were. Their products are exact in float32."""

    def unwidened(factor: Scalar) -> Scalar:
        is_cast = isinstance(factor, Apply) and factor.function == "cast"
        return factor.operands[0] if is_cast and factor.dtype == FLOAT32 else factor

    narrow = list(map(unwidened, factors))
    alike = narrow[0].dtype in HALVES and all(each.dtype == narrow[0].dtype for each in narrow)
    return narrow if alike else list(factors)


def dot_options(operand: Scalar, tf32: bool) -> str:
    """The keyword arguments of `tl.dot`, for operands of this one's dtype."""
    total = FLOAT32 if operand.dtype in HALVES else operand.dtype
    precision = "tf32" if tf32 and operand.dtype == FLOAT32 else "ieee"
    return f'input_precision="{precision}", out_dtype={type_name(total)}'


def is_dot_side(length: int) -> bool:
    return length >= MIN_DOT_SIDE and is_power_of_two(length)


def sums_and_depth(nest: Nest) -> tuple[int, int]:
    """How many sums a reduction usually makes, and of how many terms."""
    return _dim(nest, range(nest.along[0])).points, _dim(nest, nest.along).points


def choose_config(
    nest: Nest, factors: Factors, costs: GpuCostModel, fastest: MatMulConfig | None
) -> MatMulConfig:
    """The `fastest` if any were timed, or else the likeliest; in either case with its overrides."""
    best = fastest or likely_configs(nest, factors, costs)[0]
    decision = costs.decide("matmul", summary([nest]))
    rows = decision.choose("rows", best.rows, is_dot_side)
    columns = decision.choose("columns", best.columns, is_dot_side)
    depth = decision.choose("depth", best.depth, is_dot_side)
    best = _config(nest, factors, rows, columns, depth, costs.matmul)
    warps = decision.choose("warps", best.warps, is_power_of_two)
    return MatMulConfig(rows, columns, depth, warps, decision.choose("stages", best.stages))


def likely_configs(nest: Nest, factors: Factors, model: GpuCostModel) -> list[MatMulConfig]:
    """The ways to tile a product, from the one that should be fastest."""
    costs, itemsize = model.matmul, factors.x.dtype.itemsize
    sums, depth = sums_and_depth(nest)
    height, width = _dim(nest, factors.rows).points, _dim(nest, factors.columns).points

    def cost(shape: tuple[int, int]) -> int:
        rows, columns = shape
        blocks = sums // (height * width) * math.ceil(height / rows) * math.ceil(width / columns)
        waves = math.ceil(blocks / model.gpu.multiprocessors)
        multiplications = max(rows, costs.instruction_rows) * columns
        return waves * (multiplications + costs.load_cost * (rows + columns))

    def sides(length: int) -> list[int]:
        """From the longest that is more than half full."""
        longest = min(2 * length - 1, costs.max_tile_side)
        return [1 << k for k in reversed(range(longest.bit_length())) if 1 << k > MIN_DOT_SIDE]

    shapes = [
        (rows, columns)
        for rows in (*sides(height), MIN_DOT_SIDE)
        for columns in (*sides(width), MIN_DOT_SIDE)
        if rows * columns <= max(costs.max_tile_bytes // itemsize, MIN_DOT_SIDE**2)
    ]
    step = max(_step_length(depth, costs.step_bytes // itemsize, costs), MIN_DOT_SIDE)
    return [_config(nest, factors, *shape, step, costs) for shape in sorted(shapes, key=cost)]


def _step_length(depth: int, longest: int, costs: GpuMatMulCosts) -> int:
    """The longest step along `depth` that pads it little, down to a quarter of `longest`."""
    for step in (longest, longest // 2):
        if step and -depth % step <= depth * costs.max_depth_padding:
            return step
    return longest // 2 if depth >= costs.min_long_depth * longest else longest // 4


def _config(
    nest: Nest, factors: Factors, rows: int, columns: int, step: int, costs: GpuMatMulCosts
) -> MatMulConfig:
    """These sides, with the warps and stages that suit them."""
    dtype, sums, (_, depth) = factors.x.dtype, rows * columns, sums_and_depth(nest)
    is_largest = sums * dtype.itemsize >= costs.max_tile_bytes
    warps = 2 * costs.warps if is_largest and sums > costs.max_sums_for_warps else costs.warps
    fitting = costs.pipeline_bytes // ((rows + columns) * step * dtype.itemsize)
    wanted = costs.max_half_stages if dtype in HALVES else costs.max_stages
    stages = max(min(fitting, wanted, math.ceil(depth / step)), 1)
    return MatMulConfig(rows, columns, step, warps, stages)


def _dim(nest: Nest, axes: Sequence[int], width: int = 1) -> TileDim:
    return TileDim(tuple(nest.axes[axis] for axis in axes), width)


class TiledMatMul(TiledNest):
    """Each block computes one tile of one matrix, in steps along the depth."""

    def __init__(
        self, nest: Nest, factors: Factors, config: MatMulConfig, tf32: bool, costs: GpuCostModel
    ) -> None:
        super().__init__(nest, config.warps, config.stages)
        self.config, self._factors, self._options = config, factors, dot_options(factors.x, tf32)
        self._group_rows = costs.matmul.group_rows
        batch, _ = partition_axes(nest, [*factors.rows, *factors.columns, *nest.along])
        self._batch = TileDim(tuple(batch))
        self._rows = _dim(nest, factors.rows, config.rows)
        self._columns = _dim(nest, factors.columns, config.columns)
        self._depth = _dim(nest, nest.along, config.depth)
        self.blocks = self._batch.tiles * self._rows.tiles * self._columns.tiles

    def emit(self, builder: KernelBuilder) -> None:
        store, rows, columns, depth = self.nest.stores[0], self._rows, self._columns, self._depth
        matrix, row, column = self._place(builder)
        down = {self._batch: matrix, rows: rows.lanes(builder, row, AS_COLUMN)}
        across = {self._batch: matrix, columns: columns.lanes(builder, column, AS_ROW)}
        shape, dtype = (rows.width, columns.width), store.value.dtype
        total = builder.variable(f"tl.full({shape}, 0, {type_name(dtype)})")
        with each_tile(builder, depth) as step:
            emitter = TileEmitter(builder, {**down, depth: depth.lanes(builder, step, AS_ROW)})
            x = emitter.dot_operand(self._factors.x, store.guards, (rows.width, depth.width))
            emitter = TileEmitter(builder, {**across, depth: depth.lanes(builder, step, AS_COLUMN)})
            y = emitter.dot_operand(self._factors.y, store.guards, (depth.width, columns.width))
            builder.line(f"{total} = dot({x}, {y}, {total}, {self._options})")
        sums = TritonValue(builder, total, dtype)
        self.emit_epilogue(TileEmitter(builder, down | across), [sums], shape)

    def _place(self, builder: KernelBuilder) -> tuple[str, str, str]:
        """Which matrix this block works on, and which tile of its rows and of its columns."""
        let, count, block = builder.let, partial(block_count, builder), builder.block_number
        rows, columns, group = self._rows.tiles, self._columns.tiles, self._group_rows
        matrix = self._batch.widened(builder, let(f"{block} // {count(rows * columns)}"))
        tile = let(f"{block} % {count(rows * columns)}")
        if estimate(columns) <= group:
            return matrix, let(f"{tile} // {count(columns)}"), let(f"{tile} % {count(columns)}")
        # Blocks go down a group of rows before they move to the next column.
        grouped = count(columns * (group if isinstance(columns, int) else minimum(group, rows)))
        top = let(f"{tile} // {grouped} * {group}")
        height = let(f"tl.minimum({count(rows)} - {top}, {group})")
        within = let(f"{tile} % {grouped}")
        return matrix, let(f"{top} + {within} % {height}"), let(f"{within} // {height}")
