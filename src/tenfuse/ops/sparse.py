"""The product of a sparse matrix and a dense vector or matrix."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

from tenfuse.ir.dtypes import HALVES, INT64, DType, kind, part_dtype
from tenfuse.ir.graph import ArrayType, Node, Value, require
from tenfuse.ir.indexing import IndexMap, index_of
from tenfuse.ir.sizes import Shape, Size, Symbol, provably_le, substitute, symbols_in
from tenfuse.ops.batching import Batched, Batching, Operand
from tenfuse.ops.calculus import Calculus
from tenfuse.ops.creation import Constant, Iota
from tenfuse.ops.elementwise import Cast, Elementwise
from tenfuse.ops.movement import Gather, Scatter, View
from tenfuse.ops.numpy_source import Code, SourceWriter
from tenfuse.ops.operation import Operation, Substitution, Tangents
from tenfuse.ops.reduction import Scan

_Emit: TypeAlias = Callable[..., Value]

_SOURCE = """def $(form, rows, lines, places, data, x):
    if form != "coo":
        places, data = places[lines[0] : lines[-1]], data[lines[0] : lines[-1]]
        lines = np.repeat(np.arange(len(lines) - 1), np.diff(lines))
    to, of = (places, lines) if form == "csc" else (lines, places)
    y = np.zeros((rows, *x.shape[1:]), x.dtype)
    np.add.at(y, to, (data.astype(x.dtype) * x[of].T).T)
    return y"""


@dataclass(frozen=True)
class SparseProduct(Operation):
    """`(lines, places, data, x)`: a matrix with so many `rows`, times the vector or matrix `x`.

    A *line* is a column in the `form` "csc", and a row in "csr" and "coo". Each entry has a place
    along its line. In "coo", `lines` has the line of each. Otherwise line `i` has the entries from
    `lines[i]` up to `lines[i + 1]`. `data` is cast to the dtype of `x`, and is complex if that is.
    If an index is out of range the result is unspecified, but no other memory is touched.
    """

    form: str
    rows: Size

    @property
    def reads(self) -> frozenset[Symbol]:
        return symbols_in(self.rows)

    def substitute(self, values: Substitution) -> Self:
        return replace(self, rows=substitute(self.rows, values))

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        lines, places, data, x = operands
        require(kind(lines.dtype) == kind(places.dtype) == "i", "the indices are not integers")
        are_alike = (kind(data.dtype) == "c") == (kind(x.dtype) == "c")
        require(are_alike and kind(x.dtype) != "b" and x.dtype not in HALVES, "unfit dtypes")
        require(len(x.shape) in (1, 2) and len(data.shape) == 1, "the ranks do not fit")
        length = {"csr": self.rows + 1, "csc": x.shape[0] + 1, "coo": data.shape[0]}[self.form]
        require(places.shape == data.shape and lines.shape == (length,), "the shapes do not fit")
        require(provably_le(1, self.rows) and provably_le(1, x.shape[0]), "the matrix is empty")
        return [ArrayType(x.dtype, (self.rows, *x.shape[1:]))]

    def to_numpy(self, writer: SourceWriter, *operands: Code) -> str:
        arguments = ", ".join([repr(self.form), writer.size(self.rows), *map(str, operands)])
        return f"{writer.define('sparse_product', _SOURCE)}({arguments})"

    def tangent(self, calculus: Calculus, node: Node, tangents: Tangents) -> Value | None:
        (*pattern, data, x), (*_, of_data, of_x) = node.inputs, tangents
        total = of_data and calculus.emit(self, *pattern, of_data, x)
        return calculus.add(total, calculus.emit(self, *pattern, data, of_x)) if of_x else total

    def adjoint(
        self, calculus: Calculus, node: Node, k: int, seed: Value, total: Value | None
    ) -> Value | None:
        (lines, places, data, x), emit = node.inputs, calculus.emit
        if k == 3:
            form = {"csr": "csc", "csc": "csr"}.get(self.form, "coo")
            pattern = (places, lines) if form == "coo" else (lines, places)
            part = emit(SparseProduct(form, x.shape[0]), *pattern, _conjugate(emit, data), seed)
            return calculus.add(total, part)
        rows, columns, is_used = self._entries(emit, lines, places, x.shape[0])
        seeds, slopes = emit(Gather(), seed, rows), _conjugate(emit, emit(Gather(), x, columns))

        def summed(terms: Value) -> Value:
            sums = calculus.sum(terms, tuple(range(1, len(x.shape))))
            return emit(Cast(part_dtype(data.dtype)), calculus.apply("where", is_used, sums, 0))

        parts = _product(emit, calculus.mul_no_nan, _parts(emit, seeds), _parts(emit, slopes))
        return calculus.add(total, _joined(emit, [*map(summed, parts)]))

    def expansion(self, emit: _Emit, *operands: Value) -> Value:
        """The product as a gather and a scatter over all the entries at once."""
        lines, places, data, x = operands
        rows, columns, is_used = self._entries(emit, lines, places, x.shape[0])
        picked, dtype = emit(Gather(), x, columns), part_dtype(x.dtype)
        spread = View(IndexMap(picked.shape, index_of(picked.shape)[:1]))

        def times(a: Value, b: Value) -> Value:
            return emit(Elementwise("multiply"), emit(spread, emit(Cast(dtype), a)), b)

        def summed(terms: Value) -> Value:
            terms = emit(Elementwise("where"), emit(spread, is_used), terms, _zero(emit, dtype))
            return _added_up(emit, (self.rows, *x.shape[1:]), terms, rows)

        parts = _product(emit, times, _parts(emit, data), _parts(emit, picked))
        return _joined(emit, [*map(summed, parts)])

    def _entries(
        self, emit: _Emit, lines: Value, places: Value, columns: Size
    ) -> tuple[Value, Value, Value]:
        """Each entry's row and column, and whether it belongs to any line."""

        def clipped(indices: Value, last: Size) -> Value:
            indices = emit(Elementwise("maximum"), emit(Cast(INT64), indices), _zero(emit, INT64))
            return emit(Elementwise("minimum"), indices, emit(Iota((), last)))

        (count,), order = places.shape, -1 if self.form == "csc" else 1
        if self.form != "coo":
            ones = emit(Iota(lines.shape, 1))
            begun = emit(Scan("add", 0), _added_up(emit, (count + 1,), ones, clipped(lines, count)))
            begun = emit(View(IndexMap.identity((count,))), begun)
            lines = emit(Elementwise("subtract"), begun, emit(Iota((), 1)))
        how_many, how_long = (self.rows, columns)[::order]
        line = clipped(lines, how_many - 1)
        row, column = (line, clipped(places, how_long - 1))[::order]
        return row, column, emit(Elementwise("equal"), line, emit(Cast(INT64), lines))

    def batch(self, batching: Batching, node: Node, *operands: Operand) -> Batched:
        """Items that share the matrix become columns of the dense operand."""
        *matrix, x = operands
        if any(each.is_batched for each in matrix):
            return None
        values = [each.value for each in matrix]
        if len(x.shape) == 1:
            return [batching.restored(batching.emit(self, *values, batching.along(x, 1)), 1)]
        return [
            batching.unfolded(batching.emit(self, *values, batching.folded(x, 1)), 1, x.shape[1])
        ]

    def __repr__(self) -> str:
        return f"sparse_product[{self.form}]"


def _zero(emit: _Emit, dtype: DType) -> Value:
    return emit(Constant.of(0, dtype))


def _added_up(emit: _Emit, shape: Shape, terms: Value, rows: Value) -> Value:
    zeros = emit(View(IndexMap(shape, ())), _zero(emit, terms.dtype))
    return emit(Scatter(IndexMap.identity(shape), "add"), zeros, terms, rows)


def _parts(emit: _Emit, z: Value) -> list[Value]:
    is_complex = kind(z.dtype) == "c"
    return [emit(Elementwise(name), z) for name in ("real", "imag")] if is_complex else [z]


def _joined(emit: _Emit, parts: list[Value]) -> Value:
    return emit(Elementwise("complex"), *parts) if parts[1:] else parts[0]


def _conjugate(emit: _Emit, z: Value) -> Value:
    real, *imag = _parts(emit, z)
    return _joined(emit, [real, *(emit(Elementwise("negative"), part) for part in imag)])


def _product(emit: _Emit, times: _Emit, z: list[Value], w: list[Value]) -> list[Value]:
    if len(z) == 1:
        return [times(*z, *w)]
    (a, b), (c, d) = z, w
    real = emit(Elementwise("subtract"), times(a, c), times(b, d))
    return [real, emit(Elementwise("add"), times(a, d), times(b, c))]
