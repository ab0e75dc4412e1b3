"""Finds which launches depend on which, so that the others can run side by side."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.statements import For, If, LoopProgram, Nest, SwapBuffers, buffers_of

_REACH = 48  # Steps further apart than this may share memory, and so never overlap.
_ALIGNMENT = 256


class Footprint(NamedTuple):
    """`used` includes `written`."""

    used: frozenset[Buffer]
    written: frozenset[Buffer]


def needs_of(footprints: Sequence[Footprint]) -> list[list[int]]:
    """For each launch, the earlier ones that must end first, less those that others imply."""
    return _ordered(footprints, _pieces({b for each in footprints for b in each.used}))[0]


def separate_branches(program: LoopProgram) -> None:
    """Plans a straight program's arena again, so that reuse orders no nearby independent steps."""
    if any(isinstance(step, For | If | SwapBuffers) for step in program.body):
        return
    footprints = []
    for step in program.body:
        used = frozenset(buffers_of(step))
        written = frozenset(s.buffer for s in step.stores) if isinstance(step, Nest) else used
        footprints.append(Footprint(used, written))
    users: dict[Buffer, int] = {}  # A bit for each step that uses the buffer,
    earlier: dict[Buffer, int] = {}  # and for each that comes before all of those.
    for number, ancestors in enumerate(_ordered(footprints, lambda buffer: [buffer])[1]):
        distant = (1 << max(number - _REACH, 0)) - 1
        for buffer in buffers_of(program.body[number]):
            if buffer.is_temporary:
                users[buffer] = users.get(buffer, 0) | 1 << number
                earlier[buffer] = earlier.get(buffer, -1) & (ancestors | distant)
    ends: dict[Buffer, int] = {}
    for buffer in sorted(users, key=lambda buffer: -buffer.nbytes):
        rivals = (b for b in ends if users[b] & ~earlier[buffer] and users[buffer] & ~earlier[b])
        size, buffer.offset = buffer.nbytes + -buffer.nbytes % _ALIGNMENT, 0
        for start, end in sorted((rival.offset, ends[rival]) for rival in rivals):
            if start - buffer.offset >= size:
                break
            buffer.offset = max(buffer.offset, end)
        ends[buffer] = buffer.offset + size
        buffer.alias_scope = 0  # The first plan's scopes do not describe this one.
    program.shared_bytes = max(ends.values(), default=0)


def _ordered(
    footprints: Sequence[Footprint], pieces: Callable[[Buffer], Iterable[Hashable]]
) -> tuple[list[list[int]], list[int]]:
    """Each step's needs, and a bit for every step that it comes after."""
    writer: dict[Hashable, int] = {}
    readers: defaultdict[Hashable, list[int]] = defaultdict(list)
    needs: list[list[int]] = []
    ancestors: list[int] = []
    for number, (used, written) in enumerate(footprints):
        touched, changed = ({p for b in each for p in pieces(b)} for each in (used, written))
        rivals = {writer[piece] for piece in touched if piece in writer}
        rivals.update(reader for piece in changed for reader in readers.pop(piece, ()))
        needs.append([])
        ancestors.append(0)
        for rival in sorted(rivals, reverse=True):
            if not ancestors[number] >> rival & 1:
                needs[number].append(rival)
                ancestors[number] |= ancestors[rival] | 1 << rival
        writer.update(dict.fromkeys(changed, number))
        for piece in touched - changed:
            readers[piece].append(number)
    return needs, ancestors


def _pieces(buffers: set[Buffer]) -> Callable[[Buffer], Iterable[Hashable]]:
    """Cuts the arena wherever a buffer starts, so that those that overlap share a piece."""
    starts = sorted({buffer.offset for buffer in buffers if buffer.is_temporary})

    def pieces(buffer: Buffer) -> Iterable[Hashable]:
        if not buffer.is_temporary:
            return [buffer]
        ends = buffer.offset, buffer.offset + buffer.nbytes
        return range(*(bisect_left(starts, end) for end in ends))

    return pieces
