"""Shares the rows of each sparse product among threads, along with the map that reads them.

    for block:                              parallel block:
      for i in block:                         for i in block:
        reduce over k: y[i] add= ...    =>      reduce over k: y[i] add= ...
    map i < n:                                map i in block:
      r[i] = b[i] - y[i]                        r[i] = b[i] - y[i]

In the forms other than CSR any entry may add to any row, so one thread makes the product.
"""

from __future__ import annotations

from dataclasses import replace

from tenfuse.cost_model.cpu import CpuCostModel
from tenfuse.ir.graph import Node
from tenfuse.ir.indexing import index_of
from tenfuse.ir.sizes import Symbol, interval, product
from tenfuse.loopir.buffers import Space
from tenfuse.loopir.statements import (
    For,
    If,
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
from tenfuse.schedule.readers import can_move_past


def share_sparse_rows(program: LoopProgram, costs: CpuCostModel) -> None:
    def visit(block: list[Stmt]) -> None:
        for at in reversed(range(len(block))):
            match stmt := block[at]:
                case For(in_order=True, body=[*_, If(otherwise=[Nest() as fill])]) if nodes := [
                    node for node in fill.nodes if isinstance(node.op, SparseProduct)
                ]:
                    reader = _reader(stmt, nodes[0], fill, block[at + 1 :])
                    block[at] = _shared(stmt, nodes[0], reader, costs)
                    if reader:
                        block.remove(reader)
                case _ if not isinstance(stmt, ParallelFor):
                    for inner in blocks_of(stmt):
                        visit(inner)

    visit(program.body)


def _is_by_rows(node: Node) -> bool:
    return isinstance(node.op, SparseProduct) and node.op.form == "csr"


def _reader(loop: For, node: Node, fill: Nest, later: list[Stmt]) -> Nest | None:
    """The first nest that uses the product, if each of its rows needs only that row of it."""
    result, between = fill.stores[0].buffer, list[Nest]()
    for stmt in later if _is_by_rows(node) else ():
        if not isinstance(stmt, Nest):
            break
        if result not in stmt.accesses_to:
            between.append(stmt)
            continue
        if stmt.kind is not Kind.MAP or stmt.extents[:1] != node.outputs[0].shape[:1]:
            break
        row = index_of(stmt.extents)[0]
        is_in_step = all(access.index[0] == row for access in stmt.accesses_to[result])
        operands = {buffer for inner in walk([loop]) for buffer in buffers_of(inner)} - {result}
        keeps_operands = operands.isdisjoint(store.buffer for store in stmt.stores)
        return stmt if is_in_step and keeps_operands and can_move_past(stmt, between) else None
    return None


def _shared(loop: For, node: Node, reader: Nest | None, model: CpuCostModel) -> ParallelFor:
    (entries,), (rows, *columns), costs = node.inputs[2].shape, node.outputs[0].shape, model.matmul
    work = (entries + rows) * (
        costs.sparse_entry_cost + costs.sparse_column_cost * product(columns)
    )
    surplus = work - model.threads.min_work
    for check in (stmt for stmt in loop.body if isinstance(stmt, Nest)):
        for store in check.stores:
            store.buffer.space = Space.PRIVATE
    # Reports see one nest for all the entries.
    reported = [Nest((entries, *columns), (), nodes=frozenset([node]))]
    if reader:
        top, size = (stmt.symbol.expr for stmt in loop.body[:2] if isinstance(stmt, Let))
        row, *rest = index_of(extents := (size, *reader.extents[1:]))
        loop = replace(loop, body=[*loop.body, reader.over(extents, (top + row, *rest))])
        reported.append(reader)
    assert loop.stop is not None
    count = loop.stop if _is_by_rows(node) and interval(surplus)[1] >= 0 else 1
    begin, end = Symbol("begin", 0, count - 1), Symbol("end", 1, count)
    if count == 1:
        return ParallelFor(1, begin, end, [loop], reported, -1)
    body: list[Stmt] = [replace(loop, start=begin.expr, stop=end.expr)]
    return ParallelFor(count, begin, end, body, reported, undecided(surplus))
