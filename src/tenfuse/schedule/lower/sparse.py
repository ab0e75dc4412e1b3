"""Lowers a sparse product to loops over blocks of its lines, which add in the order of the entries.

Vector code first checks a block's indices, which also brings them into L1. The sums then need no
tests. A block with an index out of range gives NaN, or zero for integers.

    y = csr(lines, places, data) @ x    =>    for block:
                                                reduce over its entries:  last maximum= places[...]
                                                if last < len(x):
                                                  for i in block:
                                                    reduce over k from lines[i] to lines[i + 1]:
                                                      y[i] add= data[k] * x[places[k]]
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial, reduce

import numpy as np

from tenfuse.cost_model.cpu import CpuCostModel
from tenfuse.cost_model.model import CostModel
from tenfuse.ir.dtypes import INT64
from tenfuse.ir.estimates import estimate
from tenfuse.ir.graph import Node, Value
from tenfuse.ir.indexing import Index, index_of
from tenfuse.ir.sizes import Shape, Size, Symbol, minimum
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.builder import BlockBuilder, ceil_div
from tenfuse.loopir.expressions import Scalar, apply, as_size, cast, literal, load, position
from tenfuse.loopir.statements import For, If, Kind, Let, Nest, Stmt, Store
from tenfuse.ops import SparseProduct
from tenfuse.schedule.fourier.butterflies import Complex
from tenfuse.schedule.lower.elements import Elements, parts_of
from tenfuse.schedule.matmul.blocking import power_of_two

_UNSIGNED = np.dtype(np.uint64)


def lower_sparse_product(
    node: Node, elements: Elements, result: Buffer, costs: CostModel
) -> list[Stmt]:
    """Statements that put the product in `result`. The operands must lie in memory."""
    assert isinstance(costs, CpuCostModel), "other devices expand a sparse product"
    return _SparseLowering(node, elements, result, costs).lowered()


class _SparseLowering(BlockBuilder):
    def __init__(self, node: Node, elements: Elements, result: Buffer, costs: CpuCostModel) -> None:
        super().__init__()
        assert isinstance(node.op, SparseProduct)
        self.op, self.node, self.at, self.result = node.op, node, elements.at, result
        self.lines, self.places, self.data, self.x = node.inputs
        self.costs, self.width = costs, self.x.shape[1:]

    def lowered(self) -> list[Stmt]:
        form, (entries,), costs = self.op.form, self.data.shape, self.costs
        if form != "csr" or entries == 0:
            self._fill(0, self.op.rows, 0)
        if entries == 0:
            return self.stmts
        count = entries if form == "coo" else self.lines.shape[0] - 1
        height = costs.matmul.sparse_block_entries
        if form != "coo":
            height = power_of_two(
                height * estimate(count) // max(estimate(entries), estimate(count))
            )
        # `share_sparse_rows` knows this loop, and the two symbols with which it begins.
        block, top = Symbol("block", 0, ceil_div(count, height) - 1), Symbol("top", 0, count - 1)
        length = minimum(height, count - top.expr)
        size = Symbol("size", 1, length)
        before = self.stmts
        self.stmts = [Let(top, position(block.expr * height)), Let(size, position(length))]
        (self._of_entries if form == "coo" else self._of_lines)(top.expr, size.expr)
        return [*before, For(block, 0, ceil_div(count, height), self.stmts, in_order=True)]

    def _of_entries(self, top: Size, size: Size) -> None:
        limits = (self.lines, self.op.rows), (self.places, self.x.shape[0])
        tests = [self._are_below(indices, limit, top, size) for indices, limit in limits]
        with self._if_valid(tests, 0, self.op.rows):
            self._scatter(top, size, None)

    def _of_lines(self, top: Size, size: Size) -> None:
        (entries,), (i,), by_rows = self.data.shape, index_of((size,)), self.op.form == "csr"
        falls = apply("greater", *(self.at(self.lines, (top + i + k,)) for k in (0, 1)))
        never_falls = apply("equal", self._most(size, cast(falls, self.lines.dtype)), position(0))
        first, last = (cast(self._pointer(line), _UNSIGNED) for line in (top, top + size))
        most = cast(position(entries), _UNSIGNED)
        stop = self.bind("block_stop", cast(apply("minimum", last, most), INT64), 0, entries)
        start = apply("minimum", first, cast(position(stop), _UNSIGNED))
        begin = self.bind("block_start", cast(start, INT64), 0, stop)
        limit = self.x.shape[0] if by_rows else self.op.rows
        tests = [never_falls, apply("less_equal", first, last), apply("less_equal", last, most)]
        tests.append(self._are_below(self.places, limit, begin, stop - begin))
        with (
            self._if_valid(tests, *((top, size) if by_rows else (0, self.op.rows))),
            self.loop("line", top, top + size, in_order=True) as line,
        ):
            stop = self.bind("line_stop", self._pointer(line + 1), 0, entries)
            begin = self.bind("line_start", self._pointer(line), 0, stop)
            (self._gather if by_rows else self._scatter)(begin, stop - begin, line)

    def _pointer(self, line: Size) -> Scalar:
        return cast(self.at(self.lines, (line,)), INT64)

    def _are_below(self, indices: Value, limit: Size, start: Size, count: Size) -> Scalar:
        """Whether some `indices` lie from zero up to `limit`. Unsigned, a negative one is large."""
        unsigned = np.dtype(f"u{indices.dtype.itemsize}")
        most = self._most(count, cast(self.at(indices, (start + index_of((count,))[0],)), unsigned))
        last = apply("minimum", position(limit - 1), position(int(np.iinfo(indices.dtype).max)))
        return apply("less_equal", cast(most, _UNSIGNED), cast(last, _UNSIGNED))

    def _most(self, count: Size, value: Scalar) -> Scalar:
        most = Buffer(value.dtype, (), ())
        self._emit((count,), [Store(most, (), value, combine="maximum")], Kind.REDUCE, (0,))
        return cast(load(most, ()), INT64)

    @contextmanager
    def _if_valid(self, tests: list[Scalar], top: Size, rows: Size) -> Iterator[None]:
        """Otherwise so many `rows` of the result are spoilt."""
        choice, outer = If(reduce(partial(apply, "bitwise_and"), tests), []), self.stmts
        self.stmts = choice.then
        yield
        self.stmts = choice.otherwise
        self._fill(top, rows, np.nan if self.result.dtype.kind == "f" else 0)
        self.stmts = [*outer, choice]

    def _fill(self, top: Size, rows: Size, number: float) -> None:
        row, *rest = index_of(extents := (rows, *self.result.shape[1:]))
        value = literal(number, self.result.dtype)
        self._emit(extents, [Store(self.result, (top + row, *rest), value)])

    def _gather(self, start: Size, count: Size, line: Size) -> None:
        width = () if self.width == (1,) else self.width
        *column, k = index_of(extents := (*width, count))
        place = self._index(self.places, start + k)
        stores = self._stores(start + k, line, place, (*column, 0)[: len(self.width)])
        self._emit(extents, stores, Kind.REDUCE, (len(width),), blocked=True)

    def _scatter(self, start: Size, count: Size, line: Size | None) -> None:
        """`line` is the column of all these entries, unless each has its own."""

        def stores(entry: Size, column: Index, to: Size | None = None) -> list[Store]:
            rows = self.lines if line is None else self.places
            to = self._index(rows, entry) if to is None else to
            of = self._index(self.places, entry) if line is None else line
            return self._stores(entry, to, of, column)

        (width,) = self.width or (1,)
        if isinstance(width, int) and width <= self.costs.vectors.max_unrolled_axis:
            columns = [(c,)[: len(self.width)] for c in range(width)]
            each = [s for column in columns for s in stores(start + index_of((count,))[0], column)]
            self._emit((count,), each, Kind.SCATTER, (0,))
            return
        with self.loop("entry", start, start + count, in_order=True) as entry:
            row = cast(self.at(self.lines if line is None else self.places, (entry,)), INT64)
            terms = stores(entry, index_of(self.width), self.bind("to", row, 0, self.op.rows - 1))
            sums = [Store(*s[:2], apply("add", load(*s[:2]), s.value)) for s in terms]
            self._emit(self.width, sums)

    def _index(self, indices: Value, entry: Size) -> Size:
        return as_size(cast(self.at(indices, (entry,)), INT64))

    def _stores(self, entry: Size, to: Size, of: Size, column: Index) -> list[Store]:
        """What adds an entry times row `of` of the operand to row `to` of the result."""
        parts = parts_of(self.x)
        a = [cast(self.at(self.data, (entry,), part), self.result.dtype) for part in parts]
        b = [self.at(self.x, (of, *column), part) for part in parts]
        terms = (Complex(*a) * Complex(*b)).parts if parts[1:] else [apply("multiply", *a, *b)]
        return [
            Store(self.result, (to, *column, *part), term, combine="add")
            for part, term in zip(parts, terms)
        ]

    def _emit(
        self,
        extents: Shape,
        stores: list[Store],
        kind: Kind = Kind.MAP,
        along: tuple[int, ...] = (),
        blocked: bool = False,
    ) -> None:
        nodes = frozenset([self.node])
        self.stmts.append(Nest(extents, tuple(stores), kind, along, nodes, blocked, in_bounds=True))
