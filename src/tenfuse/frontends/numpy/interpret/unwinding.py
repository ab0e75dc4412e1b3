"""Compiles a program so that an exception leaves all state as the eager program would.

Each step that may raise also takes the side effects so far as operands: arrays, attributes, globals
and containers. If it does raise, it leaves behind a function that stores them. That keeps loops
from being vectorised, so such code runs only to repeat a call that has raised.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.host.transactions import TRANSACTION
from tenfuse.frontends.numpy.interpret.epilogue import Epilogue
from tenfuse.ir.graph import Graph, Node, Primitive, Value
from tenfuse.ops import Branch, Check, HostCall
from tenfuse.runtime.program import Array
from tenfuse.tracing.trace import Trace

if TYPE_CHECKING:
    from tenfuse.frontends.numpy.interpret.interpreter import Interpreter

# A deoptimisation needs no state, and NumPy raises `FloatingPointError` after storing its result.
_NOT_UNWOUND = (UnsupportedError, FloatingPointError)


def emit_unwinding(interpreter: Interpreter, op: Primitive, inputs: Sequence[Value]) -> Node:
    """Emits a check or a host call that saves the state, if that state can leave compiled code."""
    try:
        if isinstance(op, HostCall):
            state, leave = _exit(interpreter)
            op = replace(op, function=_leaving(op.function, len(inputs), leave), is_plain=False)
            inputs = [*inputs, *state]
        elif isinstance(op, Check) and not issubclass(op.error, _NOT_UNWOUND):
            with interpreter.inside(interpreter.undo_log.region()) as failing:
                state, leave = _exit(interpreter)
                Trace.emit(interpreter, HostCall("unwind", leave, ()), *state)
            Trace.emit(interpreter, Branch(()), inputs[0], regions=[Graph(), failing])
    except UnsupportedError:
        pass
    return Trace.emit(interpreter, op, *inputs)


def _exit(interpreter: Interpreter) -> tuple[list[Value], Callable[..., list[Any]]]:
    """The present state, and the function that takes it if the program raises here."""
    epilogue = Epilogue(interpreter, None)
    state, lines = list(epilogue.results), list(epilogue.lines)
    for entry in interpreter.inputs.all:
        if entry.storage and entry.source.path in (interpreter.inputs.plan.unwinds or ()):
            lines.insert(0, f"{entry.code}[...] = r{len(state)}")
            state.append(entry.storage.value)

    def leave(*arrays: Array) -> list[Any]:
        results = {f"r{n}": np.array(array, order="C") for n, array in enumerate(arrays)}
        if transaction := TRANSACTION.get():
            transaction.unwind = lambda scope: exec("\n".join(lines), scope | results)
        return []

    return state, leave


def _leaving(
    function: Callable[..., Any], count: int, leave: Callable[..., Any]
) -> Callable[..., Any]:
    def call(*arrays: Array) -> Any:
        try:
            return function(*arrays[:count])
        except Exception:
            leave(*arrays[count:])
            raise

    return call
