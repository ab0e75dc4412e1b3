"""Divides a scheduled program between kernels and the host, which follows a launch plan.

The host knows the arguments' sizes, and so each grid that follows from them. Sizes from data and
checks stay on the GPU, in the control block. The host waits for the GPU only to learn which way a
large branch or loop goes, or how much to allocate, and to make a host call.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

from tenfuse.backends.description import Listing, Request, describe_call, describe_kernel
from tenfuse.backends.gpu.builder import KernelBuilder
from tenfuse.backends.gpu.control import ControlBlock, may_fail
from tenfuse.backends.gpu.epilogues import epilogue_of, without_epilogue
from tenfuse.backends.gpu.kernels import TritonKernel, emit_kernel
from tenfuse.backends.gpu.nests import TiledNest
from tenfuse.backends.gpu.overlap import BufferUses, launch_dependences
from tenfuse.backends.gpu.replays import with_replays
from tenfuse.backends.gpu.resumption import with_resumption
from tenfuse.backends.gpu.slots import Slots
from tenfuse.cost_model.gpu import LaunchCosts
from tenfuse.ir.extremes import extreme
from tenfuse.ir.sizes import Size, Symbol, maximum, minimum, symbols_in
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.expressions import Scalar, position
from tenfuse.loopir.statements import (
    Allocate,
    CallHost,
    For,
    If,
    LoopProgram,
    Nest,
    Stmt,
    SwapBuffers,
    escaping_buffers,
    walk,
)
from tenfuse.runtime.cuda import plan

_FOREVER = 2**63 - 1


class LaunchPlanner:
    """`kernels` are the distinct ones, with their names. Each launch or host call has a listing."""

    def __init__(
        self,
        request: Request,
        program: LoopProgram,
        control: ControlBlock,
        tiling: Callable[[Nest], TiledNest],
        costs: LaunchCosts,
    ) -> None:
        self._request, self._control, self._tiling, self._costs = request, control, tiling, costs
        self.kernels: dict[TritonKernel, str] = {}
        self.listings: list[Listing] = []
        self.slots, self._variables = Slots(program, control), program.variables
        self._counters: list[Symbol] = []  # Of the host's loops around what is being planned.
        self._is_after_check = False
        # Memory that can be seen after a failed run. A swapped buffer may hold an argument's.
        self._observable = {*program.inputs, control.buffer, *escaping_buffers(program.body)}
        self._uses: dict[plan.Launch, BufferUses] = {}
        stmts = control.lowered(program.body)
        commands = self._plan(with_resumption(stmts, control, self._variables, self._is_serial))
        swaps = (each for each in plan.walk(commands) if isinstance(each, plan.SwapSlots))
        fixed = self.slots.fixed() - {slot for swap in swaps for slot in swap.slots}
        self.commands = with_replays(commands, fixed, costs)

    def _plan(self, stmts: Sequence[Stmt]) -> list[plan.Command]:
        commands: list[plan.Command] = []
        for group in self._grouped(stmts):
            match group[0]:
                case first if self._is_serial(first) or isinstance(first, Nest):
                    commands.append(self._launch(group))
                case For() as loop:
                    commands.append(self._loop(loop))
                case If(_, then, otherwise):
                    commands.append(plan.LaunchBranch(self._plan(then), self._plan(otherwise)))
                case SwapBuffers(a, b):
                    commands.append(plan.SwapSlots([self.slots[a], self.slots[b]]))
                    if a.capacity and b.capacity:
                        capacities = [self.slots[a.capacity], self.slots[b.capacity]]
                        commands.append(plan.SwapSlots(capacities))
                case Allocate() as allocate:
                    commands.append(self._reserve(allocate))
                case CallHost() as call:
                    commands.append(self._host_call(call))
        return list(self._overlapped(commands))

    def _overlapped(self, commands: Sequence[plan.Command]) -> Iterator[plan.Command]:
        """Consecutive launches become an `Overlap`, unless each needs the one before it."""
        for _, group in groupby(commands, type):
            run = list(group)
            launches = [command for command in run if isinstance(command, plan.Launch)]
            needs = launch_dependences([self._uses[launch] for launch in launches])
            is_chain = all(k - 1 in needs[k] for k in range(1, len(needs)))
            yield from run if is_chain else [plan.Overlap(launches, needs)]

    def _grouped(self, stmts: Sequence[Stmt]) -> Iterator[list[Stmt]]:
        """Runs of statements that one block can take, and each other statement alone."""
        prepared = (part for stmt in stmts for part in (*self._values_for_host(stmt), stmt))
        for is_serial, run in groupby(prepared, self._is_serial):
            group: list[Stmt] = []
            length = 0
            for stmt in run:
                length += _length(stmt)
                if group and (length > self._costs.max_serial_scalars or not is_serial):
                    yield group
                    group, length = [], _length(stmt)
                group.append(stmt)
            yield group

    def _is_serial(self, stmt: Stmt) -> bool:
        """Whether a kernel of one block can run all of `stmt`, with its control flow."""
        if _length(stmt) > self._costs.max_serial_scalars:
            return False
        return all(
            self._tiling(part).blocks == 1 if isinstance(part, Nest) else isinstance(part, For | If)
            for part in walk([stmt])
        )

    def _values_for_host(self, stmt: Stmt) -> list[Nest]:
        """The nest, if one is needed, that puts in the control block what the host must know."""
        words: dict[int, Scalar] = {}
        if isinstance(stmt, If):
            words[plan.DECISION] = stmt.condition
        elif isinstance(stmt, For):
            if stmt.proceed:
                words[plan.DECISION] = stmt.proceed
            if not self._is_counted(stmt):
                words |= {plan.START: position(stmt.start), plan.STOP: position(_stop(stmt))}
        elif isinstance(stmt, CallHost):
            for place, word in self._control.host_arrays(stmt):
                if place:
                    sizes = (place.start * place.buffer.dtype.itemsize, *place.type.shape)
                    words.update(enumerate(map(position, sizes), word))
        return [self._control.setting(words)] if words and not self._is_serial(stmt) else []

    def _is_counted(self, loop: For) -> bool:
        """Whether the host can count the trips from zero by itself."""
        return loop.start == 0 and symbols_in(_stop(loop)) <= {*self._variables, *self._counters}

    def _reserve(self, stmt: Allocate) -> plan.Reserve:
        buffer, nbytes = stmt.buffer, stmt.nbytes
        return plan.Reserve(
            self.slots[buffer],
            self.slots.formula(nbytes),
            reads_control=not symbols_in(nbytes).isdisjoint(self._control.words),
            capacity=self.slots[buffer.capacity] if buffer.capacity else None,
            itemsize=buffer.dtype.itemsize,
        )

    def _host_call(self, call: CallHost) -> plan.HostTransfer:
        described = self._request.with_buffers(describe_call(call), [call])
        self.listings.append(Listing(described, {}))
        slots = self.slots
        regions = [
            place
            and plan.DeviceRegion(slots[place.buffer], word, [*map(slots.formula, place.strides)])
            for place, word in self._control.host_arrays(call)
        ]
        operands = [region for region in regions[: len(call.operands)] if region]
        results = regions[len(operands) :]
        return plan.HostTransfer(self._request.host_number(call), operands, results)

    def _loop(self, loop: For) -> plan.LaunchLoop:
        # A check anywhere in the body comes before all of the next trip.
        self._is_after_check |= may_fail(loop, self._control.buffer)
        retest = [self._control.setting({plan.DECISION: loop.proceed})] if loop.proceed else []
        trips = self.slots.formula(_stop(loop)) if self._is_counted(loop) else None
        self._counters.append(loop.counter)
        body = self._plan([*loop.body, *retest])
        return plan.LaunchLoop(self.slots[self._counters.pop()], trips, bool(retest), body)

    def _is_harmless(self, stmt: Stmt) -> bool:
        """Whether `stmt` may run after a failed check, when sizes can be out of their ranges."""
        if not isinstance(stmt, Nest):
            return False
        sizes = symbols_in(*stmt.extents, *stmt.integers)
        has_sizes = not sizes.isdisjoint([*self._control.words, *self._variables])
        return not has_sizes and self._observable.isdisjoint(s.buffer for s in stmt.stores)

    def _strided_grid(self, blocks: Size) -> Size:
        """The grid for a nest whose number of `blocks` the host does not know on entry."""
        bound, most = (
            extreme(blocks, self._variables, greatest=True),
            self._costs.max_strided_blocks,
        )
        return most if bound is None else minimum(maximum(bound, 1), most)

    def _launch(self, stmts: list[Stmt]) -> plan.Launch:
        control, nests = self._control, [stmt for stmt in walk(stmts) if isinstance(stmt, Nest)]
        builder = KernelBuilder(control.buffer, control.words)
        guarded = self._is_after_check and not all(map(self._is_harmless, stmts))
        blocks = self._tiling(nests[0]).blocks if nests else 1
        strided = not symbols_in(blocks) <= self._variables
        kernel = emit_kernel(builder, stmts, self._tiling, guarded, strided)
        self._is_after_check |= any(may_fail(stmt, control.buffer) for stmt in stmts)

        parts = [part for nest in nests for part in _core_and_epilogue(nest)]
        described = describe_kernel(self._request, len(self.listings), "cuda", parts)
        described = self._request.with_buffers(described, stmts)
        self.listings.append(Listing(described, {"Triton": kernel.named(described.name)}))
        self.kernels.setdefault(kernel, described.name)

        grid = self.slots.formula(self._strided_grid(blocks) if strided else blocks)
        slots = [self.slots[each] for each in builder.parameters]
        launch = plan.Launch(list(self.kernels).index(kernel), grid, slots)
        used = frozenset(each for each in builder.parameters if isinstance(each, Buffer))
        written = frozenset(store.buffer for nest in nests for store in nest.stores)
        self._uses[launch] = BufferUses(used, written)
        return launch


def _core_and_epilogue(nest: Nest) -> list[Nest]:
    """They are described apart, since they have different numbers of points."""
    epilogue = epilogue_of(nest)
    return [without_epilogue(nest), epilogue] if epilogue else [nest]


def _stop(loop: For) -> Size:
    return _FOREVER if loop.stop is None else loop.stop


def _length(stmt: Stmt) -> int:
    """The size of the code for `stmt`, in scalars."""
    return sum(len(part.scalars) + 1 if isinstance(part, Nest) else 1 for part in walk([stmt]))
