"""The product of a compressed sparse matrix and a dense one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from tenfuse.ir.dtypes import HALVES, INT64, kind
from tenfuse.ir.graph import ArrayType, Node, Value, require
from tenfuse.ir.indexing import IndexMap, index_of
from tenfuse.ir.sizes import Shape, Size, Symbol, provably_le, substitute, symbols_in
from tenfuse.ops.calculus import Calculus
from tenfuse.ops.creation import Constant, Iota
from tenfuse.ops.elementwise import Cast, Elementwise
from tenfuse.ops.movement import Gather, Scatter, View
from tenfuse.ops.numpy_source import Code, SourceWriter
from tenfuse.ops.operation import Operation, Substitution, Tangents
from tenfuse.ops.reduction import Scan

_SOURCE = """def $(pointers, indices, data, x, rows, by_columns):
    used = slice(pointers[0], pointers[-1])
    lines = np.repeat(np.arange(len(pointers) - 1), np.diff(pointers))
    to, of = (indices[used], lines) if by_columns else (lines, indices[used])
    y = np.zeros((rows, x.shape[1]), x.dtype)
    np.add.at(y, to, data[used, None].astype(x.dtype) * x[of])
    return y"""


@dataclass(frozen=True)
class SparseProduct(Operation):
    """`(pointers, indices, data, x)`: a matrix with so many `rows`, times the real matrix `x`.

    A *line* is a row, as in CSR, or `by_columns` a column, as in CSC. Line `i` has the entries from
    `pointers[i]` up to `pointers[i + 1]`, and `indices` are their places along it. `data` is cast
    to the dtype of `x`. If pointers or indices are out of range the result is unspecified, but
    nothing outside the arrays is touched.
    """

    rows: Size
    by_columns: bool

    @property
    def reads(self) -> frozenset[Symbol]:
        return symbols_in(self.rows)

    def substitute(self, values: Substitution) -> Self:
        return replace(self, rows=substitute(self.rows, values))

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        pointers, indices, data, x = operands
        require(kind(pointers.dtype) == kind(indices.dtype) == "i", "the places are not integers")
        is_real = kind(x.dtype) in "iuf" and x.dtype not in HALVES and kind(data.dtype) != "c"
        require(is_real, "a sparse product takes real numbers")
        fits = len(x.shape) == 2 and len(data.shape) == 1 and indices.shape == data.shape
        lines = x.shape[0] if self.by_columns else self.rows
        require(fits and pointers.shape == (lines + 1,), "the shapes do not fit")
        require(provably_le(1, self.rows) and provably_le(1, x.shape[0]), "the matrix is empty")
        return [ArrayType(x.dtype, (self.rows, x.shape[1]))]

    def to_numpy(self, writer: SourceWriter, *operands: Code) -> str:
        arguments = ", ".join([*map(str, operands), writer.size(self.rows), str(self.by_columns)])
        return f"{writer.define('sparse_product', _SOURCE)}({arguments})"

    def tangent(self, calculus: Calculus, node: Node, tangents: Tangents) -> Value | None:
        (*pattern, data, x), (*_, of_data, of_x) = node.inputs, tangents
        total = of_data and calculus.emit(self, *pattern, of_data, x)
        return calculus.add(total, calculus.emit(self, *pattern, data, of_x)) if of_x else total

    def adjoint(
        self, calculus: Calculus, node: Node, k: int, seed: Value, total: Value | None
    ) -> Value | None:
        pointers, indices, data, x = node.inputs
        if k == 3:
            transposed = SparseProduct(x.shape[0], not self.by_columns)
            return calculus.add(total, calculus.emit(transposed, pointers, indices, data, seed))
        rows, columns, is_used = self._entries(calculus.emit, pointers, indices, x.shape[0])
        seeds, slopes = calculus.emit(Gather(), seed, rows), calculus.emit(Gather(), x, columns)
        part = calculus.sum(calculus.mul_no_nan(seeds, slopes), (1,))
        part = calculus.emit(Cast(data.dtype), calculus.apply("where", is_used, part, 0))
        return calculus.add(total, part)

    def expansion(self, emit: Callable[..., Value], *operands: Value) -> Value:
        """The product as a gather and a scatter over all the entries at once."""
        pointers, indices, data, x = operands
        rows, columns, is_used = self._entries(emit, pointers, indices, x.shape[0])
        picked, zero = emit(Gather(), x, columns), emit(Constant.of(0, x.dtype))
        along_rows = View(IndexMap(picked.shape, index_of(picked.shape)[:1]))
        terms = emit(Elementwise("multiply"), emit(along_rows, emit(Cast(x.dtype), data)), picked)
        terms = emit(Elementwise("where"), emit(along_rows, is_used), terms, zero)
        return _added_up(emit, (self.rows, x.shape[1]), terms, rows)

    def _entries(
        self, emit: Callable[..., Value], pointers: Value, indices: Value, columns: Size
    ) -> tuple[Value, Value, Value]:
        """Each entry's row and column, and whether it belongs to any line."""

        def clipped(places: Value, last: Size) -> Value:
            places = emit(Elementwise("maximum"), emit(Cast(INT64), places), emit(Iota((), 0)))
            return emit(Elementwise("minimum"), places, emit(Iota((), last)))

        (count,), lines = indices.shape, pointers.shape[0] - 1
        starts = _added_up(
            emit, (count + 1,), emit(Iota(pointers.shape, 1)), clipped(pointers, count)
        )
        begun = emit(View(IndexMap.identity((count,))), emit(Scan("add", 0), starts))
        unclipped = emit(Elementwise("subtract"), begun, emit(Iota((), 1)))
        line = clipped(unclipped, lines - 1)
        place = clipped(indices, (self.rows if self.by_columns else columns) - 1)
        is_used = emit(Elementwise("equal"), line, unclipped)
        return (place, line, is_used) if self.by_columns else (line, place, is_used)

    def __repr__(self) -> str:
        return f"sparse_product[{'csc' if self.by_columns else 'csr'}]"


def _added_up(emit: Callable[..., Value], shape: Shape, terms: Value, rows: Value) -> Value:
    zeros = emit(View(IndexMap(shape, ())), emit(Constant.of(0, terms.dtype)))
    return emit(Scatter(IndexMap.identity(shape), "add"), zeros, terms, rows)
