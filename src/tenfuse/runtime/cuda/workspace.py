"""Follows a launch plan."""

import ctypes
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from tenfuse.runtime.cuda.device import Device, EventLog, Work
from tenfuse.runtime.cuda.layouts import CallLayout
from tenfuse.runtime.cuda.memory import Blocks, require_possible
from tenfuse.runtime.cuda.pinning import PinnedPool
from tenfuse.runtime.cuda.plan import (
    DECISION,
    DETAILS,
    FIRST_FREE_WORD,
    SCRATCH_POINTERS,
    START,
    STATUS,
    STOP,
    Command,
    DeviceRegion,
    HostTransfer,
    Launch,
    LaunchBranch,
    LaunchLoop,
    LaunchPlan,
    Overlap,
    Replay,
    Reserve,
    SwapSlots,
    counter_name,
    walk,
    word_name,
)
from tenfuse.runtime.failures import Checks
from tenfuse.runtime.formulas import evaluate
from tenfuse.runtime.host import HostFunction, call_host
from tenfuse.runtime.outputs import output_buffers
from tenfuse.runtime.program import Array, CompiledProgram, HostArray, InputSpec

_MOST_RECORDINGS = 8  # CUDA graphs kept for one `Replay`, each for other sizes or addresses.

# Makes the output at a position, with a shape, and fills its slot.
OutputMaker: TypeAlias = Callable[[int, tuple[int, ...]], None]


class LoadedProgram:
    """What the runs of a program on one device share."""

    def __init__(
        self,
        device: Device,
        program: CompiledProgram,
        plan: LaunchPlan,
        functions: Sequence[HostFunction],
        checks: Checks,
    ) -> None:
        self.device, self.program, self.plan = device, program, plan
        self.functions, self.checks = functions, checks
        self.kernels = [device.load(f, program.code[f.start : f.stop]) for f in plan.functions]
        described = (step for step in walk(plan.steps) if isinstance(step, Launch | HostTransfer))
        self.numbers: dict[Command, int] = {step: number for number, step in enumerate(described)}
        packed = [np.ascontiguousarray(constant) for constant in program.constants]
        self.constants = [device.keep(array.ctypes.data, array.nbytes) for array in packed]


class Workspace:
    """The memory and the slots of one run at a time."""

    def __init__(self, loaded: LoadedProgram) -> None:
        program, plan = loaded.program, loaded.plan
        self._loaded, self.queue = loaded, loaded.device.queue()
        self.blocks, self._arena = Blocks(self.queue), 0
        self._layout: CallLayout | None = None
        self.output_dtypes = [dtype for _, dtype in output_buffers(program)]
        self.pinned_outputs = [PinnedPool() for _ in self.output_dtypes]
        self._per_run = len(program.inputs) + len(self.pinned_outputs)
        self._control_slot = self._per_run + len(loaded.constants)
        self.slots = (ctypes.c_int64 * (self._control_slot + len(plan.initial_values) + 1))()
        self._initial_slots = b""
        reserved = {step.slot for step in walk(plan.steps) if isinstance(step, Reserve)}
        self._heap_slots = [slot for slot in reserved if slot >= self._per_run]
        self._values: dict[str, int] = {}  # Of the names in the steps' formulas.
        self._grids: dict[Launch, int] = {}
        self._control = np.zeros(plan.control_words, np.int64)
        self._word_names = [word_name(word) for word in range(FIRST_FREE_WORD, plan.control_words)]
        self._status_is_clear = False
        self._staging_buffers: dict[int, int] = {}
        self._is_recording = False
        self._log: EventLog | None = None  # Only while each kernel is being timed.
        self._make_output: OutputMaker | None = None  # Only during a run.
        self._recordings: dict[Replay, dict[tuple[object, ...], Work | None]] = {}
        self._launchers: dict[Launch, tuple[int, Work]] = {}  # Each with its latest grid.

    def bind(self, layout: CallLayout, addresses: list[int], stream: int) -> None:
        """Resets the slots, which the last run may have swapped, with the inputs at `addresses`."""
        if layout is not self._layout:
            self._lay_out(layout, stream)
        heap = [(slot, self.slots[slot]) for slot in self._heap_slots]
        ctypes.memmove(self.slots, self._initial_slots, len(self._initial_slots))
        self.slots[: len(addresses)] = addresses  # type: ignore[assignment]
        for slot, address in heap:
            self.slots[slot] = address

    def _lay_out(self, layout: CallLayout, stream: int) -> None:
        arena = self.blocks.grown(self._arena, layout.arena_bytes, stream)
        if arena != self._arena:
            self._recordings.clear()
        own = zip(layout.initial_values, self._loaded.plan.initial_values)
        values = [value + arena if initial.in_arena else value for value, initial in own]
        slots = [*[0] * self._per_run, *self._loaded.constants, *values, 0]
        self._initial_slots = np.array(slots, np.int64).tobytes()
        self._arena, self._layout, self._status_is_clear = arena, layout, False
        self._values, self._grids = dict(layout.values), layout.grids

    def staging_buffer(self, slot: int, nbytes: int, stream: int) -> int:
        """Device memory for the copy of an array that belongs in `slot`."""
        buffers = self._staging_buffers
        buffers[slot] = self.blocks.grown(buffers.get(slot, 0), nbytes, stream)
        return buffers[slot]

    def download(self, array: Array, address: int, stream: int) -> None:
        """Fills a contiguous array."""
        self.queue.copy(array.ctypes.data, address, array.nbytes, stream)
        self.queue.wait(stream)

    def fetch(self, layout: InputSpec, first: int, stream: int) -> Array:
        """A copy of the array whose first element is at the address `first`."""
        block, array = _blank(layout)
        self.download(block, first + layout.span[0], stream)
        return array

    def run(self, stream: int, log: EventLog | None, make_output: OutputMaker) -> None:
        self._log = log if log and log.each_kernel else None
        has_checks = bool(self._loaded.program.checks)
        if has_checks and not self._status_is_clear:
            self._control[STATUS] = 0
            self.queue.copy(self.slots[self._control_slot], self._control.ctypes.data, 8, stream)
        self._status_is_clear, self._make_output = False, make_output
        try:
            self._follow(self._loaded.plan.steps, stream)
        finally:
            self._make_output = None
        if has_checks:
            self._read_control(stream)
            self._status_is_clear = True

    def _read_control(self, stream: int) -> list[int]:
        """The control block, once the work so far is done. Raises the error of a failed check."""
        self.download(self._control, self.slots[self._control_slot], stream)
        words: list[int] = self._control.tolist()
        if self._loaded.program.checks and words[STATUS]:
            self._loaded.checks.fail(words[STATUS] - 1, self._control[DETAILS:].tobytes())
        self._values.update(zip(self._word_names, words[FIRST_FREE_WORD:]))
        return words

    def _launcher(self, launch: Launch) -> Work:
        blocks, known = self._grids[launch], self._launchers.get(launch)
        if known is None or known[0] != blocks:
            slots = [*launch.slots, *[len(self.slots) - 1] * SCRATCH_POINTERS]
            arguments = [ctypes.addressof(self.slots) + 8 * slot for slot in slots]
            work = self.queue.launcher(self._loaded.kernels[launch.function], blocks, arguments)
            known = self._launchers[launch] = blocks, work
        return known[1]

    def _follow(self, steps: Sequence[Command], stream: int) -> None:
        for step in steps:
            if self._log:
                self._log.mark(self.queue, stream)
            if isinstance(step, Launch):
                if self._grids[step]:  # The driver refuses an empty grid.
                    self._launcher(step)(stream)
            elif isinstance(step, Replay) and not self._log:
                self._replay(step, stream)
            elif isinstance(step, Overlap) and self._may_overlap(step):
                self.queue.overlap([*map(self._launcher, step.body)], step.needs, stream)
            elif isinstance(step, Replay | Overlap):
                self._follow(step.body, stream)
            elif isinstance(step, LaunchLoop):
                self._repeat(step, stream)
            elif isinstance(step, SwapSlots):
                a, b = step.slots
                self.slots[a], self.slots[b] = self.slots[b], self.slots[a]
            elif isinstance(step, LaunchBranch):
                self._follow(
                    step.then if self._read_control(stream)[DECISION] else step.otherwise, stream
                )
            elif isinstance(step, Reserve):
                self._reserve(step, stream)
            else:
                self._call_host(step, stream)
            if self._log:
                self._log.mark(self.queue, stream, self._loaded.numbers.get(step))

    def _may_overlap(self, step: Overlap) -> bool:
        """Outside a graph, the host takes longer to order streams than they would save."""
        return self._is_recording and all(self._grids[launch] for launch in step.body)

    def _repeat(self, loop: LaunchLoop, stream: int) -> None:
        if loop.trips is None:
            start, stop = self._read_control(stream)[START : STOP + 1]
        else:
            start, stop = 0, evaluate(loop.trips, self._values)
        name = counter_name(loop.counter)
        for trip in range(start, stop):
            if loop.tested and not self._read_control(stream)[DECISION]:
                break
            self.slots[loop.counter] = self._values[name] = trip
            self._follow(loop.body, stream)

    def _reserve(self, step: Reserve, stream: int) -> None:
        if step.reads_control:
            self._read_control(stream)
        nbytes, slots = max(evaluate(step.nbytes, self._values), 0), self.slots
        require_possible(nbytes)
        if step.slot < self._per_run:
            assert self._make_output
            position = step.slot - len(self._loaded.program.inputs)
            self._make_output(position, (nbytes // self.output_dtypes[position].itemsize,))
            return
        grows = step.capacity is not None
        slots[step.slot] = self.blocks.grown(slots[step.slot], nbytes, stream, keep=grows)
        if step.capacity is not None:
            slots[step.capacity] = self.blocks.size(slots[step.slot]) // step.itemsize

    def _replay(self, step: Replay, stream: int) -> None:
        """Records a CUDA graph only for sizes and slots that repeat, as launching is cheaper."""
        recordings = self._recordings.setdefault(step, {})
        assert self._layout
        before = [self.slots[slot] for slot in step.slots]
        key = (self._layout.sizes, *before)
        if key in recordings:
            recordings[key] = replay = recordings.pop(key) or self._record(step, before)
            replay(stream)
        else:
            if len(recordings) == _MOST_RECORDINGS:
                del recordings[next(iter(recordings))]
            recordings[key] = None
            self._follow(step.body, stream)

    def _record(self, step: Replay, before: list[int]) -> Work:
        slots, self._is_recording = self.slots, True
        try:
            graph = self.queue.recorded(partial(self._follow, step.body))
        finally:
            self._is_recording = False
        exchanged = [(k, slots[k]) for k, value in zip(step.slots, before) if slots[k] != value]

        def replay(stream: int) -> None:
            graph(stream)
            for slot, value in exchanged:
                slots[slot] = value

        return replay

    def _call_host(self, step: HostTransfer, stream: int) -> None:
        call, words = self._loaded.program.host_calls[step.number], self._read_control(stream)

        def locate(place: DeviceRegion, array: HostArray) -> tuple[InputSpec, int]:
            offset, *shape = words[place.word : place.word + 1 + array.rank]
            strides = tuple(evaluate(stride, self._values) for stride in place.strides)
            layout = InputSpec(call.label, array.dtype, tuple(shape), strides)
            return layout, self.slots[place.slot] + offset

        operands = [
            self.fetch(*locate(*each), stream) for each in zip(step.operands, call.operands)
        ]
        for operand in operands:
            operand.flags.writeable = False
        results: list[Array | None] = []
        uploads = []
        for place, array in zip(step.results, call.results):
            result = None
            if place:
                layout, address = locate(place, array)
                block, result = _blank(layout)
                uploads.append((address, block))
            results.append(result)
        call_host(call, self._loaded.functions[step.number], operands, results)
        for address, block in uploads:
            self.queue.copy(address, block.ctypes.data, block.nbytes, stream)
        self.queue.wait(stream)  # The blocks are freed on return.


def _blank(layout: InputSpec) -> tuple[Array, Array]:
    """New bytes on the host, and an array with the given layout that spans them."""
    low, high = layout.span
    block = np.empty(high - low, np.uint8)
    return block, np.ndarray(layout.shape, layout.dtype, block, -low, layout.byte_strides)
