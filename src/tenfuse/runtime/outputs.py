"""The arrays that a run writes its results into, on any device."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tenfuse.runtime.program import CompiledProgram, DType


def output_buffers(program: CompiledProgram) -> list[tuple[tuple[int, ...], DType]]:
    """The shape and dtype of each array that the code fills, the hidden extents included."""
    buffers = [(output.bound, output.dtype) for output in program.outputs]
    if program.run_time_extents:
        buffers.append(((program.run_time_extents,), np.dtype(np.int64)))
    return buffers


def trim_outputs(
    program: CompiledProgram, buffers: list[Any], packed: Callable[[Any], Any] = np.ndarray.copy
) -> list[Any]:
    """The results of a program with run-time extents, each packed at its true shape."""
    extents = iter(buffers[-1].tolist())
    results = []
    for output, buffer in zip(program.outputs, buffers):
        shape = tuple(next(extents) if size is None else size for size in output.shape)
        results.append(buffer if shape == buffer.shape else packed(buffer[*map(slice, shape)]))
    return results
