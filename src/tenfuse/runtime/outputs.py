"""The arrays that a run writes its results into, on any device."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from tenfuse.runtime.formulas import Formula, evaluate
from tenfuse.runtime.program import CompiledProgram, DType

# The shape of an array that is made before a run, or None if the run asks for it; and its dtype.
OutputBuffer: TypeAlias = tuple[tuple[Formula, ...] | None, DType]


def output_buffers(program: CompiledProgram) -> list[OutputBuffer]:
    """Each array that the code fills, the hidden extents included."""
    buffers: list[OutputBuffer] = []
    for output in program.outputs:
        # An extent is negative only where a check is going to fail.
        shape = tuple(n if isinstance(n, int) else ["max", n, 0] for n in output.shape)
        buffers.append((None if None in output.shape else shape, output.dtype))
    if program.run_time_extents:
        buffers.append(((program.run_time_extents,), np.dtype(np.int64)))
    return buffers


def shapes_from_data(
    program: CompiledProgram, sizes: Sequence[int], extents: Sequence[int]
) -> dict[int, list[int]]:
    """The shape of each output that a run has asked for, given its hidden output `extents`."""
    values, found = program.named(sizes), iter(extents)
    return {
        position: [next(found) if n is None else evaluate(n, values) for n in output.shape]
        for position, output in enumerate(program.outputs)
        if None in output.shape
    }
