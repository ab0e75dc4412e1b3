"""Keeps a small loop in one kernel although it grows a buffer, which only the host can do.

The kernel suspends when a buffer is full. The host grows the buffer and launches the kernel again,
which skips ahead to where it stopped. Buffers double, so that happens seldom.

                                    while resume_at:                            on the host
    for k while more[]:               for k from saved_k while more[]:          one kernel
      x[] = f(x[])                      if running:  x[] = f(x[])
      allocate a to k + 1 rows  =>      if a is too short:  save k and k + 1, and suspend
      a[k] = x[]                        if running:  a[k] = x[]
                                      if resume_at:  allocate a to the saved rows

`resume_at` is 0 while the kernel runs. It is `n` while it skips ahead to `Allocate` number `n`, and
`-n` once it has stopped there. All symbols are in the control block, and so outlast the kernel.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence, Set
from dataclasses import replace
from functools import reduce
from itertools import groupby

from tenfuse.backends.gpu.control import ControlBlock, growth_in
from tenfuse.ir.sizes import Symbol, symbols_in
from tenfuse.loopir.expressions import Scalar, apply, as_size, holds, position
from tenfuse.loopir.statements import Allocate, For, If, Stmt


def with_resumption(
    stmts: Sequence[Stmt],
    control: ControlBlock,
    variables: Set[Symbol],
    is_serial: Callable[[Stmt], bool],
) -> list[Stmt]:
    """Rewrites each of the outermost loops that one block can then run. `stmts` are lowered."""

    def block(stmts: Sequence[Stmt]) -> list[Stmt]:
        return [part for stmt in stmts for part in rewritten(stmt)]

    def rewritten(stmt: Stmt) -> list[Stmt]:
        if not (isinstance(stmt, For | If) and (growth := growth_in([stmt]))):
            return [stmt]
        if isinstance(stmt, If):
            return [If(stmt.condition, block(stmt.then), block(stmt.otherwise))]
        if symbols_in(*(each.buffer.strides[0] for each in growth)) <= variables:
            resumable = _Resumable(stmt, control)
            if is_serial(resumable.loop):
                return resumable.driven()
        return [replace(stmt, body=block(stmt.body))]

    return block(stmts)


class _Resumable:
    """`loop` is the original one, with no `Allocate` that grows a buffer."""

    def __init__(self, loop: For, control: ControlBlock) -> None:
        self._control, self._counter = control, Symbol(f"{loop.counter.name}_launch", 0)
        self._numbers = {stmt: number for number, stmt in enumerate(growth_in([loop]), 1)}
        self._state = control.value(control.resume_at)
        self._is_running = apply("equal", self._state, position(0))
        self.loop = self._entered(loop, [])

    def driven(self) -> list[Stmt]:
        """The host's loop, which launches the kernel until it runs to its end."""
        control, state = self._control, self._state
        rows = {stmt: control.saved[stmt] for stmt in self._numbers}
        # Any positive state starts the host's loop, and has the kernel run from its beginning.
        start = {control.resume_at: position(1), **dict.fromkeys(rows.values(), position(0))}
        resumed = apply("maximum", apply("negative", state), position(0))
        is_pending = apply("invert", self._is_running)
        growing = If(is_pending, [Allocate(stmt.buffer, n.expr) for stmt, n in rows.items()])
        body = [self._setting({control.resume_at: resumed}), self.loop, growing]
        return [self._setting(start), For(self._counter, 0, None, body, is_pending)]

    def _block(self, stmts: Sequence[Stmt], counters: list[Symbol]) -> list[Stmt]:
        block: list[Stmt] = []
        for grows, run in groupby(stmts, lambda stmt: bool(growth_in([stmt]))):
            if grows:
                block += (self._entered(stmt, counters) for stmt in run)
            else:
                block.append(If(self._is_running, list(run)))
        return block

    def _entered(self, stmt: Stmt, counters: list[Symbol]) -> Stmt:
        """`stmt`, which grows a buffer, if the kernel is running or is to resume inside it."""
        control, resumes = self._control, self._resumes_in([stmt])

        def either(running: Scalar, resuming: Scalar) -> Scalar:
            return apply("where", self._is_running, running, resuming)

        inner: Stmt
        if isinstance(stmt, For):
            start = either(position(stmt.start), control.value(control.saved[stmt.counter]))
            body = self._block(stmt.body, [*counters, stmt.counter])
            proceed = either(stmt.proceed or holds(), resumes)
            inner = For(stmt.counter, as_size(start), stmt.stop, body, proceed)
        elif isinstance(stmt, If):
            arms = (self._block(arm, counters) for arm in (stmt.then, stmt.otherwise))
            inner = If(either(stmt.condition, self._resumes_in(stmt.then)), *arms)
        else:
            assert isinstance(stmt, Allocate)
            running = self._setting({control.resume_at: position(0)})
            return If(
                self._is_running, [self._suspension(stmt, counters)], [If(resumes, [running])]
            )
        return If(apply("bitwise_or", self._is_running, resumes), [inner])

    def _suspension(self, stmt: Allocate, counters: list[Symbol]) -> Stmt:
        control, buffer, rows = self._control, stmt.buffer, stmt.rows
        assert buffer.capacity and rows is not None
        state = {control.saved[counter]: position(counter.expr) for counter in counters}
        state[control.saved[stmt]] = position(rows)
        state[control.resume_at] = position(-self._numbers[stmt])
        is_short = holds(rows * buffer.strides[0] - buffer.capacity.expr - 1)
        return If(is_short, [self._setting(state)])

    def _resumes_in(self, stmts: Sequence[Stmt]) -> Scalar:
        numbers = (position(self._numbers[stmt]) for stmt in growth_in(stmts))
        tests = (apply("equal", self._state, number) for number in numbers)
        return reduce(lambda a, b: apply("bitwise_or", a, b), tests, holds(-1))

    def _setting(self, values: dict[Symbol, Scalar]) -> Stmt:
        words = self._control.words
        return self._control.setting({words[symbol]: value for symbol, value in values.items()})
