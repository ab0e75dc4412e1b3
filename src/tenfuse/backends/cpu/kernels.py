"""Divides a program's steps into the kernels that reports and profiles speak of."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from tenfuse import runtime
from tenfuse.backends.description import Request, describe_host_kernel, describe_kernel
from tenfuse.loopir.statements import (
    Assert,
    CallHost,
    For,
    Let,
    Nest,
    ParallelFor,
    Stmt,
    blocks_of,
    walk,
    work,
)

# In a shorter trip, even the test for a profiler would show.
_LEAST_TIMED_WORK = 20_000


class Kernels:
    """A kernel is a sweep, a host call, or the small nests that run on one thread between them.

    `timed_from` has the steps at which the profiler's clock passes to a kernel.
    """

    def __init__(self, request: Request, steps: Sequence[Stmt]) -> None:
        self.described: list[runtime.KernelInfo] = []
        self.steps: list[list[Stmt]] = []
        self.timed_from: dict[Stmt, int] = {}
        self._request = request
        self._visit(steps, None)

    def _visit(self, steps: Sequence[Stmt], timed_with: int | None) -> None:
        for small, grouped in groupby(steps, lambda step: isinstance(step, Nest | Let | Assert)):
            group, number = list(grouped), len(self.described)
            if not small:
                for step in group:
                    self._visit_large(step, timed_with)
            elif nests := [step for step in group if isinstance(step, Nest)]:
                self._add(describe_kernel(number, "cpu", nests), group, timed_with)

    def _visit_large(self, step: Stmt, timed_with: int | None) -> None:
        number = len(self.described)
        if isinstance(step, ParallelFor):
            self._add(describe_kernel(number, "cpu", step.nests), [step], timed_with)
        elif isinstance(step, CallHost):
            self._add(describe_host_kernel(step), [step], timed_with)
        else:
            if timed_with is None and isinstance(step, For) and _has_short_trips(step):
                self.timed_from[step] = timed_with = number
            for block in blocks_of(step):
                self._visit(block, timed_with)

    def _add(self, kernel: runtime.KernelInfo, steps: list[Stmt], timed_with: int | None) -> None:
        if timed_with is None:
            self.timed_from[steps[0]] = len(self.described)
        kernel = self._request.with_buffers(kernel, steps)
        self.described.append(replace(kernel, timed_with=timed_with))
        self.steps.append(steps)


def _has_short_trips(loop: For) -> bool:
    """An inner loop's trips may be far fewer than their limit, so each counts as one."""
    inside = list(walk(loop.body))
    if any(isinstance(step, ParallelFor | CallHost) for step in inside):
        return False
    return sum(work(step) for step in inside if isinstance(step, Nest)) < _LEAST_TIMED_WORK
