"""What a launch plan needs of the thing that runs it."""

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

from tenfuse.runtime.cuda.plan import Function

# Puts some work on the stream that it is given.
Work: TypeAlias = Callable[[int], None]


class Queue(Protocol):
    """Memory and streams for one run at a time. It frees what it made when it is collected."""

    def begin(self, stream: int | None) -> int:
        """Starts a run on `stream`, or on the queue's own, after all of its earlier runs."""

    def end(self, stream: int) -> None: ...

    def allocate(self, nbytes: int) -> int: ...

    def copy(self, target: int, source: int, nbytes: int, stream: int) -> None:
        """Either address may be the host's."""

    def wait(self, stream: int) -> None: ...

    def launcher(self, kernel: Any, blocks: int, arguments: list[int]) -> Work:
        """`arguments` are the host addresses from which each launch reads its arguments."""

    def recorded(self, work: Work) -> Work:
        """The same work, with the arguments that it has now, made cheap to repeat."""


class Device(Protocol):
    """A program's kernels and constants, loaded."""

    def load(self, function: Function, code: bytes) -> Any: ...

    def keep(self, source: int, nbytes: int) -> int:
        """The address of a lasting copy of host memory."""

    def queue(self) -> Queue: ...
