"""Attention on a CPU: a sweep of ordinary nests that holds the scores of only a few rows.

Threads share out the tiles of rows of all heads. The order of every sum depends on sizes alone.
"""

from __future__ import annotations

from collections.abc import Sequence

from tenfuse.ir.graph import Node
from tenfuse.ir.indexing import index_of
from tenfuse.ir.sizes import Size, Symbol, maximum, minimum, provably_le
from tenfuse.loopir.buffers import Buffer, upper_bound
from tenfuse.loopir.builder import BlockBuilder, parts_in
from tenfuse.loopir.expressions import apply, holds, load
from tenfuse.loopir.statements import If, Kind, Nest, ParallelFor, Stmt, Store
from tenfuse.schedule.attention.blocking import Blocking, choose_blocking
from tenfuse.schedule.attention.operands import Element, Head, Sizes
from tenfuse.schedule.attention.softmax import private
from tenfuse.schedule.attention.tiles import Rows, Tiles
from tenfuse.schedule.machine import Machine

_FEW_ROWS = 3  # For which packing costs more than it saves. They fit in any one tile.
_LEAST_PARALLEL_PRODUCTS = 60_000  # Below this, waking another thread costs more than it saves.


def attend(node: Node, operands: Sequence[Element], result: Buffer, machine: Machine) -> list[Stmt]:
    sizes = Sizes.of(node)
    blocking = choose_blocking(sizes, machine)
    tiles = parts_in(sizes.rows, blocking.rows)
    tasks = sizes.matrices * tiles
    products = upper_bound(
        sizes.matrices * sizes.rows * sizes.keys * (sizes.depth + sizes.features)
    )
    parallel = products >= _LEAST_PARALLEL_PRODUCTS
    count = tasks if parallel else minimum(tasks, 1)
    begin, end = Symbol("begin", 0, count - 1), Symbol("end", 1, count)
    start, stop = (begin.expr, end.expr) if parallel else (0, tasks)

    writer = BlockBuilder()
    each = writer.let("each", tiles, 1, tiles)
    first = writer.let("first_head", start // each, 0, sizes.matrices - 1)
    last = writer.let("last_head", parts_in(stop, each), 1, sizes.matrices)
    with writer.loop("head", first, last) as number:
        low, high = (
            writer.part(name, tiles, maximum(at - number * each, 0), least=0)
            for name, at in (("low", start), ("high", stop))
        )
        writer.stmts += _head(Head(node, operands, result, number), blocking, low, high)
    return [ParallelFor(count, begin, end, writer.stmts, _summary(node, operands, result))]


def _head(head: Head, blocking: Blocking, low: Size, high: Size) -> list[Stmt]:
    def written(writer: Rows, low: Size, high: Size) -> list[Stmt]:
        writer.write(low, high)
        return writer.stmts

    rows = head.sizes.rows
    if provably_le(_FEW_ROWS + 1, rows):
        return written(Tiles(head, blocking), low, high)
    few = written(Rows(head, blocking._replace(rows=1, chunk=_FEW_ROWS)), 0, rows)
    if provably_le(rows, _FEW_ROWS):
        return few
    return [If(holds(_FEW_ROWS - rows), few, written(Tiles(head, blocking), low, high))]


def _summary(node: Node, operands: Sequence[Element], result: Buffer) -> list[Nest]:
    """The two products as plain nests, from which reports count operations and bytes."""
    sizes = Sizes.of(node)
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
