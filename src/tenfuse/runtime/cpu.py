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

import copy
import ctypes
import operator
import sys
import threading
import weakref
from _signal import (  # type: ignore[import-not-found]
    SIGINT,
    default_int_handler,
    getsignal,  # `signal.getsignal` wraps this in an enum conversion that takes microseconds.
)
from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from tenfuse.runtime import heap, native
from tenfuse.runtime.failures import Checks, OverlapError
from tenfuse.runtime.formulas import as_function
from tenfuse.runtime.host import HostFunction
from tenfuse.runtime.loader import LoadedObject, require_runnable
from tenfuse.runtime.native import ALIGNMENT
from tenfuse.runtime.outputs import output_buffers, shapes_from_data
from tenfuse.runtime.profile import Tally
from tenfuse.runtime.program import Array, CompiledProgram
from tenfuse.runtime.serving import HostServer
from tenfuse.runtime.threads import get_num_threads
from tenfuse.runtime.undo import undo

_ARENA = 0


class CpuExecutor:
    """A loaded program, with a free list of workspaces so that runs may overlap."""

    def __init__(
        self, program: CompiledProgram, functions: Sequence[HostFunction], checks: Checks
    ) -> None:
        require_runnable(program)
        self.program, self.functions, self.checks = program, functions, checks
        self.support = native.load_support(program.support)
        self.library = LoadedObject(program.code, ["tenfuse_main"], program.externs)
        self.constants = [_aligned(constant) for constant in program.constants]
        self.buffers = output_buffers(program)
        self.sizes = program.typical_sizes
        self._sizes_of = program.sizes_of if program.variables else None
        self._sizes_from_data = program.run_time_extents > 0
        self._idle: list[_Workspace] = []
        # Only a written input can clash with another.
        spanned = program.inputs if any(each.written for each in program.inputs) else ()
        self.measure = as_function(
            [variable.name for variable in program.variables],
            (
                tuple(shape or () for shape, _ in self.buffers),
                tuple(end for each in spanned for end in each.span),
                program.interruptible,
            ),
        )
        weakref.finalize(self, heap.release_large)

    def run(self, *arrays: Array) -> list[Array]:
        workspace = self._take_workspace()
        if self._sizes_of:
            try:
                self.sizes = sizes = self._sizes_of(arrays)
            except (AttributeError, IndexError):
                self._fail(native.BAD_ARGUMENTS, b"")
            if sizes != workspace.sizes:
                workspace.resize(sizes)
        outputs = [*map(operator.call, workspace.allocators)]
        try:
            memory = heap.idle.pop()
        except IndexError:
            memory = heap.Heap()
        if memory.table is not workspace.table:
            workspace.attach(memory)
        loan = workspace.loan
        loan.heap, loan.outputs = memory, outputs
        try:
            status = workspace.call(
                arrays, outputs, workspace.may_be_long and _ctrl_c_would_raise()
            )
        except Exception:  # A host call's traceback sees the heap, which is therefore not reused.
            # A run that has no arena has not begun.
            if loan.refused != _ARENA and (self.program.atomic or loan.refused is not None):
                self._undo(workspace, memory, arrays)
            raise
        finally:
            del loan.heap, loan.outputs
        if status > 0 and self.program.atomic:
            self._undo(workspace, memory, arrays)
        details = bytes(workspace.context.details) if status else b""
        if self._sizes_from_data and not status:
            extents = outputs.pop().tolist()
            for position, shape in shapes_from_data(self.program, workspace.sizes, extents).items():
                outputs[position].resize(shape, refcheck=False)
        if memory.is_large:
            memory.trim()
        heap.idle.append(memory)
        self._idle.append(workspace)
        if status:
            self._fail(status, details)
        return outputs

    def timed(self, *arrays: Array) -> tuple[list[Array], Tally]:
        """Runs once, and also returns the seconds and the calls of each kernel."""
        probe, workspace = copy.copy(self), self._take_workspace()
        probe._idle = [workspace]
        tally = np.zeros((len(self.program.kernels) + 2, 2), np.int64)
        workspace.context.clock, workspace.context.tally = self.support.clock, tally.ctypes.data
        outputs = probe.run(*arrays)
        workspace.context.clock = None
        self._idle.append(workspace)
        return outputs, [(nanoseconds / 1e9, calls) for nanoseconds, calls in tally[1:-1].tolist()]

    def _take_workspace(self) -> "_Workspace":
        try:
            workspace = self._idle.pop()
        except IndexError:
            return _Workspace(self)
        return workspace if workspace.threads == get_num_threads() else _Workspace(self)

    def _undo(self, workspace: "_Workspace", memory: heap.Heap, arrays: Sequence[Array]) -> None:
        for log in self.program.undo_logs:
            layout, arena = (
                self.program.laid_out(workspace.sizes),
                memory.blocks[workspace.context.arena],
            )
            undo(log, self.program.inputs[log.input].at(layout), arrays[log.input], arena, layout)

    def _fail(self, status: int, details: bytes) -> NoReturn:
        inputs = self.program.inputs
        match status:
            case native.INTERRUPTED:
                raise KeyboardInterrupt
            case native.OVERLAP:
                written, other = (inputs[n].name for n in memoryview(details).cast("q")[:2])
                raise OverlapError(f"input {written!r} is written, and overlaps input {other!r}")
            case native.BAD_ARGUMENTS:
                raise TypeError(f"run() takes one ndarray for each of {[i.name for i in inputs]}")
        self.checks.fail(status - 1, details)


class _Loan:
    """The memory that a run has while it lasts, and the means to ask for more."""

    heap: heap.Heap
    outputs: list[Array]

    def __init__(self, executor: CpuExecutor, slots: Array) -> None:
        self.refused: int | None = None  # The block that there was no memory for.
        self._support, self._buffers = executor.support, executor.buffers
        self._slots = slots[len(executor.program.inputs) :]

    def arrays(self) -> list[Array]:
        """What keeps the run's memory mapped."""
        return [*self.heap.blocks.values(), *self.outputs]

    def allocate(self, block: int, nbytes: int, keep: int) -> None:
        try:
            if nbytes == sys.maxsize:
                raise MemoryError("a size in this call passes 64 bits")
            if block >= 0:
                self.heap.grow(block, nbytes, bool(keep))
            else:
                _, dtype = self._buffers[position := -1 - block]
                output = self._support.allocator((nbytes // dtype.itemsize,), dtype)()
                self.outputs[position], self._slots[position] = output, output.ctypes.data
        except MemoryError:
            self.refused = block
            raise


class _Workspace:
    """The context of one run at a time, and what follows from the sizes of its latest."""

    def __init__(self, executor: CpuExecutor) -> None:
        program, inputs = executor.program, executor.program.inputs
        self.threads = get_num_threads()
        self.table: Array | None = None
        self.sizes: tuple[int, ...] = ()
        self._measure, self._blocks = executor.measure, program.blocks
        self._allocator, self._buffers = executor.support.allocator, executor.buffers
        per_run = [0] * (len(inputs) + len(executor.buffers))
        self._slots = np.array(per_run + [c.ctypes.data for c in executor.constants], np.uintp)
        self._sizes = (ctypes.c_int64 * len(program.variables))()
        self._spans = (ctypes.c_int64 * (2 * len(inputs)))()
        self.loan = _Loan(executor, self._slots)
        self._written = np.flatnonzero([input_.written for input_ in inputs])
        server = HostServer(program.host_calls, executor.functions, self.loan.arrays)
        self.context = native.RunContext(
            parallel=executor.support.parallel,
            host=executor.support.host,
            sizes=ctypes.addressof(self._sizes),
            allocate=executor.support.allocate,
            threads=self.threads,
            main=executor.library.address("tenfuse_main"),
            slots=self._slots.ctypes.data,
            input_count=len(inputs),
            output_count=len(executor.buffers),
            spans=ctypes.addressof(self._spans),
            written=self._written.ctypes.data,
            written_count=len(self._written),
            array_type=np.ndarray,
            # In NumPy's ABI the data pointer directly follows an array's object header.
            data_offset=object.__basicsize__,
            host_handler=server,
            host_table=server.table,
            allocate_handler=self.loan.allocate,
        )
        self.context.pool = ctypes.addressof(self.context) + native.RunContext.threads.offset
        self.call = executor.support.bind(self.context)
        if not program.variables:
            self.resize(())

    def resize(self, sizes: tuple[int, ...]) -> None:
        shapes, spans, length = self._measure(*sizes)
        self.allocators = [
            self._allocator(shape, dtype) for shape, (_, dtype) in zip(shapes, self._buffers)
        ]
        self.may_be_long = length > 0
        self._sizes[:], self._spans[: len(spans)] = [*sizes], spans
        self.sizes = sizes

    def attach(self, memory: heap.Heap) -> None:
        memory.widen(self._blocks)
        self.table, self.context.blocks = memory.table, memory.table.ctypes.data


def _ctrl_c_would_raise() -> bool:
    """False in a thread other than the main one, and under the user's own signal handler."""
    return (
        getsignal(SIGINT) is default_int_handler
        and threading.get_ident() == threading.main_thread().ident
    )


def _aligned(constant: Array) -> Array:
    if constant.flags.c_contiguous and constant.ctypes.data % ALIGNMENT == 0:
        return constant
    block = np.empty(constant.nbytes + ALIGNMENT, np.uint8)
    copy: Array = np.ndarray(constant.shape, constant.dtype, block, -block.ctypes.data % ALIGNMENT)
    copy[...] = constant
    return copy
