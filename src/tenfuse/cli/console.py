"""What all commands show: one-line errors and warnings, progress, and names made safe to print."""

import os
import re
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import typer

from tenfuse.errors import EngineError, UnsupportedError

_EXPECTED = (EngineError, UnsupportedError, ValueError, TypeError, ImportError, OSError)
_QUIET_SECONDS, _LOG_SECONDS = 2, 10


def printable(text: object) -> str:
    """Escapes control characters, so that a model's names cannot steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def explained(error: BaseException) -> str:
    """One line that says what went wrong."""
    if isinstance(error, OSError) and error.filename:
        return printable(f"{error.filename}: {error.strerror}")
    text = " ".join(re.sub(r"(?<![:.,;\s])\s*\n(?=\s*\S)", "; ", str(error)).split())
    is_plain = text and isinstance(error, _EXPECTED)
    return printable(text if is_plain else f"{type(error).__name__}: {text}".removesuffix(": "))


def note(text: str) -> None:
    typer.echo(printable(text), err=True)


@contextmanager
def warnings_shown(show: Callable[[str], None]) -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: show(" ".join(str(message).split()))
        yield


@contextmanager
def reported() -> Iterator[None]:
    """Ends a command that fails with one line, or under TENFUSE_DEBUG with the traceback."""
    try:
        with warnings_shown(lambda text: note(f"warning: {text}")):
            yield
    except Exception as error:
        if isinstance(error, BrokenPipeError) or os.environ.get("TENFUSE_DEBUG"):
            raise
        note(f"error: {explained(error)}")
        raise typer.Exit(1) from None


@contextmanager
def progress(activity: str, show: Callable[[str], None] | None = None) -> Iterator[None]:
    """Shows that something long is still going on: in place on a terminal, and else as lines."""
    in_place, done, start = not show and sys.stderr.isatty(), threading.Event(), time.monotonic()

    def tick() -> None:
        pause = 1 if in_place else _QUIET_SECONDS
        while not done.wait(pause):
            line = printable(f"{activity}... {time.monotonic() - start:.0f} s")
            if in_place:
                typer.echo(f"\r{line}", err=True, nl=False)
            else:
                (show or note)(line)
                pause = _LOG_SECONDS

    ticker = threading.Thread(target=tick, daemon=True)
    ticker.start()
    try:
        yield
    finally:
        done.set()
        ticker.join()
        if in_place:
            typer.echo("\r\x1b[K", err=True, nl=False)


def require_place_for(output: Path, sources: Sequence[Path] = ()) -> None:
    """Checks, before any long work, that `output` can be written and is none of the `sources`."""
    if output.is_dir():
        raise ValueError(f"{output} is a folder, where a file's name is needed")
    if not output.parent.is_dir():
        raise ValueError(f"cannot write {output}: there is no folder {output.parent}")
    if output.is_file() and any(each.exists() and output.samefile(each) for each in sources):
        raise ValueError(f"{output} is being read, so it cannot also be the output")


def size_text(nbytes: float) -> str:
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if nbytes >= scale:
            return f"{nbytes / scale:.1f} {unit}"
    return f"{nbytes:.0f} B"
