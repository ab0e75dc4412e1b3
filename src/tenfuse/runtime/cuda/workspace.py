"""Follows a launch plan."""

import ctypes
from collections.abc import Sequence
from functools import partial

import numpy as np

from tenfuse.runtime.cuda.device import Device, EventLog, Work
from tenfuse.runtime.cuda.pinning import PinnedPool
from tenfuse.runtime.cuda.plan import (
    DECISION,
    DETAILS,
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
    SwapSlots,
    walk,
)
from tenfuse.runtime.failures import Checks
from tenfuse.runtime.host import HostFunction, call_host
from tenfuse.runtime.outputs import output_buffers
from tenfuse.runtime.program import Array, CompiledProgram, HostArray, InputSpec

_MOST_RECORDINGS = 8  # CUDA graphs kept for one `Replay`, each for other addresses.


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
    """The arena and the slots of one run at a time."""

    def __init__(self, loaded: LoadedProgram) -> None:
        program, plan = loaded.program, loaded.plan
        self._loaded, self.queue = loaded, loaded.device.queue()
        arena = self.queue.allocate(program.shared_bytes)
        per_run = [0] * (len(program.inputs) + len(output_buffers(program)))
        values = [*per_run, *loaded.constants, *(arena + offset for offset in plan.offsets), 0]
        self.slots = (ctypes.c_int64 * len(values))(*values)
        self._initial_slots = bytes(self.slots)
        self._control = np.zeros(plan.control_words, np.int64)
        self._control_address = arena + plan.offsets[0]
        self._status_is_clear = False
        self._staging_buffers: dict[int, int] = {}
        self.pinned_outputs = [PinnedPool(*buffer) for buffer in output_buffers(program)]
        self._is_recording = False
        self._log: EventLog | None = None  # Only while each kernel is being timed.
        self._recordings: dict[Replay, dict[tuple[int, ...], Work | None]] = {}
        self._launchers = {s: self._launcher(s) for s in walk(plan.steps) if isinstance(s, Launch)}

    def _launcher(self, launch: Launch) -> Work:
        slots = [*launch.slots, *[len(self.slots) - 1] * SCRATCH_POINTERS]
        arguments = [ctypes.addressof(self.slots) + 8 * slot for slot in slots]
        return self.queue.launcher(self._loaded.kernels[launch.function], launch.blocks, arguments)

    def bind(self, addresses: list[int]) -> None:
        """Resets the slots, which the last run may have swapped, with the inputs at `addresses`."""
        ctypes.memmove(self.slots, self._initial_slots, len(self._initial_slots))
        self.slots[: len(addresses)] = addresses  # type: ignore[assignment]

    def staging_buffer(self, slot: int, nbytes: int) -> int:
        """Device memory for the copy of an array that belongs in `slot`."""
        if slot not in self._staging_buffers:
            self._staging_buffers[slot] = self.queue.allocate(nbytes)
        return self._staging_buffers[slot]

    def download(self, array: Array, address: int, stream: int) -> None:
        """Fills a contiguous array."""
        self.queue.copy(array.ctypes.data, address, array.nbytes, stream)
        self.queue.wait(stream)

    def fetch(self, layout: InputSpec, first: int, stream: int) -> Array:
        """A copy of the array whose first element is at the address `first`."""
        block, array = _blank(layout)
        self.download(block, first + layout.span[0], stream)
        return array

    def run(self, stream: int, log: EventLog | None) -> None:
        self._log = log if log and log.each_kernel else None
        if not self._status_is_clear:
            self._control[STATUS] = 0
            self.queue.copy(self._control_address, self._control.ctypes.data, 8, stream)
        has_checks = bool(self._loaded.program.checks)
        self._status_is_clear = not has_checks
        self._follow(self._loaded.plan.steps, stream)
        if has_checks:
            self._read_control(stream)
            self._status_is_clear = True

    def _read_control(self, stream: int) -> list[int]:
        """The control block, once the work so far is done. Raises the error of a failed check."""
        self.download(self._control, self._control_address, stream)
        words: list[int] = self._control.tolist()
        if words[STATUS]:
            self._loaded.checks.fail(words[STATUS] - 1, self._control[DETAILS:].tobytes())
        return words

    def _follow(self, steps: Sequence[Command], stream: int) -> None:
        for step in steps:
            if self._log:
                self._log.mark(self.queue, stream)
            if isinstance(step, Launch):
                self._launchers[step](stream)
            elif isinstance(step, Replay) and not self._log:
                self._replay(step, stream)
            elif isinstance(step, Overlap) and self._is_recording:
                # Outside a graph, the host takes longer to order streams than they would save.
                self.queue.overlap([self._launchers[s] for s in step.body], step.needs, stream)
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
            else:
                self._call_host(step, stream)
            if self._log:
                self._log.mark(self.queue, stream, self._loaded.numbers.get(step))

    def _repeat(self, loop: LaunchLoop, stream: int) -> None:
        start, stop = (
            self._read_control(stream)[START : STOP + 1] if loop.trips is None else (0, loop.trips)
        )
        for trip in range(start, stop):
            if loop.tested and not self._read_control(stream)[DECISION]:
                break
            self.slots[loop.counter] = trip
            self._follow(loop.body, stream)

    def _replay(self, step: Replay, stream: int) -> None:
        """Records a CUDA graph only when the slots repeat, as that costs more than launching."""
        recordings = self._recordings.setdefault(step, {})
        key = tuple([self.slots[slot] for slot in step.slots])
        if key in recordings:
            recordings[key] = replay = recordings.pop(key) or self._record(step, key)
            replay(stream)
        else:
            if len(recordings) == _MOST_RECORDINGS:
                del recordings[next(iter(recordings))]
            recordings[key] = None
            self._follow(step.body, stream)

    def _record(self, step: Replay, before: tuple[int, ...]) -> Work:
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
            layout = InputSpec(call.label, array.dtype, tuple(shape), tuple(place.strides))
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
