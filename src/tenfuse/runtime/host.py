"""Calls from compiled code out to Python, on any device."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np

from tenfuse.runtime.failures import raise_at
from tenfuse.runtime.program import Array, HostCallInfo

HostFunction: TypeAlias = Callable[..., Sequence[Any]]


@runtime_checkable
class Specialisable(Protocol):
    def specialised(self, call: HostCallInfo) -> HostFunction:
        """A faster function that does the same, on read-only operands of the call's types."""


def specialised(function: HostFunction, call: HostCallInfo) -> HostFunction:
    return function.specialised(call) if isinstance(function, Specialisable) else function


def call_host(
    call: HostCallInfo,
    function: HostFunction,
    operands: Sequence[Array],
    results: Sequence[Array | None],
) -> None:
    """Calls `function` and copies what it returns into `results`. An unused result is None."""
    try:
        store_results(call, function(*operands), results, operands)
    except BaseException as error:
        raise_at(call.source, error)


def store_results(
    call: HostCallInfo,
    returned: object,
    results: Sequence[Array | None],
    reused: Sequence[Array] = (),
) -> None:
    """What was returned may lie in the `reused` arrays, whose memory the results may take over."""
    arrays = _checked(call, returned, results)
    arrays[1:] = [
        array.copy() if any(np.may_share_memory(array, old) for old in reused) else array
        for array in arrays[1:]
    ]
    for result, array in zip(results, arrays):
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
