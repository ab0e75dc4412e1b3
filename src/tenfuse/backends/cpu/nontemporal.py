"""Chooses the buffers whose stores go past the cache, straight to main memory."""

from collections import defaultdict

from tenfuse.cost_model.cpu import CpuCostModel
from tenfuse.ir.estimates import estimate, is_given
from tenfuse.ir.sizes import Size, product
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.statements import Kind, ParallelFor, loaded_buffers, undecided


def _written_bytes(loop: ParallelFor) -> dict[Buffer, Size]:
    """How much `loop` stores to each buffer that it never loads."""
    written: defaultdict[Buffer, Size] = defaultdict(int)
    for nest in loop.nests:
        kept = nest.extents[: nest.along[0]] if nest.kind is Kind.REDUCE else nest.extents
        for store in nest.stores:
            written[store.buffer] += product(kept) * store.buffer.dtype.itemsize
    loaded = loaded_buffers(loop.body)
    return {buffer: nbytes for buffer, nbytes in written.items() if buffer not in loaded}


def nontemporal_buffers(loop: ParallelFor, costs: CpuCostModel) -> frozenset[Buffer]:
    """What `loop` only writes, and so much of that no cache would keep it for its reader."""
    least = costs.caches.min_nontemporal_bytes
    return frozenset(b for b, nbytes in _written_bytes(loop).items() if estimate(nbytes) >= least)


def may_be_nontemporal(loop: ParallelFor, costs: CpuCostModel) -> tuple[frozenset[Buffer], Size]:
    """The buffers for which the arguments' sizes decide that, and what is >= 0 if they say so.

    The loop is then compiled twice, which pays only if it is short and waits for memory.
    """
    least, written = costs.caches.min_nontemporal_bytes, _written_bytes(loop)
    is_short = sum(nest.cost for nest in loop.nests) <= costs.vectors.max_versioned_cost
    if is_short and all(nest.kind is Kind.MAP for nest in loop.nests):
        for nbytes in sorted(filter(is_given, written.values()), key=estimate, reverse=True):
            if (excess := undecided(nbytes - least)) != 0:
                return frozenset(b for b in written if written[b] == nbytes), excess
    return frozenset(), 0
