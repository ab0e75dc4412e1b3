"""Runs a program's machine code on the CPU.

`CompiledProgram.code` is an object file that exports `i32 tenfuse_main(ptr slots, ptr context)`.
`slots` holds the data pointers of the inputs, the output buffers and the constants, in that order.
The function returns 0, or the first nonzero status of `host`, or k + 1 for failed check k, or
`INTERRUPTED`. `context` points to a `native.RunContext`:

- `arena` is 64-byte aligned, as are the constants. Worker w's own part of it starts at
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
import threading
from _signal import (  # type: ignore[import-not-found]
    SIGINT,
    default_int_handler,
    getsignal,  # `signal.getsignal` wraps this in an enum conversion that takes microseconds.
)
from collections.abc import Sequence
from functools import partial
from typing import NoReturn

import numpy as np

from tenfuse.runtime import native, system
from tenfuse.runtime.failures import Checks, OverlapError
from tenfuse.runtime.host import HostFunction, call_host
from tenfuse.runtime.loader import LoadedObject, require_runnable
from tenfuse.runtime.native import ALIGNMENT
from tenfuse.runtime.outputs import output_buffers, trim_outputs
from tenfuse.runtime.profile import Tally
from tenfuse.runtime.program import Array, CompiledProgram, DType, HostCallInfo
from tenfuse.runtime.threads import get_num_threads
from tenfuse.runtime.undo import undo


class CpuExecutor:
    """A loaded program, with a free list of workspaces so that runs may overlap."""

    def __init__(
        self, program: CompiledProgram, functions: Sequence[HostFunction], checks: Checks
    ) -> None:
        require_runnable(program)
        self.program, self.functions, self.checks = program, functions, checks
        self.support = native.load_support(program.support)
        self.library = LoadedObject(program.code, ["tenfuse_main"])
        self.constants = [_aligned(constant) for constant in program.constants]
        self.buffers = output_buffers(program)
        self._trims = program.run_time_extents > 0
        self._idle: list[_Workspace] = []

    def run(self, *arrays: Array) -> list[Array]:
        workspace = self._take_workspace()
        outputs = [*map(operator.call, workspace.allocators)]
        listen = self.program.interruptible and _ctrl_c_would_raise()
        try:
            status = workspace.call(arrays, outputs, listen)
        except Exception:  # A host call's traceback sees the arena, which is therefore not reused.
            self._undo(workspace, arrays)
            raise
        if status:
            details = bytes(workspace.context.details)
            if status > 0:
                self._undo(workspace, arrays)
            self._idle.append(workspace)
            self._fail(status, details)
        self._idle.append(workspace)
        return trim_outputs(self.program, outputs) if self._trims else outputs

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

    def _undo(self, workspace: "_Workspace", arrays: Sequence[Array]) -> None:
        for log in self.program.undo_logs:
            undo(log, self.program.inputs[log.input], arrays[log.input], workspace.arena)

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


class _Workspace:
    """The context of one run at a time, and the memory that it points to."""

    def __init__(self, executor: CpuExecutor) -> None:
        program, inputs = executor.program, executor.program.inputs
        self.threads = get_num_threads()
        self.arena = system.allocate_pages(program.scratch_bytes(self.threads))
        per_run = [0] * (len(inputs) + len(executor.buffers))
        self._slots = np.array(per_run + [c.ctypes.data for c in executor.constants], np.uintp)
        self._spans = np.array([input_.span for input_ in inputs], np.int64)
        self._written = np.flatnonzero([input_.written for input_ in inputs])
        self.context = native.RunContext(
            arena=self.arena.ctypes.data,
            parallel=executor.support.parallel,
            host=executor.support.host,
            threads=self.threads,
            main=executor.library.address("tenfuse_main"),
            slots=self._slots.ctypes.data,
            input_count=len(inputs),
            output_count=len(executor.buffers),
            spans=self._spans.ctypes.data,
            written=self._written.ctypes.data,
            written_count=len(self._written),
            array_type=np.ndarray,
            # In NumPy's ABI the data pointer directly follows an array's object header.
            data_offset=object.__basicsize__,
            host_handler=partial(_serve, program.host_calls, executor.functions, self.arena),
        )
        self.context.pool = ctypes.addressof(self.context) + native.RunContext.threads.offset
        self.call = executor.support.bind(self.context)
        self.allocators = [executor.support.allocator(*buffer) for buffer in executor.buffers]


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


def _serve(
    calls: Sequence[HostCallInfo],
    functions: Sequence[HostFunction],
    arena: Array,
    number: int,
    places: int,
) -> None:
    """Makes host call `number` on the arrays that are described at the address `places`."""
    call = calls[number]
    words = ctypes.cast(places, ctypes.POINTER(ctypes.c_int64))
    operands: list[Array] = []
    results: list[Array | None] = []
    start = 0
    for position, array in enumerate((*call.operands, *call.results)):
        pointer, *layout = words[start : start + 1 + 2 * array.rank]
        start += 1 + len(layout)
        place = (arena, pointer, array.dtype, layout[: array.rank], layout[array.rank :])
        if position < len(call.operands):
            operands.append(_Borrowed(*place, read_only=True).array())
        else:
            results.append(_Borrowed(*place, read_only=False).array() if pointer else None)
    call_host(call, functions[number], operands, results)


class _Borrowed:
    """Native memory, described to NumPy. Arrays on it keep the arena mapped."""

    def __init__(
        self,
        arena: Array,
        pointer: int,
        dtype: DType,
        shape: Sequence[int],
        strides: Sequence[int],
        *,
        read_only: bool,
    ) -> None:
        self._arena, self._dtype = arena, dtype
        self.__array_interface__ = {
            "version": 3,
            "data": (pointer, read_only),
            "typestr": f"|V{dtype.itemsize}",  # The interface has no code for bfloat16.
            "shape": tuple(shape),
            "strides": tuple(stride * dtype.itemsize for stride in strides),
        }

    def array(self) -> Array:
        return np.asarray(self).view(self._dtype)
