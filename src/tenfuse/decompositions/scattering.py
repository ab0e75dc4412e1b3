"""Writing at indices that are data, with the ways that networks have of combining the writes."""

import numpy as np

from tenfuse.decompositions.basics import Array, cast, full, iota, widened
from tenfuse.decompositions.indexing import scatter
from tenfuse.decompositions.pointwise import LOGICAL_FORMS
from tenfuse.errors import UnsupportedError
from tenfuse.ir.dtypes import BOOL, kind
from tenfuse.ir.indexing import index_of
from tenfuse.ops.reduction import identity


def places_along(index: Array, axis: int) -> list[Array]:
    """The whole index of each element: its own position, but for `index` along `axis`."""
    own = [iota(index.extents, position) for position in index_of(index.extents)]
    return [*own[:axis], index, *own[axis + 1 :]]


def scattered(
    x: Array, places: list[Array], part: Array, combine: str | None, include_self: bool = True
) -> Array:
    """A copy of `x` with `part` at `places`, which are in range.

    `combine` is "mean" or the name of a ufunc. With None, the last write wins.
    """
    result = x.copy()
    if combine is None:
        scatter(result, part, places)
        return result
    if x.dtype.kind == "c":
        raise UnsupportedError("complex numbers are not combined by a scatter")
    result, part, ufunc = widened(result), widened(part), "add" if combine == "mean" else combine
    ufunc = LOGICAL_FORMS[ufunc] if x.dtype == BOOL else ufunc
    if not include_self:
        scatter(result, full(part.extents, identity(ufunc, part.dtype)[()]), places)
    scatter(result, part, places, ufunc)
    if combine != "mean":
        return result
    counts = full(x.extents, int(include_self))
    scatter(counts, full(part.extents, 1), places, "add")
    counts = cast(np.maximum(counts, 1), result.dtype)
    return result / counts if kind(x.dtype) == "f" else result // counts
