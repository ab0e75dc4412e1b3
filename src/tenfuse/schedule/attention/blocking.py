"""Chooses the sizes of attention's tiles and blocks, from its shape and the cost model."""

from __future__ import annotations

import math
from typing import NamedTuple

from tenfuse.cost_model.cpu import CpuCostModel
from tenfuse.cost_model.decisions import Decision
from tenfuse.ir.estimates import estimate
from tenfuse.loopir.buffers import upper_bound
from tenfuse.schedule.attention.operands import AttentionSizes
from tenfuse.schedule.matmul.blocking import even_part


class AttentionBlocking(NamedTuple):
    """`rows` queries fill the registers, with so many vectors of scores or of features each.

    `block` keys are packed at a time, and `chunk` tiles of rows then pass over them.
    """

    lanes: int
    rows: int
    score_vectors: int
    feature_vectors: int
    block: int
    chunk: int
    parallel: bool


def choose_blocking(
    sizes: AttentionSizes, model: CpuCostModel, decision: Decision
) -> AttentionBlocking:
    rows, keys, depth, features = (
        max(estimate(n), 1) for n in (sizes.rows, sizes.keys, sizes.depth, sizes.features)
    )
    costs, itemsize = model.attention, sizes.dtype.itemsize
    lanes = model.lanes(itemsize)

    def across(tall: int, columns: int) -> tuple[float, int]:
        """The least cost of one step of a sum for `columns`, and the vectors in a tile for it."""
        # Besides the sums, registers hold a row of one factor and an element of the other.
        widths = range(1, max((model.cpu.vector_registers - 1) // (tall + 1), 1) + 1)
        return min((math.ceil(columns / (n * lanes)) * costs.step_cost(tall, n), n) for n in widths)

    def cost(tall: int) -> float:
        each = depth * across(tall, keys)[0] + keys * across(tall, features)[0]
        return math.ceil(rows / tall) * each

    best = min(range(costs.min_tile_rows, costs.max_tile_rows + 1), key=cost)
    # Fewer queries than `min_tile_rows` go row by row, and must then be a single task.
    tall = decision.choose("rows", best, lambda rows: rows >= costs.min_tile_rows)
    score_vectors = decision.choose("score_vectors", across(tall, keys)[1])
    feature_vectors = decision.choose("feature_vectors", across(tall, features)[1])

    panel, budget = score_vectors * lanes, costs.block_bytes // itemsize
    most_keys = min(budget // (depth + features), costs.score_bytes // (tall * itemsize))
    panels = decision.choose("panels", even_part(math.ceil(keys / panel), most_keys // panel))
    chunk = decision.choose("chunk", even_part(math.ceil(rows / tall), budget // (features * tall)))
    parallel = decision.choose_flag("parallel", upper_bound(sizes.work) >= model.threads.min_work)
    return AttentionBlocking(
        lanes, tall, score_vectors, feature_vectors, panels * panel, chunk, parallel
    )
