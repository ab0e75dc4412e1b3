"""Brings one call's arrays to the device, and its results back."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenfuse.runtime.cuda.arrays import ArrayLibrary
from tenfuse.runtime.cuda.device import LOG
from tenfuse.runtime.cuda.layouts import CallLayout
from tenfuse.runtime.cuda.pinning import is_pinned
from tenfuse.runtime.cuda.workspace import Workspace
from tenfuse.runtime.outputs import shapes_from_data
from tenfuse.runtime.program import Array, CompiledProgram

ALIGNMENT = 16  # Kernels need every array aligned to this many bytes, for their vector loads.


class ArgumentKinds(NamedTuple):
    """What follows from the types of the arguments. `leader` is the first that is on the GPU."""

    addresses: list[Callable[[Any], int]]
    libraries: list[ArrayLibrary | None]
    leader: int
    library: ArrayLibrary | None


class Call:
    """A call whose `workspace` has been bound to its `arrays`."""

    def __init__(
        self,
        program: CompiledProgram,
        workspace: Workspace,
        layout: CallLayout,
        kinds: ArgumentKinds,
        arrays: Sequence[Any],
        stream: int,
    ) -> None:
        self._program, self._workspace, self._queue = program, workspace, workspace.queue
        self._layout, self._kinds, self._arrays, self._stream = layout, kinds, arrays, stream
        self._log, self._pins = LOG.get(), False
        self._outputs: list[Any] = [None] * len(layout.output_shapes)
        self._downloads: list[tuple[Array, int]] = []

    def run(self, staged: Sequence[int]) -> list[Any]:
        """The arguments at the positions `staged` are copied first, and back if written."""
        kinds = self._kinds
        self._mark()
        for position in staged:
            self._stage(position)
        self._pins = any(is_pinned(self._arrays[position]) for position in staged)
        # A call on a library's stream does not wait for its kernels. It must for its uploads,
        # since CUDA may read any host memory, page-locked or not, after a copy has returned.
        must_wait = kinds.library and not all(kinds.libraries[position] for position in staged)
        uploaded = self._queue.event(self._stream) if must_wait else None
        try:
            return self._compute()
        except Exception as error:
            if self._program.atomic or isinstance(error, MemoryError):
                staged = []
            raise
        finally:  # Unless the program is atomic, writes made before a failed check are kept.
            if uploaded:
                self._queue.wait_for(uploaded)
            for position in staged:
                if self._program.inputs[position].written:
                    self._return(position)
            self._mark()

    def _mark(self) -> None:
        if self._log:
            self._log.mark(self._queue, self._stream)

    def _stage(self, position: int) -> None:
        (low, high), slots = self._layout.spans[position], self._workspace.slots
        before = -low + low % ALIGNMENT
        first = self._workspace.staging_buffer(position, before + high, self._stream) + before
        self._queue.copy(first + low, slots[position] + low, high - low, self._stream)
        slots[position] = first

    def _return(self, position: int) -> None:
        workspace, array, stream = self._workspace, self._arrays[position], self._stream
        first, (low, high) = workspace.slots[position], self._layout.spans[position]
        if library := self._kinds.libraries[position]:
            self._queue.copy(library.address(array) + low, first + low, high - low, stream)
        elif array.flags.forc:
            workspace.download(array, first, stream)
        else:  # The gaps between its elements are not ours to write.
            array[...] = workspace.fetch(self._layout.inputs[position], first, stream)

    def _compute(self) -> list[Any]:
        library, outputs, stream = self._kinds.library, self._outputs, self._stream
        for position, shape in enumerate(self._layout.output_shapes):
            if shape is not None:
                self._make_output(position, shape)
        self._mark()
        self._workspace.run(stream, self._log, self._make_output)
        self._mark()
        for output, address in self._downloads:
            self._queue.copy(output.ctypes.data, address, output.nbytes, stream)
        if self._downloads or not (library and library.empty):
            self._queue.wait(stream)
        if len(outputs) > len(self._program.outputs):
            extents = outputs.pop().tolist()
            for k, found in shapes_from_data(self._program, self._layout.sizes, extents).items():
                outputs[k] = outputs[k][: math.prod(found)].reshape(found)
        return outputs

    def _make_output(self, position: int, shape: tuple[int, ...]) -> None:
        """Makes the array for a result, and gives its slot the memory that kernels fill."""
        workspace, library = self._workspace, self._kinds.library
        slot, dtype = len(self._arrays) + position, workspace.output_dtypes[position]
        if library and library.empty and position < len(self._program.outputs):
            output = library.empty(self._arrays[self._kinds.leader], shape, dtype)
            workspace.slots[slot] = library.address(output)
        else:
            make = workspace.pinned_outputs[position].take if self._pins else np.empty
            output = make(shape, dtype)
            workspace.slots[slot] = workspace.staging_buffer(slot, output.nbytes, self._stream)
            self._downloads.append((output, workspace.slots[slot]))
        self._outputs[position] = output
