"""The `tenfuse` command."""

import typer

from tenfuse.cli.demo import demo

app = typer.Typer(no_args_is_help=True, add_completion=False)
app.command()(demo)


@app.callback()
def _describe() -> None:
    """A tensor compiler for unmodified NumPy and PyTorch code."""


def main() -> None:
    app()
