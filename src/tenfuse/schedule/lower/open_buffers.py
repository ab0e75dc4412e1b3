"""Gives open arrays buffers that grow, each with a scalar that counts the rows in use.

An array that began as zeros must read as zero wherever nothing was stored. So it grows for reads as
well as for writes, and its new rows are filled.

    %1 = empty: f64[OPEN]                   allocate a to 0 rows
                                    =>      map:  length[] = 0
    %2 = update(%1, x, k)                   allocate a to k + 1 rows
                                            map:  length[] = maximum(length[], k + 1)
                                            map:  a[k] = x[]
"""

from __future__ import annotations

from collections import defaultdict
from itertools import count

from tenfuse.ir.dtypes import INT64
from tenfuse.ir.graph import ArrayType, Graph, Value
from tenfuse.ir.indexing import IndexMap, index_of
from tenfuse.ir.open_arrays import is_open, placement, rows_reached
from tenfuse.ir.sizes import LARGEST_SIZE, Size, Symbol, maximum
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.expressions import Scalar, apply, literal, load, position
from tenfuse.loopir.statements import (
    Allocate,
    Let,
    Nest,
    Stmt,
    Store,
    SwapBuffers,
    blocks_of,
    walk,
)
from tenfuse.ops import Update, View
from tenfuse.ops.control import passed_values


class OpenBuffers:
    """Each method appends to the `stmts` that it is given."""

    def __init__(self, graph: Graph) -> None:
        self.zeroed = _made_from_zeros(graph)
        self._lengths: dict[Buffer, Buffer] = {}
        self._counting: dict[Stmt, Buffer] = {}  # The statements that only set a buffer's length.
        self._measured: set[Buffer] = set()  # The buffers whose lengths are read.
        self._serials = count()

    def new(self, type_: ArrayType, stmts: list[Stmt]) -> Buffer:
        buffer = Buffer.holding(type_)
        buffer.capacity, buffer.may_hold_garbage = self._symbol("capacity"), True
        self._lengths[buffer] = Buffer(INT64, (), ())
        _allocate(buffer, 0, stmts)
        self._set_length(buffer, position(0), stmts)
        return buffer

    def length(self, buffer: Buffer) -> Scalar:
        self._measured.add(buffer)
        return load(self._lengths[buffer], ())

    def reach(self, value: Value, buffer: Buffer, index_map: IndexMap, stmts: list[Stmt]) -> None:
        """Grows the buffer of `value` to include the elements `index_map`."""
        rows = rows_reached(index_map)
        _allocate(buffer, rows, stmts)
        if value in self.zeroed:
            filled = self._named_length(buffer, stmts)
            extents = (maximum(rows - filled, 0), *buffer.shape[1:])
            index = placement(buffer.shape, extents, filled).index
            _emit(Nest(extents, (Store(buffer, index, literal(0, buffer.dtype)),)), stmts)
        longest = apply("maximum", load(self._lengths[buffer], ()), position(rows))
        self._set_length(buffer, longest, stmts)

    def copy(self, source: Buffer, target: Buffer, stmts: list[Stmt]) -> None:
        rows = self._named_length(source, stmts)
        _allocate(target, rows, stmts)
        self._set_length(target, position(rows), stmts)
        extents = (rows, *source.shape[1:])
        index = index_of(extents)
        _emit(Nest(extents, (Store(target, index, load(source, index)),)), stmts)

    def swap(self, a: Buffer, b: Buffer, stmts: list[Stmt]) -> None:
        lengths = (Store(self._lengths[x], (), self.length(y)) for x, y in ((a, b), (b, a)))
        stmts += [SwapBuffers(a, b), Nest((), tuple(lengths))]

    def drop_unread_lengths(self, stmts: list[Stmt]) -> None:
        unread = {stmt for stmt, buffer in self._counting.items() if buffer not in self._measured}
        for block in [stmts, *(block for stmt in walk(stmts) for block in blocks_of(stmt))]:
            block[:] = [stmt for stmt in block if stmt not in unread]

    def _set_length(self, buffer: Buffer, rows: Scalar, stmts: list[Stmt]) -> None:
        stmts.append(Nest((), (Store(self._lengths[buffer], (), rows),)))
        self._counting[stmts[-1]] = buffer

    def _named_length(self, buffer: Buffer, stmts: list[Stmt]) -> Size:
        symbol = self._symbol("rows")
        stmts.append(Let(symbol, self.length(buffer)))
        return symbol.expr

    def _symbol(self, stem: str) -> Symbol:
        return Symbol(f"{stem}{next(self._serials)}", 0, LARGEST_SIZE)


def _allocate(buffer: Buffer, rows: Size, stmts: list[Stmt]) -> None:
    """Allocates ahead of the last run of nests, which can then fuse with those that follow."""
    at = len(stmts)
    while at and isinstance(stmts[at - 1], Nest):
        at -= 1
    stmts.insert(at, Allocate(buffer, rows))


def _emit(nest: Nest, stmts: list[Stmt]) -> None:
    if 0 not in nest.extents:
        stmts.append(nest)


def _made_from_zeros(graph: Graph) -> set[Value]:
    """The open arrays that may have begun as zeros."""
    later: defaultdict[Value, list[Value]] = defaultdict(list)
    work: list[Value] = []
    for node in graph.walk():
        if any(is_open(value.shape) for value in node.outputs):
            for source, target in passed_values(node):
                later[source].append(target)
            if isinstance(node.op, Update):
                later[node.inputs[0]] += node.outputs
            elif isinstance(node.op, View):
                work += node.outputs
    found = set()
    while work:
        if (value := work.pop()) not in found:
            found.add(value)
            work += later[value]
    return found
