"""A process that runs one call after another, and is replaced if one crashes or takes too long."""

import multiprocessing
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from benchmarks.sweep.cases import Case
from benchmarks.sweep.timing import Result, summary

_LIFETIME = 500  # Calls. Machine code piles up in a process.


class Worker:
    def __init__(self, timeout: float) -> None:
        self._timeout, self._calls_left = timeout, 0
        self._process: Any = None

    def run(self, task: Callable[[Case], Any], case: Case) -> Any:
        if not self._calls_left:
            self._start()
        self._calls_left -= 1
        self._pipe.send((task, case))
        try:
            if self._pipe.poll(self._timeout):
                return self._pipe.recv()
            reason = f"not done after {self._timeout:g} s"
        except (EOFError, ConnectionError):
            reason = "crashed"
        self.close()
        return Result("failed", reason)

    def _start(self) -> None:
        self.close()
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs,), daemon=True)
        self._process.start()
        theirs.close()
        self._calls_left = _LIFETIME

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.join()
            self._pipe.close()
        self._process, self._calls_left = None, 0


def _serve(pipe: Connection) -> None:
    warnings.simplefilter("ignore")
    while True:
        try:
            task, case = pipe.recv()
        except EOFError:
            return
        try:
            pipe.send(task(case))
        except Exception as error:
            pipe.send(Result("failed", summary(error)))
