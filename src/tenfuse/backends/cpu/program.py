"""Emits a whole program as one native function, with a task function for each parallel loop."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from tenfuse import runtime
from tenfuse.backends.cpu.context import as_integer, field, pointer_at, pointer_in
from tenfuse.backends.cpu.interleaving import interleaved
from tenfuse.backends.cpu.kernels import Kernels
from tenfuse.backends.cpu.lanes import ScalarCode, emit_in_lanes
from tenfuse.backends.cpu.llvm import INT32, Function, Module, Vec
from tenfuse.backends.cpu.memory import CheckedSizes, Memory, Share
from tenfuse.backends.cpu.nests import emit_nest
from tenfuse.backends.cpu.nontemporal import may_be_nontemporal, nontemporal_buffers
from tenfuse.backends.cpu.point import Point
from tenfuse.backends.cpu.repeats import repeated_nests
from tenfuse.backends.cpu.routines import EMITTERS, NativeArray, RoutineCall
from tenfuse.backends.cpu.routines.calls import record
from tenfuse.backends.cpu.run_length import excess_work
from tenfuse.backends.cpu.support import support_object
from tenfuse.backends.cpu.target import Target, compile_object
from tenfuse.backends.cpu.undo import emit_save
from tenfuse.backends.description import Listing, Request, checks_of
from tenfuse.cost_model.cpu import CpuCostModel
from tenfuse.ir.dtypes import INT64
from tenfuse.ir.estimates import depends_on_arguments
from tenfuse.ir.sizes import Maximum, Minimum, Symbol, interval, terms
from tenfuse.loopir.buffers import Buffer, Space
from tenfuse.loopir.printer import format_program
from tenfuse.loopir.statements import (
    Allocate,
    Assert,
    CallHost,
    CallRoutine,
    For,
    If,
    Let,
    LoopProgram,
    Nest,
    ParallelFor,
    Place,
    Save,
    Stmt,
    SwapBuffers,
    allocated_in,
    buffers_of,
    most_work,
    walk,
)
from tenfuse.loopir.structural_hash import hash_of_nest, structural_hash
from tenfuse.runtime.native import ALIGNMENT
from tenfuse.schedule.lanes import plan_lanes

# The fields of a task's closure. Pointers to buffers and then symbols follow from the last.
_LOCK, _FAILED_AT, _STATUS, _CONTEXT, _CAPTURED = range(5)
_INTERRUPTED = -2
_SHORT_OF_MEMORY = -(2**31)  # A task's status, which never leaves the program.


class Emitted:
    """A loop program as LLVM IR. `described` is the runtime's program, but for its code."""

    def __init__(
        self, request: Request, program: LoopProgram, target: Target, costs: CpuCostModel
    ) -> None:
        self._program, self._target, self._costs = program, target, costs
        self._emitter = emitter = _Emitter(request, program, target, costs)
        interruptible = excess_work(program, costs.codegen.min_interruptible_work - 1)
        self.described = request.describe(
            program,
            device="cpu",
            target=target.name,
            features=tuple(name[1:] for name in target.features.split(",") if name[:1] == "+"),
            code=b"",
            externs=(externs := _externs(program)),
            # An extern on a worker thread may want the GIL.
            lengthy=1 if externs else excess_work(program, costs.codegen.max_work_under_gil),
            kernels=tuple(emitter.kernels.described),
            interruptible=interruptible if emitter.polls else 0,
        )

    def text(self) -> str:
        return "\n".join(interleaved(str(self._emitter.module).splitlines(), self._costs.codegen))

    def compiled(self, text: str) -> bytes:
        scalar_passes = _has_scalar_loops(self._program.body)
        return compile_object(text, self._target, scalar_passes=scalar_passes)

    def generate(self) -> runtime.CompiledProgram:
        code = self.compiled(self.text())
        return replace(self.described, code=code, support=support_object(self._target))

    def listings(self) -> list[Listing]:
        """Only a parallel loop has a function of its own, and so LLVM IR to show."""
        listings = []
        for kernel, stmts in zip(self.described.kernels, self._emitter.kernels.stmts):
            part = replace(self._program, inputs=[], outputs=[], body=stmts)
            code = {"Loops": format_program(part)}
            if task := self._emitter.tasks.get(stmts[0]):
                code["LLVM IR"] = str(task)
            listings.append(Listing(kernel, code))
        return listings


def _externs(program: LoopProgram) -> tuple[str, ...]:
    calls = (stmt for stmt in walk(program.body) if isinstance(stmt, CallRoutine))
    return tuple(dict.fromkeys(name for call in calls for name in call.routine.externs))


def _has_scalar_loops(stmts: Sequence[Stmt]) -> bool:
    """Whether some loop's own statements, rather than loops inside it, take most of its time."""
    loops = [stmt for stmt in walk(stmts) if isinstance(stmt, For) and not stmt.in_order]
    bodies = [[stmt for stmt in walk(loop.body) if isinstance(stmt, Nest)] for loop in loops]
    return any(body and not any(nest.extents for nest in body) for body in bodies)


def _used(stmts: Sequence[Stmt]) -> dict[Buffer, None]:
    return {buffer: None for stmt in walk(stmts) for buffer in buffers_of(stmt)}


class _Emitter:
    def __init__(
        self, request: Request, program: LoopProgram, target: Target, costs: CpuCostModel
    ) -> None:
        self.costs = costs
        self.request, self.program, self.module = request, program, Module(target)
        self.checks = {check.node: number for number, check in enumerate(checks_of(program))}
        self.polls, self.kernels = False, Kernels(request, program.body, costs.codegen)
        self.tasks: dict[Stmt, Function] = {}
        self.task_names: dict[Hashable, str] = {}
        self.repeated = repeated_nests(program.body, costs.codegen)
        self.lane_plans = plan_lanes(program.body, costs)
        self.nontemporal: frozenset[Buffer] = frozenset()  # Those of the task being emitted.
        self.shares: dict[Buffer, Share] = {}  # Likewise.
        self.main = self.module.function("tenfuse_main", ["ptr", "ptr"], "i32")
        self.memory = Memory(program, self.main, request.variables)
        self.context = self.memory.context
        stmts = list(walk(program.body))
        shared_out = _used([stmt for stmt in stmts if isinstance(stmt, ParallelFor | CallHost)])
        # A number that is returned stays in a register until the end, since loops may update it.
        numbers = [b for b in program.outputs if not b.shape and b not in shared_out]
        pointers = {buffer: _register(self.main) for buffer in numbers}
        elsewhere = {*self.memory.allocated, *numbers}

        def locate(buffers: Iterable[Buffer]) -> None:
            for buffer in buffers:
                if buffer.space is Space.PRIVATE or buffer in elsewhere:
                    continue
                if buffer.shape or not buffer.is_temporary or buffer in shared_out:
                    pointers[buffer] = self.memory.pointer(buffer)
                elif buffer not in pointers:
                    pointers[buffer] = _register(self.main)

        def located() -> Iterator[Stmt]:
            """Hundreds of pointers, all made at the start, would slow register allocation."""
            for stmt in program.body:
                locate(_used([stmt]))
                yield stmt

        # A swapped buffer's pointer is a variable.
        swapped = _used([stmt for stmt in stmts if isinstance(stmt, SwapBuffers)])
        locate(swapped)
        self.cells = {buffer: self.main.alloca("ptr", 8) for buffer in swapped if not buffer.block}
        for buffer, cell in self.cells.items():
            self.main.do(f"store ptr {pointers[buffer]}, ptr {cell}")
        _define_clock(self.module)
        self._block(located(), self.main, pointers, self.memory.variables)
        for buffer in numbers:
            self.main.store(
                self.memory.pointer(buffer), self.main.load(pointers[buffer], buffer.dtype)
            )
        self._clock(len(self.kernels.described))
        self.main.do("ret i32 0")

    def _clock(self, kernel: int) -> None:
        self.main.do(f"call void @begin_kernel(ptr {self.context}, i64 {kernel})")

    def _block(
        self,
        stmts: Iterable[Stmt],
        function: Function,
        pointers: dict[Buffer, str],
        bound: dict[Symbol, Vec],
    ) -> None:
        for stmt in stmts:
            if stmt in self.kernels.timed_from:
                self._clock(self.kernels.timed_from[stmt])
            cells = self.cells if function is self.main else {}
            current = {b: function.emit(f"load ptr, ptr {cell}") for b, cell in cells.items()}
            capacities: dict[Symbol, Vec] = {}
            if function is self.main and self.memory.allocated:
                is_whole = isinstance(stmt, ParallelFor) or stmt in self.lane_plans
                own = _used([stmt]) if is_whole else buffers_of(stmt)
                for buffer in dict.fromkeys(b for b in own if b in self.memory.allocated):
                    current[buffer] = self.memory.pointer(buffer)
                    if buffer.capacity:
                        capacities[buffer.capacity] = self.memory.capacity(buffer)
            places = ChainMap(current, pointers)
            point = Point(function, self.costs, places, bound | capacities, self.nontemporal)
            match stmt:
                case Nest() if self._is_better_called(stmt, function):
                    self._call_nest(stmt, point)
                case Nest():
                    emit_nest(stmt, point)
                case Let():
                    bound = {**bound, stmt.symbol: _let_value(stmt, point)}
                case If():
                    with function.branch(point.value(stmt.condition)) as branch:
                        self._block(stmt.then, function, pointers, bound)
                        branch.otherwise()
                        self._block(stmt.otherwise, function, pointers, bound)
                case For():
                    self._for(stmt, point, pointers)
                case Allocate() if function is not self.main:
                    self._require_share(stmt, function, bound)
                case Allocate():
                    self.memory.allocate(stmt, bound)
                case SwapBuffers(first, second) if first.block:
                    self.memory.swap(first, second)
                case SwapBuffers(first, second):
                    function.do(f"store ptr {current[first]}, ptr {cells[second]}")
                    function.do(f"store ptr {current[second]}, ptr {cells[first]}")
                case Assert():
                    self._assert(stmt, point)
                case CallHost():
                    self._call_host(stmt, point)
                case CallRoutine():
                    self._call_routine(stmt, point)
                case ParallelFor():
                    self._parallel_for(stmt, point)
                case Save(log):
                    emit_save(stmt, point, f"save{self.program.undo_logs.index(log)}")

    def _is_better_called(self, nest: Nest, function: Function) -> bool:
        costs = self.costs.codegen
        is_long = bool(nest.extents) or nest.cost >= costs.min_called_cost
        return nest in self.repeated or (is_long and function.length > costs.max_function_lines)

    def _call_nest(self, nest: Nest, point: Point) -> None:
        buffers, needed = list(_used([nest])), nest.symbols
        outer = {symbol: x for symbol, x in point.integers.bound.items() if symbol in needed}
        key = hash_of_nest(nest), *outer, *(buffer in self.nontemporal for buffer in buffers)
        if key not in self.task_names:
            self.task_names[key] = name = f"nest{len(self.module.functions)}"
            types = ["ptr"] * len(buffers) + ["i64"] * len(outer)
            callee = self.module.function(name, types, internal=True, attributes="noinline")
            integers = (Vec(callee, name, INT64) for name in callee.arguments[len(buffers) :])
            pointers = dict(zip(buffers, callee.arguments))
            bound = dict(zip(outer, integers))
            emit_nest(nest, Point(callee, self.costs, pointers, bound, self.nontemporal))
            callee.do("ret void")
        given = [*(f"ptr {point.pointers[b]}" for b in buffers), *(x.typed for x in outer.values())]
        point.function.do(f"call void @{self.task_names[key]}({', '.join(given)})")

    def _for(self, stmt: For, point: Point, pointers: dict[Buffer, str]) -> None:
        function, integers = point.function, point.integers

        def trips(start: Vec, stop: Vec | None) -> None:
            # With the test at the end of a trip, LLVM can jump from where the flag is set.
            entering = function.branch(point.value(stmt.proceed)) if stmt.proceed else nullcontext()
            with entering, function.loop(start, stop) as loop:
                self._poll(stmt, function)
                bound = {**integers.bound, stmt.counter: loop.index}
                self._block(stmt.body, function, pointers, bound)
                if stmt.proceed:
                    later = Point(function, self.costs, point.pointers, integers.bound)
                    loop.leave_if(~later.value(stmt.proceed))

        if plan := self.lane_plans.get(stmt):
            scalar = ScalarCode(
                trips,
                lambda stmts, places, bound: self._block(stmts, function, places, bound),
                lambda loop: self._poll(loop, function),
            )
            emit_in_lanes(stmt, plan, point, scalar)
        else:
            stop = None if stmt.stop is None else integers.first(stmt.stop)
            trips(integers.first(stmt.start), stop)

    def _poll(self, stmt: Stmt, function: Function) -> None:
        """Leaves the function if the user has pressed Ctrl-C and `stmt` may run for long."""
        if interval(most_work(stmt))[1] < self.costs.codegen.min_interruptible_work:
            return
        self.polls = True
        flag = pointer_in(function, self._context_in(function), "interrupt")
        raised = Vec(function, function.emit(f"load volatile i32, ptr {flag}"), INT32)
        with function.branch(raised.ne(0), rare=True):
            self._leave(function, function.constant(_INTERRUPTED, INT32))

    def _assert(self, stmt: Assert, point: Point) -> None:
        function = point.function
        with function.branch(~point.value(stmt.condition), rare=True):
            status = function.constant(self.checks[stmt.node] + 1, INT32)
            with nullcontext() if function is self.main else _reporting(function, status):
                details = field(function, self._context_in(function), "details")
                for number, detail in enumerate(stmt.details):
                    function.store(function.address(details, number, INT64), point.value(detail))
            self._leave(function, status)
        point.assume(stmt.condition)

    def _require_share(self, stmt: Allocate, task: Function, bound: dict[Symbol, Vec]) -> None:
        """Only the main thread can allocate, so a task that is short of memory says so and ends."""
        share, sizes = self.shares[stmt.buffer], CheckedSizes(task, bound)
        wanted = sizes.saturated(sizes.value(stmt.nbytes))
        with task.branch(wanted > share.nbytes, rare=True):
            status = task.constant(_SHORT_OF_MEMORY, INT32)
            with _reporting(task, status):
                details = field(task, self._context_in(task), "details")
                for number, detail in enumerate((share.block, wanted)):
                    task.store(task.address(details, number, INT64), detail)
            self._leave(task, status)

    def _context_in(self, function: Function) -> str:
        if function is self.main:
            return self.context
        return pointer_at(function, function.arguments[0], _CONTEXT)

    def _leave(self, function: Function, status: Vec) -> None:
        function.do(f"ret {status.typed}" if function is self.main else "ret void")
        function.start(function.label("unreached"))

    def _call_host(self, stmt: CallHost, point: Point) -> None:
        function, fields = point.function, list[Vec]()
        ranks = [len(value.shape) for value in (*stmt.node.inputs, *stmt.node.outputs)]
        for place, rank in zip((*stmt.operands, *stmt.results), ranks, strict=True):
            if place is None:
                fields += [function.constant(0)] * (1 + 2 * rank)
                continue
            _, pointer, shape, strides = _native(place, point)
            fields += [as_integer(function, pointer), *shape, *strides]
        host, number = pointer_in(function, self.context, "host"), self.request.host_number(stmt)
        operands = f"ptr {self.context}, i64 {number}, ptr {record(function, fields)}"
        status = Vec(function, function.emit(f"call i32 {host}({operands})"), INT32)
        with function.branch(status.ne(0), rare=True):
            self._leave(function, status)

    def _call_routine(self, stmt: CallRoutine, point: Point) -> None:
        operands = [_native(place, point) for place in stmt.operands]
        written = [_native(place, point) for place in stmt.results if place]
        count, function = len(stmt.node.outputs), point.function
        context = self.context if function is self.main else "null"
        call = RoutineCall(
            function, context, self.costs, operands, written[:count], written[count:]
        )
        EMITTERS[type(stmt.routine)](stmt.routine, call)

    def _parallel_for(self, stmt: ParallelFor, point: Point) -> None:
        """Calls the pool with a task function, whose closure holds pointers and symbols."""
        outer = point.integers.bound
        passed = [b for b in _used(stmt.body) if b.space is not Space.PRIVATE or b.block]

        def task_for(nontemporal: frozenset[Buffer]) -> str:
            streamed = (buffer in nontemporal for buffer in passed)
            key = structural_hash(stmt.body), stmt.begin, stmt.end, *outer, *streamed
            if key not in self.task_names:
                self.task_names[key] = name = f"task{len(self.module.functions)}"
                self.nontemporal = nontemporal
                self._task(name, stmt, passed, list(outer))
                self.nontemporal = frozenset()
            self.tasks.setdefault(stmt, self.module.functions[self.task_names[key]])
            return f"@{self.task_names[key]}"

        usual, (large, excess) = (
            nontemporal_buffers(stmt, self.costs),
            may_be_nontemporal(stmt, self.costs),
        )
        task = task_for(usual - large)
        if large:
            is_large = point.integers.first(excess) >= 0
            choices = f"ptr {task_for(usual | large)}, ptr {task}"
            task = self.main.emit(f"select {is_large.typed}, {choices}")
        main, own = self.main, allocated_in(stmt.body)
        places = (
            main.constant(b.block or 0) if b in own else as_integer(main, point.pointers[b])
            for b in passed
        )
        captured = [as_integer(main, self.context), *places, *outer.values()]
        with main.repeat() if own else nullcontext() as attempts:
            status = self._share_out(stmt, point, task, captured)
            if attempts:
                attempts.leave_if(status.ne(_SHORT_OF_MEMORY))
                details = field(main, self.context, "details")
                self.memory.widen_shares(
                    *(main.load(main.address(details, k, INT64), INT64) for k in (0, 1))
                )
        if any(isinstance(inner, Assert) for inner in walk(stmt.body)):
            with main.branch(status.ne(0), rare=True):
                self._leave(main, status)
        self._poll(stmt, main)

    def _share_out(self, stmt: ParallelFor, point: Point, task: str, captured: list[Vec]) -> Vec:
        """Runs all the tasks, and gives the status of the first that has failed."""
        main, count = self.main, point.integers.first(stmt.count)
        closure = record(main, [main.constant(0), count, main.constant(0), *captured])
        parallel, pool = (pointer_in(main, self.context, each) for each in ("parallel", "pool"))
        sharing = f"call void {parallel}(ptr {pool}, ptr {task}, ptr {closure}, {count.typed})"
        with main.branch(count > 0):
            if (pays := point.integers.holds([stmt.surplus])) is None:
                main.do(sharing)
            else:
                with main.branch(pays) as branch:
                    main.do(sharing)
                    branch.otherwise()
                    main.do(
                        f"call void {task}(ptr {closure}, i64 0, {count.typed}, i64 0) noinline"
                    )
        return main.load(main.address(closure, _STATUS, INT64), INT32)

    def _task(
        self, name: str, stmt: ParallelFor, passed: list[Buffer], outer: list[Symbol]
    ) -> None:
        task = self.module.function(name, ["ptr", "i64", "i64", "i64"], internal=True)
        closure, *range_and_worker = task.arguments
        begin, end, worker = (Vec(task, argument, INT64) for argument in range_and_worker)
        context = self._context_in(task)
        pointers = {
            buffer: pointer_at(task, closure, k) for k, buffer in enumerate(passed, _CAPTURED)
        }
        bound = {
            symbol: task.load(task.address(closure, k, INT64), INT64)
            for k, symbol in enumerate(outer, start=_CAPTURED + len(passed))
        }
        own = allocated_in(stmt.body)
        for buffer in _used(stmt.body):
            if buffer.space is not Space.PRIVATE:
                continue
            if buffer in own:  # The closure has its block's number.
                block = as_integer(task, pointers[buffer])
                self.shares[buffer] = share = self.memory.share(task, context, worker, block)
                pointers[buffer] = share.pointer
                if buffer.capacity:
                    bound[buffer.capacity] = share.nbytes.binary("udiv", buffer.dtype.itemsize)
            elif buffer.block:
                each = Point(task, self.costs, {}, bound).integers.first(buffer.nbytes)
                start = worker * (each + (ALIGNMENT - 1) & -ALIGNMENT)
                pointers[buffer] = task.address(pointers[buffer], start)
            elif buffer.shape:
                pointers[buffer] = self.memory.private_pointer(task, context, worker, buffer)
            else:
                pointers[buffer] = _register(task)
        self._block(stmt.body, task, pointers, {**bound, stmt.begin: begin, stmt.end: end})
        task.do("ret void")


def _define_clock(module: Module) -> None:
    """Defines the function that tells the profiler, if there is one, that a kernel begins.

    Written out before each kernel, the test would make register allocation quadratic.
    """
    function = module.function("begin_kernel", ["ptr", "i64"], internal=True, attributes="noinline")
    context, kernel = function.arguments
    profiler = pointer_in(function, context, "clock")
    with function.branch(as_integer(function, profiler).ne(0), rare=True):
        function.do(f"call void {profiler}(ptr {context}, i64 {kernel})")
    function.do("ret void")


def _let_value(stmt: Let, point: Point) -> Vec:
    """LLVM's strength reduction would take a clamp apart, and redo it in the innermost loop."""
    value = point.value(stmt.value)
    atoms = (atom for size in stmt.value.sizes for atom in terms(size))
    is_clamped = any(
        isinstance(atom, Minimum | Maximum) and depends_on_arguments(atom.expr) for atom in atoms
    )
    return value.named(point.function.pure(f"freeze {value.typed}")) if is_clamped else value


def _register(function: Function) -> str:
    """A place on the stack for a scalar of one function, which then becomes a register."""
    return function.alloca("i64", 8)


def _native(place: Place, point: Point) -> NativeArray:
    pointer, value_of = point.pointers[place.buffer], point.integers.first
    if place.start != 0:
        pointer = point.function.address(pointer, value_of(place.start), place.buffer.dtype)
    shape, strides = (tuple(map(value_of, sizes)) for sizes in (place.type.shape, place.strides))
    return NativeArray(place.type, pointer, shape, strides)


@contextmanager
def _reporting(task: Function, status: Vec) -> Iterator[None]:
    """Runs the body, and records `status`, unless a task with earlier trips has failed too."""
    closure, begin = task.arguments[0], Vec(task, task.arguments[1], INT64)
    lock, failed_at = (task.address(closure, k, INT64) for k in (_LOCK, _FAILED_AT))
    with task.repeat() as waiting:
        was_held = Vec(task, task.emit(f"atomicrmw xchg ptr {lock}, i64 1 acquire"), INT64)
        waiting.leave_if(was_held.eq(0))
    with task.branch(begin < task.load(failed_at, INT64)):
        task.store(failed_at, begin)
        task.store(task.address(closure, _STATUS, INT64), status)
        yield
    task.do(f"store atomic i64 0, ptr {lock} release, align 8")
