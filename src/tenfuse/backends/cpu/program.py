"""Emits a whole program as one native function, with a task function for each sweep."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from tenfuse import runtime
from tenfuse.backends.cpu.llvm import INT32, Function, Module, Vec
from tenfuse.backends.cpu.nests import emit_nest
from tenfuse.backends.cpu.point import Point
from tenfuse.backends.cpu.support import support_object
from tenfuse.backends.cpu.target import Target, compile_object
from tenfuse.backends.description import (
    Request,
    checks_of,
    describe_host_kernel,
    describe_kernel,
)
from tenfuse.ir.dtypes import INT64
from tenfuse.ir.graph import Graph
from tenfuse.ir.sizes import Symbol, interval
from tenfuse.schedule import schedule
from tenfuse.schedule.buffers import Buffer, Space
from tenfuse.schedule.loops import (
    CallHost,
    Choose,
    Let,
    Nest,
    Program,
    Repeat,
    Require,
    Step,
    Sweep,
    blocks_of,
    buffers_of,
    walk,
)
from tenfuse.schedule.machine import Machine

# The fields of the context that the runtime passes, each eight bytes.
_ARENA, _PARALLEL, _POOL, _HOST, _INTERRUPT, _DETAILS = range(6)
_INTERRUPTED = -2
_LEAST_INTERRUPTIBLE_WORK = 10**8


def machine_of(target: Target) -> Machine:
    return Machine(
        store_cost=4,
        row_chunk=8192,
        column_chunk=32,
        cache_bytes=target.l2_bytes,
        vector_bytes=target.vector_bytes,
        vector_registers=target.vector_registers,
    )


def generate(request: Request, graph: Graph, target: Target) -> runtime.Program:
    program = schedule(graph, request.strides, machine_of(target))
    emitter = _Emitter(request, program, target)
    emitter.main()
    return request.describe(
        program,
        device="cpu",
        target=target.cpu,
        features=tuple(name[1:] for name in target.features.split(",") if name.startswith("+")),
        code=compile_object(emitter.module, target, scalar_passes=bool(emitter.registers)),
        support=support_object(target),
        kernels=tuple(
            describe_host_kernel(part)
            if isinstance(part, CallHost)
            else describe_kernel(number, "cpu", part)
            for number, part in enumerate(_kernels(program.steps))
        ),
        interruptible=emitter.polls,
    )


def _kernels(steps: Sequence[Step]) -> Iterator[list[Nest] | CallHost]:
    """A kernel is a sweep, a host call, or the small nests that run on one thread between them."""
    for small, group in groupby(steps, lambda step: isinstance(step, Nest | Let | Require)):
        if small and (nests := [step for step in list(group) if isinstance(step, Nest)]):
            yield nests
        for step in group:
            if isinstance(step, Sweep | CallHost):
                yield step.nests if isinstance(step, Sweep) else step
            else:
                yield from (kernel for block in blocks_of(step) for kernel in _kernels(block))


def _work(step: Step) -> float:
    if isinstance(step, Nest | Sweep):
        return sum(nest.work for nest in (step.nests if isinstance(step, Sweep) else [step]))
    trips = 1.0
    if isinstance(step, Repeat):
        trips = float("inf") if step.stop is None else max(interval(step.stop - step.start)[1], 1)
    return trips * (1 + sum(_work(inner) for block in blocks_of(step) for inner in block))


def _used(steps: Sequence[Step]) -> dict[Buffer, None]:
    return {buffer: None for step in walk(steps) for buffer in buffers_of(step)}


class _Emitter:
    def __init__(self, request: Request, program: Program, target: Target) -> None:
        self.request, self.program, self.module = request, program, Module(target)
        given = [*program.inputs, *program.outputs, *program.constants]
        self.slots = {buffer: slot for slot, buffer in enumerate(given)}
        self.checks = {check: number for number, check in enumerate(checks_of(program))}
        self.polls = False
        # A scalar that only the main function sees can be kept in a register.
        seen = _used([step for step in walk(program.steps) if isinstance(step, Sweep | CallHost)])
        self.registers = [
            buffer
            for buffer in _used(program.steps)
            if buffer.space is Space.SHARED and not buffer.shape and buffer not in seen
        ]

    def main(self) -> None:
        function = self.module.function("tenfuse_main", ["ptr", "ptr"], "i32")
        self.slot_table, self.context = function.arguments
        arena = _pointer_at(function, self.context, _ARENA)
        pointers = self._pointers(function, _used(self.program.steps), self.slot_table, arena)
        pointers |= {buffer: function.alloca("i64", 8) for buffer in self.registers}
        self._steps(self.program.steps, function, pointers, {})
        function.do("ret i32 0")

    def _pointers(
        self, function: Function, buffers: Iterable[Buffer], slots: str, arena: str, own: str = ""
    ) -> dict[Buffer, str]:
        """Where each buffer is; `own` is this thread's part of the arena."""
        return {
            buffer: _pointer_at(function, slots, self.slots[buffer])
            if buffer in self.slots
            else function.address(own if buffer.space is Space.PRIVATE else arena, buffer.offset)
            for buffer in buffers
            if own or buffer.space is not Space.PRIVATE
        }

    def _steps(
        self,
        steps: Sequence[Step],
        function: Function,
        pointers: dict[Buffer, str],
        bound: dict[Symbol, Vec],
    ) -> None:
        for step in steps:
            point = Point(function, pointers, bound)
            match step:
                case Nest():
                    emit_nest(step, point)
                case Let():
                    bound = {**bound, step.symbol: point.value(step.value)}
                case Choose():
                    with function.branch(point.value(step.condition)) as branch:
                        self._steps(step.then, function, pointers, bound)
                        branch.otherwise()
                        self._steps(step.otherwise, function, pointers, bound)
                case Repeat():
                    start = point.integers.first(step.start)
                    stop = point.integers.first(2**63 - 1 if step.stop is None else step.stop)
                    with function.loop(start, stop) as loop:
                        if step.proceed:
                            loop.leave_if(~point.value(step.proceed))
                        self._poll(step, function)
                        inner = {**bound, step.counter: loop.index}
                        self._steps(step.body, function, pointers, inner)
                case Require():
                    self._require(step, point)
                case CallHost():
                    self._call_host(step, point)
                case Sweep():
                    self._sweep(step, point)

    def _poll(self, loop: Repeat, function: Function) -> None:
        """Lets Ctrl-C end a loop that may run long."""
        in_main = function is self.module.functions["tenfuse_main"]
        if in_main and _work(loop) >= _LEAST_INTERRUPTIBLE_WORK:
            self.polls = True
            flag = _pointer_at(function, self.context, _INTERRUPT)
            raised = Vec(function, function.emit(f"load volatile i32, ptr {flag}"), INT32)
            with function.branch(raised.ne(0), rare=True):
                _leave(function, function.constant(_INTERRUPTED, INT32))

    def _require(self, step: Require, point: Point) -> None:
        function = point.function
        with function.branch(~point.value(step.condition), rare=True):
            for field, detail in enumerate(step.details, start=_DETAILS):
                function.store(function.address(self.context, field, INT64), point.value(detail))
            _leave(function, function.constant(self.checks[step] + 1, INT32))

    def _call_host(self, step: CallHost, point: Point) -> None:
        function, fields = point.function, list[Vec]()
        ranks = [len(value.shape) for value in (*step.node.inputs, *step.node.outputs)]
        for place, rank in zip((*step.operands, *step.results), ranks, strict=True):
            if place is None:
                fields += [function.constant(0)] * (1 + 2 * rank)
                continue
            start = point.integers.first(place.start)
            pointer = function.address(point.pointers[place.buffer], start, place.buffer.dtype)
            fields.append(_as_integer(function, pointer))
            fields += map(point.integers.first, (*place.type.shape, *place.strides))
        host, number = _pointer_at(function, self.context, _HOST), self.request.host_number(step)
        operands = f"ptr {self.context}, i64 {number}, ptr {_record(function, fields)}"
        status = Vec(function, function.emit(f"call i32 {host}({operands})"), INT32)
        with function.branch(status.ne(0), rare=True):
            _leave(function, status)

    def _sweep(self, step: Sweep, point: Point) -> None:
        name, outer = f"sweep{len(self.module.functions)}", point.integers.bound
        task = self.module.function(name, ["ptr", "i64", "i64", "i64"], internal=True)
        closure, *range_and_worker = task.arguments
        begin, end, worker = (Vec(task, argument, INT64) for argument in range_and_worker)
        slots, arena = _pointer_at(task, closure, 0), _pointer_at(task, closure, 1)
        own = task.address(arena, worker * self.program.private_bytes + self.program.shared_bytes)
        bound = {
            symbol: task.load(task.address(closure, field, INT64), INT64)
            for field, symbol in enumerate(outer, start=2)
        }
        pointers = self._pointers(task, _used(step.body), slots, arena, own)
        self._steps(step.body, task, pointers, {**bound, step.begin: begin, step.end: end})
        task.do("ret void")

        function = point.function
        shared = [self.slot_table, _pointer_at(function, self.context, _ARENA)]
        record = _record(function, [*(_as_integer(function, p) for p in shared), *outer.values()])
        parallel, pool = (_pointer_at(function, self.context, f) for f in (_PARALLEL, _POOL))
        count = point.integers.first(step.count)
        with function.branch(count > 0):
            function.do(
                f"call void {parallel}(ptr {pool}, ptr @{name}, ptr {record}, {count.typed})"
            )


def _pointer_at(function: Function, table: str, field: int) -> str:
    return function.pure(f"load ptr, ptr {function.address(table, field, INT64)}")


def _as_integer(function: Function, pointer: str) -> Vec:
    return Vec(function, function.pure(f"ptrtoint ptr {pointer} to i64"), INT64)


def _record(function: Function, fields: Sequence[Vec]) -> str:
    """A pointer to `fields` on the stack."""
    record = function.alloca(f"[{len(fields)} x i64]", 8)
    for at, field in enumerate(fields):
        function.store(function.address(record, at, INT64), field)
    return record


def _leave(function: Function, status: Vec) -> None:
    function.do(f"ret {status.typed}")
    function.start(function.label("unreached"))
