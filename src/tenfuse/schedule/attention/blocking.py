"""Chooses the sizes of attention's tiles and blocks, from its shape and the machine's."""

from __future__ import annotations

import math
from typing import NamedTuple

from tenfuse.loopir.buffers import upper_bound
from tenfuse.schedule.attention.operands import Sizes
from tenfuse.schedule.machine import Machine
from tenfuse.schedule.matmul.blocking import even_part

_TILE_ROWS = range(4, 13)
_LATENCY = 8  # Sums that must be under way at once to keep the multipliers busy.
_CACHE_SHARES = 4  # A packed block takes one, and the sums of a chunk another.
_SCORE_BYTES = 16 * 1024  # Of one tile of rows, which stay in the first-level cache.


class Blocking(NamedTuple):
    """`rows` queries fill the registers, with so many vectors of scores or of features each.

    `block` keys are packed at a time, and `chunk` tiles of rows then pass over them.
    """

    lanes: int
    rows: int
    score_vectors: int
    feature_vectors: int
    block: int
    chunk: int


def choose_blocking(sizes: Sizes, machine: Machine) -> Blocking:
    assert machine.cache_bytes
    rows, keys, depth, features = (
        max(upper_bound(n), 1) for n in (sizes.rows, sizes.keys, sizes.depth, sizes.features)
    )
    itemsize = sizes.dtype.itemsize
    lanes = machine.vector_bytes // itemsize

    def across(tall: int, columns: int) -> tuple[float, int]:
        """The least cost of one step of a sum for `columns`, and the vectors in a tile for it."""
        # Besides the sums, registers hold a row of one factor and an element of the other.
        widths = range(1, (machine.vector_registers - 1) // (tall + 1) + 1)
        return min((math.ceil(columns / (n * lanes)) * _step_cost(tall, n), n) for n in widths)

    def cost(tall: int) -> float:
        each = depth * across(tall, keys)[0] + keys * across(tall, features)[0]
        return math.ceil(rows / tall) * each

    tall = min(_TILE_ROWS, key=cost)
    score_vectors, feature_vectors = across(tall, keys)[1], across(tall, features)[1]
    panel, budget = score_vectors * lanes, machine.cache_bytes // _CACHE_SHARES // itemsize
    most_keys = min(budget // (depth + features), _SCORE_BYTES // (tall * itemsize))
    block = even_part(math.ceil(keys / panel), most_keys // panel) * panel
    chunk = even_part(math.ceil(rows / tall), budget // (features * tall))
    return Blocking(lanes, tall, score_vectors, feature_vectors, block, chunk)


def _step_cost(rows: int, vectors: int) -> float:
    """In multiplications of one vector. Whole vectors come from further than single elements."""
    return max(rows * vectors, rows + vectors, _LATENCY) + 0.5 * vectors + 0.15 * rows
