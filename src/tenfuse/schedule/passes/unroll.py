"""Writes out the nests of a few points that a loop repeats, and keeps their arrays in registers.

A temporary that is then used only at fixed indices becomes a scalar for each element. Nests that
fill a vector stay as they are. A nest of a few short rows is written out row by row, and its arrays
become rows, so that it can fuse with those of other shapes.

    for t:                                  for t:
      map i < 2:                              map:
        v[i] = add(v[i], a[t, i])   =>          v0[] = add(v0[], a[t, 0])
                                                v1[] = add(v1[], a[t, 1])
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial, reduce
from itertools import product

from tenfuse.cost_model.cpu import TripCosts
from tenfuse.ir.estimates import estimated_count
from tenfuse.ir.indexing import Index, index_of, packed_strides
from tenfuse.ir.sizes import Shape
from tenfuse.loopir.buffers import Buffer, Space
from tenfuse.loopir.expressions import Load, Scalar, Substituter, apply, literal, load
from tenfuse.loopir.rewriting import rewritten
from tenfuse.loopir.statements import (
    For,
    Kind,
    LoopProgram,
    Nest,
    Stmt,
    blocks_of,
    buffers_of,
    escaping_buffers,
    scalars_of,
    walk,
)
from tenfuse.ops.reduction import identity


def unroll_tiny_nests(program: LoopProgram, costs: TripCosts) -> bool:
    """Returns whether it changed anything."""
    repeated = {
        stmt for loop in walk(program.body) if isinstance(loop, For) for stmt in walk(loop.body)
    }
    tiny = {stmt for stmt in repeated if isinstance(stmt, Nest) and _is_tiny(stmt, costs)}
    # The nests that fill an array before a loop, or read it after, must not keep it in memory.
    used = {buffer for stmt in repeated for buffer in buffers_of(stmt) if _may_split(buffer, costs)}
    for stmt in walk(program.body):
        if isinstance(stmt, Nest) and used.intersection(stmt.accesses_to) and _is_tiny(stmt, costs):
            tiny.add(stmt)
    for block in [program.body, *(b for stmt in walk(program.body) for b in blocks_of(stmt))]:
        block[:] = [_unrolled(s, costs) if isinstance(s, Nest) and s in tiny else s for s in block]
    return _split_buffers(program, used, costs) or bool(tiny)


def _is_tiny(nest: Nest, costs: TripCosts) -> bool:
    extents = [extent for extent in nest.extents if isinstance(extent, int) and extent > 0]
    if not extents or len(extents) < len(nest.extents):
        return False
    if nest.kind not in (Kind.MAP, Kind.REDUCE) or any(store.guards for store in nest.stores):
        return False
    outer, row, reduced = _parted(nest, extents, costs)
    kept, terms = math.prod(outer), math.prod(reduced)
    if row:
        # A nest on private memory is part of a kernel that has been laid out by hand.
        if nest.stays_apart or any(buffer.space is Space.PRIVATE for buffer in nest.accesses_to):
            return False
        is_short = kept * terms * nest.cost <= costs.max_unrolled_rows_cost
        return is_short and kept * terms <= costs.max_unrolled_rows and bool(outer or reduced)
    if nest.cost > costs.max_unrolled_cost:
        return False
    fills_vectors = any(count % costs.min_vector_points == 0 for count in (kept, terms))
    return (
        kept <= costs.max_unrolled_points and terms < costs.min_vector_points and not fills_vectors
    )


def _row(extents: Shape, costs: TripCosts) -> Shape:
    """The last extent, if that is a few whole vectors."""
    last = extents[-1] if extents else 0
    is_short = isinstance(last, int) and costs.min_row_points <= last <= costs.max_row_points
    return (last,) if is_short and last % costs.min_vector_points == 0 else ()


def _parted(nest: Nest, extents: list[int], costs: TripCosts) -> tuple[list[int], Shape, list[int]]:
    """The kept extents that are written out, the one that is not, and the reduced ones."""
    first = len(extents) - len(nest.along)
    row = _row(nest.extents[:first], costs)
    return extents[: first - len(row)], row, extents[first:]


def _unrolled(nest: Nest, costs: TripCosts) -> Nest:
    kept, row, reduced = _parted(nest, [n for n in nest.extents if isinstance(n, int)], costs)
    stores = []
    for point in product(*map(range, kept)):
        indices = ((*point, *index_of(row), *rest) for rest in product(*map(range, reduced)))
        terms = [nest.over(row, index).stores for index in indices]
        for store, *others in zip(*terms):
            if store.combine:
                start = literal(identity(store.combine, store.value.dtype), store.value.dtype)
                values = (each.value for each in (store, *others))
                total = reduce(partial(apply, store.combine), values, start)
                store = store._replace(value=total, combine=None, fused=False)
            stores.append(store)
    return Nest(row, tuple(stores), nodes=nest.nodes)


def _may_split(buffer: Buffer, costs: TripCosts) -> bool:
    is_fixed = buffer.space is Space.SHARED and bool(buffer.shape) and not buffer.symbols
    # LLVM may take a register that was never written to have another value at each use.
    is_defined = not buffer.may_hold_garbage
    if is_fixed and _row(buffer.shape, costs):
        return (
            len(buffer.shape) > 1 and estimated_count(buffer.shape[:-1]) <= costs.max_unrolled_rows
        )
    return is_fixed and is_defined and 0 < buffer.usual_bytes <= costs.max_split_bytes


def _split_buffers(program: LoopProgram, buffers: set[Buffer], costs: TripCosts) -> bool:
    buffers = buffers - escaping_buffers(program.body)
    rows = {buffer: _row(buffer.shape, costs) for buffer in buffers}

    def is_fixed(buffer: Buffer, index: Index) -> bool:
        return _is_element(buffer, index[:-1] if rows.get(buffer) else index)

    for stmt in walk(program.body):
        places = [(s.buffer, s.index) for s in scalars_of(stmt) if isinstance(s, Load)]
        buffers -= {buffer for buffer, index in places if not is_fixed(buffer, index)}
        if not isinstance(stmt, Nest):
            continue
        buffers -= {buffer for buffer, _ in stmt.prefetch}
        for store in stmt.stores:
            is_whole = stmt.extents == rows.get(store.buffer) and not store.guards
            if not (is_whole and is_fixed(store.buffer, store.index)):
                buffers.discard(store.buffer)
    parts: dict[tuple[Buffer, Index], Buffer] = {}

    def place(buffer: Buffer, index: Index) -> tuple[Buffer, Index]:
        if buffer not in buffers:
            return buffer, index
        row = rows[buffer]
        part = Buffer(
            buffer.dtype, row, packed_strides(row), may_hold_garbage=buffer.may_hold_garbage
        )
        cut = len(index) - len(row)
        return parts.setdefault((buffer, index[:cut]), part), index[cut:]

    def fetch(buffer: Buffer, index: Index) -> Scalar:
        return load(*place(buffer, index))

    def visit(block: list[Stmt]) -> list[Stmt]:
        for at, stmt in enumerate(block):
            for inner in blocks_of(stmt):
                visit(inner)
            if not buffers.isdisjoint(buffers_of(stmt)):
                block[at] = stmt = rewritten(stmt, Substituter({}, fetch), list)
                if isinstance(stmt, Nest):
                    moved = (place(store.buffer, store.index) for store in stmt.stores)
                    stores = (
                        s._replace(buffer=b, index=i) for s, (b, i) in zip(stmt.stores, moved)
                    )
                    block[at] = replace(stmt, stores=tuple(stores))
        return block

    visit(program.body)
    return bool(buffers)


def _is_element(buffer: Buffer, index: Index) -> bool:
    pairs = zip(index, buffer.shape)
    return all(isinstance(at, int) and isinstance(n, int) and 0 <= at < n for at, n in pairs)
