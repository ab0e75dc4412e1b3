"""Runs a program's machine code on the CPU.

`CompiledProgram.code` is an object file that exports `i32 tenfuse_main(ptr slots, ptr context)`.
`slots` holds the data pointers of the inputs, the output buffers and the constants, in that order.
The function returns 0, or the first nonzero status of `host` or `allocate`, or k + 1 for failed
check k, or `INTERRUPTED`. `context` points to a `native.RunContext`:

- `sizes` has an i64 for each of the program's variables.
- `blocks` has two i64s for each block of memory: its address, which is 64-byte aligned as the
  constants' are, and its size in bytes. The code may swap two blocks.
- `i32 allocate(ptr context, i64 block, i64 nbytes, i64 keep)` gives a block at least that size, and
  if `keep` is not 0 its old contents. Block `-1 - k` is output k, whose slot it fills. A size past
  64 bits is given as the greatest i64. It is not for use in a task.
- `arena` and `layout` are the code's own. The arena is block 0, and worker w's part of it starts at
  `shared_bytes + w * private_bytes`.
- `void parallel(ptr pool, ptr task, ptr closure, i64 count)` cuts [0, count) into one range for
  each of min(count, threads) workers, and runs `void task(ptr closure, i64 begin, i64 end,
  i64 worker)` once on each. The cut is the same whichever threads do the work.
- `i32 host(ptr context, i64 call, ptr places)` makes a host call, and is not for use in a task.
  `places` has i64s for each operand and then each result: the data pointer (null for an unused
  result), the extents, and the strides in elements.
- `interrupt` points to an i32 that Ctrl-C makes nonzero.
- `details` takes the values for a failed check's message.
- `void clock(ptr context, i64 kernel)` is null unless the run is being profiled. It is called as
  each kernel begins, and with the number of kernels after the last.
"""

import weakref
from collections.abc import Callable, Hashable, Sequence
from ctypes import addressof, c_void_p
from typing import Any

import numpy as np

from tenfuse.runtime import heap, native
from tenfuse.runtime.failures import Checks, OverlapError
from tenfuse.runtime.host import HostFunction
from tenfuse.runtime.loader import LoadedObject, require_runnable
from tenfuse.runtime.native import ALIGNMENT, Workspace
from tenfuse.runtime.profile import Tally
from tenfuse.runtime.program import Array, CompiledProgram
from tenfuse.runtime.serving import HostServer
from tenfuse.runtime.tables import OVERFLOWED, CallTables
from tenfuse.runtime.threads import get_num_threads
from tenfuse.runtime.undo import undo

_ARENA = 0


class CpuExecutor:
    """A loaded program, with a workspace for each run that is under way at once."""

    def __init__(
        self, program: CompiledProgram, functions: Sequence[HostFunction], checks: Checks
    ) -> None:
        require_runnable(program)
        get_num_threads()  # This settles the number, which native code reads.
        self.program, self.functions, self.checks = program, functions, checks
        self.support = native.load_support(program.support)
        self.library = LoadedObject(program.code, ["tenfuse_main"], program.externs)
        self.constants = [_aligned(constant) for constant in program.constants]
        self.tables = CallTables(program)
        self.workspaces: dict[int, Workspace] = {}  # By address.
        self._idle = c_void_p()  # The first of a linked list, which has the latest run's sizes.
        self._clocked: list[int] = []  # The idle workspaces of `timed`.
        self.call_key: Callable[[tuple[Any, ...]], Hashable] = self.support.bind(
            "call_key", c_void_p(), None
        )
        weakref.finalize(self, heap.release_large)

    @property
    def run(self) -> Callable[..., list[Array]]:
        """It also takes one of a dtype's `scalar_types` for a 0-d input that is not written."""
        return self.support.bind("run", self._idle, self)

    @property
    def sizes(self) -> tuple[int, ...]:
        if not (address := self._idle.value):
            return self.program.typical_sizes
        return self.workspaces[address].loan.sizes  # type: ignore[no-any-return]

    def timed(self, *arrays: Array) -> tuple[list[Array], Tally]:
        """Runs once, and also returns the seconds and the calls of each kernel."""
        try:
            address = self._clocked.pop()
        except IndexError:
            address = self.new_workspace()
        workspace = self.workspaces[address]
        tally = np.zeros((len(self.program.kernels) + 2, 2), np.int64)
        workspace.clock, workspace.tally = self.support.address("clock"), tally.ctypes.data
        try:
            outputs = self.support.bind("run", c_void_p(address), self)(*arrays)
        finally:
            self._clocked.append(address)
        return outputs, [(nanoseconds / 1e9, calls) for nanoseconds, calls in tally[1:-1].tolist()]

    def new_workspace(self) -> int:
        """The support library calls this when none is idle."""
        program, tables, address_of = self.program, self.tables, self.support.address
        words = np.array(tables.words, np.int64)
        extents, lengthy, interruptible = (
            words[position:].ctypes.data
            for position in (tables.extents, tables.lengthy, tables.interruptible)
        )
        per_run = [0] * (len(program.inputs) + len(program.outputs))
        hidden = [extents] if program.run_time_extents else []
        slots = np.array([*per_run, *hidden, *(c.ctypes.data for c in self.constants)], np.uintp)
        workspace = Workspace(
            parallel=address_of("parallel"),
            host=address_of("host"),
            allocate=address_of("allocate"),
            sizes=words.ctypes.data,
            main=self.library.address("tenfuse_main"),
            slots=slots.ctypes.data,
            inputs=addressof(tables.inputs),
            input_count=len(tables.inputs),
            has_writes=tables.has_writes,
            variables=addressof(tables.variables),
            variable_count=len(tables.variables),
            steps=addressof(tables.steps),
            step_count=len(tables.steps),
            output_rows=addressof(tables.outputs),
            output_count=len(tables.outputs),
            block_count=program.blocks,
            has_host_calls=bool(program.host_calls),
            extents=extents if hidden else None,
            lengthy=lengthy,
            interruptible=interruptible,
        )
        address = addressof(workspace)
        workspace.pool = address + Workspace.threads.offset
        workspace.loan = loan = _Loan(program, self.checks, address, words, slots)
        server = HostServer(program.host_calls, self.functions, loan)
        workspace.host_handler, workspace.host_table = server, server.table
        self.workspaces[address] = workspace
        return address


class _Loan:
    """The memory that a workspace's run has, and what becomes of it if the run fails."""

    def __init__(
        self, program: CompiledProgram, checks: Checks, address: int, words: Array, slots: Array
    ) -> None:
        self._program, self._checks, self._words, self.slots = program, checks, words, slots
        self._workspace = Workspace.from_address(address)  # A reference would make a cycle.

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(self._words[: len(self._program.variables)].tolist())

    @property
    def outputs(self) -> list[Array]:
        return self._workspace.outputs  # type: ignore[no-any-return]

    def arrays(self) -> list[Array]:
        """What keeps the run's memory mapped."""
        return [*self._workspace.heap.blocks.values(), *self.outputs]

    def fail(self, *arrays: Array) -> None:
        """Undoes a run, and raises its error unless Python has one already."""
        workspace, inputs = self._workspace, self._program.inputs
        status, details = workspace.status, bytes(workspace.details)
        if workspace.is_under_way and status != native.INTERRUPTED:
            # A run that has no arena has not begun.
            if workspace.refused != _ARENA if workspace.was_refused else self._program.atomic:
                self._undo(arrays)
            if status != native.HOST_RAISED:  # A host call's traceback sees the heap.
                heap.give_back(workspace.heap)
        match status:
            case native.HOST_RAISED:
                return
            case native.INTERRUPTED:
                raise KeyboardInterrupt
            case native.OVERLAP:
                written, other = (inputs[n].name for n in memoryview(details).cast("q")[:2])
                raise OverlapError(f"input {written!r} is written, and overlaps input {other!r}")
            case native.BAD_ARGUMENTS:
                raise TypeError(f"run() takes one ndarray for each of {[i.name for i in inputs]}")
            case native.TOO_LARGE if workspace.wanted_bytes == OVERFLOWED:
                raise MemoryError("a size in this call passes 64 bits")
            case native.TOO_LARGE:
                raise MemoryError(f"cannot allocate {workspace.wanted_bytes:,} bytes of memory")
        self._checks.fail(status - 1, details)

    def _undo(self, arrays: Sequence[Array]) -> None:
        program, workspace = self._program, self._workspace
        for log in program.undo_logs:
            layout, arena = program.laid_out(self.sizes), workspace.heap.blocks[workspace.arena]
            undo(log, program.inputs[log.input].at(layout), arrays[log.input], arena, layout)


def _aligned(constant: Array) -> Array:
    if constant.flags.c_contiguous and constant.ctypes.data % ALIGNMENT == 0:
        return constant
    block = np.empty(constant.nbytes + ALIGNMENT, np.uint8)
    copy: Array = np.ndarray(constant.shape, constant.dtype, block, -block.ctypes.data % ALIGNMENT)
    copy[...] = constant
    return copy
