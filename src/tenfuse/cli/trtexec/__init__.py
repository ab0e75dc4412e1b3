"""`tenfuse exec`: builds and times an engine, with the flags and the report of `trtexec`."""

import os
import shlex
from collections.abc import Sequence

import typer

from tenfuse.cli.console import explained, warnings_shown
from tenfuse.cli.trtexec import flags, log
from tenfuse.cli.trtexec.command import ExecCommand


def execute(context: typer.Context) -> None:
    """Build and benchmark with trtexec's flags and report."""
    arguments: Sequence[str] = context.args
    if not arguments or {"-h", "--help"} & set(arguments):
        typer.echo(flags.usage())
        raise typer.Exit(0 if arguments else 2)
    command = shlex.join(["tenfuse", "exec", *arguments])
    log.verdict("RUNNING", command)
    try:
        with warnings_shown(log.warning):
            ExecCommand(flags.parse(arguments, log.warning)).run()
    except Exception as error:
        if isinstance(error, BrokenPipeError) or os.environ.get("TENFUSE_DEBUG"):
            raise
        log.error(explained(error))
        log.verdict("FAILED", command)
        raise typer.Exit(1) from None
    log.verdict("PASSED", command)
