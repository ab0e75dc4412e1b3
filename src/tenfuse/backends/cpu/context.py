"""How generated code reaches the run's context, which `runtime/cpu.py` describes."""

from tenfuse.backends.cpu.llvm import Function, Vec
from tenfuse.ir.dtypes import INT64
from tenfuse.runtime.native import RunContext


def field(function: Function, context: str, name: str) -> str:
    """The address of one of the context's fields."""
    return function.address(context, getattr(RunContext, name).offset)


def pointer_in(function: Function, context: str, name: str) -> str:
    """A field of the context that holds a pointer, which does not change during a run."""
    return function.pure(f"load ptr, ptr {field(function, context, name)}")


def pointer_at(function: Function, table: str, position: int) -> str:
    return function.pure(f"load ptr, ptr {function.address(table, position, INT64)}")


def as_integer(function: Function, pointer: str) -> Vec:
    return Vec(function, function.pure(f"ptrtoint ptr {pointer} to i64"), INT64)
