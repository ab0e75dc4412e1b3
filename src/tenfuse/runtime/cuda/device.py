"""What a launch plan needs of the thing that runs it."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol, TypeAlias

from tenfuse.runtime.cuda.plan import KernelImage

# Puts some work on the stream that it is given.
Work: TypeAlias = Callable[[int], None]


class Queue(Protocol):
    """Memory and streams for one run at a time. It frees what it made when it is collected."""

    def begin(self, stream: int | None) -> int:
        """Starts a run on `stream`, or on the queue's own, after all of its earlier runs."""

    def end(self, stream: int) -> None: ...

    def allocate(self, nbytes: int) -> int:
        """The address of new memory. Raises `MemoryError` if there is not enough."""

    def free(self, address: int) -> None:
        """No work that is still queued may use the memory."""

    def copy(self, target: int, source: int, nbytes: int, stream: int) -> None:
        """Either address may be the host's. The copy may happen after this returns."""

    def wait(self, stream: int) -> None: ...

    def wait_for(self, event: Any) -> None: ...

    def launcher(self, kernel: Any, blocks: int, arguments: list[int]) -> Work:
        """`arguments` are the host addresses from which each launch reads its arguments."""

    def overlap(self, works: Sequence[Work], needs: Sequence[Sequence[int]], stream: int) -> None:
        """Records launches in any order that has each after the earlier ones that it needs."""

    def event(self, stream: int) -> Any:
        """The moment at which `stream` gets this far."""

    def between(self, first: Any, second: Any) -> float:
        """The milliseconds from one event to a later one, once that has happened."""

    def recorded(self, work: Work) -> Work:
        """The same work, with the arguments that it has now, made cheap to repeat."""


class Device(Protocol):
    """A program's kernels and constants, loaded."""

    def load(self, function: KernelImage, code: bytes) -> Any: ...

    def keep(self, source: int, nbytes: int) -> int:
        """The address of a lasting copy of host memory."""

    def queue(self) -> Queue: ...


class Mark(NamedTuple):
    """`kernel` is the number of the kernel that has just ended, if any."""

    event: Any
    host_time: float
    kernel: int | None


class EventLog:
    """Marks a run's start and the ends of its uploads, kernels and downloads, or of each step."""

    def __init__(self, each_kernel: bool) -> None:
        self.each_kernel = each_kernel
        self.marks: list[Mark] = []

    def mark(self, queue: Queue, stream: int, kernel: int | None = None) -> None:
        self._queue = queue
        self.marks.append(Mark(queue.event(stream), time.perf_counter(), kernel))

    def between(self, first: Mark, second: Mark) -> float:
        return self._queue.between(first.event, second.event)


LOG: ContextVar[EventLog | None] = ContextVar("log", default=None)


@contextmanager
def logged(each_kernel: bool) -> Iterator[EventLog]:
    """Logs this thread's runs."""
    token = LOG.set(log := EventLog(each_kernel))
    try:
        yield log
    finally:
        LOG.reset(token)
