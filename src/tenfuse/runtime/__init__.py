"""Runs compiled programs. Nothing here knows the compiler."""

from tenfuse.runtime.archive import from_bytes, to_bytes
from tenfuse.runtime.convention import Convention
from tenfuse.runtime.engine import Engine
from tenfuse.runtime.failures import OverlapError, error_name
from tenfuse.runtime.profile import KernelTime, Profile
from tenfuse.runtime.program import (
    BufferInfo,
    CheckInfo,
    CompiledProgram,
    HostArray,
    HostCallInfo,
    InputSpec,
    KernelInfo,
    OutputSpec,
    ParameterSpec,
    SourceLocation,
    UndoLogLayout,
    Variable,
)
from tenfuse.runtime.sizing import Dim
from tenfuse.runtime.threads import get_num_threads, set_num_threads

__all__ = [
    "BufferInfo",
    "CheckInfo",
    "CompiledProgram",
    "Convention",
    "Dim",
    "Engine",
    "HostArray",
    "HostCallInfo",
    "InputSpec",
    "KernelInfo",
    "KernelTime",
    "OutputSpec",
    "OverlapError",
    "ParameterSpec",
    "Profile",
    "SourceLocation",
    "UndoLogLayout",
    "Variable",
    "error_name",
    "from_bytes",
    "get_num_threads",
    "set_num_threads",
    "to_bytes",
]
