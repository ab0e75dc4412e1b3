"""Serves the host calls of code that runs on the CPU."""

import ctypes
from collections.abc import Callable, Sequence

import numpy as np

from tenfuse.runtime.host import HostFunction, call_host
from tenfuse.runtime.program import Array, DType, HostCallInfo


class HostServer:
    """`memory` gives what keeps the current run's memory mapped."""

    def __init__(
        self,
        calls: Sequence[HostCallInfo],
        functions: Sequence[HostFunction],
        memory: Callable[[], list[Array]],
    ) -> None:
        self._calls, self._functions, self._memory = calls, functions, memory

    def __call__(self, number: int, places: int) -> None:
        """Makes host call `number` on the arrays that are described at the address `places`."""
        call, functions, blocks = self._calls[number], self._functions, self._memory()
        words = ctypes.cast(places, ctypes.POINTER(ctypes.c_int64))
        operands: list[Array] = []
        results: list[Array | None] = []
        start = 0
        for position, array in enumerate((*call.operands, *call.results)):
            pointer, *layout = words[start : start + 1 + 2 * array.rank]
            start += 1 + len(layout)
            place = (blocks, pointer, array.dtype, layout[: array.rank], layout[array.rank :])
            if position < len(call.operands):
                operands.append(_Borrowed(*place, read_only=True).array())
            else:
                results.append(_Borrowed(*place, read_only=False).array() if pointer else None)
        call_host(call, functions[number], operands, results)


class _Borrowed:
    """Native memory, described to NumPy. Arrays on it keep the run's `blocks` mapped."""

    def __init__(
        self,
        blocks: list[Array],
        pointer: int,
        dtype: DType,
        shape: Sequence[int],
        strides: Sequence[int],
        *,
        read_only: bool,
    ) -> None:
        self._blocks, self._dtype = blocks, dtype
        self.__array_interface__ = {
            "version": 3,
            "data": (pointer, read_only),
            "typestr": f"|V{dtype.itemsize}",  # The interface has no code for bfloat16.
            "shape": tuple(shape),
            "strides": tuple(stride * dtype.itemsize for stride in strides),
        }

    def array(self) -> Array:
        return np.asarray(self).view(self._dtype)
