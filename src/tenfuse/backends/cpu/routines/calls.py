"""What a routine's emitter is given, and how its code calls functions, externs and threads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from tenfuse.backends.cpu.context import as_integer, pointer_at, pointer_in
from tenfuse.backends.cpu.llvm import Function, Vec, type_of
from tenfuse.cost_model.cpu import CpuCostModel
from tenfuse.ir.dtypes import INT64, DType
from tenfuse.ir.graph import ArrayType, Node
from tenfuse.ops import Routine

Argument: TypeAlias = Vec | str  # A number, or a pointer.
_Emitter = TypeVar("_Emitter", bound=Callable[..., None])
_Chooser: TypeAlias = Callable[[Node, CpuCostModel], Routine | None]

EMITTERS: dict[type[Routine], Callable[[Any, RoutineCall], None]] = {}
CHOOSERS: dict[type, list[_Chooser]] = {}


class NativeArray(NamedTuple):
    """An array as code sees it. Strides count elements; an extent in `type` may be symbolic."""

    type: ArrayType
    pointer: str
    shape: tuple[Vec, ...]
    strides: tuple[Vec, ...]


class RoutineCall(NamedTuple):
    """One call, to be emitted at the end of `function`. Results and scratch are in C order.

    `context` is the run's, for `parallel`; it is null where the code is already in a task.
    """

    function: Function
    context: str
    costs: CpuCostModel
    operands: Sequence[NativeArray]
    results: Sequence[NativeArray]
    scratch: Sequence[NativeArray]

    def scalar(self, position: int) -> Vec:
        """The value of a real 0-d operand."""
        operand = self.operands[position]
        return self.function.load(operand.pointer, operand.type.dtype)


def emits(routine: type[Routine]) -> Callable[[_Emitter], _Emitter]:
    """Registers `emitter(op, call)`."""

    def register(emitter: _Emitter) -> _Emitter:
        EMITTERS[routine] = emitter
        return emitter

    return register


def chooses(primitive: type) -> Callable[[_Chooser], _Chooser]:
    """Registers `chooser(node, costs)`, which may give a faster routine for such a node."""

    def register(chooser: _Chooser) -> _Chooser:
        CHOOSERS.setdefault(primitive, []).append(chooser)
        return chooser

    return register


def typed(argument: Argument) -> str:
    return argument.typed if isinstance(argument, Vec) else f"ptr {argument}"


def call(function: Function, callee: str, *arguments: Argument) -> None:
    """Calls the function at the pointer `callee`."""
    function.do(f"call void {callee}({', '.join(map(typed, arguments))})")


def call_for(dtype: DType, function: Function, callee: str, *arguments: Argument) -> Vec:
    """`call`, for a function that returns a number."""
    listed = ", ".join(map(typed, arguments))
    return Vec(function, function.emit(f"call {type_of(dtype)} {callee}({listed})"), dtype)


def extern(function: Function, name: str) -> str:
    """The address of one of the routine's `externs`, or of a function of the C library."""
    symbol = f'"{name}"' if ":" in name else name
    function.module.declare(symbol, "void", [])
    return f"@{symbol}"


def outlined(
    function: Function,
    name: str,
    body: Callable[..., Vec | None],
    *arguments: Argument,
    returns: DType | None = None,
    attributes: str = "noinline",
) -> Vec | None:
    """Calls the function `name`, which `body(callee, *parameters)` defines at its first use.

    So the name must tell apart all that the body depends on. The body may call it again.
    """
    module = function.module
    if name not in module.functions:
        types = [each.type if isinstance(each, Vec) else "ptr" for each in arguments]
        result_type = "void" if returns is None else type_of(returns)
        callee = module.function(name, types, result_type, internal=True, attributes=attributes)
        parameters = (
            Vec(callee, text, like.dtype, like.lanes) if isinstance(like, Vec) else text
            for like, text in zip(arguments, callee.arguments)
        )
        result = body(callee, *parameters)
        callee.do("ret void" if result is None else f"ret {result.typed}")
    if returns is not None:
        return call_for(returns, function, f"@{name}", *arguments)
    call(function, f"@{name}", *arguments)
    return None


def record(function: Function, fields: Sequence[Argument]) -> str:
    """A pointer to `fields` on the stack, at eight bytes each."""
    start = function.alloca(f"[{len(fields)} x i64]", 8)
    for at, value in enumerate(fields):
        place = function.address(start, at, INT64)
        if isinstance(value, Vec):
            function.store(place, value)
        else:
            function.do(f"store ptr {value}, ptr {place}")
    return start


def parallel(
    function: Function,
    context: str,
    name: str,
    count: Vec,
    body: Callable[..., None],
    *arguments: Argument,
    pays: Vec | None = None,
) -> None:
    """Has threads run `body(task, begin, end, *parameters)` on ranges that divide [0, count).

    This thread takes the whole range if `context` is null, or `pays` is false. `name` is as for
    `outlined`, and the arguments are pointers and single numbers.
    """
    if name not in function.module.functions:
        types = ["ptr", "i64", "i64", "i64"]
        task = function.module.function(name, types, internal=True, attributes="noinline")
        closure, begin, end, _ = task.arguments
        parameters = [
            task.load(task.address(closure, k, INT64), like.dtype)
            if isinstance(like, Vec)
            else pointer_at(task, closure, k)
            for k, like in enumerate(arguments)
        ]
        body(task, Vec(task, begin, INT64), Vec(task, end, INT64), *parameters)
        task.do("ret void")
    closure, zero = record(function, arguments), function.constant(0)
    is_shared = as_integer(function, context).ne(0) & (count > 1)
    with function.branch(is_shared if pays is None else is_shared & pays) as branch:
        run, pool = (pointer_in(function, context, each) for each in ("parallel", "pool"))
        call(function, run, pool, f"@{name}", closure, count)
        branch.otherwise()
        with function.branch(count > 0):
            call(function, f"@{name}", closure, zero, count, zero)


def call_inner_loop(
    function: Function,
    name: str,
    pointers: Sequence[str],
    extents: Sequence[Vec],
    steps: Sequence[Vec],
) -> None:
    """Calls the ufunc loop `name`. `extents` and `steps`, in bytes, are as NumPy's C API says."""
    pair = extern(function, name)
    loop, data = (pointer_at(function, pair, k) for k in range(2))
    call(function, loop, *(record(function, each) for each in (pointers, extents, steps)), data)
