"""Flash attention: a tile of queries meets each tile of keys in turn, storing no scores."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

from tenfuse.backends.gpu.builder import KernelBuilder
from tenfuse.backends.gpu.elementwise import cast
from tenfuse.backends.gpu.emitter import TileEmitter
from tenfuse.backends.gpu.indexing import AS_COLUMN, AS_ROW, TileDim, is_wide
from tenfuse.backends.gpu.matmul import MIN_DOT_SIDE, as_halves, dot_options, is_dot_side
from tenfuse.backends.gpu.nests import TiledNest, block_count, combiner, fitted_dim
from tenfuse.backends.gpu.values import TritonValue
from tenfuse.cost_model.gpu import GpuAttentionCosts, GpuCostModel
from tenfuse.ir.dtypes import BFLOAT16, BOOL, FLOAT32, HALVES
from tenfuse.ir.graph import Node
from tenfuse.ir.indexing import Axis, Index, index_of
from tenfuse.ir.sizes import Size, provably_le
from tenfuse.loopir import expressions
from tenfuse.loopir.buffers import Buffer, upper_bound
from tenfuse.loopir.expressions import Scalar
from tenfuse.loopir.printer import summary
from tenfuse.loopir.statements import Kind, Nest, Stmt, Store
from tenfuse.ops import Attention

_LOG2_E = math.log2(math.e)
# The lowest float32, at which a row's maximum starts. Starting at -inf could give -inf - -inf.
_LOWEST = -3.4028234663852886e38


@dataclass(frozen=True, eq=False)
class AttentionNest(Nest):
    """Its axes are the batch, head, query and value feature, and then the key and key feature.

    To the scheduler it is a scatter, which stays as it is, of some function of the `operands`.
    """

    op: Attention = Attention(1.0)  # noqa: RUF009
    operands: tuple[Scalar, ...] = ()


def has_kernel(node: Node, costs: GpuAttentionCosts) -> bool:
    """Whether this attention can stay whole, and need not be written out as products."""
    query, key, value, *_ = node.inputs
    widths = [upper_bound(each.shape[-1]) for each in (query, value)]
    is_empty = not upper_bound(key.shape[-2]) or not min(widths)
    return query.dtype == FLOAT32 and max(widths) <= costs.max_head and not is_empty


def attend(node: Node, elements: Sequence[Callable[[Index], Scalar]], result: Buffer) -> list[Stmt]:
    """The one nest for an `Attention`, given the elements of its query, key, value and masks."""
    assert isinstance(node.op, Attention)
    (*outer, rows, depth), (keys, features) = node.inputs[0].shape, node.inputs[2].shape[-2:]
    extents = (*outer, rows, features, keys, depth)
    *batch, head, row, feature, key, inner = index_of(extents)
    places = [(row, inner), (key, inner), (key, feature), (row, key), (row, key)]
    operands = tuple(element((*batch, head, *at)) for element, at in zip(elements, places))
    term = reduce(
        partial(expressions.apply, "add"), (expressions.cast(s, FLOAT32) for s in operands)
    )
    guards = () if node.op.horizon is None else (row + node.op.horizon - key,)
    store = Store(result, (*batch, row, head, feature), term, guards, "attend")
    along, nodes = (len(extents) - 2, len(extents) - 1), frozenset([node])
    return [
        AttentionNest(extents, (store,), Kind.SCATTER, along, nodes, op=node.op, operands=operands)
    ]


class TiledAttention(TiledNest):
    """Each block takes one tile of one head's queries through an online softmax."""

    def __init__(self, nest: AttentionNest, tf32: bool, model: GpuCostModel) -> None:
        self._op, self._masks = nest.op, nest.operands[3:]
        self._query, self._key, self._value = as_halves(*nest.operands[:3])
        self._options = dot_options(self._query, tf32)
        *outer, row, feature, key, inner = nest.axes
        self._batch, self._features, self._depth = (
            TileDim(tuple(outer)),
            _whole(feature),
            _whole(inner),
        )

        costs, decision = model.attention, model.decide("attention", summary([nest]))
        is_narrow = max(self._features.width, self._depth.width) <= costs.max_narrow_head
        is_half = self._query.dtype in HALVES

        def decided(knob: str, axis: Axis, is_large: bool) -> TileDim:
            widest = costs.large_side if is_large else costs.small_side
            best = fitted_dim([axis], widest, MIN_DOT_SIDE)
            return replace(best, width=decision.choose(knob, best.width, is_dot_side))

        self._rows = decided("rows", row, is_half or (tf32 and is_narrow))
        self._keys = decided("keys", key, is_half)
        is_light = is_half and is_narrow and not self._masks
        stages = decision.choose("stages", costs.light_stages if is_light else costs.stages)
        super().__init__(nest, model.tiling.warps, stages)
        self.blocks = self._batch.tiles * self._rows.tiles

    def emit(self, builder: KernelBuilder) -> None:
        rows, keys, depth, features = self._rows, self._keys, self._depth, self._features
        block, count = builder.block_number, partial(block_count, builder)
        head = builder.let(f"{block} // {count(rows.tiles)}")
        matrix = {self._batch: self._batch.widened(builder, head)}
        # The last rows of causal attention take longest, so they start first.
        row_tile = builder.let(f"{count(rows.tiles - 1)} - {block} % {count(rows.tiles)}")
        row_tile = rows.widened(builder, row_tile)
        down = {**matrix, rows: rows.lanes(builder, row_tile, AS_COLUMN)}
        across = {features: features.lanes(builder, None, AS_ROW)}
        emitter = TileEmitter(builder, {**down, depth: depth.lanes(builder, None, AS_ROW)})
        query = emitter.dot_operand(self._query, (), (rows.width, depth.width))

        def start(value: float, shape: tuple[int, ...]) -> TritonValue:
            name = builder.variable(f"tl.full({shape}, {value}, tl.float32)")
            return TritonValue(builder, name, FLOAT32)

        shape = (rows.width, features.width)
        row_max, total, weighted = start(_LOWEST, shape[:1]), start(0, shape[:1]), start(0, shape)
        tile, stop = builder.fresh(), self._key_tiles(builder, matrix, row_tile)
        with builder.block(f"for {tile} in range({stop})"):
            columns = {keys: keys.lanes(builder, tile, AS_ROW)}
            inner = {depth: depth.lanes(builder, None, AS_COLUMN)}
            emitter = TileEmitter(builder, matrix | columns | inner)
            key = emitter.dot_operand(self._key, (), (depth.width, keys.width))
            scores = self._scores(TileEmitter(builder, down | columns), query, key)
            # The maximum may miss a NaN among the scores, which reaches the total anyway.
            tile_max = f"reduce({scores}, 1, {_larger(builder)})"
            new_max = row_max.new(f"tl.maximum({row_max}, {tile_max})")
            weights = self._exp(scores.new(f"{scores} - {new_max}{AS_COLUMN}"))
            rescale = self._exp(row_max - new_max)
            sums = f"reduce({weights}, 1, {combiner(weights, 'add')})"
            inner = {keys: keys.lanes(builder, tile, AS_COLUMN)}
            emitter = TileEmitter(builder, matrix | across | inner)
            value = emitter.dot_operand(self._value, (), (keys.width, features.width))
            terms = f"{self._like_values(weights)}, {value}, {weighted} * {rescale}{AS_COLUMN}"
            builder.line(f"{total} = {total} * {rescale} + {sums}")
            builder.line(f"{weighted} = dot({terms}, {self._options})")
            builder.line(f"{row_max} = {new_max}")
        total = total.new(f"{total}{AS_COLUMN}")
        result = weighted / total
        if self._op.hides_nan:
            result = (total > 0).select(result, result.like(0))
        elif self._op.allows_empty:
            result = total.eq(0).select(weighted, result)
        emitter = TileEmitter(builder, down | across)
        if not provably_le(1, keys.length):  # A sum over no keys is zero.
            has_keys = result.new(emitter.indexing.holds(keys.length - 1), BOOL)
            result = has_keys.select(result, result.like(0))
        self.emit_epilogue(emitter, [result], shape)

    def _key_tiles(self, builder: KernelBuilder, matrix: dict[TileDim, str], row_tile: str) -> str:
        """How many tiles of keys a tile of rows can see."""

        def size(value: Size) -> str:
            return TileEmitter(builder, matrix).indexing.size(value, is_wide(value))

        seen, width = size(self._keys.axes[0].extent), self._keys.width
        if self._op.horizon is not None:
            last = f"({row_tile} + 1) * {self._rows.width} + {size(self._op.horizon)}"
            seen = builder.let(f"tl.minimum({seen}, {last})")
        return builder.let(f"({seen} + {width - 1}) // {width}")

    def _scores(self, emitter: TileEmitter, query: str, key: str) -> TritonValue:
        builder, shape = emitter.builder, (self._rows.width, self._keys.width)
        products = f"dot({query}, {key}, tl.full({shape}, 0, tl.float32), {self._options})"
        scores = TritonValue(builder, builder.let(products), FLOAT32) * (
            self._op.scale * self._unit
        )
        if len(self._masks) > 1:
            zero = scores.like(0)
            scores = emitter.value(self._masks[1]).select(scores, zero)
        if self._masks:
            scores = scores + emitter.value(self._masks[0])
        if mask := emitter.mask(self.nest.stores[0].guards, [self._keys]):
            scores = scores.new(mask, BOOL).select(scores, scores.like(-math.inf))
        return scores

    @property
    def _unit(self) -> float:
        """Scores are kept in powers of two, unless a huge bias might then overflow."""
        return 1.0 if self._masks else _LOG2_E

    def _exp(self, x: TritonValue) -> TritonValue:
        return x.new(f"tl.exp2({x * _LOG2_E if self._masks else x})")

    def _like_values(self, weights: TritonValue) -> str:
        """`weights` in the dtype of the values that they multiply."""
        rounded = cast(weights, self._value.dtype)
        is_bits = rounded.dtype == BFLOAT16
        return f"{rounded}.to(tl.bfloat16, bitcast=True)" if is_bits else rounded.name


def _whole(axis: Axis) -> TileDim:
    """A dimension whose one tile covers all of `axis`."""
    return TileDim((axis,), max(1 << (upper_bound(axis.extent) - 1).bit_length(), MIN_DOT_SIDE))


def _larger(builder: KernelBuilder) -> str:
    builder.helpers["larger"] = "@jit\ndef larger(a, b):\n    return tl.maximum(a, b)\n"
    return "larger"
