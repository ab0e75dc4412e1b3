"""Watches what runs ask of the GPU, or of the interpreter that stands in for it."""

from support.gpu_checks import HAS_GPU

from tenfuse.runtime.cuda.driver import GpuQueue
from tenfuse.runtime.cuda.interpreter import InterpretedDevice


class Meter:
    """Notes what is asked of the device, which refuses to allocate more than `limit` bytes."""

    def __init__(self, monkeypatch):
        queue = GpuQueue if HAS_GPU else InterpretedDevice
        allocate, free, copy, launcher = queue.allocate, queue.free, queue.copy, queue.launcher
        self.limit, self.held = float("inf"), {}
        self.clear()

        def allocating(device, nbytes):
            if nbytes > self.limit:
                raise MemoryError
            self.allocated.append(nbytes)
            self.held[address := allocate(device, nbytes)] = nbytes
            return address

        def freeing(device, address):
            del self.held[address]
            free(device, address)

        def copying(device, target, source, nbytes, stream):
            self.copied.append(nbytes)
            copy(device, target, source, nbytes, stream)

        def launching(device, kernel, blocks, arguments):
            assert blocks > 0
            work = launcher(device, kernel, blocks, arguments)
            return lambda stream: (self.grids.append(blocks), work(stream))

        spies = {"allocate": allocating, "free": freeing, "copy": copying, "launcher": launching}
        for name, spy in spies.items():
            monkeypatch.setattr(queue, name, spy)

    def clear(self):
        self.allocated, self.copied, self.grids = [], [], []
