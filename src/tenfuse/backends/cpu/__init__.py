"""Native code for CPUs, through LLVM."""

from tenfuse.backends.cpu.program import Emitted, machine_of
from tenfuse.backends.cpu.target import Target, resolve_target

__all__ = ["Emitted", "Target", "machine_of", "resolve_target"]
