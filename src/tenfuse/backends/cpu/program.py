"""Emits a whole program as one native function, with a task function for each sweep."""

from __future__ import annotations

import math
from collections import ChainMap, Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from tenfuse import runtime
from tenfuse.backends.cpu.interleaving import interleaved
from tenfuse.backends.cpu.kernels import Kernels
from tenfuse.backends.cpu.llvm import INT32, Function, Module, Vec
from tenfuse.backends.cpu.nests import emit_nest
from tenfuse.backends.cpu.point import Point
from tenfuse.backends.cpu.support import support_object
from tenfuse.backends.cpu.target import Target, compile_object
from tenfuse.backends.cpu.undo import emit_save
from tenfuse.backends.description import Request, checks_of
from tenfuse.ir.dtypes import INT64
from tenfuse.ir.graph import Graph
from tenfuse.ir.sizes import Symbol
from tenfuse.loopir.buffers import Buffer, Space, capacity
from tenfuse.loopir.expressions import Load
from tenfuse.loopir.printer import listing
from tenfuse.loopir.statements import (
    Assert,
    CallHost,
    For,
    If,
    Kind,
    Let,
    Nest,
    ParallelFor,
    Program,
    Save,
    Stmt,
    SwapBuffers,
    buffers_of,
    scalars_of,
    walk,
    work,
)
from tenfuse.loopir.structural_hash import outline
from tenfuse.schedule import schedule
from tenfuse.schedule.attention import attend
from tenfuse.schedule.machine import Machine

# The fields of the context that the runtime passes, each eight bytes.
_ARENA, _PARALLEL, _POOL, _HOST, _INTERRUPT, _DETAILS = range(6)
_CLOCK = _DETAILS + 8

# LLVM's time grows faster than a function does, so past these lines its nests become calls.
_LONGEST_FUNCTION = 4000
_CHEAPEST_CALLED = 32  # A nest of one point and less cost is shorter than its call.
# The fields of a task's closure. Pointers to buffers and then symbols follow from the last.
_LOCK, _FAILED_AT, _STATUS, _CONTEXT, _CAPTURED = range(5)
_INTERRUPTED = -2
_LEAST_BYPASSED_BYTES = 12 << 20
_LEAST_INTERRUPTIBLE_WORK = 10**9


def machine_of(target: Target) -> Machine:
    return Machine(
        store_cost=4,
        row_chunk=8192,
        column_chunk=16,
        cache_bytes=target.l2_bytes,
        exchanges=True,
        attention=attend,
        vector_bytes=target.vector_bytes,
        vector_registers=target.vector_registers,
    )


class Emitted:
    """A graph as LLVM IR. `described` is the runtime's program, but for its code."""

    def __init__(self, request: Request, graph: Graph, target: Target) -> None:
        self._program = program = schedule(
            graph, request.strides, machine_of(target), request.logged
        )
        self._emitter = emitter = _Emitter(request, program, target)
        self.described = request.describe(
            program,
            device="cpu",
            target=target.name,
            features=tuple(name[1:] for name in target.features.split(",") if name[:1] == "+"),
            code=b"",
            kernels=tuple(emitter.kernels.described),
            interruptible=emitter.polls,
        )

    def text(self) -> str:
        return "\n".join(interleaved(str(self._emitter.module).splitlines()))

    def compiled(self, text: str) -> bytes:
        scalar_passes = _has_scalar_loops(self._program.steps)
        return compile_object(text, self._emitter.module.target, scalar_passes=scalar_passes)

    def listings(self) -> list[dict[str, str]]:
        """Each kernel's code, by language. Only a sweep has a function of its own."""
        listings = []
        for steps in self._emitter.kernels.steps:
            part = replace(self._program, inputs=[], outputs=[], steps=steps)
            task = self._emitter.tasks.get(steps[0])
            listings.append({"Loops": listing(part)} | ({"LLVM IR": str(task)} if task else {}))
        return listings


def generate(request: Request, graph: Graph, target: Target) -> runtime.CompiledProgram:
    emitted = Emitted(request, graph, target)
    code = emitted.compiled(emitted.text())
    return replace(emitted.described, code=code, support=support_object(target))


def _has_scalar_loops(steps: Sequence[Stmt]) -> bool:
    """Whether some loop's own statements, rather than loops inside it, take most of its time."""
    loops = [step for step in walk(steps) if isinstance(step, For) and not step.in_order]
    bodies = [[step for step in walk(loop.body) if isinstance(step, Nest)] for loop in loops]
    return any(body and not any(nest.extents for nest in body) for body in bodies)


def _used(steps: Sequence[Stmt]) -> dict[Buffer, None]:
    return {buffer: None for step in walk(steps) for buffer in buffers_of(step)}


class _Emitter:
    def __init__(self, request: Request, program: Program, target: Target) -> None:
        self.request, self.program, self.module = request, program, Module(target)
        self.checks = {check: number for number, check in enumerate(checks_of(program))}
        self.polls, self.kernels = False, Kernels(request, program.steps)
        self.tasks: dict[Stmt, Function] = {}
        self.task_names: dict[Hashable, str] = {}
        self.bypassed: frozenset[Buffer] = frozenset()  # In the task that is being written.
        self.main = self.module.function("tenfuse_main", ["ptr", "ptr"], "i32")
        slots, self.context = self.main.arguments
        arena = _pointer_at(self.main, self.context, _ARENA)
        given = {
            b: k for k, b in enumerate([*program.inputs, *program.outputs, *program.constants])
        }
        steps = list(walk(program.steps))
        shared_out = _used([step for step in steps if isinstance(step, ParallelFor | CallHost)])
        pointers: dict[Buffer, str] = {}

        def locate(buffers: Iterable[Buffer]) -> None:
            for buffer in buffers:
                if buffer in given:
                    pointers[buffer] = _pointer_at(self.main, slots, given[buffer])
                elif buffer.space is Space.SHARED and buffer not in pointers:
                    pointers[buffer] = _place(self.main, buffer, arena, buffer in shared_out)

        def located() -> Iterator[Stmt]:
            """Hundreds of pointers, all made at the start, would slow register allocation."""
            for step in program.steps:
                locate(_used([step]))
                yield step

        # An exchanged buffer's pointer is a variable.
        exchanged = _used([step for step in steps if isinstance(step, SwapBuffers)])
        locate(exchanged)
        self.cells = {buffer: self.main.alloca("ptr", 8) for buffer in exchanged}
        for buffer, cell in self.cells.items():
            self.main.do(f"store ptr {pointers[buffer]}, ptr {cell}")
        _define_clock(self.module)
        self._steps(located(), self.main, pointers, {})
        self._clock(len(self.kernels.described))
        self.main.do("ret i32 0")

    def _clock(self, kernel: int) -> None:
        self.main.do(f"call void @begin_kernel(ptr {self.context}, i64 {kernel})")

    def _steps(
        self,
        steps: Iterable[Stmt],
        function: Function,
        pointers: dict[Buffer, str],
        bound: dict[Symbol, Vec],
    ) -> None:
        for step in steps:
            if step in self.kernels.timed_from:
                self._clock(self.kernels.timed_from[step])
            cells = self.cells if function is self.main else {}
            current = {b: function.emit(f"load ptr, ptr {cell}") for b, cell in cells.items()}
            point = Point(function, ChainMap(current, pointers), bound, self.bypassed)
            match step:
                case Nest() if function.length > _LONGEST_FUNCTION and (
                    step.extents or step.cost >= _CHEAPEST_CALLED
                ):
                    self._call_nest(step, point)
                case Nest():
                    emit_nest(step, point)
                case Let():
                    bound = {**bound, step.symbol: point.value(step.value)}
                case If():
                    with function.branch(point.value(step.condition)) as branch:
                        self._steps(step.then, function, pointers, bound)
                        branch.otherwise()
                        self._steps(step.otherwise, function, pointers, bound)
                case For():
                    self._repeat(step, point, pointers)
                case SwapBuffers(first, second):
                    function.do(f"store ptr {current[first]}, ptr {cells[second]}")
                    function.do(f"store ptr {current[second]}, ptr {cells[first]}")
                case Assert():
                    self._require(step, point)
                case CallHost():
                    self._call_host(step, point)
                case ParallelFor():
                    self._sweep(step, point)
                case Save(log):
                    emit_save(step, point, f"save{self.program.undo_logs.index(log)}")

    def _call_nest(self, nest: Nest, point: Point) -> None:
        buffers, outer = list(_used([nest])), point.integers.bound
        key = outline([nest]), *outer, *(buffer in self.bypassed for buffer in buffers)
        if key not in self.task_names:
            self.task_names[key] = name = f"nest{len(self.module.functions)}"
            types = ["ptr"] * len(buffers) + ["i64"] * len(outer)
            callee = self.module.function(name, types, internal=True, attributes="noinline")
            integers = (Vec(callee, name, INT64) for name in callee.arguments[len(buffers) :])
            pointers = dict(zip(buffers, callee.arguments))
            emit_nest(nest, Point(callee, pointers, dict(zip(outer, integers)), self.bypassed))
            callee.do("ret void")
        given = [*(f"ptr {point.pointers[b]}" for b in buffers), *(x.typed for x in outer.values())]
        point.function.do(f"call void @{self.task_names[key]}({', '.join(given)})")

    def _repeat(self, step: For, point: Point, pointers: dict[Buffer, str]) -> None:
        function, integers = point.function, point.integers
        stop = integers.first(2**63 - 1 if step.stop is None else step.stop)
        with function.loop(integers.first(step.start), stop) as loop:
            if step.proceed:
                loop.leave_if(~point.value(step.proceed))
            self._poll(step, function)
            bound = {**integers.bound, step.counter: loop.index}
            self._steps(step.body, function, pointers, bound)

    def _poll(self, step: Stmt, function: Function) -> None:
        """Leaves the function if the user has pressed Ctrl-C during a step that may run long."""
        if work(step) < _LEAST_INTERRUPTIBLE_WORK:
            return
        self.polls = True
        flag = _pointer_at(function, self._context_in(function), _INTERRUPT)
        raised = Vec(function, function.emit(f"load volatile i32, ptr {flag}"), INT32)
        with function.branch(raised.ne(0), rare=True):
            self._leave(function, function.constant(_INTERRUPTED, INT32))

    def _require(self, step: Assert, point: Point) -> None:
        function = point.function
        with function.branch(~point.value(step.condition), rare=True):
            status = function.constant(self.checks[step] + 1, INT32)
            with nullcontext() if function is self.main else _reporting(function, status):
                for field, detail in enumerate(step.details, start=_DETAILS):
                    place = function.address(self._context_in(function), field, INT64)
                    function.store(place, point.value(detail))
            self._leave(function, status)

    def _context_in(self, function: Function) -> str:
        if function is self.main:
            return self.context
        return _pointer_at(function, function.arguments[0], _CONTEXT)

    def _leave(self, function: Function, status: Vec) -> None:
        function.do(f"ret {status.typed}" if function is self.main else "ret void")
        function.start(function.label("unreached"))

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
            self._leave(function, status)

    def _sweep(self, step: ParallelFor, point: Point) -> None:
        """Calls the pool with a task function, whose closure holds pointers and symbols."""
        outer, bypassed = point.integers.bound, _written_past_the_cache(step)
        passed = [buffer for buffer in _used(step.body) if buffer.space is not Space.PRIVATE]
        key = outline(step.body), step.begin, step.end, *outer, *(b in bypassed for b in passed)
        if key not in self.task_names:
            self.task_names[key] = name = f"sweep{len(self.module.functions)}"
            self.bypassed = bypassed
            self._task(name, step, passed, list(outer))
            self.bypassed = frozenset()
        name = self.task_names[key]
        self.tasks[step] = self.module.functions[name]

        main, count = self.main, point.integers.first(step.count)
        addresses = [
            _as_integer(main, p) for p in (self.context, *(point.pointers[b] for b in passed))
        ]
        record = _record(
            main, [main.constant(0), count, main.constant(0), *addresses, *outer.values()]
        )
        parallel, pool = (_pointer_at(main, self.context, field) for field in (_PARALLEL, _POOL))
        with main.branch(count > 0):
            main.do(f"call void {parallel}(ptr {pool}, ptr @{name}, ptr {record}, {count.typed})")
        if any(isinstance(inner, Assert) for inner in walk(step.body)):
            status = main.load(main.address(record, _STATUS, INT64), INT32)
            with main.branch(status.ne(0), rare=True):
                self._leave(main, status)
        self._poll(step, main)

    def _task(
        self, name: str, step: ParallelFor, passed: list[Buffer], outer: list[Symbol]
    ) -> None:
        task = self.module.function(name, ["ptr", "i64", "i64", "i64"], internal=True)
        closure, *range_and_worker = task.arguments
        begin, end, worker = (Vec(task, argument, INT64) for argument in range_and_worker)
        own_start = worker * self.program.private_bytes + self.program.shared_bytes
        own = task.address(_pointer_at(task, self._context_in(task), _ARENA), own_start)
        pointers = {
            buffer: _pointer_at(task, closure, k) for k, buffer in enumerate(passed, _CAPTURED)
        }
        pointers |= {b: _place(task, b, own) for b in _used(step.body) if b not in pointers}
        bound = {
            symbol: task.load(task.address(closure, field, INT64), INT64)
            for field, symbol in enumerate(outer, start=_CAPTURED + len(passed))
        }
        self._steps(step.body, task, pointers, {**bound, step.begin: begin, step.end: end})
        task.do("ret void")


def _define_clock(module: Module) -> None:
    """It tells the profiler, if there is one, that a kernel begins.

    Written out before each kernel, the test would make register allocation quadratic.
    """
    function = module.function("begin_kernel", ["ptr", "i64"], internal=True, attributes="noinline")
    context, kernel = function.arguments
    profiler = _pointer_at(function, context, _CLOCK)
    with function.branch(_as_integer(function, profiler).ne(0), rare=True):
        function.do(f"call void {profiler}(ptr {context}, i64 {kernel})")
    function.do("ret void")


def _written_past_the_cache(sweep: ParallelFor) -> frozenset[Buffer]:
    """What `sweep` only writes, and so much of that no cache would keep it for the next."""
    written: Counter[Buffer] = Counter()
    for nest in sweep.nests:
        kept = nest.extents[: nest.along[0]] if nest.kind is Kind.REDUCE else nest.extents
        for store in nest.stores:
            written[store.buffer] += math.prod(map(capacity, kept)) * store.buffer.dtype.itemsize
    read = {s.buffer for step in walk(sweep.body) for s in scalars_of(step) if isinstance(s, Load)}
    return frozenset(b for b, n in written.items() if n >= _LEAST_BYPASSED_BYTES and b not in read)


def _place(function: Function, buffer: Buffer, arena: str, escapes: bool = False) -> str:
    """A temporary's pointer. A scalar of one function is on its stack, to become a register."""
    if buffer.shape or escapes:
        return function.address(arena, buffer.offset)
    return function.alloca("i64", 8)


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


@contextmanager
def _reporting(task: Function, status: Vec) -> Iterator[None]:
    """Runs the body, and records `status`, unless a task with earlier trips has failed too."""
    closure, begin = task.arguments[0], Vec(task, task.arguments[1], INT64)
    lock, failed_at = (task.address(closure, field, INT64) for field in (_LOCK, _FAILED_AT))
    with task.repeat() as waiting:
        was_held = Vec(task, task.emit(f"atomicrmw xchg ptr {lock}, i64 1 acquire"), INT64)
        waiting.leave_if(was_held.eq(0))
    with task.branch(begin < task.load(failed_at, INT64)):
        task.store(failed_at, begin)
        task.store(task.address(closure, _STATUS, INT64), status)
        yield
    task.do(f"store atomic i64 0, ptr {lock} release, align 8")
