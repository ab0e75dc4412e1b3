"""How a nest holds an epilogue: stores that read its results while they are in registers.

The nest's own store comes first, and goes to a private buffer that has no memory. The stores after
it have no `combine`, depend on the kept axes alone, and load the result from that buffer.
"""

from __future__ import annotations

from dataclasses import replace

from tenfuse.loopir.buffers import Buffer, Space
from tenfuse.loopir.expressions import Scalar, load
from tenfuse.loopir.statements import Nest, Store


def own_stores(nest: Nest) -> tuple[Store, ...]:
    return tuple(store for store in nest.stores if store.combine)


def result_of(store: Store) -> Scalar:
    return load(store.buffer, store.index)


def epilogue_of(nest: Nest) -> Nest | None:
    """The epilogue of `nest`, if it has one, as a map over its kept axes."""
    if not (nest.stores and nest.stores[0].buffer.space is Space.PRIVATE):
        return None
    return Nest(nest.extents[: nest.along[0]], nest.stores[1:])


def without_epilogue(nest: Nest) -> Nest:
    return replace(nest, stores=nest.stores[:1]) if epilogue_of(nest) else nest


def with_epilogue(nest: Nest) -> Nest:
    """`nest` as it is if it has an epilogue, or else with one that only stores its results."""
    if epilogue_of(nest):
        return nest
    (store,) = nest.stores
    register = Buffer(store.buffer.dtype, (0,), (1,), Space.PRIVATE)
    own = store._replace(buffer=register, index=(0,))
    return replace(nest, stores=(own, Store(store.buffer, store.index, result_of(own))))
