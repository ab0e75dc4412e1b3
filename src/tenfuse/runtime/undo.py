"""Restores the arguments of a failed run from its undo log."""

from collections.abc import Mapping

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tenfuse.runtime.formulas import evaluate
from tenfuse.runtime.program import Array, InputSpec, UndoLogLayout


def undo(
    log: UndoLogLayout, input_: InputSpec, array: Array, arena: Array, layout: Mapping[str, int]
) -> None:
    """`layout` has the value of each name in the log's formulas."""
    parts = log.state, log.addresses, log.values, log.copy
    state_at, addresses_at, values_at, copy_at = (evaluate(part, layout) for part in parts)
    length, is_copied = np.ndarray(2, np.int64, arena, state_at)
    if not array.size:
        return
    if is_copied:
        first = copy_at - input_.span[0]
        array[...] = np.ndarray(input_.shape, input_.dtype, arena, first, input_.byte_strides)
    # The log counts real numbers, and so the parts of a complex element apart.
    corner = array[..., None][*(slice(-1, None) if s < 0 else slice(1) for s in input_.strides)]
    lowest = corner.reshape(1).real
    low, high = (end // lowest.itemsize for end in input_.span)
    memory = as_strided(lowest, (high - low,), (lowest.itemsize,))
    addresses = np.ndarray(length, np.int64, arena, addresses_at)
    distinct, earliest = np.unique(addresses, return_index=True)
    memory[distinct - low] = np.ndarray(length, lowest.dtype, arena, values_at)[earliest]
