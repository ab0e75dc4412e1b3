"""The Python side of the native support library, whose source is in `backends.cpu.support`."""

import contextvars
import ctypes
import importlib
import math
import sys
from collections.abc import Callable
from ctypes import PYFUNCTYPE, c_int64, c_void_p, py_object
from functools import cache, partial

import numpy as np

from tenfuse.runtime import system
from tenfuse.runtime.loader import LoadedObject
from tenfuse.runtime.program import Array, DType

# What a run returns, besides 0 for success and k + 1 for failed check number k.
HOST_RAISED, INTERRUPTED, OVERLAP, BAD_ARGUMENTS = -1, -2, -3, -4

ALIGNMENT = 64

_RECYCLE_FROM_BYTES = 16 << 10  # Outputs this large reuse the memory of those that were dropped.
_SET_HANDLER_INDEX = 304  # The place of `PyDataMem_SetHandler` in NumPy's C API table.


class RunContext(ctypes.Structure):
    """The state of one run. The support library's IR takes its offsets from here."""

    _fields_ = (
        # What generated code sees.
        ("arena", c_void_p),
        ("parallel", c_void_p),
        ("pool", c_void_p),
        ("host", c_void_p),
        ("interrupt", c_void_p),
        ("details", c_int64 * 8),
        ("clock", c_void_p),
        ("sizes", c_void_p),
        ("blocks", c_void_p),
        ("allocate", c_void_p),
        ("layout", c_void_p),
        ("threads", c_int64),
        # What only the support library sees. `pool` points to `threads`.
        ("tally", c_void_p),
        ("main", c_void_p),
        ("slots", c_void_p),
        ("input_count", c_int64),
        ("output_count", c_int64),
        ("spans", c_void_p),
        ("written", c_void_p),
        ("written_count", c_int64),
        ("array_type", py_object),
        ("data_offset", c_int64),
        ("host_handler", py_object),
        ("host_table", c_void_p),
        ("allocate_handler", py_object),
        ("thread_state", c_void_p),
    )


class Support:
    """The support library, loaded: the thread pool, the call from Python and the allocator."""

    def __init__(self, code: bytes) -> None:
        names = (
            "host",
            "allocate",
            "parallel",
            "bind",
            "clock",
            "forget_workers",
            "memory_handler",
        )
        self._library = LoadedObject(code, (f"tenfuse_{name}" for name in names))
        (
            self.host,
            self.allocate,
            self.parallel,
            bind,
            self.clock,
            forget_workers,
            memory_handler,
        ) = (self._library.address(f"tenfuse_{name}") for name in names)
        self._bind = PYFUNCTYPE(py_object, py_object)(bind)
        system.after_fork(PYFUNCTYPE(None)(forget_workers))
        # NumPy keeps the current handler in a context variable, so nobody else's is touched.
        self._recycling = contextvars.Context()
        self._recycling.run(_set_memory_handler, PYFUNCTYPE(py_object)(memory_handler)())

    def bind(self, context: RunContext) -> Callable[[tuple[Array, ...], list[Array], bool], int]:
        """`call(inputs, outputs, listen)`, which runs the program and returns its status."""
        return self._bind(ctypes.addressof(context))  # type: ignore[no-any-return]

    def allocator(self, shape: tuple[int, ...], dtype: DType) -> Callable[[], Array]:
        """Makes uninitialised arrays of this type, for one thread at a time."""
        empty, size = partial(np.empty, shape, dtype), math.prod(shape) * dtype.itemsize
        if size < _RECYCLE_FROM_BYTES:
            return empty
        if size > sys.maxsize:  # NumPy would raise `ValueError`.
            raise MemoryError(f"cannot allocate {size:,} bytes of memory")
        return partial(self._recycling.copy().run, empty)


def _set_memory_handler(handler: object) -> None:
    """Calls `PyDataMem_SetHandler` as an extension module would, through NumPy's table."""
    capsule = importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API
    unwrap = PYFUNCTYPE(ctypes.POINTER(c_void_p), py_object, c_void_p)
    table = unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)
    PYFUNCTYPE(py_object, py_object)(table[_SET_HANDLER_INDEX])(handler)


@cache
def load_support(code: bytes) -> Support:
    """Every program carries the same library, so all share one pool. It is never unloaded."""
    return Support(code)
