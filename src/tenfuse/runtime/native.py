"""The Python side of the native support library, whose source is in `backends.cpu.support`."""

import contextvars
import ctypes
import threading
from _signal import (  # type: ignore[import-not-found]
    SIGINT,
    default_int_handler,
    getsignal,  # `signal.getsignal` wraps this in an enum conversion that takes microseconds.
)
from collections.abc import Callable
from ctypes import PYFUNCTYPE, c_int64, c_void_p, py_object
from functools import cache
from typing import Any

import numpy as np

from tenfuse.runtime import heap, objects, system, threads
from tenfuse.runtime.loader import LoadedObject

# What a run returns, besides 0 for success and k + 1 for failed check number k.
HOST_RAISED, INTERRUPTED, OVERLAP, BAD_ARGUMENTS, TOO_LARGE = -1, -2, -3, -4, -5

ALIGNMENT = 64

_METH_FASTCALL, _METH_VARARGS_AND_KEYWORDS = 0x80, 0x3
# The library's built-in functions, which cost a microsecond less to call than those of ctypes.
BUILTINS = {
    "run": _METH_FASTCALL,
    "entry": _METH_FASTCALL,
    "dispatch": _METH_VARARGS_AND_KEYWORDS,
    "call_key": _METH_FASTCALL,
}

_new_builtin = PYFUNCTYPE(py_object, c_void_p, py_object, c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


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
        ("host_handler", py_object),
        ("host_table", c_void_p),
        ("thread_state", c_void_p),  # Null while a run keeps the GIL.
    )


class Workspace(RunContext):
    """A context for one run at a time. `sizes` points to its copy of the `CallTables`' words."""

    _fields_ = (  # type: ignore[assignment]
        ("main", c_void_p),
        ("slots", c_void_p),
        ("inputs", c_void_p),
        ("input_count", c_int64),
        ("has_writes", c_int64),
        ("variables", c_void_p),
        ("variable_count", c_int64),
        ("steps", c_void_p),
        ("step_count", c_int64),
        ("output_rows", c_void_p),
        ("output_count", c_int64),
        ("block_count", c_int64),
        ("has_host_calls", c_int64),
        # These point to words. `extents` is null if no size comes from data.
        ("extents", c_void_p),
        ("lengthy", c_void_p),
        ("interruptible", c_void_p),
        ("loan", py_object),
        ("next", c_void_p),  # Of the idle ones.
        # The support library sets these, and holds the references.
        ("heap", py_object),
        ("outputs", py_object),
        ("listening_runs", c_int64),  # Those that listened for Ctrl-C, since one proved long.
        ("status", c_int64),
        ("is_under_way", c_int64),  # Whether the code has been called, and has not succeeded.
        ("wanted_bytes", c_int64),  # Of the latest request for memory.
        ("was_refused", c_int64),
        ("refused", c_int64),  # The block that there was no memory for.
    )


class Globals(ctypes.Structure):
    """What the library needs of this process. Its code is the same for any Python and NumPy."""

    _fields_ = (
        ("header_bytes", c_int64),
        ("array_type", py_object),
        ("dict_type", py_object),
        ("exception", py_object),
        ("none", py_object),
        ("true", py_object),
        ("new_array", c_void_p),
        ("resize_array", c_void_p),
        ("recycling", py_object),  # A context in which NumPy has the library's allocator.
        ("threads", c_void_p),
        ("heap_type", py_object),
        ("idle_heaps", py_object),
        ("table_name", py_object),
        ("is_large_name", py_object),
        ("main_thread", ctypes.c_ulong),
        ("watched", c_int64),  # See `interrupts.py` in the source. It is 0 if there is no watcher.
        ("getsignal", py_object),
        ("sigint", py_object),
        ("default_handler", py_object),
    )


class Support:
    """The support library, loaded: the thread pool, the call from Python and the allocator."""

    def __init__(self, code: bytes) -> None:
        objects.require_known_layout()
        names = "host", "allocate", "parallel", "clock", "forget_workers", "memory_handler"
        exports = [f"tenfuse_{name}" for name in (*names, "globals", *BUILTINS)]
        self._library = LoadedObject(code, exports)
        # NumPy keeps the current handler in a context variable, so nobody else's is touched.
        recycling, handler = contextvars.Context(), self._function("memory_handler", py_object)()
        set_handler = PYFUNCTYPE(py_object, py_object)
        recycling.run(set_handler(objects.numpy_function("PyDataMem_SetHandler")), handler)
        self.globals = Globals.from_address(self.address("globals"))
        self._values = {
            "header_bytes": objects.HEADER_BYTES,
            "array_type": np.ndarray,
            "dict_type": dict,
            "exception": Exception,
            "none": None,
            "true": True,
            "new_array": objects.numpy_function("PyArray_NewFromDescr"),
            "resize_array": objects.numpy_function("PyArray_Resize"),
            "recycling": recycling,
            "threads": ctypes.addressof(threads.count),
            "heap_type": heap.Heap,
            "idle_heaps": heap.idle,
            "table_name": "table",
            "is_large_name": "is_large",
            "main_thread": threading.main_thread().ident,
            "getsignal": getsignal,
            "sigint": SIGINT,
            "default_handler": default_int_handler,
        }
        for name, value in self._values.items():
            setattr(self.globals, name, value)
        system.after_fork(self._after_fork)

    def address(self, name: str) -> int:
        return self._library.address(f"tenfuse_{name}")

    def _function(self, name: str, returns: Any) -> Callable[[], Any]:
        return PYFUNCTYPE(returns)(self.address(name))

    def _after_fork(self) -> None:
        self._function("forget_workers", None)()
        self.globals.main_thread, self.globals.watched = threading.get_ident(), 0

    def bind(self, name: str, table: Any, owner: object) -> Callable[..., Any]:
        """One of the `BUILTINS` for a ctypes `table`. `owner` keeps alive what that points to."""
        bound = ctypes.addressof(table), owner, table, self
        function: Callable[..., Any] = _new_builtin(self.address(name), bound, None)
        return function


@cache
def load_support(code: bytes) -> Support:
    """Every program carries the same library, so all share one pool. It is never unloaded."""
    return Support(code)
