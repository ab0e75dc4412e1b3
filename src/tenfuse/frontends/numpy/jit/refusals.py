"""Why a line cannot be compiled, in words that point to a way out."""

from __future__ import annotations

import re
import traceback
from typing import Any, NamedTuple

from tenfuse.errors import FinalRefusal, UnsupportedError
from tenfuse.frontends.numpy.interpret.branches import ConditionalError
from tenfuse.frontends.numpy.jit.capture import CaptureAttempt
from tenfuse.frontends.numpy.values.guards import Guards
from tenfuse.frontends.numpy.values.libraries import is_literal
from tenfuse.frontends.numpy.values.phi import MergeConflict
from tenfuse.frontends.numpy.values.user_lines import is_installed, is_users
from tenfuse.ir.graph import SourceLine

_ONE_TYPE = "give it one type and rank on every path, starting before the loop or branch"


class Refusal(NamedTuple):
    where: SourceLine
    cause: str
    may_be_bad_input: bool = False  # Whether the program itself may raise here.

    @staticmethod
    def of(captured: CaptureAttempt, function: Any) -> Refusal:
        error, where = captured.error, captured.failure_line(function)
        assert error
        has_text = all(map(is_literal, error.args))  # A run-time value cannot be formatted.
        cause = captured.cause() if has_text else type(error).__name__
        if library := _library_entered(error, where):
            return Refusal(where, f"{library} cannot be compiled")
        if isinstance(error, MergeConflict) and cause.startswith("depending on"):
            cause += f"; {_ONE_TYPE}"
        is_own = isinstance(error, UnsupportedError) and not isinstance(error, ConditionalError)
        return Refusal(where, cause, not is_own)

    def __str__(self) -> str:
        return f"{self.where}: {self.cause}"

    @property
    def when_strict(self) -> str:
        return f"{self}. Without strict=True, Python runs this statement and the rest is compiled"


def _library_entered(error: Exception, where: SourceLine) -> str | None:
    """The installed function that a line has called, if the capture was refused inside it."""
    if is_installed(where.file) or not isinstance(error, UnsupportedError):
        return None
    entered = None
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if is_users(frame):
            entered = (entered or frame.f_code) if is_installed(frame.f_code.co_filename) else None
    if not entered:
        return None
    package = re.split(r"-packages.", entered.co_filename)[-1].removesuffix(".py")
    return ".".join([*re.split(r"[/\\]", package), entered.co_qualname.split(".<")[0]])


class EndlessRecompiling(FinalRefusal):
    """A guard keeps failing. `name` is the variable that it reads, if that can be told."""

    def __init__(self, claim: str, guards: Guards) -> None:
        super().__init__(
            f"it keeps being recompiled, having assumed that {claim}; "
            "pass what changes as a number or an array"
        )
        codes = (step.code for step in guards.steps if step.claim == claim)
        read = re.findall(r"\bv\d+\b", next(codes, ""))[:1]
        paths = (step.claim for step in guards.steps if step.target in read)
        self.name: str = re.split(r"\W", next(paths, ""))[0]
