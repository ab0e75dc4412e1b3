"""Pads the short rows of temporaries to the pitch of the arrays that they are computed from.

A difference of neighbours along a 26-long axis is 25 long. Stored 26 apart, it can be walked
together with its sources as one flat range.
"""

from collections import Counter

from tenfuse.ir.sizes import slope
from tenfuse.loopir.buffers import Space, packed
from tenfuse.loopir.statements import Kind, LoopProgram, Nest, handled_whole, walk

_LONGEST_PADDED_ROW = 128


def row_pitch(nest: Nest, outer: int, reads_only: bool = False) -> int | None:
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
            votes[down // across] += 3 if writes else 1
    return next((p for p, _ in votes.most_common() if length <= p <= 1.34 * length), None)


def pad_rows(program: LoopProgram) -> None:
    settled = handled_whole(program.body)
    for nest in walk(program.body):
        if not isinstance(nest, Nest) or nest.kind is not Kind.MAP or len(nest.extents) < 2:
            continue
        for buffer, index, *_ in nest.stores:
            plain = buffer.space is Space.SHARED and buffer.strides == packed(buffer.shape)
            if plain and buffer not in settled and len(index) > 1:
                settled.add(buffer)
                pitch = row_pitch(nest, len(nest.extents) - 2, reads_only=True)
                along_rows = slope(index[-1], nest.axes[-1]) == 1
                if along_rows and pitch and buffer.shape[-1] < pitch <= _LONGEST_PADDED_ROW:
                    buffer.resize((*buffer.shape[:-1], pitch))
