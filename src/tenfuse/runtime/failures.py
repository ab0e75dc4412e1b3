"""Turns what went wrong in compiled code into the exception that the user sees."""

import ast
import builtins
import struct
from collections.abc import Iterable, Sequence
from typing import NoReturn

from tenfuse.errors import EngineError
from tenfuse.runtime.program import CheckInfo, SourceLocation

_DETAIL_FORMATS = {"i": "q", "u": "Q", "f": "d"}


class OverlapError(ValueError):
    """An input that the program writes overlaps another input. Nothing has been run."""


def error_name(error: type[Exception]) -> str:
    """The name by which a `CheckInfo` refers to an exception class."""
    return f"{error.__module__}.{error.__qualname__}".removeprefix("builtins.")


class Checks:
    """A program's checks, bound to exception classes: built-in ones, or those in `errors`."""

    def __init__(self, checks: Sequence[CheckInfo], errors: Iterable[type[Exception]]) -> None:
        known = vars(builtins) | {error_name(error): error for error in errors}
        for check in checks:
            error = known.get(check.error)
            if not (isinstance(error, type) and issubclass(error, Exception)):
                raise EngineError(f"the program raises {check.error}, which it was not given")
        self._checks = [(check, known[check.error]) for check in checks]

    def fail(self, number: int, details: bytes) -> NoReturn:
        """Raises the error of a check, from the raw 64-bit details that it left."""
        check, error = self._checks[number]
        values = struct.unpack_from("".join(_DETAIL_FORMATS[d] for d in check.details), details)
        raise_at(check.source, error(check.message.format(*values)) if check.message else error())


def raise_at(source: SourceLocation | None, error: BaseException) -> NoReturn:
    """Raises `error` from a frame at the user's line, so that the traceback shows that line."""
    if source is not None:
        statement = ast.parse("raise error")
        for node in ast.walk(statement):
            # With no columns, the traceback underlines nothing.
            vars(node).update(
                lineno=source.line, end_lineno=source.line, col_offset=-1, end_col_offset=-1
            )
        code = compile(statement, source.file, "exec").replace(co_name="<compiled>")
        exec(code, {"error": error})
    raise error
