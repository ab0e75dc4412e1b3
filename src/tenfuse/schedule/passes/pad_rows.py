"""Pads the short rows of temporaries to the pitch of the arrays that they are computed from.

Only strides change. With one pitch, a nest can walk all its buffers as one flat range, and so keep
its vectors full.

    x: [n, 26], d: [n, 25]                          x: [n, 26], d: [n, 26]
    map i < n, j < 25:                      =>      (the same nest)
      d[i, j] = x[i, j + 1] - x[i, j]
"""

from collections import Counter

from tenfuse.cost_model.cpu import VectorCosts
from tenfuse.ir.sizes import slope
from tenfuse.loopir.buffers import Space, upper_bound
from tenfuse.loopir.statements import Kind, LoopProgram, Nest, escaping_buffers, walk


def row_pitch(nest: Nest, outer: int, costs: VectorCosts, reads_only: bool = False) -> int | None:
    """How many steps along axis `outer + 1` make one along `outer`, for most of the accesses.

    Only pitches that hold a whole row, with little to spare, are counted.
    """
    length = nest.extents[outer + 1]
    if not isinstance(length, int):
        return None
    votes: Counter[int] = Counter()
    for buffer, index, writes in nest.accesses:
        down, across = (slope(buffer.address(index), axis) for axis in nest.axes[outer : outer + 2])
        if down and across and down % across == 0 and not (writes and reads_only):
            votes[down // across] += costs.store_pitch_weight if writes else 1
    longest = costs.max_pitch_ratio * length
    return next((pitch for pitch, _ in votes.most_common() if length <= pitch <= longest), None)


def pad_rows(program: LoopProgram, costs: VectorCosts) -> None:
    settled = escaping_buffers(program.body)
    for nest in walk(program.body):
        if not isinstance(nest, Nest) or nest.kind is not Kind.MAP or len(nest.extents) < 2:
            continue
        for buffer, index, *_ in nest.stores:
            plain = buffer.space is Space.SHARED and buffer.is_packed
            if plain and buffer not in settled and len(index) > 1:
                settled.add(buffer)
                pitch = row_pitch(nest, len(nest.extents) - 2, costs, reads_only=True)
                along_rows = slope(index[-1], nest.axes[-1]) == 1
                is_short = pitch and upper_bound(buffer.shape[-1]) < pitch <= costs.max_padded_row
                if along_rows and pitch and is_short:
                    buffer.resize((*buffer.shape[:-1], pitch))
