"""Rules that compose views, look through updates, and keep broadcasts from being computed."""

from collections.abc import Sequence

from tenfuse.cost_model.fixed import MAX_UPDATES_LOOKED_THROUGH
from tenfuse.ir.graph import Value
from tenfuse.ir.indexing import IndexMap, index_of
from tenfuse.ir.open_arrays import is_open, placement
from tenfuse.ir.sizes import Shape, Size
from tenfuse.ops import Elementwise, Empty, Gather, Iota, Reduce, Scatter, Update, View
from tenfuse.ops.index_maps import (
    are_disjoint,
    inverse,
    is_injective,
    lies_within,
    relative_to,
    repeated_axes,
    spreading,
    without_axes,
)
from tenfuse.ops.operation import Operation
from tenfuse.passes.matching import RuleBuilder, as_size, producer, unbroadcast


def compose_views(builder: RuleBuilder, op: View, base: Value) -> Value | None:
    if op.index_map.is_identity(base.shape):
        return base
    inner = producer(base)
    # A derivative can save the part of an open array that is in use, but never the array itself.
    if base.node and isinstance(inner, View) and not is_open(base.node.inputs[0].shape):
        return builder.emit(View(inner.index_map.then(op.index_map)), *base.node.inputs)
    if isinstance(inner, Iota) and inner.shape:
        seen = IndexMap(inner.shape, (inner.value,)).then(op.index_map)
        return builder.emit(Iota(seen.shape, *seen.index))
    return None


def look_through_updates(builder: RuleBuilder, op: View, base: Value) -> Value | None:
    """Reads from the part that was stored, unless the array is kept in memory anyway.

    It never reads from an older version, which would then outlive the store that replaces it.
    """
    if base in builder.arguments or base in builder.state:
        return None
    for _ in range(MAX_UPDATES_LOOKED_THROUGH):
        if not (base.node and isinstance(update := base.node.op, Update)):
            break
        base, part = base.node.inputs
        if not are_disjoint(update.index_map, op.index_map):
            index_map = relative_to(op.index_map, update.index_map)
            return None if index_map is None else builder.emit(View(index_map), part)
    return None


def drop_update(builder: RuleBuilder, op: Update, base: Value, part: Value) -> Value | None:
    if 0 in op.index_map.shape or (part is base and op.index_map.is_identity(base.shape)):
        return base
    if part.node and part.node.op == View(op.index_map) and part.node.inputs[0] is base:
        return base
    if base.node and base.node.op == op and base.node.inputs[1] is part:
        return base
    # Updating all of an argument or of loop state tells the planner which memory to reuse.
    if base in builder.arguments or base in builder.state:
        return None
    whole = inverse(op.index_map, base.shape)
    return None if whole is None else builder.emit(View(whole), part)


def grow_in_place(builder: RuleBuilder, op: Update, base: Value, part: Value) -> Value | None:
    """Changes an open array, rather than fill a blank one with its rows and the changes.

    So an array that a loop appends to is not copied on each trip.
    """
    is_blank = is_open(base.shape) and isinstance(producer(base), Empty)
    if not (is_blank and op.index_map == IndexMap.identity(part.shape)):
        return None
    stores: list[tuple[IndexMap, Value]] = []
    while part.node and isinstance(store := part.node.op, Update) and store.index_map.runs:
        part, piece = part.node.inputs
        stores.append((store.index_map, piece))
    if _are_end_to_end([index_map for index_map, _ in reversed(stores)], part.shape):
        _, part = stores.pop()
    if not (part.node and part.node.op == View(IndexMap.identity(part.shape))):
        return None
    if (array := part.node.inputs[0]).type != base.type:
        return None
    for index_map, piece in reversed(stores):
        array = builder.emit(Update(index_map), array, piece)
    return array


def _are_end_to_end(index_maps: Sequence[IndexMap], shape: Shape) -> bool:
    """Whether the first few index maps cover `shape`, in order along its first axis."""
    end: Size = 0
    for index_map in index_maps:
        rows = index_map.shape
        if not rows or index_map != placement(shape, (rows[0], *shape[1:]), end):
            break
        if (end := end + rows[0]) == shape[0]:
            return True
    return False


def gather_as_view(builder: RuleBuilder, op: Gather, base: Value, *indices: Value) -> Value | None:
    index_map = _picked_map(base.shape, indices)
    return None if index_map is None else builder.emit(View(index_map), base)


def scatter_as_update(
    builder: RuleBuilder, op: Scatter, base: Value, part: Value, *indices: Value
) -> Value | None:
    picked = _picked_map(op.index_map.shape, indices)
    if picked is None or not is_injective(picked, op.index_map.shape):
        return None
    index_map = op.index_map.then(picked)
    if not is_injective(index_map, base.shape):
        return None
    if op.combine:
        part = builder.emit(Elementwise(op.combine), builder.emit(View(index_map), base), part)
    return builder.emit(Update(index_map), base, part)


def _picked_map(base: Shape, indices: Sequence[Value]) -> IndexMap | None:
    """The indices as an index map, if they are sizes that provably lie in range."""
    shape, rank = indices[0].shape + base[len(indices) :], len(indices[0].shape)
    positions = []
    for value, extent in zip(indices, base):
        size = as_size(unbroadcast(value))
        if size is None or not lies_within(size, extent):
            return None
        positions.append(size)
    return IndexMap(shape, (*positions, *index_of(shape)[rank:]))


def drop_reduction(builder: RuleBuilder, op: Reduce, operand: Value) -> Value | None:
    return None if op.axes else operand


def sink_broadcasts(builder: RuleBuilder, op: Operation, *inputs: Value) -> Value | None:
    """Computes an elementwise function before broadcasting, and uses 0-d operands as they are."""
    views = [v.node if v.node and isinstance(v.node.op, View) else None for v in inputs]
    if not any(views):
        return None
    bare = [unbroadcast(value) for value in inputs]
    if bare != list(inputs):
        return builder.emit(op, *bare)
    index_maps = {v: n.op.index_map for n, v in zip(views, inputs) if n and isinstance(n.op, View)}
    shaped = [value for value in inputs if value.shape]
    if not shaped or not all(value in index_maps for value in shaped) or 0 in shaped[0].shape:
        return None
    common = set.intersection(*(set(repeated_axes(index_maps[value])) for value in shaped))
    if not common:
        return None
    narrow = [
        builder.emit(View(without_axes(index_maps[v], common)), *n.inputs) if n and v.shape else v
        for n, v in zip(views, inputs)
    ]
    return builder.emit(View(spreading(shaped[0].shape, common)), builder.emit(op, *narrow))
