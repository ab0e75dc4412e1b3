"""Sparse matrices as lists of entries, in which sums and products keep every derivative.

The library's own arrays would not do: it drops an entry that happens to be zero.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenfuse.decompositions import sparse as sparse_products
from tenfuse.decompositions.basics import Array, as_array, cast, full
from tenfuse.decompositions.distinct import repeated_places
from tenfuse.decompositions.extents import bind, conform
from tenfuse.decompositions.indexing import scatter
from tenfuse.decompositions.searching import picked
from tenfuse.frontends.numpy.host import sparse
from tenfuse.frontends.numpy.host.differentiable.rules import (
    fixed_shape,
    inexact,
    insist,
    is_constant,
    positions,
    snapshot,
    twin_of,
)
from tenfuse.frontends.numpy.host.emit import emit_call
from tenfuse.frontends.numpy.host.operands import Operands
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.library_objects import LibraryObject, watch_outer
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.ir.dtypes import FLOAT64, INT64
from tenfuse.ir.graph import ArrayType, Value
from tenfuse.ir.sizes import LARGEST_SIZE
from tenfuse.tracing.array import FakeArray


class Entries(NamedTuple):
    """The matrix that is the sum of these entries. Indices are int64, and in range."""

    shape: tuple[int, int]
    rows: Array
    columns: Array
    data: Array

    @staticmethod
    def of(shape: Sequence[int], rows: Any, columns: Any, data: Any) -> Entries:
        """From arrays that broadcast together. An entry outside the shape counts as zero."""
        (height, width), arrays = shape, [*map(as_array, (rows, columns, data))]
        insist(min(shape) > 0)
        rows, columns, data = (x.ravel() for x in np.broadcast_arrays(*arrays))
        inside = cast(rows, INT64).clip(0, height - 1), cast(columns, INT64).clip(0, width - 1)
        data = np.where((inside[0] == rows) & (inside[1] == columns), inexact(data), 0)
        return Entries((height, width), *map(snapshot, (*inside, data)))

    @property
    def T(self) -> Entries:
        return Entries(self.shape[::-1], self.columns, self.rows, self.data)

    def holding(self, data: Array) -> Entries:
        return self._replace(data=data)

    def only(self, is_kept: Array) -> Entries:
        return self.holding(np.where(is_kept, self.data, 0))

    def times(self, x: Array) -> Array:
        """The product with a dense vector or matrix."""
        x = conform(x, (self.shape[1], *x.extents[1:]), "matmul: dimension mismatch")
        x = cast(x, np.result_type(x.dtype, self.data.dtype))
        return sparse_products.by_entries("coo", self.shape[0], x, *self[1:])

    def added_at(self, shape: tuple[int, ...], *places: Array) -> Array:
        """A dense array, to which each entry is added at its place."""
        total = full(shape, cast(0, self.data.dtype))
        np.add.at(total, places, self.data)
        return total

    def dense(self) -> Array:
        return self.added_at(self.shape, self.rows, self.columns)


def joined(shape: Sequence[int], terms: Sequence[Entries]) -> Entries:
    """The sum of the terms, each of which fits in the top left corner of `shape`."""
    return Entries((shape[0], shape[1]), *map(np.concatenate, zip(*(x[1:] for x in terms))))


def product(a: Entries, b: Entries) -> Entries:
    """An entry for each pair of entries that meet."""
    counts, order = full((b.shape[0],), cast(0, INT64)), np.argsort(b.rows, kind="stable")
    scatter(counts, full(b.rows.extents, cast(1, INT64)), [b.rows], "add")
    partners = picked(counts, a.columns)
    shifts = picked(np.cumsum(counts), a.columns) - np.cumsum(partners)
    left = repeated_places(partners)
    right = picked(order, positions(left.extents[0]) + picked(shifts, left))
    data = picked(a.data, left) * picked(b.data, right)
    return Entries((a.shape[0], b.shape[1]), picked(a.rows, left), picked(b.columns, right), data)


def is_sparse(x: Any) -> bool:
    return isinstance(x, OpaqueObject) and hasattr(x.sample, "tocoo")


def entries_of(matrix: Any) -> Entries:
    """Those of a sparse or a dense matrix."""
    if not isinstance(matrix, OpaqueObject):
        dense = as_array(getattr(matrix, "array", matrix))
        dense = dense[None] if dense.ndim == 1 else dense
        height, width = fixed_shape(dense)
        return Entries.of((height, width), positions(height)[:, None], positions(width), dense)
    insist(is_sparse(matrix))
    watch_outer([matrix])
    if twin := twin_of(matrix):
        return Entries(*twin)
    if isinstance(matrix, LibraryObject) and matrix.dense is not None and not is_constant(matrix):
        return entries_of(matrix.dense)
    return fetched(matrix, shape_of(matrix), _itself)


def shape_of(matrix: OpaqueObject) -> tuple[int, int]:
    insist(matrix.shape_key is not None)
    height, width = matrix.shape_key[0]
    insist(min(height, width) > 0)
    return height, width


def _itself(matrix: Any) -> Any:
    return matrix


def fetched(owner: OpaqueObject, shape: tuple[int, int], part: Callable[[Any], Any]) -> Entries:
    """A copy of a matrix that is `part` of the real object, made ahead of the loops that use it.

    It has no derivative.
    """
    context = current_context()
    key = owner.token.value if isinstance(owner, LibraryObject) else str(owner.source)
    with context.inside(sparse.home_of(owner) or context.region):
        values = context.once((key, part), lambda: _copied(owner, part))
    return Entries(shape, *map(FakeArray.holding, values))


def _copied(owner: OpaqueObject, part: Callable[[Any], Any]) -> Sequence[Value]:
    # If a derivative reaches these calls, its refusal names the call that made the matrix.
    maker = owner.token.value.node if isinstance(owner, LibraryObject) else None
    label = getattr(maker and maker.op, "label", owner.description)
    measured, copied = Operands(owner), Operands(owner)
    (count,) = emit_call(
        label, lambda *_: [part(measured.real(())).tocoo().nnz], measured, [ArrayType(INT64, ())]
    )
    shape, dtype = (bind(FakeArray.holding(count), 0, LARGEST_SIZE),), part(owner.sample).dtype
    dtypes = INT64, INT64, dtype if dtype.kind in "fc" else FLOAT64

    def copy(*_: Any) -> list[Any]:
        matrix = part(copied.real(())).tocoo()
        data = matrix.data.astype(dtypes[2], casting="same_kind", copy=False)
        return [matrix.row.astype(INT64), matrix.col.astype(INT64), data]

    return list(emit_call(label, copy, copied, [ArrayType(dtype, shape) for dtype in dtypes]))
