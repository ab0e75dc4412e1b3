"""Finds the user's source line behind a node or an error, among the frames of rewritten code."""

from __future__ import annotations

import os
import sys
import traceback
import weakref
from pathlib import Path
from types import FrameType

import numpy as np

from tenfuse.frontends.numpy.syntax.nodes import HOOKS
from tenfuse.frontends.numpy.values.phi import MergeConflict
from tenfuse.ir.graph import SourceLine

_LONG_LINE_TABLE = 4096  # In bytes. The lines of code with a longer table are cached.
_lines: dict[int, list[int | None]] = {}  # Each instruction's line, keyed by the code's id.
# A capture also rewrites functions from these folders: its own prelude, and NumPy's.
_NOT_USERS = tuple(f"{x}{os.sep}" for x in (Path(__file__).parents[1], Path(np.__file__).parent))


def blame(error: BaseException) -> SourceLine | None:
    """The user's line at which `error` was raised."""
    if isinstance(error, MergeConflict) and error.source:
        return error.source
    steps = traceback.walk_tb(error.__traceback__)
    lines = [SourceLine(f.f_code.co_filename, line) for f, line in steps if is_users(f)]
    own = [line for line in lines if not is_installed(line.file)]
    return (own or lines)[-1] if lines else None


def is_installed(file: str) -> bool:
    return "site-packages" in file or "dist-packages" in file


def is_users(frame: FrameType) -> bool:
    return HOOKS in frame.f_globals and not frame.f_code.co_filename.startswith(_NOT_USERS)


def running_line() -> SourceLine | None:
    """The user's line that is being captured now."""
    frame: FrameType | None = sys._getframe()
    while frame and not is_users(frame):
        frame = frame.f_back
    return frame and SourceLine(frame.f_code.co_filename, _line_of(frame))


def _line_of(frame: FrameType) -> int:
    """`frame.f_lineno`, cached since Python takes time in proportion to the function's length."""
    code = frame.f_code
    if len(code.co_linetable) < _LONG_LINE_TABLE:
        return frame.f_lineno
    if id(code) not in _lines:
        _lines[id(code)] = [line for line, *_ in code.co_positions()]
        weakref.finalize(code, _lines.pop, id(code))
    return _lines[id(code)][frame.f_lasti // 2] or frame.f_lineno
