"""Calls of the C library from generated code. Its constants are Linux's, on either architecture."""

from tenfuse.backends.cpu.llvm import Function

SEEK_END, MADV_HUGEPAGE, MREMAP_MAYMOVE, CLOSE_ON_EXEC = 2, 14, 1, 0o2000000

_VARIADIC = ("open", "mremap")


def call_c(function: Function, returns: str, name: str, *operands: str) -> str:
    """Each operand has its type first. Returns the result's register, unless that is void."""
    types = [operand.partition(" ")[0] for operand in operands] + ["..."] * (name in _VARIADIC)
    function.module.declare(name, returns, types)
    call = f"call {returns} ({', '.join(types)}) @{name}({', '.join(operands)})"
    if returns != "void":
        return function.emit(call)
    function.do(call)
    return ""
