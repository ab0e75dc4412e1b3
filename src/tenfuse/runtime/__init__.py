"""Runs compiled programs. Nothing here knows the compiler."""

from tenfuse.runtime.archive import from_bytes, to_bytes
from tenfuse.runtime.convention import Convention
from tenfuse.runtime.engine import Engine
from tenfuse.runtime.failures import OverlapError, error_name
from tenfuse.runtime.profile import KernelTime, Profile
from tenfuse.runtime.program import (
    Buffer,
    Check,
    HostArray,
    HostCall,
    Input,
    Kernel,
    Output,
    Program,
    Source,
    UndoLog,
)
from tenfuse.runtime.sizing import Dim
from tenfuse.runtime.threads import get_num_threads, set_num_threads

__all__ = [
    "Buffer",
    "Check",
    "Convention",
    "Dim",
    "Engine",
    "HostArray",
    "HostCall",
    "Input",
    "Kernel",
    "KernelTime",
    "Output",
    "OverlapError",
    "Profile",
    "Program",
    "Source",
    "UndoLog",
    "error_name",
    "from_bytes",
    "get_num_threads",
    "set_num_threads",
    "to_bytes",
]
