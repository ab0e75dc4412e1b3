"""The command line, and the report."""

import subprocess
from collections import Counter
from pathlib import Path
from typing import Annotated

import platformdirs
import typer

from benchmarks.codegen.dumps import Dump, dump, is_commit
from benchmarks.codegen.names import anonymous
from benchmarks.codegen.programs import programs

SAME, RENAMED, DIFFERENT, FAILED = "same", "same but for names", "DIFFERENT", "FAILED"
CACHE = platformdirs.user_cache_path("tenfuse-benchmarks") / "codegen"

Checkout = Annotated[Path | None, typer.Option(exists=True, file_okay=False, help="A checkout.")]

app = typer.Typer(add_completion=False)


@app.command()
def main(
    old: Annotated[str, typer.Argument(help="A commit.")],
    new: Annotated[str | None, typer.Argument(help="A commit, or else the working tree.")] = None,
    only: Annotated[
        list[str] | None, typer.Option(help="A group, a name or group/name; may be repeated.")
    ] = None,
    target: Annotated[
        str, typer.Option(help="host, x86-64-v3, x86-64-v4, aarch64, or a GPU's, such as sm_90.")
    ] = "host",
    npbench: Checkout = None,
    pyhpc: Checkout = None,
    diff: Annotated[bool, typer.Option(help="Print a unified diff of what differs.")] = False,
    cache: Annotated[Path, typer.Option(help="A folder that keeps the generated code.")] = CACHE,
) -> None:
    """Compare the code that two commits generate for the benchmarks. Nothing is run."""
    for commit in filter(None, (old, new)):
        if not is_commit(commit):
            raise typer.BadParameter(f"no commit {commit!r}")
    names = _chosen(list(programs(npbench, pyhpc)), only or [])
    before, after = (dump(commit, names, target, (npbench, pyhpc), cache) for commit in (old, new))
    verdicts: Counter[str] = Counter()
    for name in names:
        verdict, reason = _verdict(name, before, after)
        verdicts[verdict] += 1
        typer.echo(f"{name:<36}{verdict}  {reason}".rstrip())
        if diff and verdict == DIFFERENT:
            typer.echo(_unified_diff(before.path(name), after.path(name)))
    typer.echo(", ".join(f"{count} {verdict}" for verdict, count in verdicts.items()))
    typer.echo(f"old: {before.folder}\nnew: {after.folder}")
    if verdicts[DIFFERENT] or verdicts[FAILED]:
        raise typer.Exit(1)


def _chosen(names: list[str], only: list[str]) -> list[str]:
    spellings = {name: {name, *name.split("/")} for name in names}
    if unknown := set(only).difference(*spellings.values()):
        message = f"no program {min(unknown)!r}; there are {', '.join(names)}"
        raise typer.BadParameter(message, param_hint="--only")
    return [name for name in names if not only or spellings[name].intersection(only)]


def _verdict(name: str, before: Dump, after: Dump) -> tuple[str, str]:
    """How the two compare, and the reason if either has no code."""
    for side, each in (("new", after), ("old", before)):
        if failure := each.failure(name):
            return FAILED, f"{side}: {failure}"
    old, new = (each.path(name).read_text("utf-8") for each in (before, after))
    if old == new:
        return SAME, ""
    return (RENAMED if anonymous(old) == anonymous(new) else DIFFERENT), ""


def _unified_diff(old: Path, new: Path) -> str:
    """Git's, since `difflib` takes minutes over a network's code."""
    command = ["git", "diff", "--no-index", "--no-color", "--no-ext-diff", old, new]
    return subprocess.run(command, capture_output=True, text=True).stdout


if __name__ == "__main__":
    app()
