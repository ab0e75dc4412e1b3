"""Gives Python a lambda or a nested function that the captured program has made."""

from __future__ import annotations

import dis
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType
from typing import Any

from tenfuse.errors import FinalRefusal
from tenfuse.frontends.numpy.syntax.interception import original


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        yield from nested_codes(inner) if isinstance(inner, CodeType) else ()


def original_code(made: FunctionType, outer: FunctionType) -> CodeType:
    """The code, inside the user's function `outer`, of which `made` has the rewritten form."""

    def identity(code: CodeType) -> Any:
        return code.co_name, code.co_firstlineno, code.co_varnames[: code.co_argcount]

    codes = nested_codes(original(outer.__code__))
    found = [code for code in codes if identity(code) == identity(made.__code__)]
    if len(found) != 1:
        raise FinalRefusal(f"{made.__name__} cannot be given to Python: give it a line of its own")
    steps = (step for code in nested_codes(found[0]) for step in dis.get_instructions(code))
    if any(x.opname == "STORE_DEREF" and x.argval in made.__code__.co_freevars for x in steps):
        raise FinalRefusal(f"{made.__name__} assigns to a variable of compiled code")
    return found[0]


def rebuilt(
    code: CodeType, outer: FunctionType, variables: dict[str, Any], *defaults: Any
) -> FunctionType:
    cells = dict(zip(outer.__code__.co_freevars, outer.__closure__ or ()))
    cells |= {name: CellType(value) for name, value in variables.items()}
    closure = tuple(cells.get(name) or CellType() for name in code.co_freevars)
    function = FunctionType(code, outer.__globals__, None, None, closure)
    function.__defaults__, function.__kwdefaults__ = defaults or (None, None)
    function.variables = variables  # type: ignore[attr-defined]  # So that a change is noticed.
    return function
