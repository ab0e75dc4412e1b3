"""Products of SciPy's sparse matrices and arrays, in compiled code.

A matrix from outside gives its arrays as parameters. One that the program has made gives copies of
them, by a host call ahead of the loop that multiplies by it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tenfuse.cost_model.fixed import MAX_FUSED_DIAGONALS
from tenfuse.decompositions import sparse
from tenfuse.decompositions.basics import cast
from tenfuse.decompositions.extents import any_size, bind, conform, require
from tenfuse.frontends.numpy.host.emit import emit_call
from tenfuse.frontends.numpy.host.operands import Operands
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.library_objects import LibraryObject
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.ir.dtypes import INT64
from tenfuse.ir.graph import ArrayType, Graph
from tenfuse.ir.sizes import LARGEST_SIZE, Size, maximum
from tenfuse.tracing.array import FakeArray

_ARRAYS = {
    "csr": ("indptr", "indices", "data"),
    "csc": ("indptr", "indices", "data"),
    "coo": ("row", "col", "data"),
    "dia": ("offsets", "data"),
}
_RESULT_DTYPES = tuple(map(np.dtype, ("i4", "i8", "f4", "f8", "c8", "c16")))
_MISMATCH = "matmul: dimension mismatch"


def product(owner: OpaqueObject, method: str, operands: Sequence[Any]) -> Any:
    """The result of `owner`'s method, if that is a product that compiles; else None."""
    form, _, family = type(owner.sample).__name__.partition("_")
    stars = ("__mul__", "__rmul__") if family == "matrix" else ()
    if form not in _ARRAYS or method not in ("dot", "__matmul__", "__rmatmul__", *stars):
        return None
    matrix, is_reflected = owner.sample, method.startswith("__r")
    if len(operands) != 1 or type(x := operands[0]) is not FakeArray or len(matrix.shape) != 2:
        return None
    # With one row, a COO array's product is a scalar.
    fits = x.ndim == 1 if form == "coo" else x.ndim in (1, 2)
    if not fits or min(matrix.shape) < 2 or (form == "dia" and is_reflected):
        return None
    if (dtype := np.result_type(matrix.dtype, x.dtype)) not in _RESULT_DTYPES:
        return None
    with np.errstate(all="ignore"):
        y = _times(owner, is_reflected, cast(x.T if is_reflected else x, dtype))
    if y is None:
        return None
    y = FakeArray.holding(y.value)
    return y.T if is_reflected and y.ndim > 1 else y


def _times(owner: OpaqueObject, is_transposed: bool, x: Any) -> Any:
    owner.before_use()
    if (original := _transpose_of(owner)) is not None:
        return _times(original, not is_transposed, x)
    form, order = owner.sample.format, -1 if is_transposed else 1
    rows: Size
    arrays: Any
    if source := owner.source:
        guards, sources = current_context().guards, current_context().sources
        shape = f"{source}.shape"
        guards.require(f"len({shape}) == 2 <= min({shape})", f"{source.path} is a matrix")
        is_square = guards.same(f"({shape}[0] == {shape}[1])", f"whether {source.path} is square")
        arrays = [sources.part(source, f".{name}") for name in _ARRAYS[form]]
        if any(type(array) is not FakeArray for array in arrays):
            return None
        height, depth = sources.part(source, ".shape")[::order]
        require(x.shape[0] == depth, ValueError, _MISMATCH)
        x = conform(x, (maximum(x.extents[0], 1), *x.extents[1:]), _MISMATCH)
        rows = x.extents[0] if is_square else maximum(any_size(height), 1)
    elif arrays := _copies(owner):
        rows, depth = owner.shape_key[0][::order]
        x = conform(x, (depth, *x.extents[1:]), _MISMATCH)
    else:
        return None
    if form == "dia":
        return sparse.by_diagonals(rows, x, _offsets(owner, *arrays), arrays[1])
    lines, places, data = arrays
    if is_transposed and form == "coo":
        lines, places = places, lines
    elif is_transposed:
        form = "csr" if form == "csc" else "csc"
    return sparse.by_entries(form, rows, x, lines, places, data)


def _offsets(owner: OpaqueObject, offsets: Any, data: Any) -> Any:
    """The offsets of a few diagonals as constants, where the code is for one shape anyway."""
    is_fixed = offsets.is_fixed and data.is_fixed
    is_short = is_fixed and offsets.size == data.shape[0] <= MAX_FUSED_DIAGONALS
    if not (owner.source and is_short and offsets.value.node is None):
        return offsets
    code = f"tuple({owner.source}.offsets.tolist())"
    return current_context().guards.same(code, f"the offsets of {owner.source.path}")


def _transpose_of(owner: OpaqueObject) -> OpaqueObject | None:
    """The matrix whose arrays `owner` shares, if it is still the result of transposing that."""
    node = owner.token.value.node if isinstance(owner, LibraryObject) else None
    kind, _, method = getattr(node and node.op, "label", "").rpartition(".")
    if method not in ("T", "transpose") or not kind.startswith(("csr_", "csc_")):
        return None
    assert node and isinstance(owner, LibraryObject)
    for other in owner.relatives:
        tokens = (other.token.value,) if isinstance(other, LibraryObject) else ()
        if tokens and tokens == node.inputs and type(other.sample).__name__ == kind:
            return other
    return None


def _copies(owner: OpaqueObject) -> list[Any] | None:
    """The arrays of a matrix that was made outside this loop or branch, and has not changed in it.

    For a single product, the copies would cost more than a host call.
    """
    context = current_context()
    if not isinstance(owner, LibraryObject) or not owner.shape_key:
        return None
    if (home := home_of(owner)) is None:
        return None
    with context.inside(home):
        values = context.once((_copies, owner.token.value), lambda: _fetched(owner))
    return [*map(FakeArray.holding, values)]


def home_of(owner: OpaqueObject) -> Graph | None:
    """A region around the current one that has the object as it is now, and may lend its arrays."""
    context = current_context()
    if context.inputs.plan.unwinds is not None:
        return None  # Each call then saves the state of the place where it is captured.
    if context.depth > context.transformations:
        return None  # A callback, for one, can read no array of run-time size from outside it.
    enclosing = (savepoint.outer for savepoint in context.undo_log.savepoints)
    if not isinstance(owner, LibraryObject):
        return next(enclosing, None)
    node = owner.token.value.node
    if node in context.region.nodes:
        return None
    return next((region for region in enclosing if node in region.nodes), None)


def _fetched(owner: LibraryObject) -> Any:
    (shape, dtype), form = owner.shape_key, owner.sample.format
    label, names = f"{type(owner.sample).__name__}.data", _ARRAYS[form]
    measured, copied = Operands(owner), Operands(owner)
    lengths = emit_call(
        f"{label}.shape",
        lambda *_: measured.real(()).data.shape,
        measured,
        [ArrayType(INT64, ())] * (2 if form == "dia" else 1),
    )
    extents = tuple(bind(FakeArray.holding(n), 0, LARGEST_SIZE) for n in lengths)
    places = ArrayType(np.dtype(np.int32) if max(shape) < 2**31 else INT64, extents[:1])
    pointers = ArrayType(INT64, (shape[form == "csc"] + 1,))
    special = {"data": ArrayType(dtype, extents), "indptr": pointers}
    types = [special.get(name, places) for name in names]

    def fetch(*_: Any) -> list[Any]:
        matrix = copied.real(())
        return [np.asarray(getattr(matrix, name), each.dtype) for name, each in zip(names, types)]

    return emit_call(label, fetch, copied, types)
