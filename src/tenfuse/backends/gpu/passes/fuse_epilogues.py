"""Lets a product, a reduction or attention hand its results to their readers in registers.

A later map joins the nest if each of its points reads a different result, and if one of the two can
move past the nests between them. It may read only some results, under a guard. A result that
nothing else reads is no longer stored. Here `r` is a register:

    reduce i < m, j < n over k < 40:          reduce i < m, j < n over k < 40:
      t[i, j] add= multiply(x[i, k], y[k, j])   r[0] add= multiply(x[i, k], y[k, j])
    map i < m, j < n - 2:                =>     z[i, j - 2] = tanh(r[0]) if j - 2 >= 0
      z[i, j] = tanh(t[i, j + 2])
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import combinations

from tenfuse.backends.gpu.attention import AttentionNest
from tenfuse.backends.gpu.epilogues import epilogue_of, own_stores, with_epilogue, without_epilogue
from tenfuse.cost_model.gpu import EpilogueCosts
from tenfuse.ir.indexing import Index, index_of
from tenfuse.ir.sizes import product
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.dependence import conflicts, rewrite_runs
from tenfuse.loopir.expressions import Scalar, Substituter, load
from tenfuse.loopir.statements import (
    Kind,
    LoopProgram,
    Nest,
    Store,
    escaping_buffers,
    loaded_buffers,
)
from tenfuse.schedule.readers import ReadingPoint, can_move_past, fills_box, reading_point


def fuse_epilogues(program: LoopProgram, costs: EpilogueCosts) -> None:
    rewrite_runs(program.body, partial(_fused, costs=costs))
    read = escaping_buffers(program.body) | loaded_buffers(program.body)

    def without_dead_stores(nest: Nest) -> Nest:
        live = tuple(s for s in nest.stores if s.buffer in read or not s.buffer.is_temporary)
        return replace(nest, stores=live) if live and epilogue_of(nest) else nest

    rewrite_runs(program.body, lambda run: list(map(without_dead_stores, run)))


def _fused(run: list[Nest], costs: EpilogueCosts) -> list[Nest]:
    at = 0
    while at < len(run):
        nest = run[at]
        combines = nest.kind is Kind.REDUCE or isinstance(nest, AttentionNest)
        if not (combines and len(own_stores(nest)) == 1 and _take_reader(run, at, costs)):
            at += 1
    return run


def _take_reader(run: list[Nest], at: int, costs: EpilogueCosts) -> bool:
    """Joins to `run[at]` the first of its readers that can be joined, if there is one."""
    nest = run[at]
    written = {store.buffer for store in nest.stores}
    for later, reader in enumerate(run[at + 1 :], at + 1):
        if reader.kind is not Kind.MAP or written.isdisjoint(reader.accesses_to):
            continue
        core = with_epilogue(nest)
        if joined := _joined(core, reader, costs) or _joined_store_by_store(core, reader, costs):
            between = run[at + 1 : later]
            for mover, order in ((reader, [joined, *between]), (nest, [*between, joined])):
                if can_move_past(mover, between):
                    run[at : later + 1] = order
                    return True
    return False


def _joined_store_by_store(nest: Nest, reader: Nest, costs: EpilogueCosts) -> Nest | None:
    """Fused siblings may each read their own part of the results, as the heads of attention do."""
    parts = [replace(reader, stores=(store,)) for store in reader.stores]
    if len(parts) == 1 or any(any(conflicts(*pair)) for pair in combinations(parts, 2)):
        return None
    for part in parts:
        if not (joined := _joined(nest, part, costs)):
            return None
        nest = joined
    return nest


def _joined(nest: Nest, reader: Nest, costs: EpilogueCosts) -> Nest | None:
    """`nest`, with the stores of `reader` added to its epilogue."""
    epilogue = epilogue_of(nest)
    assert epilogue
    is_too_long = len(epilogue.scalars) + len(reader.scalars) > costs.max_scalars
    if is_too_long or reader.points < costs.min_read_share * epilogue.points:
        return None
    if any(conflicts(without_epilogue(nest), reader)):
        return None
    latest = {store.buffer: store for store in epilogue.stores}
    loads = [access for access in reader.accesses if access.buffer in latest and not access.writes]
    if not loads:
        return None
    first, read = latest[loads[0].buffer], loads[0].index
    if any(access.index != read for access in loads):
        return None
    if any(latest[b].guards or latest[b].index != first.index for b, _, _ in loads):
        return None
    if not (found := _reading_point(first, epilogue, reader, read)):
        return None

    def fetch(buffer: Buffer, index: Index) -> Scalar:
        return latest[buffer].value if buffer in latest else load(buffer, index)

    moved = reader.over(epilogue.extents, found.point, found.guards, fetch)
    is_guarded = any(store.guards for store in moved.stores)
    # What the reader overwrites, the epilogue may have used at the same point only.
    for store in reader.stores:
        index = Substituter(dict(zip(reader.axes, found.point))).sizes(store.index)
        earlier = {access.index for access in epilogue.accesses_to.get(store.buffer, [])}
        if earlier and (is_guarded or earlier != {index}):
            return None
    overwritten = {(store.buffer, store.index) for store in moved.stores}
    kept = [store for store in nest.stores if (store.buffer, store.index) not in overwritten]
    return replace(nest, stores=(*kept, *moved.stores), nodes=nest.nodes | reader.nodes)


def _reading_point(store: Store, epilogue: Nest, reader: Nest, read: Index) -> ReadingPoint | None:
    """The point of `reader` that reads what a point of `epilogue` stores."""
    is_at_origin = set(store.index) <= {0, *index_of(epilogue.extents)}
    if not (is_at_origin and fills_box(store.index, epilogue.extents)):
        return None
    found, buffer = reading_point(store.index, reader, read), store.buffer
    if found or product(epilogue.extents) != buffer.length:
        return found
    # A read through a reshape has divisions in its index, but none in its address.
    return reading_point((buffer.address(store.index),), reader, (buffer.address(read),))
