"""Writes a blocked product out as loops over ordinary nests.

For each block, a map packs `y` so that the tiles read it in order, unless it comes packed. For each
row of tiles, a reduction with a store for each register then makes the sums, and the epilogue takes
them. The order of a sum depends on the blocking alone, never on how threads share the tiles.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tenfuse.cost_model.cpu import CpuCostModel
from tenfuse.ir.estimates import is_given
from tenfuse.ir.graph import ArrayType
from tenfuse.ir.indexing import Index, index_of
from tenfuse.ir.sizes import Size, Symbol, maximum, minimum, terms
from tenfuse.loopir.buffers import Buffer, Space, upper_bound
from tenfuse.loopir.builder import BlockBuilder, ceil_div, or_zero
from tenfuse.loopir.dependence import varies
from tenfuse.loopir.expressions import Load, Scalar, apply, holds, load
from tenfuse.loopir.statements import If, Kind, Nest, ParallelFor, Stmt, Store, undecided
from tenfuse.schedule.matmul.blocking import MatMulBlocking, has_even_rows, surplus, whole_vector
from tenfuse.schedule.matmul.matching import COLUMN, DEPTH, ROW, MatMulNest
from tenfuse.schedule.matmul.symmetry import TRIANGLE_TASKS, first_row, stored_twice
from tenfuse.schedule.nests import prefetching, reordered


def serial_tiles(product: MatMulNest, blocking: MatMulBlocking, costs: CpuCostModel) -> list[Stmt]:
    """The statements that compute `product` on the thread that runs them."""
    builder = _MatMulBuilder(product, blocking, costs)
    builder.all_tiles()
    return builder.stmts


def parallel_tiles(
    product: MatMulNest, blocking: MatMulBlocking, nests: Sequence[Nest], costs: CpuCostModel
) -> list[Nest | ParallelFor]:
    """The statements that replace `nests`, which are the reduction and any epilogue."""
    builder = _MatMulBuilder(product, blocking, costs)
    tiles = builder.matrices * builder.tasks
    count = tiles if blocking.parallel else minimum(tiles, 1)
    begin, end = Symbol("begin", 0, count - 1), Symbol("end", 1, count)
    if blocking.parallel:
        builder.some_tiles(begin.expr, end.expr)
    else:
        builder.all_tiles()
    test = undecided(surplus(product, costs))
    if blocking.parts == 1:
        return [ParallelFor(count, begin, end, builder.stmts, list(nests), test)]
    at = index_of(product.epilogue.extents)
    total = product.as_map([load(builder.partial, (n, *at)) for n in range(blocking.parts)])
    return [ParallelFor(count, begin, end, builder.stmts, [nests[0]], test), total]


class _MatMulBuilder(BlockBuilder):
    # The block that the open loops are at: in which matrix and part of the depth, its first
    # column and its tiles across, and its first slab and how many it has.
    batch: Size
    depth_part: Size
    left: Size
    width: Size
    reach: Size  # How many of those tiles the row of tiles needs.
    front: Size
    depth: Size
    # Conditions, each zero or more, for there to be earlier layers and for this to be the last.
    continues: Size
    ends: Size

    def __init__(self, product: MatMulNest, blocking: MatMulBlocking, costs: CpuCostModel) -> None:
        super().__init__()
        self.product, self.blocking, self.tile = product, blocking, blocking.tile
        self.costs = costs
        batch, rows, columns, _ = product.extents
        self.matrices = batch * blocking.parts
        self.tiles_down = ceil_div(rows, self.tile.rows)
        self.tiles_across = ceil_div(columns, self.tile.columns)
        self.tasks = TRIANGLE_TASKS if product.is_symmetric else self.tiles_down * self.tiles_across
        self.span = ceil_div(product.slabs, blocking.parts)
        self.most_steps = blocking.depth * math.prod(product.slab)
        block_columns = blocking.width * self.tile.columns
        self.packed_y = self._private(
            minimum(blocking.width, self.tiles_across), self.most_steps, self.tile.columns
        )
        self.sums = self._private(self.tile.rows, block_columns)
        self.most_tiles = minimum(blocking.height, self.tiles_down)
        self.earlier_sums = self._private(self.most_tiles, self.tile.rows, block_columns)
        self.partial = Buffer.holding(
            ArrayType(product.x.dtype, (blocking.parts, batch, rows, columns))
        )

    def all_tiles(self) -> None:
        with self.loop("matrix", 0, self.matrices) as matrix:
            self._blocks(matrix, lambda left: (0, self.tiles_down))

    def some_tiles(self, begin: Size, end: Size) -> None:
        """Tiles are counted by matrix, block of columns, row and column."""
        down = self.tiles_down
        each = self.let("tiles", self.tasks, 1, self.tasks)
        first = self.let("first_matrix", begin // each, 0, self.matrices - 1)
        stop = self.let("last_matrix", ceil_div(end, each), 1, self.matrices)

        def own_rows(left: Size) -> tuple[Size, Size]:
            if self.product.is_symmetric:
                low, high = (first_row(maximum(at - matrix * each, 0), down) for at in (begin, end))
            else:  # A row of the block belongs to the thread that has its first tile.
                before = matrix * each + left * down
                low, high = (ceil_div(maximum(at - before, 0), self.width) for at in (begin, end))
            return self.part("low", down, low, least=0), self.part("high", down, high, least=0)

        with self.loop("matrix", *((0, 1) if self.matrices == 1 else (first, stop))) as matrix:
            self._blocks(matrix, own_rows)

    def _blocks(self, matrix: Size, rows_from: Callable[[Size], tuple[Size, Size]]) -> None:
        blocking, across = self.blocking, self.tiles_across
        batches = self.product.extents[0]
        self.batch = self.let("batch", matrix // blocking.parts, 0, batches - 1)
        self.depth_part = matrix % blocking.parts
        with self.loop("block", 0, ceil_div(across, blocking.width)) as block:
            left, even = block * blocking.width, across % blocking.width == 0
            left = left if even else self.let("left", left, 0, across - 1)
            self.left = left * self.tile.columns
            self.width = self.reach = self.part("width", blocking.width, across - left)
            low, high = rows_from(left)
            if self.product.is_symmetric:
                low = self.let("below", maximum(low, self.left // self.tile.rows), 0, None)
            with self.loop("chunk", 0, ceil_div(high - low, blocking.height)) as chunk:
                first = self.let("first", low + chunk * blocking.height, 0, self.tiles_down - 1)
                self._layers(first, self.part("height", blocking.height, high - first))

    def _layers(self, first: Size, height: Size) -> None:
        """Computes `height` rows of tiles from `first` on, one layer of depth after another."""
        deep, whole = self.blocking.depth, self.product.slabs
        start = self.depth_part * self.span
        stop = minimum(start + self.span, whole)
        # An empty sum still has its zeros stored.
        with self.loop("layer", 0, maximum(ceil_div(stop - start, deep), 1)) as layer:
            self.front = start + layer * deep
            if self.blocking.parts > 1 or whole % deep != 0:
                self.front = self.let("front", self.front, 0, maximum(whole - 1, 0))
            self.depth = self.part("depth", deep, stop - self.front, least=0)
            self.continues, self.ends = layer - 1, self.front + deep - stop
            if not self.blocking.packed:
                self._pack_y()
            if self.blocking.group:
                self._packed_rows(first, height, self.blocking.group)
            elif has_even_rows(self.product, self.tile.rows) and not self.blocking.mirrors:
                self._even_rows(first, height)
            else:
                self._uneven_rows(first, height)

    def _begin_row(self, number: Size) -> Size:
        """The first row of a row of tiles."""
        top = self.let("own", number, 0, self.tiles_down - 1) * self.tile.rows
        if self.product.is_symmetric:
            to_diagonal = ceil_div(top + self.tile.rows - self.left, self.tile.columns)
            self.reach = self.let("reach", minimum(to_diagonal, self.width), 1, self.width)
        return top

    def _even_rows(self, first: Size, height: Size) -> None:
        product, tall = self.product, self.tile.rows
        last_top = product.extents[ROW] - tall
        with self.loop("tile", 0, height) as tile:
            wanted = self._begin_row(first + tile)
            # The last tile is moved up to end at the last row, and skips the rows it repeats.
            top = self.let("top", minimum(wanted, last_top), 0, last_top)
            even = product.extents[ROW] % tall == 0
            skipped = 0 if even else self.let("skipped", wanted - top, 0, tall - 1)
            factors = [self._x(top + r, self._kernel_step) for r in range(tall)]
            self.stmts.append(self._sums(factors, tile, height))
            self._pass_on(tile, top, skipped, self.part("rows", tall, tall - skipped))

    def _uneven_rows(self, first: Size, height: Size) -> None:
        """Each row gets a pointer of its own. Past the last row, that one is read again."""
        tall, whole, short = self.tile.rows, self.product.extents[ROW], self._short_tile
        is_flat = math.isfinite(self.product.stride(self.product.x, ROW))
        is_flat &= not self.blocking.mirrors
        with self.loop("tile", 0, height) as tile:
            top = self._begin_row(first + tile)
            rows = [minimum(top + r, whole - 1) for r in range(tall)]
            if is_flat:  # The divisions that find each row then cancel in its address.
                rows = [self.let(f"row{r}", row, 0, whole - 1) for r, row in enumerate(rows)]
            factors = [self._x(row, self._kernel_step) for row in rows]
            factors = factors if is_flat else [*map(self._with_row_hoisted, factors)]
            sums: Stmt = self._sums(factors, tile, height)
            if short < tall:
                fewer = self._sums(factors[:short], tile, height, is_short=True)
                sums = If(holds(top + short - whole), [fewer], [sums])
            self.stmts.append(sums)
            self._pass_on(tile, top, 0, self.part("rows", tall, whole - top))

    @property
    def _short_tile(self) -> int:
        """The rows of a second kernel, for the last tile of a few rows that a run counts."""
        rows, costs = self.product.extents[ROW], self.costs.matmul
        if isinstance(rows, int) or self.product.slab or not self.blocking.parallel:
            return self.tile.rows
        return math.ceil(costs.min_tile_sums / self.tile.vectors)

    def _with_row_hoisted(self, x: Scalar) -> Scalar:
        """The load `x`, with the divisions that find its row made ahead of the sums."""
        assert isinstance(x, Load)
        index = []
        for at in x.index:
            for atom, factor in terms(at).items():
                if atom.operands and not varies(atom.expr):
                    named = self.let(f"row{len(self.stmts)}", atom.expr, None, None)
                    at += (named - atom.expr) * factor
            index.append(at)
        return load(x.buffer, tuple(index))

    def _x(self, row: Size, step: Size) -> Scalar:
        """`x` at `step` along the depth of the block."""
        if self.blocking.mirrors:
            return load(self.packed_y, (row // self.tile.columns, step, row % self.tile.columns))
        return self.product.at(self.product.x, (self.batch, row, 0, self._front_step + step))

    def _y(self, column: Size, step: Size) -> Scalar:
        at = (self.batch, 0, self.left + column, self._front_step + step)
        return self.product.at(self.product.y, at)

    @property
    def _front_step(self) -> Size:
        return self.front * math.prod(self.product.slab)

    @property
    def _kernel_extents(self) -> Index:
        return (self.reach, self.tile.lanes, self.depth, *self.product.slab)

    @property
    def _kernel_step(self) -> Size:
        return self.product.step(*index_of(self._kernel_extents)[2:])

    def _packed_rows(self, first: Size, height: Size, most: int) -> None:
        tall, down = self.tile.rows, self.tiles_down
        with self.loop("group", 0, ceil_div(height, most)) as group:
            start = self.let("start", first + group * most, 0, down - 1)
            count = self.part("count", most, minimum(height - group * most, down - start))
            packed = self._pack_x(start * tall, count, most)
            with self.loop("member", 0, count) as member:
                tile = self.let("tile", group * most + member, 0, self.blocking.height - 1)
                top = self._begin_row(start + member)
                factors = [load(packed, (member, r, self._kernel_step)) for r in range(tall)]
                self.stmts.append(self._sums(factors, tile, height))
                self._pass_on(
                    tile, top, 0, self.part("rows", tall, self.product.extents[ROW] - top)
                )

    def _pack_x(self, top: Size, count: Size, most: int) -> Buffer:
        """Copies tiles of `x` in the order they lie in, since the sums read single elements."""
        product, tall, deep = self.product, self.tile.rows, self.most_steps
        transposed = product.stride(product.x, ROW) < product.stride(product.x, DEPTH)
        # A vector of rows takes in some of the next tile's, to be whole.
        rows = whole_vector(tall) if transposed else tall
        packed = self._private(most, rows, deep)
        if transposed:
            # The spare step keeps the tiles from competing for the same cache lines.
            packed.strides = (rows * (deep + 1), 1, rows)
        extents = (count, rows, self.depth, *product.slab)
        tile, r, *within = index_of(extents)
        row, k = top + tile * tall + r, product.step(*within)
        x = or_zero(self._x(row, k), product.extents[ROW] - 1 - row)
        nest = Nest(extents, (Store(packed, (tile, r, k), x),))
        if transposed:
            nest = self._prefetching(reordered(nest, (*range(2, len(extents)), 0, 1)))
        self.stmts.append(nest)
        return packed

    def _pack_y(self) -> None:
        product = self.product
        extents = (self.width, self.tile.vectors, self.depth, *product.slab, self.tile.lanes)
        tile, vector, *in_depth, lane = index_of(extents)
        within, k = vector * self.tile.lanes + lane, product.step(*in_depth)
        column = tile * self.tile.columns + within
        padded = or_zero(self._y(column, k), product.extents[COLUMN] - 1 - self.left - column)
        nest = Nest(extents, (Store(self.packed_y, (tile, k, within), padded),))
        transposed = product.stride(product.y, DEPTH) < product.stride(product.y, COLUMN)
        last = len(extents) - 1
        if not transposed:
            nest = self._prefetching(reordered(nest, (*range(2, last), 0, 1, last)))
        self.stmts.append(nest)

    def _prefetching(self, packing: Nest) -> Nest:
        """Packing that goes step by step in depth takes a little of each of many rows."""
        return (
            packing if self.product.slab else prefetching(packing, self.costs.matmul.prefetch_steps)
        )

    def _sums(
        self, rows_of_x: Sequence[Scalar], number: Size, height: Size, is_short: bool = False
    ) -> Nest:
        """Makes the sums of the row of tiles `number`, of the block's `height`."""
        extents, k, wide = self._kernel_extents, self._kernel_step, self.tile.columns
        tile, lane, *_ = index_of(extents)
        vectors = {
            tile * wide + start + lane: self._y(tile * wide + start + lane, k)
            if self.blocking.packed
            else load(self.packed_y, (tile, k, start + lane))
            for start in range(0, wide, self.tile.lanes)
        }
        stores = tuple(
            Store(self.sums, (row, column), apply("multiply", x, y), (), "add", self.product.fused)
            for row, x in enumerate(rows_of_x)
            for column, y in vectors.items()
        )
        steps_made = (number * self.width + tile) * self.most_steps + k
        prefetch = self._next_weights(steps_made, height, is_short)
        along = tuple(range(2, len(extents)))
        return Nest(
            extents, stores, Kind.REDUCE, along, blocked=True, in_bounds=True, prefetch=prefetch
        )

    def _next_weights(
        self, steps_made: Size, height: Size, is_short: bool
    ) -> tuple[tuple[Buffer, Size], ...]:
        """What to fetch at each step of a block's sums, for the next block to be there in time."""
        first, blocking = self._y(0, 0), self.blocking
        block = blocking.width * self.most_steps * self.tile.columns
        if (
            not (blocking.packed and isinstance(first, Load))
            or upper_bound(first.buffer.length) <= block
        ):
            return ()
        columns, line = self.tile.columns, self.costs.cpu.line_bytes // first.dtype.itemsize
        pace: Size = math.ceil(columns / blocking.height)
        fastest = upper_bound(pace)
        if not isinstance(self.tiles_down, int):
            pace = self.let(
                f"pace{len(self.stmts)}", ceil_div(columns, maximum(height, 1)), 1, columns
            )
            fastest = columns if is_short else math.ceil(columns / 2)
        start = first.buffer.address(first.index) + block + steps_made * pace
        return tuple((first.buffer, start + offset) for offset in range(0, fastest, line))

    def _pass_on(self, tile: Size, top: Size, skipped: Size, rows: Size) -> None:
        """Passes on `rows` rows of sums: to the next layer, or after the last one to the result."""
        product, blocking = self.product, self.blocking
        most = (self.reach if product.is_symmetric else blocking.width) * self.tile.columns
        extents = (rows, self.part("columns", most, product.extents[COLUMN] - self.left))
        r, column = index_of(extents)
        row = skipped + r
        total = load(self.sums, (row, column))
        layered = blocking.depth < upper_bound(self.span)
        if layered:
            earlier = load(self.earlier_sums, (tile, row, column))
            total = apply("add", or_zero(earlier, self.continues), total)

        def storing(*at: Size) -> Nest:
            if blocking.parts == 1:
                return product.epilogue_at(extents, (self.batch, *at), total)
            return Nest(extents, (Store(self.partial, (self.depth_part, self.batch, *at), total),))

        epilogue = storing(top + row, self.left + column)
        if product.is_symmetric:
            epilogue = stored_twice(epilogue, storing(self.left + column, top + row))
        keep = Nest(extents, (Store(self.earlier_sums, (tile, row, column), total),))
        self.stmts.append(If(holds(self.ends), [epilogue], [keep]) if layered else epilogue)

    def _private(self, *shape: Size) -> Buffer:
        """A size from data is taken at its bound, which is small, so that it lies in the arena."""
        sizes = tuple(n if is_given(n) else upper_bound(n) for n in shape)
        return Buffer.holding(ArrayType(self.product.x.dtype, sizes), Space.PRIVATE)
