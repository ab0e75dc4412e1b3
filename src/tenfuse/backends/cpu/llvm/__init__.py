"""A builder of LLVM IR text.

No IR passes run on what it builds, so it does their cheap part itself: a pure instruction is
emitted once where an earlier copy dominates it, and loops and branches carry values in phis.
Numbers are `Vec`s. Pointers are plain register names.
"""

from tenfuse.backends.cpu.llvm.function import Function, Module
from tenfuse.backends.cpu.llvm.vec import (
    INT32,
    UINT8,
    Operand,
    Vec,
    broadcast,
    call,
    concatenate,
    suffix_of,
    type_of,
)

__all__ = [
    "INT32",
    "UINT8",
    "Function",
    "Module",
    "Operand",
    "Vec",
    "broadcast",
    "call",
    "concatenate",
    "suffix_of",
    "type_of",
]
