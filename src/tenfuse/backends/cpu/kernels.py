"""Divides a loop program into the kernels that reports and profiles speak of."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from tenfuse import runtime
from tenfuse.backends.description import Request, describe_call, describe_kernel
from tenfuse.cost_model.cpu import CodegenCosts
from tenfuse.loopir.statements import (
    Allocate,
    Assert,
    CallHost,
    For,
    Let,
    Nest,
    OpaqueCall,
    ParallelFor,
    Stmt,
    blocks_of,
    walk,
    work,
)


class Kernels:
    """A kernel is a parallel loop, a call, or the small serial nests between those.

    `timed_from` has the statements at which the profiler's clock passes to a kernel.
    """

    def __init__(self, request: Request, stmts: Sequence[Stmt], costs: CodegenCosts) -> None:
        self.described: list[runtime.KernelInfo] = []
        self.stmts: list[list[Stmt]] = []
        self.timed_from: dict[Stmt, int] = {}
        self._request, self._costs = request, costs
        self._visit(stmts, None)

    def _visit(self, stmts: Sequence[Stmt], timed_with: int | None) -> None:
        for small, grouped in groupby(
            stmts, lambda stmt: isinstance(stmt, Nest | Let | Assert | Allocate)
        ):
            group, number = list(grouped), len(self.described)
            if not small:
                for stmt in group:
                    self._visit_large(stmt, timed_with)
            elif nests := [stmt for stmt in group if isinstance(stmt, Nest)]:
                self._add(describe_kernel(self._request, number, "cpu", nests), group, timed_with)

    def _visit_large(self, stmt: Stmt, timed_with: int | None) -> None:
        number = len(self.described)
        if isinstance(stmt, ParallelFor):
            self._add(describe_kernel(self._request, number, "cpu", stmt.nests), [stmt], timed_with)
        elif isinstance(stmt, OpaqueCall):
            self._add(describe_call(stmt), [stmt], timed_with)
        else:
            if timed_with is None and _has_short_trips(stmt, self._costs):
                self.timed_from[stmt] = timed_with = number
            for block in blocks_of(stmt):
                self._visit(block, timed_with)

    def _add(self, kernel: runtime.KernelInfo, stmts: list[Stmt], timed_with: int | None) -> None:
        if timed_with is None:
            self.timed_from[stmts[0]] = len(self.described)
        kernel = self._request.with_buffers(kernel, stmts)
        self.described.append(replace(kernel, timed_with=timed_with))
        self.stmts.append(stmts)


def _has_short_trips(loop: Stmt, costs: CodegenCosts) -> bool:
    """An inner loop counts as one trip, since it may make far fewer than its limit."""
    if not isinstance(loop, For):
        return False
    inside = list(walk(loop.body))
    if any(isinstance(stmt, ParallelFor | CallHost) for stmt in inside):
        return False
    own = sum(work(stmt) for stmt in inside if isinstance(stmt, Nest | OpaqueCall))
    return own < costs.min_timed_work
