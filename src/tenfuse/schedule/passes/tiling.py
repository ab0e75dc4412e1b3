"""Writes a band of nests out as a parallel loop over tiles of rows, and folds its windows' storage.

Long rows are taken one at a time, and a window is a ring of rows, as `sliding_window` shows. Short
rows are taken in blocks, so that vectors stay full; each block computes its warm-up rows again.

    t: shared [n, 4]                        t: private [129, 4]
    map i < n, j < 4:                       parallel tile:
      t[i, j] = exp(x[i, j])                  map i < 129, j < 4:
    map i < n - 1, j < 4:           =>          t[i, j] = exp(x[128 * tile + i, j])
      y[i, j] = t[i + 1, j] - t[i, j]         map i < 128, j < 4:
                                                y[128 * tile + i, j] = t[i + 1, j] - t[i, j]
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from tenfuse.cost_model.cpu import CpuCostModel
from tenfuse.cost_model.fixed import JOINED_TILES
from tenfuse.ir.estimates import depends_on_arguments, estimate, estimated_count, has_batch
from tenfuse.ir.indexing import Index, index_of, unravel
from tenfuse.ir.sizes import Size, Symbol, constant_part, maximum, minimum, product
from tenfuse.loopir.buffers import Buffer, Space
from tenfuse.loopir.builder import ceil_div
from tenfuse.loopir.expressions import holds, load, position
from tenfuse.loopir.statements import For, If, Let, Nest, ParallelFor, Stmt
from tenfuse.schedule.matmul.streaming import Stream
from tenfuse.schedule.nests import crossing_of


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
    """How a band's nests advance along one axis."""

    stages: dict[Nest, Stage]
    windows: dict[Buffer, Window]


def row_bytes(nests: Sequence[Nest], axis: int) -> int:
    """Roughly how much memory the nests touch for one position along the axes up to `axis`."""
    touched: dict[Buffer, int] = {}
    for nest in nests:
        points = estimated_count(nest.extents[axis + 1 :])
        for buffer in nest.accesses_to:
            nbytes = min(points * buffer.dtype.itemsize, buffer.usual_bytes)
            touched[buffer] = max(touched.get(buffer, 0), nbytes)
    return sum(touched.values())


def tile(nests: Sequence[Nest], levels: Sequence[Level], height: int) -> ParallelFor:
    """Tiles of `height` rows along the last level's axis. The axes before it are independent."""
    axis, (stages, windows) = len(levels) - 1, levels[-1]
    first = min(-stage.lead for stage in stages.values())
    ends = [nest.extents[axis] - stage.lead for nest, stage in stages.items()]
    rows = max(ends, key=constant_part) - first
    warmup = max(stage.warmup for stage in stages.values())
    tiles = (rows + height - 1) // height
    outer_shape = tuple(maximum(extent, 0) for extent in nests[0].extents[:axis])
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

    def some_rows(
        nest: Nest, stage: Stage, start: Size, count: Size, is_block: bool = height > 1
    ) -> Nest:
        inner = nest.extents[axis + 1 :]
        extents = (count, *inner) if is_block else inner
        index = index_of(extents)
        row, rest = (start + index[0], index[1:]) if is_block else (start, index)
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

    def stage_stmts(group: Sequence[Nest], stage: Stage, length: Size, name: str) -> list[Stmt]:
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
        body += stage_stmts(list(group), stage, length, f"nest{len(body)}")
    own_tiles: list[Stmt] = [
        Let(low, position(maximum(begin.expr - outer.expr * tiles, 0))),
        Let(high, position(minimum(end.expr - outer.expr * tiles, tiles))),
        For(step, low.expr - early, high.expr, body),
    ]
    if len(nests) == 1 and not windows and any(map(depends_on_arguments, nests[0].extents)):
        # Rows may be short at run time, and a lone nest need stop only to look out for Ctrl-C.
        span, start = JOINED_TILES * height, Symbol("row", 0, rows - 1)
        piece, extent = Symbol("piece", 0, tiles - 1), Symbol("rows", 1, rows - start.expr)
        stop = minimum(minimum(high.expr * height, rows), start.expr + span)
        joined: list[Stmt] = [
            Let(start, position(low.expr * height + piece.expr * span)),
            Let(extent, position(stop - start.expr)),
            some_rows(nests[0], Stage(0, 0), start.expr, extent.expr, is_block=True),
        ]
        own_tiles[-1] = For(piece, 0, ceil_div(high.expr - low.expr, JOINED_TILES), joined)
    rows_of_tiles = For(outer, begin.expr // tiles, (end.expr - 1) // tiles + 1, own_tiles)
    return ParallelFor(count, begin, end, [rows_of_tiles], list(nests))


def tile_height(
    nests: Sequence[Nest],
    levels: Sequence[Level],
    streams: Mapping[Nest, Stream],
    costs: CpuCostModel,
) -> int:
    axis, warmup = len(levels) - 1, max(stage.warmup for stage in levels[-1].stages.values())
    if streams:
        return max(_stream_height(nest, stream, axis, costs) for nest, stream in streams.items())
    tiling = costs.tiling
    points = max(estimated_count(nest.extents[axis + 1 :]) for nest in nests)
    fitting = tiling.tile_bytes // max(row_bytes(nests, axis), 1)
    repaying_warmup = tiling.rows_per_warmup_row * warmup
    if fitting < repaying_warmup and points >= tiling.min_ring_row_points:
        return 1
    rows = max(estimate(nest.extents[axis]) for nest in nests)
    repaying_loops = math.ceil(tiling.min_tile_points / max(points, 1))
    height = max(min(fitting, rows // tiling.min_tiles), repaying_loops, repaying_warmup)
    crossings = (crossing_of(nest, costs.vectors) for nest in nests)
    height = max([height, *(each.rows for each in crossings if each and each.axis == axis)])
    # A power of two keeps the tiles of contiguous rows whole vectors long.
    return 1 << (height.bit_length() - 1)


def _stream_height(nest: Nest, stream: Stream, axis: int, costs: CpuCostModel) -> int:
    """Enough rows to repay a product's weights, and more while they leave enough tasks."""
    lengths = [estimate(extent) for extent in nest.extents[: stream.axes]]
    lengths[0] = 1 if axis and has_batch(nest.extents) else lengths[0]
    plenty = math.prod(lengths) // (2 * costs.threads.min_matmul_tasks)
    rows = max(min(plenty, costs.tiling.max_matmul_rows), stream.rows)
    if (each := math.prod(lengths[axis + 1 :])) != 1:
        return max(round(rows / each), 1)
    return rows - rows % min(stream.rows, costs.tiling.matmul_row_multiple)
