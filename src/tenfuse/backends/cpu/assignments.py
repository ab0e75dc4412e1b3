"""Recognises the assignments by index or by mask that vectors can make cheaply."""

from __future__ import annotations

from tenfuse.cost_model.cpu import VectorCosts
from tenfuse.ir.estimates import estimate
from tenfuse.ir.sizes import slope, symbols_in
from tenfuse.loopir.expressions import Apply, Load, Scalar, data_in, in_order, load
from tenfuse.loopir.statements import Kind, Nest, Store


def scatters_rows(nest: Nest, costs: VectorCosts) -> bool:
    """Whether no two points along a scatter's last axis, which is long, touch the same element."""
    if not nest.extents or estimate(nest.extents[-1]) < costs.min_scattered_row:
        return False
    last, buffer = nest.axes[-1], nest.stores[0].buffer
    if nest.accesses_to[buffer] != [access for access in nest.accesses if access.writes]:
        return False
    addresses = [buffer.address(store.index) for store in nest.stores]
    step, data = slope(addresses[0], last), in_order(data_in(*addresses))
    gaps = (address - addresses[0] for address in addresses)
    is_steady = not any(last in symbols_in(*scalar.sizes) for scalar in data)
    return is_steady and all(isinstance(gap, int) and 0 <= gap < abs(step or 0) for gap in gaps)


def kept_element(store: Store) -> Scalar | None:
    """The load of the old element, if `store` selects between that and a new one."""
    value, old = store.value, load(store.buffer, store.index)
    selects = isinstance(value, Apply) and value.function == "where"
    return old if selects and old in value.operands[1:] else None


def skippable(nest: Nest, costs: VectorCosts) -> Scalar | None:
    """The mask of `a[mask] = b`, if `a` is large and need not be read where the mask is false."""
    if nest.kind is not Kind.MAP or len(nest.stores) != 1:
        return None
    (store,) = nest.stores
    old = kept_element(store)
    if not old or store.buffer.usual_bytes < costs.min_skipped_bytes:
        return None
    mask, _, otherwise = store.value.operands
    needed = in_order([mask])
    is_data = any(isinstance(scalar, Load) for scalar in needed)
    return mask if otherwise is old and is_data and old not in needed else None
