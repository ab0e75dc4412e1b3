"""The working memory of runs on the CPU, which all engines share.

A run borrows a heap, and gives it back with its blocks as large as they have grown. So the process
keeps memory for its largest run, and not for each engine.
"""

from contextlib import suppress
from time import monotonic

import numpy as np

from tenfuse.runtime import system
from tenfuse.runtime.program import Array

_KEPT_BYTES = 32 << 20  # A heap keeps more only while runs ask for it.
_KEPT_SECONDS = 1  # Touching a block afresh this seldom costs little.
SLACK = 8  # A block gets one part in so many more than it needs, since sizes often creep up.
_LOOSEST_FIT = 4  # A spare block serves a need this many times smaller.


class Heap:
    """`table` has a row for each block: its address and its size in bytes. Code may swap rows."""

    def __init__(self) -> None:
        self.table = np.zeros((1, 2), np.int64)
        self.blocks: dict[int, Array] = {}  # By address.
        self.is_large = False
        self._spares: list[Array] = []
        self._trimmed_at = monotonic()

    def widen(self, count: int) -> None:
        """Makes rows for `count` blocks."""
        if count > len(self.table):
            self.table = np.pad(self.table, ((0, count - len(self.table)), (0, 0)))

    def grow(self, number: int, nbytes: int, keep: bool) -> None:
        """Gives a block at least `nbytes`, and with `keep` its old contents."""
        if keep and self.table[number, 1] >= system.HUGE_PAGE and self._extend(number, nbytes):
            return
        address, size = self.table[number].tolist()
        if keep:
            block = self._block(max(nbytes, 2 * size))
            block[:size] = self.blocks.pop(address, block)[:size]
        else:
            self.table[number] = 0
            self.blocks.pop(address, None)
            block = self._block(nbytes)
        self._put(number, block)

    def _extend(self, number: int, nbytes: int) -> bool:
        """Tries to remap a block, which needs no copy and no room for both the old and the new."""
        address, size = self.table[number].tolist()
        pages = system.mapping_of(self.blocks.pop(address))
        if not system.extend_mapping(pages, max(nbytes, 2 * size)):
            self._spares.clear()
            system.extend_mapping(pages, nbytes + nbytes // SLACK)
        self._put(number, np.frombuffer(pages, np.uint8))
        return len(pages) >= nbytes

    def _put(self, number: int, block: Array) -> None:
        self.blocks[block.ctypes.data] = block
        self.table[number] = block.ctypes.data, len(block)
        self.is_large |= sum(map(len, self.blocks.values())) > _KEPT_BYTES

    def _block(self, nbytes: int) -> Array:
        for place, spare in enumerate(self._spares):
            if nbytes <= len(spare) <= _LOOSEST_FIT * nbytes:
                return self._spares.pop(place)
        self._spares = [spare for spare in self._spares if len(spare) > nbytes]
        try:
            return system.allocate_pages(nbytes + nbytes // SLACK)
        except MemoryError:
            self._spares.clear()
        return system.allocate_pages(nbytes)

    def trim(self) -> None:
        """Now and then, makes all blocks spare, and frees the spares that no run has asked for."""
        if monotonic() - self._trimmed_at >= _KEPT_SECONDS:
            self._spares, self.blocks = sorted(self.blocks.values(), key=len), {}
            self.table[...] = 0
            self.is_large = sum(map(len, self._spares)) > _KEPT_BYTES
            self._trimmed_at = monotonic()


idle: list[Heap] = []


def give_back(heap: Heap) -> None:
    """The support library does the same after a run that has succeeded."""
    if heap.is_large:
        heap.trim()
    idle.append(heap)


def release_large() -> None:
    """Frees the large heaps that no run is using."""
    for heap in [*idle]:
        if heap.is_large:
            with suppress(ValueError):  # Another thread has just borrowed it.
                idle.remove(heap)
