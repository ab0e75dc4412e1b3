"""Finds the map that a product can apply to its sums while they are still in the cache.

A later map qualifies if it reads each sum exactly once, writes contiguously along the product's
last axis, and conflicts with the product in nothing but the sums. It is rewritten over the
product's kept axes. For the product

    reduce i0 < 70, i1 < 72 over i2 < 40:
      sums[i0, i1] add= multiply(x[i0, i2], y[i2, i1])

the reader

    map i0 < 70, i1 < 9, i2 < 8:
      out[i0, i1, i2] = tanh(sums[i0, 8 * i1 + i2])

becomes the epilogue

    map i0 < 70, i1 < 72:
      out[i0, i1 // 8, i1 % 8] = tanh(sums[i0, i1])
"""

from __future__ import annotations

from dataclasses import replace

from tenfuse.loopir.dependence import conflicts
from tenfuse.loopir.expressions import load
from tenfuse.loopir.statements import Kind, Nest, Store
from tenfuse.schedule.nests import stride
from tenfuse.schedule.readers import fills_box, reading_point


def plain_epilogue(nest: Nest) -> Nest:
    """The map over a product's kept axes that stores each sum as it is."""
    buffer, index, *_ = nest.stores[0]
    return Nest(nest.extents[: nest.along[0]], (Store(buffer, index, load(buffer, index)),))


def fused_epilogue(nest: Nest, reader: Nest, keeps_sums: bool) -> Nest | None:
    """`reader` as a map over the kept axes of `nest`. With `keeps_sums`, it stores the sums too."""
    plain = plain_epilogue(nest)
    totals, stored, *_ = plain.stores[0]
    indices = {access.index for access in reader.accesses_to[totals]}
    if reader.kind is not Kind.MAP or len(indices) > 1 or not fills_box(stored, plain.extents):
        return None
    if any(ours.buffer is not totals for ours, _ in conflicts(nest, reader)):
        return None
    found = reading_point(stored, reader, *indices)
    if found is None or found.guards:
        return None
    epilogue = reader.over(plain.extents, found.point)
    writes = [access for access in epilogue.accesses if access.writes]
    if any(stride(epilogue, access, len(plain.extents) - 1) != 1 for access in writes):
        return None
    overwritten = any(store.buffer is totals and not store.guards for store in epilogue.stores)
    if keeps_sums and not overwritten:
        return replace(epilogue, stores=plain.stores + epilogue.stores)
    return epilogue
