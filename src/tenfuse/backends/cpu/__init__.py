"""Native code for CPUs, through LLVM."""

from tenfuse.backends.cpu.program import generate
from tenfuse.backends.cpu.target import resolve_target

__all__ = ["generate", "resolve_target"]
