"""Takes a matrix's rows several at a time, in its products with vectors.

If the sums run along the rows, they then share the loads of the vector:

    reduce i < m over k < n:                reduce i < m / 4 over k < n:
      y[i] add= a[i, k] * x[k]      =>        y[4 * i] add= a[4 * i, k] * x[k]    (and three more)

If they run down the columns, the matrix is still read in the order of memory:

    reduce j < n over k < m:                parallel part of the rows, block of the columns:
      y[j] add= x[k] * a[k, j]      =>        for k in part, by eights:
                                                map j:  sums[part, j] += x[k] * a[k, j] + ...
                                            reduce j < n over part:  y[j] add= sums[part, j]
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tenfuse.cost_model.cpu import CpuCostModel
from tenfuse.cost_model.fixed import MIN_MATMUL_MULTIPLICATIONS
from tenfuse.ir.estimates import estimate, is_given
from tenfuse.ir.indexing import index_of
from tenfuse.ir.sizes import Size, Symbol, interval, minimum
from tenfuse.loopir.buffers import Buffer, upper_bound
from tenfuse.loopir.builder import BlockBuilder, ceil_div
from tenfuse.loopir.dependence import rewrite_runs
from tenfuse.loopir.expressions import Apply, Load, apply, in_order, literal, load
from tenfuse.loopir.statements import (
    Kind,
    LoopProgram,
    Nest,
    ParallelFor,
    Stmt,
    Store,
    undecided,
    walk,
)
from tenfuse.schedule.matmul.blocking import even_part, power_of_two
from tenfuse.schedule.matmul.factors import kept_axes_in
from tenfuse.schedule.matmul.sweeps import take_companions
from tenfuse.schedule.matmul.tiny import is_summed, sums_at
from tenfuse.schedule.nests import in_memory_order, usual_step

_KEPT, _SUMMED = 0, 1
_CHEAP = ("multiply", "negative", "where", "equal", "absolute", "add")


def block_vector_products(program: LoopProgram, costs: CpuCostModel) -> None:
    def blocked(run: list[Nest], alone: bool) -> list[Stmt]:
        written = {store.buffer for nest in run if nest.kind is Kind.MAP for store in nest.stores}
        stmts: list[Stmt] = []
        before: list[Nest] = []
        after = [part for nest in run for part in _column_sums_apart(nest)]

        def flush() -> None:
            for nest in before:
                # A matrix that has just been computed is better read in step with that.
                is_ours = _is_product(nest, _SUMMED) and written.isdisjoint(
                    _matrices(nest, _SUMMED)
                )
                stmts.append(_along_rows(nest, costs) if is_ours else nest)
            before.clear()

        while after:
            if not is_column_product(nest := after.pop(0)):
                before.append(nest)
                continue
            large = [] if alone else _outgrowing_the_cache(nest, costs)
            companions = take_companions(
                nest, [b for b in large if b not in written], before, after
            )
            flush()
            stmts += _down_columns(nest, companions, costs, alone)
        flush()
        return stmts

    for loop in [stmt for stmt in walk(program.body) if isinstance(stmt, ParallelFor)]:
        rewrite_runs(loop.body, lambda run: blocked(run, True))
    rewrite_runs(program.body, lambda run: blocked(run, False))


def is_column_product(nest: Nest) -> bool:
    """Whether `nest` multiplies vectors by a matrix whose rows lie along the kept axis."""
    return _is_product(nest, _KEPT)


def _is_product(nest: Nest, contiguous: int) -> bool:
    is_plain = nest.kind is Kind.REDUCE and nest.along == (_SUMMED,) and not nest.blocked
    is_large = is_plain and is_summed(nest) and nest.points >= MIN_MATMUL_MULTIPLICATIONS
    return is_large and len(list(_matrices(nest, contiguous))) == len(nest.stores)


def _matrices(nest: Nest, contiguous: int) -> Iterator[Buffer]:
    """For each store that sums a matrix times a vector, the matrix's buffer.

    The matrix may be scaled or masked on its way from memory.
    """
    for store in nest.stores:
        for matrix, vector in (store.value.operands, store.value.operands[::-1]):
            scalars = list(in_order([matrix]))
            loads = [scalar for scalar in scalars if isinstance(scalar, Load)]
            if kept_axes_in(nest, vector) or any(each.operands for each in loads):
                continue
            if not all(s.function in _CHEAP for s in scalars if isinstance(s, Apply)):
                continue
            steps = {
                x: [usual_step(x.buffer.address(x.index), a) for a in nest.axes] for x in loads
            }
            found = [each for each in loads if all(steps[each])]
            if len(found) != 1 or any(steps[each][contiguous] > 1 for each in loads):
                continue
            if steps[found[0]][1 - contiguous] > 1:
                yield found[0].buffer
                break


def _outgrowing_the_cache(nest: Nest, model: CpuCostModel) -> list[Buffer]:
    """A column product's matrices, if a second pass would miss the cache that a few rows fit."""
    row = estimate(nest.extents[_KEPT]) * nest.stores[0].value.dtype.itemsize
    rows, costs = estimate(nest.extents[_SUMMED]), model.matmul
    fits = row * costs.rows_added_together <= costs.max_shared_rows_bytes
    is_large = row * rows >= costs.min_shared_matrix_bytes and rows >= 4 * costs.min_part
    return list(_matrices(nest, _KEPT)) if fits and is_large and is_given(nest.extents[0]) else []


def _column_sums_apart(nest: Nest) -> list[Nest]:
    """Undoes the fusion of such products with other reductions."""
    if nest.kind is not Kind.REDUCE:
        return [nest]
    ours = tuple(s for s in nest.stores if is_column_product(replace(nest, stores=(s,))))
    others = tuple(store for store in nest.stores if store not in ours)
    return [replace(nest, stores=each) for each in (ours, others)] if ours and others else [nest]


def _along_rows(nest: Nest, model: CpuCostModel) -> Nest:
    costs, (rows, depth) = model.matmul, nest.extents
    if isinstance(depth, int) and depth <= costs.max_unrolled_row_length:
        stores = tuple(sums_at(nest, index_of((rows,)), range(depth)))
        return Nest((rows,), stores, nodes=nest.nodes) if estimate(rows) >= 2 * depth else nest
    height = costs.rows_summed_together // len(nest.stores)
    if height < 2 or estimate(rows) < 2 * height:
        return nest
    extents = (ceil_div(rows, height), depth)
    group, step = index_of(extents)
    # The last group repeats the last row, if it has too few.
    copies = [
        nest.over(extents, (minimum(group * height + r, rows - 1), step)) for r in range(height)
    ]
    stores = tuple(s._replace(repeated=rows % height != 0) for copy in copies for s in copy.stores)
    return replace(copies[0], stores=stores)


def _on_rows(nest: Nest, top: Size, count: int, model: CpuCostModel) -> Nest:
    extents = (count, *nest.extents[1:])
    row, *others = index_of(extents)
    part = nest.over(extents, (top + row, *others))
    return (
        _along_rows(part, model)
        if count > 1 and _is_product(nest, _SUMMED)
        else in_memory_order(part)
    )


def _down_columns(
    nest: Nest, companions: Sequence[Nest], model: CpuCostModel, alone: bool
) -> list[Stmt]:
    """`companions` run first on each few rows. `alone` says that `nest` is one thread's work."""
    costs, threads, (columns, depth) = model.matmul, model.threads, nest.extents
    dtype, height = nest.stores[0].value.dtype, costs.rows_added_together // len(nest.stores) or 1
    lanes = model.lanes(dtype.itemsize)
    width = costs.column_sum_bytes // (dtype.itemsize * len(nest.stores))
    if isinstance(columns, int):
        width = lanes * even_part(math.ceil(columns / lanes), width // lanes)
    blocks = 1 if companions else ceil_div(columns, width)

    room = columns if is_given(columns) else upper_bound(columns)
    shares = min(nest.work // max(threads.min_work, 1) * 2, threads.max_matmul_shares)
    parts = power_of_two(min(shares // max(estimate(blocks), 1), estimate(depth) // costs.min_part))
    if alone or not (is_given(columns) or upper_bound(columns) <= width):
        parts = 1
    # Spare elements keep the parts out of each other's cache lines.
    pitch = room + 2 * model.cpu.line_bytes // dtype.itemsize
    partials = [Buffer(store.buffer.dtype, (parts, room), (pitch, 1)) for store in nest.stores]
    span = ceil_div(depth, parts * height) * height
    builder, count = BlockBuilder(), parts * blocks

    def task(part: Size, block: Size) -> None:
        left = builder.let("left", block * width, 0, columns - 1)
        length = columns if companions else minimum(width, columns - left)
        extents = (length if companions else builder.let("width", length, 1, columns - left),)
        column = left + index_of(extents)[0]
        places = [(s.buffer, s.index) for s in nest.over(extents, (column, 0)).stores]
        places = places if parts == 1 else [(buffer, (part, column)) for buffer in partials]

        def add_rows(top: Size, count: int) -> None:
            builder.stmts += [_on_rows(each, top, count, model) for each in companions]
            sums = (
                store.value for store in sums_at(nest, (column,), [top + r for r in range(count)])
            )
            stores = (Store(*at, apply("add", load(*at), s)) for at, s in zip(places, sums))
            builder.stmts.append(Nest(extents, tuple(stores), nodes=nest.nodes))

        zeros = tuple(Store(*at, literal(0, at[0].dtype)) for at in places)
        builder.stmts.append(Nest(extents, zeros, nodes=nest.nodes))
        first = builder.let("first", minimum(part * span, depth), 0, depth)
        rows = builder.let("rows", minimum(span, depth - first), 0, depth - first)
        with builder.loop("layer", 0, rows // height, in_order=True) as layer:
            top = builder.let("top", first + layer * height, 0, depth - height)
            add_rows(top, height)
        if depth % height != 0:
            with builder.loop("rest", rows // height * height, rows, in_order=True) as rest:
                add_rows(builder.let("last", first + rest, 0, depth - 1), 1)

    begin, end = Symbol("begin", 0, count - 1), Symbol("end", 1, count)
    first, stop = (0, count) if alone or count == 1 else (begin.expr, end.expr)
    with builder.loop("task", first, stop, in_order=True) as number:
        task(number % parts, number // parts)
    if alone:
        return builder.stmts
    surplus = nest.exact_work - threads.min_work
    test = undecided(surplus) if interval(surplus)[1] >= 0 and count != 1 else -1
    tasks = ParallelFor(count, begin, end, builder.stmts, [*companions, nest], test)
    if parts == 1:
        return [tasks]
    column, part = index_of((columns, parts))
    total = nest.over((columns, parts), (column, 0))
    stores = (
        Store(store.buffer, store.index, load(buffer, (part, column)), combine="add")
        for store, buffer in zip(total.stores, partials)
    )
    return [tasks, in_memory_order(replace(total, stores=tuple(stores)))]
