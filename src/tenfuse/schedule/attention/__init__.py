"""Lowers attention on a CPU to ordinary nests that hold the scores of only a few rows.

Threads share out the tiles of rows of all heads. The order of every sum depends on sizes alone.

    softmax(q @ k.T) @ v    =>    parallel head, chunk of rows:
                                    for block of keys:
                                      pack the block's keys and values
                                      for tile of rows:
                                        scores = q[tile] @ keys
                                        update the running softmax, and add weights @ values
                                    divide the chunk's sums by their totals
"""

from __future__ import annotations

from collections.abc import Sequence

from tenfuse.cost_model.cpu import CpuCostModel
from tenfuse.ir.graph import Node
from tenfuse.ir.indexing import index_of
from tenfuse.ir.sizes import Size, Symbol, maximum, minimum, provably_le
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.builder import BlockBuilder, ceil_div
from tenfuse.loopir.expressions import apply, holds, load
from tenfuse.loopir.printer import summary
from tenfuse.loopir.statements import If, Kind, Nest, ParallelFor, Stmt, Store, undecided
from tenfuse.schedule.attention.blocking import AttentionBlocking, choose_blocking
from tenfuse.schedule.attention.operands import AttentionSizes, Head
from tenfuse.schedule.attention.softmax import private
from tenfuse.schedule.attention.tiles import RowBuilder, TileBuilder
from tenfuse.schedule.lower.rules import Element


def attend(
    node: Node, operands: Sequence[Element], result: Buffer, costs: CpuCostModel
) -> list[Stmt]:
    sizes, products = AttentionSizes.of(node), _products(node, operands, result)
    blocking = choose_blocking(sizes, costs, costs.decide("attention", summary(products)))
    tiles = ceil_div(sizes.rows, blocking.rows)
    tasks, parallel = sizes.matrices * tiles, blocking.parallel
    count = tasks if parallel else minimum(tasks, 1)
    begin, end = Symbol("begin", 0, count - 1), Symbol("end", 1, count)
    start, stop = (begin.expr, end.expr) if parallel else (0, tasks)

    builder = BlockBuilder()
    each = builder.let("each", tiles, 1, tiles)
    first = builder.let("first_head", start // each, 0, sizes.matrices - 1)
    last = builder.let("last_head", ceil_div(stop, each), 1, sizes.matrices)
    with builder.loop("head", first, last) as number:
        low, high = (
            builder.part(name, tiles, maximum(at - number * each, 0), least=0)
            for name, at in (("low", start), ("high", stop))
        )
        builder.stmts += _head(Head(node, operands, result, number), blocking, low, high, costs)
    surplus = undecided(sizes.work - costs.threads.min_work)
    return [ParallelFor(count, begin, end, builder.stmts, products, surplus)]


def _head(
    head: Head, blocking: AttentionBlocking, low: Size, high: Size, costs: CpuCostModel
) -> list[Stmt]:
    """The tiles of rows from `low` up to `high`, or all rows if they are too few for one tile."""
    rows, few, distance = (
        head.sizes.rows,
        costs.attention.min_tile_rows - 1,
        costs.caches.prefetch_rows,
    )

    def in_tiles() -> list[Stmt]:
        return TileBuilder(head, blocking, distance).build(low, high)

    if provably_le(few + 1, rows):
        return in_tiles()
    row_by_row = RowBuilder(head, blocking._replace(rows=1, chunk=few), distance).build(0, rows)
    return row_by_row if provably_le(rows, few) else [If(holds(few - rows), row_by_row, in_tiles())]


def _products(node: Node, operands: Sequence[Element], result: Buffer) -> list[Nest]:
    """The two products as plain nests, from which reports count operations and bytes."""
    sizes = AttentionSizes.of(node)
    boxes = [(sizes.matrices, sizes.rows, sizes.keys, n) for n in (sizes.depth, sizes.features)]
    (number, row, key, k), feature = index_of(boxes[0]), index_of(boxes[1])[-1]
    head = Head(node, operands, result, number)
    score = private(head)
    query = operands[0]((0,) * len(sizes.heads) + (row, k))
    stores = (
        Store(score, (), apply("multiply", query, head.key(key, k))),
        head.store(row, feature, apply("multiply", load(score, ()), head.value(key, feature))),
    )
    return [
        Nest(box, (store,), Kind.REDUCE, (axis,), frozenset([node]))
        for box, store, axis in zip(boxes, stores, (3, 2))
    ]
