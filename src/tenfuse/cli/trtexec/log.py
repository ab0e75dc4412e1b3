"""Lines in the form of `trtexec`'s log. As there, warnings and errors go to the standard error."""

import importlib.metadata
import time

import typer

from tenfuse.cli.console import printable


def info(*lines: str) -> None:
    for line in lines:
        _write("I", line)


def warning(line: str) -> None:
    _write("W", line)


def error(line: str) -> None:
    _write("E", line)


def bare(*lines: str) -> None:
    typer.echo("\n".join(map(printable, lines)))


def version() -> str:
    return importlib.metadata.version("tenfuse")


def verdict(word: str, command: str) -> None:
    bare(f"&&&& {word} tenfuse.exec [tenfuse v{version()}] # {command}")


def _write(level: str, line: str) -> None:
    stamp = time.strftime("%m/%d/%Y-%H:%M:%S")
    typer.echo(f"[{stamp}] [{level}] {printable(line)}".rstrip(), err=level != "I")
