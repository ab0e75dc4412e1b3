"""Attention in blocks: a tile of queries meets each tile of keys in turn, storing no score."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce

from tenfuse.backends.gpu.body import Body
from tenfuse.backends.gpu.elementwise import apply, cast
from tenfuse.backends.gpu.indexing import Side, is_wide
from tenfuse.backends.gpu.matmul import LEAST_SIDE, as_halves, dot_options
from tenfuse.backends.gpu.nests import Tiled, combiner, side
from tenfuse.backends.gpu.source import Source
from tenfuse.backends.gpu.values import Tile
from tenfuse.ir.dtypes import BFLOAT16, BOOL, FLOAT32, HALVES
from tenfuse.ir.graph import Node
from tenfuse.ir.indexing import Index, index_of
from tenfuse.ir.sizes import Size
from tenfuse.loopir import expressions
from tenfuse.loopir.buffers import Buffer, upper_bound
from tenfuse.loopir.expressions import Scalar
from tenfuse.loopir.statements import Kind, Nest, Stmt, Store
from tenfuse.ops import Attention

_WIDEST_HEAD = 128  # Features. A wider head's tiles would not fit in shared memory.
_LOG2_E = math.log2(math.e)
_LOWEST = -3.4028234663852886e38  # Of float32. As a row's first peak, it keeps -inf from -inf.


@dataclass(frozen=True, eq=False)
class Attending(Nest):
    """Its axes are the batch, head, query and value feature, and then the key and key feature.

    To the scheduler it is a scatter, which stays as it is, of some function of the `operands`.
    """

    op: Attention = Attention(1.0)  # noqa: RUF009
    operands: tuple[Scalar, ...] = ()


def has_kernel(node: Node) -> bool:
    query, key, value, *_ = node.inputs
    widths = [upper_bound(each.shape[-1]) for each in (query, value)]
    is_empty = not upper_bound(key.shape[-2]) or not min(widths)
    return query.dtype == FLOAT32 and max(widths) <= _WIDEST_HEAD and not is_empty


def attend(node: Node, elements: Sequence[Callable[[Index], Scalar]], result: Buffer) -> list[Stmt]:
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
    return [Attending(extents, (store,), Kind.SCATTER, along, nodes, op=node.op, operands=operands)]


class Attend(Tiled):
    def __init__(self, nest: Attending, tf32: bool) -> None:
        super().__init__(nest)
        self._op, self._masks = nest.op, nest.operands[3:]
        self._query, self._key, self._value = as_halves(*nest.operands[:3])
        self._options = dot_options(self._query, tf32)
        *outer, row, feature, key, inner = nest.axes
        self._features, self._depth = (
            side([a], _WIDEST_HEAD, LEAST_SIDE) for a in (feature, inner)
        )
        is_wide_head = max(self._features.width, self._depth.width) > 64
        is_half = self._query.dtype in HALVES
        self._batch = side(outer, 1)
        self._rows = side([row], 64 if is_half or (tf32 and not is_wide_head) else 32, LEAST_SIDE)
        self._keys = side([key], 64 if is_half else 32, LEAST_SIDE)
        self.stages = 2 if is_wide_head or self._masks or not is_half else 3
        self.blocks = self._batch.tiles * self._rows.tiles

    def write(self, source: Source) -> None:
        rows, keys, depth, features = self._rows, self._keys, self._depth, self._features
        matrix = {self._batch: source.let(f"tl.program_id(0) // {rows.tiles}")}
        # The last rows of causal attention take longest, so they start first.
        row_tile = source.let(f"{rows.tiles - 1} - tl.program_id(0) % {rows.tiles}")
        down = {**matrix, rows: rows.lanes(source, row_tile, "[:, None]")}
        across = {features: features.lanes(source, None, "[None, :]")}
        body = Body(source, {**down, depth: depth.lanes(source, None, "[None, :]")})
        query = body.operand(self._query, (), (rows.width, depth.width))

        def start(value: float, shape: tuple[int, ...]) -> Tile:
            name = source.variable(f"tl.full({shape}, {value}, tl.float32)")
            return Tile(source, name, FLOAT32)

        shape = (rows.width, features.width)
        peak, total, mixed = start(_LOWEST, shape[:1]), start(0, shape[:1]), start(0, shape)
        tile, stop = source.fresh(), self._key_tiles(source, matrix, row_tile)
        with source.block(f"for {tile} in range({stop})"):
            columns = {keys: keys.lanes(source, tile, "[None, :]")}
            body = Body(
                source, {**matrix, **columns, depth: depth.lanes(source, None, "[:, None]")}
            )
            key = body.operand(self._key, (), (depth.width, keys.width))
            scores = self._scores(Body(source, down | columns), query, key)
            # A NaN among the scores need not be the peak: it reaches the total anyway.
            highest = peak.new(f"tl.maximum({peak}, reduce({scores}, 1, {_larger(source)}))")
            weights = self._exp(scores.new(f"{scores} - {highest}[:, None]"))
            fading = self._exp(peak - highest)
            sums = f"reduce({weights}, 1, {combiner(weights, 'add')})"
            body = Body(source, {**matrix, **across, keys: keys.lanes(source, tile, "[:, None]")})
            value = body.operand(self._value, (), (keys.width, features.width))
            terms = f"{self._like_values(weights)}, {value}, {mixed} * {fading}[:, None]"
            source.line(f"{total} = {total} * {fading} + {sums}")
            source.line(f"{mixed} = dot({terms}, {self._options})")
            source.line(f"{peak} = {highest}")
        total = total.new(f"{total}[:, None]")
        result = apply("divide", mixed, total)
        if self._op.hides_nan:
            result = (total > 0).select(result, result.like(0))
        elif self._op.allows_empty:
            result = total.eq(0).select(mixed, result)
        self.finish(Body(source, down | across), [result], shape)

    def _key_tiles(self, source: Source, matrix: dict[Side, str], row_tile: str) -> str:
        """How many tiles of keys a tile of rows can see."""

        def size(value: Size) -> str:
            return Body(source, matrix).indexing.size(value, is_wide(value))

        seen, width = size(self._keys.axes[0].extent), self._keys.width
        if self._op.horizon is not None:
            last = f"({row_tile} + 1) * {self._rows.width} + {size(self._op.horizon)}"
            seen = source.let(f"tl.minimum({seen}, {last})")
        return source.let(f"({seen} + {width - 1}) // {width}")

    def _scores(self, body: Body, query: str, key: str) -> Tile:
        source, shape = body.source, (self._rows.width, self._keys.width)
        products = f"dot({query}, {key}, tl.full({shape}, 0, tl.float32), {self._options})"
        scores = Tile(source, source.let(products), FLOAT32) * (self._op.scale * self._unit)
        if len(self._masks) > 1:
            zero = scores.like(0)
            scores = body.value(self._masks[1]).select(scores, zero)
        if self._masks:
            scores = scores + body.value(self._masks[0])
        if counts := body.counts(self.nest.stores[0].guards, [self._keys]):
            scores = scores.new(counts, BOOL).select(scores, scores.like(-math.inf))
        return scores

    @property
    def _unit(self) -> float:
        """Scores are kept in powers of two, unless a huge bias might then overflow."""
        return 1.0 if self._masks else _LOG2_E

    def _exp(self, x: Tile) -> Tile:
        return x.new(f"tl.exp2({x * _LOG2_E if self._masks else x})")

    def _like_values(self, weights: Tile) -> str:
        rounded = cast(weights, self._value.dtype)
        is_bits = rounded.dtype == BFLOAT16
        return f"{rounded}.to(tl.bfloat16, bitcast=True)" if is_bits else rounded.name


def _larger(source: Source) -> str:
    source.helpers["larger"] = "@jit\ndef larger(a, b):\n    return tl.maximum(a, b)\n"
    return "larger"
