"""Writes a planned sweep out as loops over tiles, and shrinks its private buffers.

Long rows are taken one at a time, and a private buffer is a ring of rows. Short rows are taken
in blocks, so that vectors stay full; a block computes its few leading rows again instead.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from tenfuse.ir.indexing import Index, index_of, unravel
from tenfuse.ir.sizes import Size, Symbol, constant_part, maximum, minimum, product
from tenfuse.loopir.buffers import Buffer, Space, upper_bound
from tenfuse.loopir.expressions import holds, load, position
from tenfuse.loopir.statements import For, If, Let, Nest, ParallelFor, Stmt
from tenfuse.schedule.matmul.streaming import FEWEST_TASKS, Stream

_TILE_BYTES = 32 * 1024  # What one tile touches should stay in the first-level cache.
_MOST_PRODUCT_ROWS = 96
_LEAST_TILE_POINTS = 512  # Fewer do not repay the setting up of a nest's loops.


class Stage(NamedTuple):
    """At step `t` a nest computes its row `t + lead`; a thread starts it `warmup` steps early."""

    lead: int
    warmup: int


class Window(NamedTuple):
    """The rows along `dimension` of a private buffer that matter, counted from the step's own.

    One step touches `oldest` to `newest`; with warm-up, a thread's first step reaches `earliest`.
    """

    dimension: int
    earliest: int
    oldest: int
    newest: int


class Level(NamedTuple):
    """The plan along one axis."""

    stages: dict[Nest, Stage]
    windows: dict[Buffer, Window]


def row_bytes(nests: Sequence[Nest], axis: int) -> int:
    """Roughly how much memory the nests touch for one position along the axes up to `axis`."""
    touched: dict[Buffer, int] = {}
    for nest in nests:
        points = math.prod(map(upper_bound, nest.extents[axis + 1 :]))
        for buffer in nest.accesses_to:
            nbytes = min(points * buffer.dtype.itemsize, buffer.nbytes)
            touched[buffer] = max(touched.get(buffer, 0), nbytes)
    return sum(touched.values())


def tile(
    nests: Sequence[Nest], levels: Sequence[Level], streams: Mapping[Nest, Stream]
) -> ParallelFor:
    """Tiles along the last level's axis. Rows of the axes before it are independent."""
    axis, (stages, windows) = len(levels) - 1, levels[-1]
    first = min(-stage.lead for stage in stages.values())
    ends = [nest.extents[axis] - stage.lead for nest, stage in stages.items()]
    rows = max(ends, key=constant_part) - first
    warmup = max(stage.warmup for stage in stages.values())
    height = _height_for_products(streams, axis) if streams else _tile_height(nests, axis, warmup)
    tiles = (rows + height - 1) // height
    outer_shape = nests[0].extents[:axis]
    count = product(outer_shape) * tiles

    begin, end = Symbol("begin", 0, count - 1), Symbol("end", 1, count)
    outer = Symbol("outer", 0, product(outer_shape) - 1)
    low, high = Symbol("low", 0, tiles - 1), Symbol("high", 1, tiles)
    early = warmup if height == 1 else 0
    step = Symbol("step", -early, tiles - 1)
    top = step.expr * height + first  # The first of the tile's steps.
    owned = low.expr + first if height == 1 else top  # Steps before this are only warm-up.

    def folded(buffer: Buffer, index: Index) -> Index:
        if buffer not in windows:
            return index
        window, new = windows[buffer], list(index)
        row = new[window.dimension]
        new[window.dimension] = (
            row % buffer.shape[window.dimension] if height == 1 else row - top - window.earliest
        )
        for level in levels[:-1]:
            new[level.windows[buffer].dimension] = 0
        return tuple(new)

    for buffer, window in windows.items():
        shape = list(buffer.shape)
        for level in levels[:-1]:
            shape[level.windows[buffer].dimension] = 1
        behind = window.oldest if height == 1 else window.earliest
        shape[window.dimension] = window.newest - behind + height
        buffer.resize(tuple(shape))
        buffer.space = Space.PRIVATE

    def some_rows(nest: Nest, stage: Stage, start: Size, count: Size) -> Nest:
        inner = nest.extents[axis + 1 :]
        extents = inner if height == 1 else (count, *inner)
        index = index_of(extents)
        row, rest = (start, index) if height == 1 else (start + index[0], index[1:])
        dropped = len(nest.extents) - len(extents)
        tiled = nest.over(
            extents,
            (*unravel(outer.expr, outer_shape), row, *rest),
            fetch=lambda buffer, index: load(buffer, folded(buffer, index)),
            along=tuple(a - dropped for a in nest.along),
        )
        stores = []
        for store in tiled.stores:
            # Warm-up rows belong to another thread or tile, which makes their lasting stores.
            lasting = stage.warmup and store.buffer not in windows
            guards = (*store.guards, row - stage.lead - owned) if lasting else store.guards
            stores.append(store._replace(index=folded(store.buffer, store.index), guards=guards))
        return replace(tiled, stores=tuple(stores))

    def stage_steps(group: Sequence[Nest], stage: Stage, length: Size, name: str) -> list[Stmt]:
        since: Size = top + stage.lead
        if not (stage.warmup or early) and stage.lead == -first and length == tiles * height:
            return [some_rows(nest, stage, since, height) for nest in group]
        start = Symbol(f"{name}_row", 0, length - 1)
        extent = Symbol(f"{name}_rows", 1, minimum(height + stage.warmup, length - start.expr))
        tiled = [some_rows(nest, stage, start.expr, extent.expr) for nest in group]
        if height == 1:
            runs = holds(since, length - 1 - since, top - owned + stage.warmup)
            return [If(runs, [Let(start, position(since)), *tiled])]
        since, until = maximum(since - stage.warmup, 0), minimum(since + height, length)
        bounds: list[Stmt] = [Let(start, position(since)), Let(extent, position(until - since))]
        return [If(holds(until - since - 1), [*bounds, *tiled])]

    body: list[Stmt] = []
    for (stage, length), group in groupby(nests, lambda nest: (stages[nest], nest.extents[axis])):
        body += stage_steps(list(group), stage, length, f"nest{len(body)}")
    own_tiles: list[Stmt] = [
        Let(low, position(maximum(begin.expr - outer.expr * tiles, 0))),
        Let(high, position(minimum(end.expr - outer.expr * tiles, tiles))),
        For(step, low.expr - early, high.expr, body),
    ]
    rows_of_tiles = For(outer, begin.expr // tiles, (end.expr - 1) // tiles + 1, own_tiles)
    return ParallelFor(count, begin, end, [rows_of_tiles], list(nests))


def _height_for_products(streams: Mapping[Nest, Stream], axis: int) -> int:
    """Enough rows to repay each product's weights, and more while they leave enough tasks."""
    heights = []
    for nest, stream in streams.items():
        lengths = [upper_bound(extent) for extent in nest.extents[: stream.axes]]
        each, plenty = math.prod(lengths[axis + 1 :]), math.prod(lengths) // (2 * FEWEST_TASKS)
        rows = max(min(plenty, _MOST_PRODUCT_ROWS), stream.rows)
        heights.append(
            rows - rows % min(stream.rows, 24) if each == 1 else max(round(rows / each), 1)
        )
    return max(heights)


def _tile_height(nests: Sequence[Nest], axis: int, warmup: int) -> int:
    points = max(math.prod(map(upper_bound, nest.extents[axis + 1 :])) for nest in nests)
    fitting = _TILE_BYTES // max(row_bytes(nests, axis), 1)
    if warmup and fitting < 16 * warmup and points >= _LEAST_TILE_POINTS // 8:
        return 1
    rows = max(upper_bound(nest.extents[axis]) for nest in nests)
    height = max(min(fitting, rows // 8), -(-_LEAST_TILE_POINTS // max(points, 1)), 16 * warmup)
    # A power of two keeps the tiles of contiguous rows whole vectors long.
    return 1 << (height.bit_length() - 1)
