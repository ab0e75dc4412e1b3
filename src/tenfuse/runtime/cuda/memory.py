"""A workspace's memory on the device, in blocks that grow to the largest size asked of them."""

from contextlib import suppress

from tenfuse.runtime.cuda.device import Queue

MOST_BYTES = 2**62  # No machine has as many, and every allocator can take the number.
_SLACK = 8  # A block that is outgrown gets one part in so many more, since sizes often creep up.


class Blocks:
    """A block is known by its address, and 0 stands for one that has no memory yet."""

    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._sizes: dict[int, int] = {}

    def size(self, address: int) -> int:
        return self._sizes[address]

    def grown(self, address: int, nbytes: int, stream: int, keep: bool = False) -> int:
        """The block, or one in its place, with at least `nbytes`; with `keep` its contents too."""
        if not address:
            return self._new(nbytes)
        size = self._sizes[address]
        if nbytes <= size:
            return address
        if not keep:
            self._free(address, stream)
            return self._new(nbytes, nbytes + nbytes // _SLACK)
        larger = self._new(nbytes, 2 * size)
        self._queue.copy(larger, address, size, stream)
        self._free(address, stream)
        return larger

    def release(self, stream: int) -> None:
        for address in [*self._sizes]:
            self._free(address, stream)

    def _new(self, nbytes: int, wanted: int = 0) -> int:
        require_possible(nbytes)
        if wanted > nbytes:
            with suppress(MemoryError):
                return self._new(wanted)
        self._sizes[address := self._queue.allocate(nbytes)] = nbytes
        return address

    def _free(self, address: int, stream: int) -> None:
        # The stream is ordered after all of the workspace's earlier runs, on whichever streams.
        self._queue.wait(stream)
        del self._sizes[address]
        self._queue.free(address)


def require_possible(nbytes: int) -> None:
    if nbytes > MOST_BYTES:
        raise MemoryError(f"an array in this call would take {nbytes} bytes")
