"""Lets processes compile side by side, and then time their programs one at a time."""

import contextlib
import fcntl
import multiprocessing
from collections.abc import Iterator
from threading import BrokenBarrierError


class Turns:
    """Shared by `count` processes. None is timed until all are idle, and none ends before that."""

    def __init__(self, count: int, lock_file: str) -> None:
        self._barrier = multiprocessing.get_context("spawn").Barrier(count)
        self._lock_file = lock_file  # Its lock is released even by a crash.

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        self._meet()
        with open(self._lock_file) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
        self._meet()

    def leave(self) -> None:
        """Tells the others not to wait for a process that has ended."""
        self._barrier.abort()

    def _meet(self) -> None:
        with contextlib.suppress(BrokenBarrierError):
            self._barrier.wait()
