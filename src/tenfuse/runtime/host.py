"""Calls from compiled code out to Python, on any device."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from tenfuse.runtime.failures import raise_at
from tenfuse.runtime.program import Array, HostCallInfo

HostFunction: TypeAlias = Callable[..., Sequence[Any]]


def call_host(
    call: HostCallInfo,
    function: HostFunction,
    operands: Sequence[Array],
    results: Sequence[Array | None],
) -> None:
    """Calls `function` and copies what it returns into `results`. An unused result is None."""
    try:
        returned = _checked(call, function(*operands), results)
    except BaseException as error:
        raise_at(call.source, error)
    # A returned array may be an operand, in memory that an earlier result is about to reuse.
    returned[1:] = [
        array.copy() if any(np.may_share_memory(array, o) for o in operands) else array
        for array in returned[1:]
    ]
    for result, array in zip(results, returned):
        if result is not None:
            result[...] = array


def _checked(call: HostCallInfo, returned: object, results: Sequence[Array | None]) -> list[Array]:
    if not results:
        return []
    if not isinstance(returned, tuple | list) or len(returned) != len(results):
        came = len(returned) if isinstance(returned, tuple | list) else type(returned).__name__
        raise TypeError(f"{call.label} must return {len(results)} results, but returned {came}")
    arrays = [np.asarray(value) for value in returned]
    for number, (result, array) in enumerate(zip(results, arrays)):
        if result is not None and (array.dtype != result.dtype or array.shape != result.shape):
            raise ValueError(
                f"result {number} of {call.label} was compiled as {result.dtype} of shape "
                f"{result.shape}, but it returned {array.dtype} of shape {array.shape}"
            )
    return arrays
