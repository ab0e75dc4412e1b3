"""Sums of products as matrix products, on the tensor cores wherever those lose no precision."""

from __future__ import annotations

from tenfuse.backends.gpu.body import Body
from tenfuse.backends.gpu.elementwise import Tile
from tenfuse.backends.gpu.indexing import Side
from tenfuse.backends.gpu.nests import Tiled, each_tile, side, split
from tenfuse.backends.gpu.source import Source, type_name
from tenfuse.ir.dtypes import BFLOAT16, BOOL, HALVES
from tenfuse.ir.indexing import Axis
from tenfuse.ir.sizes import Symbol, symbols_in
from tenfuse.schedule.loops import Kind, Nest
from tenfuse.schedule.scalars import Apply, Load, Scalar, in_order

_LEAST_SIDE = 16  # Of a tile that Triton multiplies.
_ENOUGH_BLOCKS = 100  # With fewer, smaller tiles are better.
_BAND = 8  # Tiles of rows that run together, and so share their columns in the cache.
# By the size of an operand: the most rows and columns of a tile, and its depth.
_TILES = {2: (128, 64), 4: (64, 32), 8: (64, 16)}


def as_product(nest: Nest) -> Product | None:
    """The nest as a matrix product, if it is one and fills most of a tile."""
    store = nest.stores[0]
    term = store.value
    is_sum = nest.kind is Kind.REDUCE and store.combine == "add" and term.dtype.kind == "f"
    if not (is_sum and len(nest.stores) == 1 and _is(term, "multiply")):
        return None
    left, right = term.operands
    kept, _ = split(nest, nest.along)
    in_left, in_right = _symbols(left), _symbols(right)
    if kept and kept[-1] not in in_right:  # Columns are what is contiguous in the result.
        left, right, in_left, in_right = right, left, in_right, in_left
    guarded = symbols_in(*store.guards)
    rows = [axis for axis in kept if axis not in in_right and axis not in guarded]
    columns = [a for a in kept if a not in in_left and a not in guarded and a not in rows]
    if min(Side(tuple(rows)).points, Side(tuple(columns)).points) < _LEAST_SIDE // 2:
        return None
    if _is(left, "cast") and _is(right, "cast"):
        # A product of halves is exact in float32, which is how the tensor cores add them.
        (narrow_left,), (narrow_right,) = left.operands, right.operands
        if narrow_left.dtype == narrow_right.dtype in HALVES and term.dtype.itemsize == 4:
            left, right = narrow_left, narrow_right
    return Product(nest, left, right, rows, columns)


def _is(scalar: Scalar, function: str) -> bool:
    return isinstance(scalar, Apply) and scalar.function == function


def _symbols(root: Scalar) -> frozenset[Symbol]:
    return symbols_in(*(size for scalar in in_order([root]) for size in scalar.sizes))


class Product(Tiled):
    """`left` does not vary along `columns`, nor `right` along `rows`."""

    stages = 3

    def __init__(
        self, nest: Nest, left: Scalar, right: Scalar, rows: list[Axis], columns: list[Axis]
    ) -> None:
        super().__init__(nest)
        self._left, self._right = left, right
        kept, along = split(nest, nest.along)
        widest, depth = _TILES[left.dtype.itemsize]
        self._batch = side([axis for axis in kept if axis not in rows + columns], 1)
        self._depth = side(along, depth, _LEAST_SIDE)
        for width in (widest, widest // 2):
            self._rows, self._columns = (side(axes, width, _LEAST_SIDE) for axes in (rows, columns))
            self.blocks = self._batch.tiles * self._rows.tiles * self._columns.tiles
            if self.blocks >= _ENOUGH_BLOCKS:
                break

    def write(self, source: Source) -> None:
        (store,), rows, columns, depth = self.nest.stores, self._rows, self._columns, self._depth
        matrix, row, column = self._place(source)
        down = {self._batch: matrix, rows: rows.lanes(source, row, "[:, None]")}
        across = {self._batch: matrix, columns: columns.lanes(source, column, "[None, :]")}
        shape, dtype = (rows.width, columns.width), store.value.dtype
        total = source.variable(f"tl.full({shape}, 0, {type_name(dtype)})")
        with each_tile(source, depth) as tile:
            body = Body(source, {**down, depth: depth.lanes(source, tile, "[None, :]")})
            left = self._operand(body, self._left, (rows.width, depth.width))
            body = Body(source, {**across, depth: depth.lanes(source, tile, "[:, None]")})
            right = self._operand(body, self._right, (depth.width, columns.width))
            options = f'input_precision="ieee", out_dtype={type_name(dtype)}'
            source.line(f"{total} = dot({left}, {right}, {total}, {options})")
        body = Body(source, down | across)
        body.store([body.write(store, Tile(source, total, dtype))], shape)

    def _place(self, source: Source) -> tuple[str, str, str]:
        """Which matrix this block works on, and which tile of its rows and of its columns."""
        let, rows, columns = source.let, self._rows.tiles, self._columns.tiles
        matrix = let(f"tl.program_id(0) // {rows * columns}")
        tile = let(f"tl.program_id(0) % {rows * columns}")
        top = let(f"{tile} // {_BAND * columns} * {_BAND}")
        height = let(f"tl.minimum({rows} - {top}, {_BAND})")
        within = let(f"{tile} % {_BAND * columns}")
        return matrix, let(f"{top} + {within} % {height}"), let(f"{within} // {height}")

    def _operand(self, body: Body, factor: Scalar, shape: tuple[int, int]) -> str:
        """A tile of one factor, with zeros for the terms that do not count."""
        value, guards = body.value(factor), self.nest.stores[0].guards
        # A plain load has those zeros already, and can then go straight to shared memory.
        is_masked = isinstance(factor, Load) and self._depth in body.indexing.sides_of(
            factor.buffer.address(factor.index)
        )
        if counts := body.counts(guards, [] if is_masked else [self._depth]):
            value = value.like(0).unless(value.new(counts, BOOL), value)
        name = body.spread(value.name, shape)
        return f"{name}.to(tl.bfloat16, bitcast=True)" if factor.dtype == BFLOAT16 else name
