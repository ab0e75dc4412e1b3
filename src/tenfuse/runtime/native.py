"""The Python side of the native support library, whose source is in `backends.cpu.support`."""

import ctypes
from ctypes import c_int32, c_int64, c_void_p, py_object
from functools import cache

from tenfuse.runtime import system
from tenfuse.runtime.loader import Library

# What a run returns, besides 0 for success and k + 1 for failed check number k.
HOST_RAISED, INTERRUPTED, OVERLAP, BAD_ARGUMENTS = -1, -2, -3, -4


class Context(ctypes.Structure):
    """The state of one run. The support library's IR takes its field numbers from here."""

    _fields_ = (
        # What generated code sees.
        ("arena", c_void_p),
        ("parallel", c_void_p),
        ("pool", c_void_p),
        ("host", c_void_p),
        ("interrupt", c_void_p),
        ("details", c_int64 * 8),
        # What only the shim sees. `pool` points to `threads`.
        ("threads", c_int64),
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
        ("thread_state", c_void_p),
    )


class Support:
    """The loaded library."""

    def __init__(self, code: bytes) -> None:
        names = ("call", "host", "parallel", "forget_workers")
        self._library = Library(code, (f"tenfuse_{name}" for name in names))
        call, self.host, self.parallel, forget_workers = (
            self._library.address(f"tenfuse_{name}") for name in names
        )
        # PYFUNCTYPE keeps the GIL for the shim to release, and raises what a host call left set.
        self.call = ctypes.PYFUNCTYPE(c_int32, c_void_p, py_object, py_object, c_int32)(call)
        system.after_fork(ctypes.PYFUNCTYPE(None)(forget_workers))


@cache
def load_support(code: bytes) -> Support:
    """Every program carries the same library, so all share one pool. It is never unloaded."""
    return Support(code)
