"""Lets a product, a reduction or attention hand its results to their readers in registers.

The readers' stores join the nest, after its own. They have no `combine`, depend on the kept axes
alone, and load each result from a buffer that has no memory.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import combinations

from tenfuse.ir.indexing import Index, index_of
from tenfuse.loopir.buffers import Buffer, Space
from tenfuse.loopir.dependence import conflicts, rewrite_runs
from tenfuse.loopir.expressions import Load, Scalar, Substituter, load
from tenfuse.loopir.statements import (
    Kind,
    LoopProgram,
    Nest,
    Store,
    escaping_buffers,
    scalars_of,
    walk,
)
from tenfuse.schedule.readers import ReadingPoint, can_move_past, fills_box, reading_point

_LONGEST_EPILOGUE = 120  # Scalars. The sums already fill most of the registers.
_LEAST_SHARE = 0.2  # Of the results that a reader must read, since it is computed for them all.


def own_stores(nest: Nest) -> tuple[Store, ...]:
    return tuple(store for store in nest.stores if store.combine)


def result_of(store: Store) -> Scalar:
    return load(store.buffer, store.index)


def epilogue_of(nest: Nest) -> Nest | None:
    """The readers that have joined `nest`, as a map over its kept axes."""
    if not (nest.stores and nest.stores[0].buffer.space is Space.PRIVATE):
        return None
    return Nest(nest.extents[: nest.along[0]], nest.stores[1:])


def without_epilogue(nest: Nest) -> Nest:
    return replace(nest, stores=nest.stores[:1]) if epilogue_of(nest) else nest


def fuse_epilogues(program: LoopProgram) -> None:
    rewrite_runs(program.body, _fused)
    read = escaping_buffers(program.body)
    for step in walk(program.body):
        read |= {scalar.buffer for scalar in scalars_of(step) if isinstance(scalar, Load)}

    def pruned(nest: Nest) -> Nest:
        wanted = (s for s in nest.stores if s.buffer in read or not s.buffer.is_temporary)
        return replace(nest, stores=tuple(wanted) or nest.stores) if epilogue_of(nest) else nest

    rewrite_runs(program.body, lambda run: list(map(pruned, run)))


def _fused(run: list[Nest]) -> list[Nest]:
    at = 0
    while at < len(run):
        nest = run[at]
        is_core = nest.kind is Kind.REDUCE or nest.stores[0].combine == "attend"
        if not (is_core and len(own_stores(nest)) == 1 and _take_reader(run, at)):
            at += 1
    return run


def _take_reader(run: list[Nest], at: int) -> bool:
    """Joins the first reader that can to `run[at]`. One of them moves past the nests between."""
    nest = run[at]
    written = {store.buffer for store in nest.stores}
    for later, reader in enumerate(run[at + 1 :], at + 1):
        if reader.kind is not Kind.MAP or written.isdisjoint(reader.accesses_to):
            continue
        core = nest if epilogue_of(nest) else _with_plain_epilogue(nest)
        if joined := _joined(core, reader) or _joined_one_by_one(core, reader):
            between = run[at + 1 : later]
            for mover, order in ((reader, [joined, *between]), (nest, [*between, joined])):
                if can_move_past(mover, between):
                    run[at : later + 1] = order
                    return True
    return False


def _with_plain_epilogue(nest: Nest) -> Nest:
    (store,) = nest.stores
    inner = store._replace(buffer=Buffer(store.buffer.dtype, (0,), (1,), Space.PRIVATE), index=(0,))
    return replace(nest, stores=(inner, Store(store.buffer, store.index, result_of(inner))))


def _joined_one_by_one(nest: Nest, reader: Nest) -> Nest | None:
    """Merged siblings may each read their own part of the results, as the heads of attention do."""
    parts = [replace(reader, stores=(store,)) for store in reader.stores]
    if len(parts) == 1 or any(any(conflicts(*pair)) for pair in combinations(parts, 2)):
        return None
    for part in parts:
        if not (joined := _joined(nest, part)):
            return None
        nest = joined
    return nest


def _joined(nest: Nest, reader: Nest) -> Nest | None:
    epilogue = epilogue_of(nest)
    assert epilogue
    too_long = len(epilogue.scalars) + len(reader.scalars) > _LONGEST_EPILOGUE
    if too_long or reader.points < _LEAST_SHARE * epilogue.points:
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
    point, guards = found

    def fetch(buffer: Buffer, index: Index) -> Scalar:
        return latest[buffer].value if buffer in latest else load(buffer, index)

    moved = reader.over(epilogue.extents, point, guards, fetch)
    # What the reader overwrites, the epilogue may have used at the same point only.
    for store in reader.stores:
        index = Substituter(dict(zip(reader.axes, point))).sizes(store.index)
        earlier = epilogue.accesses_to.get(store.buffer, [])
        if earlier and (
            any(s.guards for s in moved.stores) or {a.index for a in earlier} != {index}
        ):
            return None
    covered = {(store.buffer, store.index) for store in moved.stores}
    kept = [store for store in nest.stores if (store.buffer, store.index) not in covered]
    return replace(nest, stores=(*kept, *moved.stores), nodes=nest.nodes | reader.nodes)


def _reading_point(store: Store, epilogue: Nest, reader: Nest, read: Index) -> ReadingPoint | None:
    """The point of `reader` that reads what a point of `epilogue` stores."""
    is_at_origin = set(store.index) <= {0, *index_of(epilogue.extents)}
    if not (is_at_origin and fills_box(store.index, epilogue.extents)):
        return None
    found, buffer = reading_point(store.index, reader, read), store.buffer
    is_fixed = all(isinstance(extent, int) for extent in epilogue.extents)
    if found or not is_fixed or epilogue.points * buffer.dtype.itemsize != buffer.nbytes:
        return found
    # A read through a reshape has divisions in its index, but none in its address.
    return reading_point((buffer.address(store.index),), reader, (buffer.address(read),))
