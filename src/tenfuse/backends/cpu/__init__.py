"""Native code for CPUs, through LLVM."""

from tenfuse.backends.cpu.program import Emitted
from tenfuse.backends.cpu.target import Target, resolve_target

__all__ = ["Emitted", "Target", "resolve_target"]
