"""Finds which launches depend on which, so that the others can run side by side."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from tenfuse.loopir.buffers import Buffer

ALLOCATION_ALIGNMENT = 256  # Bytes, as the driver's own allocations have.


class BufferUses(NamedTuple):
    """What one launch or statement touches. `used` includes `written`."""

    used: frozenset[Buffer]
    written: frozenset[Buffer]


def launch_dependences(launches: Sequence[BufferUses]) -> list[list[int]]:
    """For each launch, the earlier ones that it must wait for, with the arena as it is planned."""
    needs, _ = dependences(launches, _arena_segments({b for each in launches for b in each.used}))
    return needs


def dependences(
    tasks: Sequence[BufferUses], segments: Callable[[Buffer], Iterable[Hashable]]
) -> tuple[list[list[int]], list[int]]:
    """For each task: the earlier ones that it needs directly, and a bit set of all that it needs.

    Two buffers share memory if they have any of their `segments` in common.
    """
    writer: dict[Hashable, int] = {}
    readers: defaultdict[Hashable, list[int]] = defaultdict(list)
    needs: list[list[int]] = []
    ancestors: list[int] = []
    for number, (used, written) in enumerate(tasks):
        touched, changed = ({s for b in each for s in segments(b)} for each in (used, written))
        conflicting = {writer[segment] for segment in touched if segment in writer}
        conflicting.update(reader for segment in changed for reader in readers.pop(segment, ()))
        needs.append([])
        ancestors.append(0)
        for other in sorted(conflicting, reverse=True):
            is_implied = ancestors[number] >> other & 1
            if not is_implied:
                needs[number].append(other)
                ancestors[number] |= ancestors[other] | 1 << other
        writer.update(dict.fromkeys(changed, number))
        for segment in touched - changed:
            readers[segment].append(number)
    return needs, ancestors


def _arena_segments(buffers: set[Buffer]) -> Callable[[Buffer], Iterable[Hashable]]:
    """Cuts the arena wherever a buffer starts, so that those that overlap share a segment.

    All whose places depend on a run's sizes may overlap, and share one beyond the others.
    """
    spans = {
        buffer: (buffer.offset, buffer.offset + buffer.usual_bytes)
        for buffer in buffers
        if buffer.is_temporary and isinstance(buffer.offset, int) and not buffer.symbols
    }
    starts = sorted({start for start, _ in spans.values()})

    def segments(buffer: Buffer) -> Iterable[Hashable]:
        if not buffer.is_temporary:
            return [buffer]
        if buffer.block:
            return [-buffer.block]
        if buffer not in spans:
            return [len(starts)]
        return range(*(bisect_left(starts, end) for end in spans[buffer]))

    return segments
