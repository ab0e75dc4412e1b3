"""Shares the rows of each sparse product among threads, along with the map that reads them.

    for i from 0 to n:                      parallel block:
      reduce over k: y[i] add= ...            for i in block:
    map i < n:                      =>          reduce over k: y[i] add= ...
      r[i] = b[i] - y[i]                      map i in block:
                                                r[i] = b[i] - y[i]

A product by columns adds to any row from any line, so one thread makes it.
"""

from __future__ import annotations

from tenfuse.cost_model.cpu import CpuCostModel
from tenfuse.ir.estimates import estimate
from tenfuse.ir.indexing import index_of
from tenfuse.ir.sizes import Symbol, interval, minimum
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.builder import BlockBuilder, ceil_div
from tenfuse.loopir.expressions import position
from tenfuse.loopir.statements import (
    For,
    Kind,
    Let,
    LoopProgram,
    Nest,
    ParallelFor,
    Stmt,
    blocks_of,
    buffers_of,
    undecided,
    walk,
)
from tenfuse.ops import SparseProduct
from tenfuse.schedule.matmul.blocking import power_of_two
from tenfuse.schedule.readers import can_move_past


def share_sparse_rows(program: LoopProgram, costs: CpuCostModel) -> None:
    def visit(block: list[Stmt]) -> None:
        for at in reversed(range(len(block))):
            stmt = block[at]
            if isinstance(stmt, For) and stmt.in_order and (sums := _sums(stmt)):
                reader = _reader(stmt, sums, block[at + 1 :])
                block[at] = _shared(stmt, sums, reader, costs)
                if reader:
                    block.remove(reader)
            elif not isinstance(stmt, ParallelFor):
                for inner in blocks_of(stmt):
                    visit(inner)

    visit(program.body)


def _sums(loop: For) -> Nest | None:
    """The nest of `loop`, if that is over the lines of a sparse product."""
    *_, last = walk([loop])
    is_ours = isinstance(last, Nest) and all(isinstance(n.op, SparseProduct) for n in last.nodes)
    return last if isinstance(last, Nest) and is_ours and last.nodes else None


def _reader(loop: For, sums: Nest, later: list[Stmt]) -> Nest | None:
    """The first nest that uses the product, if each of its rows needs only that row of it."""
    result, between = sums.stores[0].buffer, list[Nest]()
    for stmt in later if sums.kind is Kind.REDUCE else ():
        if not isinstance(stmt, Nest):
            break
        if result not in stmt.accesses_to:
            between.append(stmt)
            continue
        if stmt.kind is not Kind.MAP or stmt.extents[:1] != (loop.stop,):
            break
        row = index_of(stmt.extents)[0]
        is_in_step = all(access.index[0] == row for access in stmt.accesses_to[result])
        operands: set[Buffer] = {b for inner in walk([loop]) for b in buffers_of(inner)} - {result}
        keeps_operands = operands.isdisjoint(store.buffer for store in stmt.stores)
        return stmt if is_in_step and keeps_operands and can_move_past(stmt, between) else None
    return None


def _shared(loop: For, sums: Nest, reader: Nest | None, costs: CpuCostModel) -> ParallelFor:
    (node,), lines = sums.nodes, loop.stop
    (entries,), (_, width) = (value.shape for value in node.inputs[2:])
    assert lines is not None
    work = (entries + lines) * (
        costs.matmul.sparse_entry_cost + costs.matmul.sparse_column_cost * width
    )
    surplus = work - costs.threads.min_work
    # Reports see one nest for all the entries.
    reported = [Nest((entries, width), (), nodes=sums.nodes), *([reader] if reader else [])]
    is_shared = sums.kind is Kind.REDUCE and interval(surplus)[1] >= 0
    height = min(costs.matmul.sparse_block_rows, estimate(lines) // costs.threads.min_rows)
    height = power_of_two(height) if is_shared else costs.matmul.sparse_block_rows
    blocks = ceil_div(lines, height)
    count = blocks if is_shared else 1
    begin, end = Symbol("begin", 0, count - 1), Symbol("end", 1, count)

    builder = BlockBuilder()
    with builder.loop(
        "block", *((begin.expr, end.expr) if is_shared else (0, blocks)), in_order=True
    ) as block:
        top = builder.let("top", block * height, 0, lines - 1)
        rows = builder.let("rows", minimum(height, lines - top), 1, lines - top)
        with builder.loop("row", 0, rows, in_order=True) as row:
            builder.stmts += [Let(loop.counter, position(top + row)), *loop.body]
        if reader:
            extents = (rows, *reader.extents[1:])
            row, *rest = index_of(extents)
            builder.stmts.append(reader.over(extents, (top + row, *rest)))
    test = undecided(surplus) if is_shared else -1
    return ParallelFor(count, begin, end, builder.stmts, reported, test)
