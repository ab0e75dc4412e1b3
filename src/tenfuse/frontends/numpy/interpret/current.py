"""The interpreter that is running, for the modules that `interpreter` itself imports."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from tenfuse.tracing.trace import current_trace

if TYPE_CHECKING:
    from tenfuse.frontends.numpy.interpret.interpreter import Interpreter


def current_interpreter() -> Interpreter:
    return cast("Interpreter", current_trace())
