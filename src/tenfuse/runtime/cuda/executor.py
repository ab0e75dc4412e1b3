"""Brings a run's arrays to the device, and its results back."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from tenfuse.runtime.convention import Convention
from tenfuse.runtime.cuda.arrays import ArrayLibrary, library_of
from tenfuse.runtime.cuda.device import LOG, Device, EventLog, logged
from tenfuse.runtime.cuda.pinning import is_pinned
from tenfuse.runtime.cuda.plan import INTERPRETER, LaunchPlan
from tenfuse.runtime.cuda.workspace import LoadedProgram, Workspace
from tenfuse.runtime.failures import Checks, OverlapError
from tenfuse.runtime.host import HostFunction
from tenfuse.runtime.outputs import output_buffers
from tenfuse.runtime.program import Array, CompiledProgram, InputSpec

ALIGNMENT = 16  # Kernels need every array aligned to this many bytes, for their vector loads.


class _ArgumentKinds(NamedTuple):
    """What follows from the types of the arguments. `leader` is the first that is on the GPU."""

    addresses: list[Callable[[Any], int]]
    libraries: list[ArrayLibrary | None]
    leader: int
    library: ArrayLibrary | None


class CudaExecutor:
    """A program, loaded on each GPU as it is needed, with a free list of workspaces for each."""

    def __init__(
        self, program: CompiledProgram, functions: Sequence[HostFunction], checks: Checks
    ) -> None:
        self._program, self._functions, self._checks = program, functions, checks
        self._plan = LaunchPlan.from_json(program.support)
        self._buffers = output_buffers(program)
        self.sizes = program.typical_sizes
        self._inputs = [input_.at({}) for input_ in program.inputs]
        self._spans = [input_.span for input_ in self._inputs]
        self._sized = {position for position, _, _ in Convention.from_json(program.convention).axes}
        self._loaded: dict[int | None, tuple[LoadedProgram, list[Workspace]]] = {}
        self._callers: dict[tuple[type, ...], _ArgumentKinds] = {}
        # The latest addresses, which are known not to overlap, and which of them need a copy.
        self._latest: tuple[list[int] | None, _ArgumentKinds | None, list[int]] = (None, None, [])

    def run(self, *arrays: Any) -> list[Any]:
        """Takes NumPy's arrays, which are copied, and PyTorch's and CuPy's on one GPU.

        Results belong to the library of the first array on the GPU, and are ordered on its current
        stream. If there is no such array they are NumPy's.
        """
        kinds = tuple(map(type, arrays))
        callers = self._callers.get(kinds) or self._classify(kinds)
        addresses = [address(array) for address, array in zip(callers.addresses, arrays)]
        staged = self._to_stage(arrays, addresses, callers)
        library, ordinal, stream = callers.library, None, None
        if library:
            ordinal = library.ordinal(arrays[callers.leader])
            stream = library.stream(ordinal)
        loaded, idle = self._loaded.get(ordinal) or self._load(ordinal)
        try:
            workspace = idle.pop()
        except IndexError:
            workspace = Workspace(loaded)
        stream, log = workspace.queue.begin(stream), LOG.get()
        try:
            workspace.bind(addresses)
            if log:
                log.mark(workspace.queue, stream)
            for position in staged:
                self._stage(workspace, position, arrays[position], addresses[position], stream)
            pins = any(is_pinned(arrays[position]) for position in staged)
            # A call on a library's stream does not wait for its kernels. It must for its uploads,
            # since CUDA may read any host memory, page-locked or not, after a copy has returned.
            must_wait = library and not all(callers.libraries[position] for position in staged)
            uploaded = workspace.queue.event(stream) if must_wait else None
            try:
                return self._compute(workspace, callers, arrays, pins, stream, log)
            except Exception:
                staged = [] if self._program.atomic else staged
                raise
            finally:  # Unless the program is atomic, writes made before a failed check are kept.
                if uploaded:
                    workspace.queue.wait_for(uploaded)
                for position in staged:
                    if self._program.inputs[position].written:
                        self._return(workspace, position, arrays[position], stream)
                if log:
                    log.mark(workspace.queue, stream)
        finally:
            workspace.queue.end(stream)
            idle.append(workspace)

    def timed(self, *arrays: Any) -> tuple[list[Any], list[tuple[float, int]]]:
        """Runs with no graph or overlap, and also gives each kernel's seconds and its calls."""
        with logged(each_kernel=True) as log:
            outputs = self.run(*arrays)
        tally = [(0.0, 0)] * len(self._program.kernels)
        for before, after in pairwise(log.marks):
            if after.kernel is not None:
                seconds, calls = tally[after.kernel]
                tally[after.kernel] = seconds + log.between(before, after) / 1000, calls + 1
        return outputs, tally

    def _classify(self, kinds: tuple[type, ...]) -> _ArgumentKinds:
        libraries = [library_of(kind) for kind in kinds]
        known = all(each or issubclass(kind, np.ndarray) for kind, each in zip(kinds, libraries))
        if len(kinds) != len(self._program.inputs) or not known:
            names = [input_.name for input_ in self._program.inputs]
            raise TypeError(f"run() takes one NumPy, PyTorch or CuPy array for each of {names}")
        leader, library = next(((k, each) for k, each in enumerate(libraries) if each), (0, None))
        addresses = [each.address if each else _host_address for each in libraries]
        self._callers[kinds] = _ArgumentKinds(addresses, libraries, leader, library)
        return self._callers[kinds]

    def _load(self, ordinal: int | None) -> tuple[LoadedProgram, list[Workspace]]:
        device: Device
        if self._program.target == INTERPRETER:
            from tenfuse.runtime.cuda.interpreter import InterpretedDevice

            if ordinal is not None:
                raise TypeError("under TRITON_INTERPRET=1, arrays must be in the host's memory")
            device = InterpretedDevice()
        else:
            from tenfuse.runtime.cuda.driver import Gpu, current_ordinal

            device = Gpu(current_ordinal() if ordinal is None else ordinal, self._program.target)
        loaded = LoadedProgram(device, self._program, self._plan, self._functions, self._checks)
        return self._loaded.setdefault(ordinal, (loaded, []))

    def _to_stage(
        self, arrays: Sequence[Any], addresses: list[int], callers: _ArgumentKinds
    ) -> list[int]:
        """The positions of the arguments that kernels cannot use where they lie."""
        latest, known, staged = self._latest
        if addresses != latest or callers is not known:
            _require_apart(self._inputs, self._spans, addresses)
            libraries = callers.libraries
            ordinals = {each.ordinal(array) for each, array in zip(libraries, arrays) if each}
            if len(ordinals) > 1 or -1 in ordinals:
                raise ValueError("all arrays but NumPy's must be on one and the same GPU")
            staged = [k for k, at in enumerate(addresses) if at % ALIGNMENT or not libraries[k]]
            self._latest = addresses, callers, staged
        return staged

    def _layout(self, position: int, array: Any) -> InputSpec:
        """An input with run-time sizes may fill only a corner of its largest shape."""
        input_ = self._inputs[position]
        return replace(input_, shape=array.shape) if position in self._sized else input_

    def _stage(
        self, workspace: Workspace, position: int, array: Any, address: int, stream: int
    ) -> None:
        (low, most), (_, high) = self._spans[position], self._layout(position, array).span
        before = -low + low % ALIGNMENT
        workspace.slots[position] = first = (
            workspace.staging_buffer(position, before + most) + before
        )
        workspace.queue.copy(first + low, address + low, high - low, stream)

    def _return(self, workspace: Workspace, position: int, array: Any, stream: int) -> None:
        first, (low, high) = workspace.slots[position], self._spans[position]
        if library := library_of(type(array)):
            workspace.queue.copy(library.address(array) + low, first + low, high - low, stream)
        elif array.flags.forc:
            workspace.download(array, first, stream)
        else:  # The gaps between its elements are not ours to write.
            array[...] = workspace.fetch(self._layout(position, array), first, stream)

    def _compute(
        self,
        workspace: Workspace,
        callers: _ArgumentKinds,
        arrays: Sequence[Any],
        pins: bool,
        stream: int,
        log: EventLog | None,
    ) -> list[Any]:
        library, program = callers.library, self._program
        outputs: list[Any] = []
        wanted = []
        for slot, (shape, dtype) in enumerate(self._buffers, len(arrays)):
            if library and library.empty and len(outputs) < len(program.outputs):
                outputs.append(library.empty(arrays[callers.leader], shape, dtype))
                workspace.slots[slot] = library.address(outputs[-1])
            else:
                blocks = workspace.pinned_outputs[len(outputs)]
                outputs.append(blocks.take() if pins else np.empty(shape, dtype))
                workspace.slots[slot] = workspace.staging_buffer(slot, outputs[-1].nbytes)
                wanted.append((outputs[-1], workspace.slots[slot]))
        if log:
            log.mark(workspace.queue, stream)
        workspace.run(stream, log)
        if log:
            log.mark(workspace.queue, stream)
        for output, address in wanted:
            workspace.queue.copy(output.ctypes.data, address, output.nbytes, stream)
        if wanted or not (library and library.empty):
            workspace.queue.wait(stream)
        if len(outputs) == len(program.outputs):
            return outputs
        return outputs[:-1]


def _host_address(array: Array) -> int:
    return array.ctypes.data


def _require_apart(
    inputs: Sequence[InputSpec], spans: Sequence[tuple[int, int]], addresses: Sequence[int]
) -> None:
    ranges = [(at + low, at + high, k) for k, (at, (low, high)) in enumerate(zip(addresses, spans))]
    reach, furthest = 0, 0
    for start, stop, position in sorted(each for each in ranges if each[0] < each[1]):
        if start < reach and (inputs[position].written or inputs[furthest].written):
            pair = inputs[position], inputs[furthest]
            written, other = pair if pair[0].written else pair[::-1]
            raise OverlapError(
                f"input {written.name!r} is written, and overlaps input {other.name!r}"
            )
        if stop > reach:
            reach, furthest = stop, position
