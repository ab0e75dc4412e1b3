"""The `tenfuse` command."""

import typer

from tenfuse.cli import commands
from tenfuse.cli.demo import demo
from tenfuse.cli.trtexec import execute

# Without markup, brackets and colons in the help stay as they are written.
app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None)
for command in (demo, commands.build, commands.run, commands.inspect, commands.export):
    app.command()(command)
app.command(
    "exec",
    add_help_option=False,
    context_settings={"allow_extra_args": True, "ignore_unknown_options": True},
)(execute)


@app.callback()
def _describe() -> None:
    """A tensor compiler for unmodified NumPy and PyTorch code."""


def main() -> None:
    app()
