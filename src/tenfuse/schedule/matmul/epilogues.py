"""Finds the map that a product can apply to its sums while they are still in the cache."""

from __future__ import annotations

from dataclasses import replace

from tenfuse.ir.indexing import Axis, Index, index_of, packed_strides, unravel
from tenfuse.ir.sizes import Size, dot, product, terms
from tenfuse.loopir.dependence import conflicts, varies
from tenfuse.loopir.expressions import load
from tenfuse.loopir.statements import Kind, Nest, Store
from tenfuse.schedule.nests import stride


def plain_epilogue(nest: Nest) -> Nest:
    """The map over a product's kept axes that stores each sum as it is."""
    buffer, index, *_ = nest.stores[0]
    return Nest(nest.extents[: nest.along[0]], (Store(buffer, index, load(buffer, index)),))


def fused_epilogue(nest: Nest, reader: Nest, keeps_sums: bool) -> Nest | None:
    """`reader` as a map over the kept axes of `nest`, if it reads each sum just once."""
    plain = plain_epilogue(nest)
    totals = plain.stores[0].buffer
    indices = {access.index for access in reader.accesses_to[totals]}
    if reader.kind is not Kind.MAP or len(indices) > 1:
        return None
    if any(ours.buffer is not totals for ours, _ in conflicts(nest, reader)):
        return None
    point = _reading_point(plain, reader, *indices)
    if point is None:
        return None
    epilogue = reader.over(plain.extents, point)
    writes = [access for access in epilogue.accesses if access.writes]
    if any(stride(epilogue, access, len(plain.extents) - 1) != 1 for access in writes):
        return None
    overwritten = any(store.buffer is totals and not store.guards for store in epilogue.stores)
    if keeps_sums and not overwritten:
        return replace(epilogue, stores=plain.stores + epilogue.stores)
    return epilogue


def _reading_point(plain: Nest, reader: Nest, read: Index) -> Index | None:
    """The point of `reader` that reads what a point of `plain` stores, if they pair off exactly.

    The reader may have split an axis into several, as a reshape does.
    """
    found: dict[int, Size] = {}
    lengths = {0: 1, **dict(zip(index_of(plain.extents), plain.extents))}
    for ours, theirs in zip(plain.stores[0].index, read, strict=True):
        # In a sweep, both count their rows from the same start.
        start = ours - sum((a.expr * k for a, k in terms(ours).items() if varies(a.expr)), 0)
        ours, theirs = ours - start, theirs - start
        digits = sorted(terms(theirs), key=lambda atom: -terms(theirs)[atom])
        axes = [axis for axis in digits if isinstance(axis, Axis) and axis.position not in found]
        shape = tuple(axis.extent for axis in axes)
        in_full = dot((axis.expr for axis in axes), packed_strides(shape))
        if theirs != in_full or product(shape) != lengths.get(ours):
            return None
        found.update(zip((axis.position for axis in axes), unravel(ours, shape)))
    if len(found) < len(reader.extents):
        return None
    return tuple(found[axis] for axis in range(len(reader.extents)))
