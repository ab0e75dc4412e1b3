"""Cutting a signal into overlapping frames, and adding frames up into a signal again."""

from tenfuse.decompositions.basics import Array, reshaped
from tenfuse.decompositions.slicing import span
from tenfuse.decompositions.windows import padded, sliding_windows
from tenfuse.ir.indexing import IndexMap, index_of


def frames(x: Array, length: int, hop: int) -> Array:
    """A view of shape `(..., frames, length)` onto the last axis."""
    return sliding_windows(x, [length], [hop], [1]).swapaxes(-1, -2)


def overlap_add(x: Array, hop: int) -> Array:
    """The signal to which each of the frames `(..., frames, length)` adds, `hop` after the last.

    Each sample gathers from the few frames that cover it, so nothing is scattered.
    """
    *batch, count, length = x.extents
    overlap = -(-length // hop)
    x = padded(x, [(overlap - 1, overlap - 1), (0, overlap * hop - length)], 0)
    shape = (*batch, count + overlap - 1, hop, overlap)
    *outer, block, within, back = index_of(shape)
    covering = IndexMap(shape, (*outer, block + overlap - 1 - back, back * hop + within))
    signal = reshaped(x.view_through(covering).sum(-1), (*batch, shape[-3] * hop))
    return span(signal, len(batch), 0, (count - 1) * hop + length)
