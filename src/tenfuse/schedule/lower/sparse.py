"""Lowers a sparse product to a loop over its lines, which adds in the order of the entries.

    y = csr(pointers, indices, data) @ x    =>    for i from 0 to rows:
                                                    let start, length = ...pointers[i]...
                                                    reduce c < 1 over k < length:
                                                      y[i, c] add= data[start + k] * x[indices[...

Pointers and indices are clamped, so that no contents can lead outside an array.
"""

from __future__ import annotations

import numpy as np

from tenfuse.ir.dtypes import INT64
from tenfuse.ir.graph import Node
from tenfuse.ir.indexing import index_of
from tenfuse.ir.sizes import Shape, Size
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.builder import BlockBuilder
from tenfuse.loopir.expressions import Scalar, apply, as_size, cast, literal, load, position
from tenfuse.loopir.statements import Kind, Nest, Stmt, Store
from tenfuse.ops import SparseProduct
from tenfuse.schedule.lower.elements import Elements
from tenfuse.schedule.nests import reordered


def lower_sparse_product(node: Node, elements: Elements, result: Buffer) -> list[Stmt]:
    """Statements that put the product in `result`. The operands must lie in memory."""
    op, (pointers, indices, data, x) = node.op, node.inputs
    assert isinstance(op, SparseProduct)
    (count,), (depth, width), nodes = data.shape, x.shape, frozenset([node])
    builder = BlockBuilder()
    if op.by_columns or count == 0:
        zero = Store(result, index_of(result.shape), literal(0, result.dtype))
        builder.stmts.append(_without_unit_axes(Nest(result.shape, (zero,), nodes=nodes)))
    if count == 0:
        return builder.stmts

    def place(entry: Size) -> Scalar:
        return _clamped(elements.at(indices, (entry,)), (op.rows if op.by_columns else depth) - 1)

    def term(entry: Size, row: Size, column: Size) -> Scalar:
        factor = cast(elements.at(data, (entry,)), result.dtype)
        return apply("multiply", factor, elements.at(x, (row, column)))

    def emit(extents: Shape, store: Store, kind: Kind = Kind.MAP, *along: int) -> None:
        nest = Nest(extents, (store,), kind, along, nodes, kind is Kind.REDUCE, in_bounds=True)
        builder.stmts.append(_without_unit_axes(nest))

    with builder.loop("line", 0, pointers.shape[0] - 1, in_order=True) as line:
        first, last = (elements.at(pointers, (line + k,)) for k in (0, 1))
        stop = builder.bind("line_stop", _clamped(last, count), 0, count)
        start = builder.bind("line_start", _clamped(first, stop), 0, stop)
        if not op.by_columns:
            column, k = index_of(extents := (width, stop - start))
            value = term(start + k, as_size(place(start + k)), column)
            emit(extents, Store(result, (line, column), value, combine="add"), Kind.REDUCE, 1)
        elif width == 1:
            (k,) = index_of(extents := (stop - start,))
            at, value = (as_size(place(start + k)), 0), term(start + k, line, 0)
            emit(extents, Store(result, at, value, combine="add"), Kind.SCATTER, 0)
        else:
            with builder.loop("entry", start, stop, in_order=True) as entry:
                at = builder.bind("place", place(entry), 0, op.rows - 1), *index_of((width,))
                value = apply("add", load(result, at), term(entry, line, at[1]))
                emit((width,), Store(result, at, value))
    return builder.stmts


def _clamped(number: Scalar, last: Size) -> Scalar:
    """From zero to `last`, by one comparison: taken as unsigned, a negative number is large."""
    unsigned = np.dtype(np.uint64)
    least = apply("minimum", cast(cast(number, INT64), unsigned), cast(position(last), unsigned))
    return cast(least, INT64)


def _without_unit_axes(nest: Nest) -> Nest:
    return reordered(nest, [axis for axis, extent in enumerate(nest.extents) if extent != 1])
