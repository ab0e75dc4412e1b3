"""Runs a program on the GPU that its arguments are on, in a workspace of the run's own."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from tenfuse.runtime.cuda.arrays import laid_out, library_of
from tenfuse.runtime.cuda.call import ALIGNMENT, ArgumentKinds, Call
from tenfuse.runtime.cuda.device import Device, logged
from tenfuse.runtime.cuda.layouts import CallLayout, Layouts
from tenfuse.runtime.cuda.plan import INTERPRETER, LaunchPlan
from tenfuse.runtime.cuda.workspace import LoadedProgram, Workspace
from tenfuse.runtime.failures import Checks, OverlapError
from tenfuse.runtime.host import HostFunction
from tenfuse.runtime.program import Array, CompiledProgram, InputSpec


class CudaExecutor:
    """A program, loaded on each GPU as it is needed, with a free list of workspaces for each."""

    def __init__(
        self, program: CompiledProgram, functions: Sequence[HostFunction], checks: Checks
    ) -> None:
        self._program, self._functions, self._checks = program, functions, checks
        self._plan = LaunchPlan.from_json(program.support)
        self._layouts, self.sizes = Layouts(program, self._plan), program.typical_sizes
        self._sized = [k for k, input_ in enumerate(program.inputs) if not input_.is_fixed]
        self._writes = any(input_.written for input_ in program.inputs)
        self._loaded: dict[int | None, tuple[LoadedProgram, list[Workspace]]] = {}
        self._callers: dict[tuple[type, ...], ArgumentKinds] = {}
        # The latest addresses, which are known not to overlap, and which of them need a copy.
        self._latest: tuple[tuple[list[int], ArgumentKinds, CallLayout] | None, list[int]] = (
            None,
            [],
        )

    def run(self, *arrays: Any) -> list[Any]:
        """Takes NumPy's arrays, which are copied, and PyTorch's and CuPy's on one GPU.

        Results belong to the library of the first array on the GPU, and are ordered on its current
        stream. If there is no such array they are NumPy's.
        """
        kinds = tuple(map(type, arrays))
        callers = self._callers.get(kinds) or self._classify(kinds)
        self.sizes = sizes = self._program.sizes_of(arrays)
        layout = self._layouts.at(sizes)
        if callers.library and self._sized:
            arrays = self._with_strides(arrays, callers, layout)
        addresses = [address(array) for address, array in zip(callers.addresses, arrays)]
        staged = self._to_stage(arrays, addresses, callers, layout)
        library, ordinal, stream = callers.library, None, None
        if library:
            ordinal = library.ordinal(arrays[callers.leader])
            stream = library.stream(ordinal)
        loaded, idle = self._loaded.get(ordinal) or self._load(ordinal)
        try:
            workspace = idle.pop()
        except IndexError:
            workspace = Workspace(loaded)
        stream, is_usable = workspace.queue.begin(stream), True
        try:
            workspace.bind(layout, addresses, stream)
            return Call(self._program, workspace, layout, callers, arrays, stream).run(staged)
        except (MemoryError, KeyboardInterrupt):
            # The workspace may hold most of the GPU's memory, or be midway through growing.
            is_usable = False
            workspace.blocks.release(stream)
            raise
        finally:
            workspace.queue.end(stream)
            if is_usable:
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

    def _classify(self, kinds: tuple[type, ...]) -> ArgumentKinds:
        libraries = [library_of(kind) for kind in kinds]
        known = all(each or issubclass(kind, np.ndarray) for kind, each in zip(kinds, libraries))
        if len(kinds) != len(self._program.inputs) or not known:
            names = [input_.name for input_ in self._program.inputs]
            raise TypeError(f"run() takes one NumPy, PyTorch or CuPy array for each of {names}")
        leader, library = next(((k, each) for k, each in enumerate(libraries) if each), (0, None))
        addresses = [each.address if each else _host_address for each in libraries]
        self._callers[kinds] = ArgumentKinds(addresses, libraries, leader, library)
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

    def _with_strides(
        self, arrays: Sequence[Any], callers: ArgumentKinds, layout: CallLayout
    ) -> tuple[Any, ...]:
        """The arguments, with those on the GPU as the code expects them at these sizes."""
        laid = list(arrays)
        for k in self._sized:
            if library := callers.libraries[k]:
                # A copy would hide an overlap with an argument that is written.
                laid[k] = laid_out(layout.inputs[k], laid[k], library, may_copy=not self._writes)
        return tuple(laid)

    def _to_stage(
        self,
        arrays: Sequence[Any],
        addresses: list[int],
        callers: ArgumentKinds,
        layout: CallLayout,
    ) -> list[int]:
        """The positions of the arguments that kernels cannot use where they lie."""
        latest, staged = self._latest
        if (addresses, callers, layout) != latest:
            _require_apart(layout.inputs, layout.spans, addresses)
            libraries, shielded = callers.libraries, self._plan.shielded_inputs
            ordinals = {each.ordinal(array) for each, array in zip(libraries, arrays) if each}
            if len(ordinals) > 1 or -1 in ordinals:
                raise ValueError("all arrays but NumPy's must be on one and the same GPU")
            staged = [
                k
                for k, at in enumerate(addresses)
                if at % ALIGNMENT or not libraries[k] or k in shielded
            ]
            self._latest = (addresses, callers, layout), staged
        return staged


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
