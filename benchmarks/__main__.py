"""The command line, and the reports."""

import statistics
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import platformdirs
import typer

from benchmarks.gradients import Halving, Heat
from benchmarks.measure import Failure, Race, first_calls, in_fresh_process, keep_freed_memory, race
from benchmarks.public.projects import Project
from benchmarks.scaling import KINDS, cost_of_compiling
from benchmarks.suites import Example, Npbench, Pyhpc, TorchGraph
from benchmarks.workload import OURS, Workload

app = typer.Typer(
    help="Time tenfuse beside its peers, after checking every result.",
    no_args_is_help=True,
    add_completion=False,
)

Checkout = Annotated[Path, typer.Argument(exists=True, file_okay=False, help="A checkout.")]
Checkouts = Annotated[
    Path, typer.Argument(exists=True, file_okay=False, help="A folder of checkouts, as OWNER/NAME.")
]
Names = Annotated[list[str] | None, typer.Argument(help="Parts of names of programs or projects.")]
Only = Annotated[list[str] | None, typer.Option(help="A program's name; may be repeated.")]
Repeats = Annotated[int, typer.Option(min=1, help="Timed calls of each contender.")]
FirstCall = Annotated[bool, typer.Option(help="Also time first calls, in new processes.")]
Timeout = Annotated[float, typer.Option(help="Seconds allowed for each process.")]
Grid = tuple[int, int, int]
EXPORTS = platformdirs.user_cache_path("tenfuse-benchmarks")


@app.callback()
def settings(
    keep_memory: Annotated[
        bool, typer.Option(help="Keep freed memory mapped, which spares the peers page faults.")
    ] = True,
) -> None:
    if keep_memory:
        keep_freed_memory()


@app.command()
def example(
    grid: Grid = (160, 160, 32),
    repeats: Repeats = 9,
    first_call: FirstCall = True,
    timeout: Timeout = 600,
) -> None:
    """The bundled isoneutral mixing, against NumPy."""
    compare([Example(grid)], repeats, first_call, timeout)


@app.command()
def pyhpc(
    path: Checkout,
    size: int = 2**20,
    only: Only = None,
    repeats: Repeats = 9,
    first_call: FirstCall = True,
    timeout: Timeout = 600,
) -> None:
    """dionhaefner/pyhpc-benchmarks, against NumPy, Numba and JAX."""
    programs = [Pyhpc(file.parent, size) for file in sorted(path.glob("benchmarks/*/*_numpy.py"))]
    compare(chosen(programs, only), repeats, first_call, timeout)


@app.command()
def torch(
    path: Annotated[Path, typer.Argument(exists=True, dir_okay=False)],
    grid: Grid | None = None,
    repeats: Repeats = 9,
    first_call: FirstCall = True,
    timeout: Timeout = 600,
) -> None:
    """A Python file with load_forward() and make_inputs(grid), against eager PyTorch."""
    compare([TorchGraph(path, grid)], repeats, first_call, timeout)


@app.command()
def npbench(
    path: Checkout,
    preset: Annotated[str, typer.Option(help="S, M, L or paper.")] = "S",
    only: Only = None,
    check: Annotated[bool, typer.Option(help="Only say which programs compile and agree.")] = False,
    rewrites: Annotated[bool, typer.Option(help="Also time the Numba and JAX versions.")] = True,
    repeats: Repeats = 9,
    first_call: FirstCall = False,
    timeout: Timeout = 600,
) -> None:
    """spcl/npbench, against NumPy, Numba and JAX."""
    programs = [Npbench(file, preset) for file in sorted(path.glob("bench_info/*.json"))]
    if check:
        report_coverage(chosen(programs, only), timeout)
    else:
        compare(chosen(programs, only), repeats, first_call, timeout, ("",) if rewrites else ())


@app.command()
def programs(
    checkouts: Checkouts,
    names: Names = None,
    suite: Annotated[str, typer.Option(help="chosen or fresh.")] = "chosen",
    check: Annotated[bool, typer.Option(help="Only say which compile and agree.")] = False,
    repeats: Repeats = 3,
    timeout: Timeout = 120,
) -> None:
    """Functions from public projects: how much of each compiles, against NumPy and Numba."""
    from benchmarks.public import census

    if suite not in census.SUITES:
        raise typer.BadParameter(f"there are {', '.join(census.SUITES)}", param_hint="--suite")
    projects = {name: program.project for name, program in census.SUITES[suite].programs.items()}
    selected, rows = checked_out(projects, names, checkouts), []
    typer.echo(census.HEADING)
    for row in census.rows(suite, list(selected), checkouts, 0 if check else repeats, timeout):
        rows.append(row)
        typer.echo(row)
    typer.echo("\n".join(census.totals(rows)))
    if not all(row.is_right for row in rows):
        raise typer.Exit(1)


@app.command()
def losses(
    checkouts: Checkouts,
    names: Names = None,
    check: Annotated[bool, typer.Option(help="Only say which differentiate and agree.")] = False,
    repeats: Repeats = 9,
    timeout: Timeout = 120,
) -> None:
    """Losses from public projects: their gradients against finite differences, and their cost."""
    from benchmarks.public import loss_trials
    from benchmarks.public.losses import LOSSES

    projects = {name: loss.project for name, loss in LOSSES.items()}
    selected, rows = checked_out(projects, names, checkouts), []
    typer.echo(loss_trials.HEADING)
    for row in loss_trials.rows(selected, checkouts, 0 if check else repeats, timeout):
        rows.append(row)
        typer.echo(row)
    typer.echo("\n".join(loss_trials.totals(rows)))
    if any(row.verdict not in ("agrees", "refused") for row in rows):
        raise typer.Exit(1)


@app.command()
def plotting(checkouts: Checkouts, names: Names = None, timeout: Timeout = 900) -> None:
    """pmocz's simulations with their plotting left in, against the same compiled without it."""
    from benchmarks.public.chosen import PMOCZ
    from benchmarks.public.plotting import HEADING, USUAL, compare

    selected, faults = checked_out(PMOCZ, names or USUAL, checkouts), []
    typer.echo(HEADING)
    for name in selected:
        with tempfile.TemporaryDirectory() as scratch:
            try:
                arguments = name, PMOCZ[name], checkouts.resolve(), scratch
                result = in_fresh_process(timeout, compare, *arguments)
            except Failure as failure:
                typer.echo(f"{name:<24}FAILED: {failure}")
                faults.append(failure)
            else:
                typer.echo(result)
                faults.append(result.fault)
    if any(faults):
        raise typer.Exit(1)


@app.command()
def gradients(
    cells: Annotated[int, typer.Option(min=3, help="The side of the heated plate.")] = 48,
    repeats: Repeats = 9,
    first_call: FirstCall = False,
    timeout: Timeout = 600,
) -> None:
    """The gradients of a loop with a branch and of the heat example, against JAX."""
    compare([Halving(), heat := Heat(cells)], repeats, first_call, timeout)
    cost = in_fresh_process(timeout, heat.cost_in_forward_runs, repeats)
    typer.echo(f"The heat example's gradient costs {cost:.2f} compiled forward runs")


@app.command()
def batching(repeats: Repeats = 25, first_call: FirstCall = False, timeout: Timeout = 600) -> None:
    """vmap(grad) of a small ODE, and Hessians of likelihoods, against JAX."""
    from benchmarks.batching import WORKLOADS

    compare(WORKLOADS, repeats, first_call, timeout)


@app.command()
def npbench_gradients(
    path: Checkout,
    preset: Annotated[str, typer.Option(help="S, M, L or paper.")] = "S",
    only: Only = None,
    jax: Annotated[bool, typer.Option(help="Also time jax.grad of the JAX versions.")] = True,
    repeats: Repeats = 15,
    timeout: Timeout = 180,
) -> None:
    """The gradients of spcl/npbench: their cost in forward runs, and their speed against JAX."""
    from benchmarks.npbench_gradients import HEADING, measure, totals

    programs = [Npbench(file, preset) for file in sorted(path.glob("bench_info/*.json"))]
    selected, rows, failed = chosen(programs, only), [], False
    typer.echo(HEADING)
    for program in selected:
        try:
            row = in_fresh_process(timeout, measure, program, jax, repeats)
        except Failure as failure:
            typer.echo(f"{program.name:<18}FAILED: {failure}")
            failed = True
        else:
            typer.echo(row or f"{program.name:<18}has no real array argument, or no real result")
            rows += [row] if row else []
    typer.echo("\n".join(totals(rows)))
    if failed:
        raise typer.Exit(1)


@app.command()
def training(
    steps: Annotated[int, typer.Option(min=3, help="Steps of each contender.")] = 50,
    dropout: Annotated[float, typer.Option(min=0, max=0.9)] = 0.0,
    inductor: Annotated[bool, typer.Option(help="Also time Inductor, which needs g++.")] = False,
    timeout: Timeout = 600,
) -> None:
    """Training steps of a convolutional network and a transformer, against eager PyTorch."""
    from benchmarks import training

    for name in training.TASKS:
        typer.echo(name)
        try:
            result = in_fresh_process(timeout, training.race, name, steps, dropout, inductor)
        except Failure as failure:
            typer.echo(f"  FAILED: {failure}")
            raise typer.Exit(1) from None
        typer.echo(result)


@app.command()
def networks(
    only: Only = None,
    check: Annotated[
        bool, typer.Option(help="Only say whether build, ONNX and torch.compile agree with eager.")
    ] = False,
    route: Annotated[
        list[str] | None, typer.Option(help="build, ONNX or torch.compile; may be repeated.")
    ] = None,
    any_size: Annotated[
        bool, typer.Option(help="Time one MiniLM engine for all sizes against a fixed-shape one.")
    ] = False,
    winograd: Annotated[bool, typer.Option(help="Build with winograd=True.")] = False,
    exports: Annotated[Path, typer.Option(help="A folder that keeps the ONNX exports.")] = EXPORTS,
    repeats: Repeats = 15,
    timeout: Timeout = 900,
) -> None:
    """Seven networks, against eager PyTorch, ONNX Runtime and OpenVINO."""
    from benchmarks.networks import NETWORKS, ROUTES, UNEXPORTABLE, AnySize, Network

    if not set(route or ()) <= set(ROUTES):
        raise typer.BadParameter(f"there are {', '.join(ROUTES)}", param_hint="--route")
    workloads = [
        Network(network.name, exports, way, winograd)
        for network in chosen([Network(name, exports) for name in NETWORKS], only)
        for way in route or (ROUTES if check else ROUTES[:1])
        if way == "build" or network.name not in UNEXPORTABLE
    ]
    if not workloads:
        raise typer.BadParameter("these networks go through build alone", param_hint="--route")
    if any_size:
        workloads = [AnySize("minilm", exports)]
    if not check:
        compare(workloads, repeats, False, timeout)
    elif not report_coverage(workloads, timeout):
        raise typer.Exit(1)


@app.command()
def sizes(only: Only = None, repeats: Repeats = 21, timeout: Timeout = 900) -> None:
    """A fixed engine's time and scratch, and how many times as much one for all sizes takes."""
    from benchmarks.sizes import PROGRAMS, race

    if not set(only or ()) <= PROGRAMS.keys():
        raise typer.BadParameter(f"there are {', '.join(PROGRAMS)}", param_hint="--only")
    for name in only or PROGRAMS:
        typer.echo("\n".join([name, *map(str, in_fresh_process(timeout, race, name, repeats))]))


@app.command()
def scaling(timeout: Timeout = 900) -> None:
    """The time and memory of compiling programs of 1,000 and of 10,000 operators."""
    for kind in KINDS:
        costs = [in_fresh_process(timeout, cost_of_compiling, kind, n) for n in (1_000, 10_000)]
        cells = (f"{seconds:8.1f} s{nbytes / 2**20:7.0f} MiB" for seconds, nbytes in costs)
        typer.echo(f"{kind:<12}{''.join(cells)}")


@app.command()
def table(
    pyhpc: Annotated[Path, typer.Option(exists=True, file_okay=False, help="A checkout.")],
    npbench: Annotated[Path, typer.Option(exists=True, file_okay=False, help="A checkout.")],
    chart: Annotated[Path | None, typer.Option(help="An SVG file to write.")] = None,
    exports: Annotated[Path, typer.Option(help="A folder that keeps the ONNX exports.")] = EXPORTS,
    repeats: Repeats = 15,
    timeout: Timeout = 900,
) -> None:
    """Every headline workload, with its share of the roofline, as Markdown."""
    from benchmarks import summary

    rows = list(summary.measured(pyhpc, npbench, exports, repeats, timeout))
    typer.echo(summary.markdown(rows))
    if chart:
        chart.write_text(summary.chart(rows), encoding="utf-8")


def chosen(workloads: list[Workload], names: list[str] | None) -> list[Workload]:
    known = {workload.name: workload for workload in workloads}
    if not known:
        raise typer.BadParameter("it holds no programs of this suite", param_hint="PATH")
    if unknown := [name for name in names or () if name not in known]:
        message = f"no program {unknown[0]!r}; there are {', '.join(known)}"
        raise typer.BadParameter(message, param_hint="--only")
    return [known[name] for name in names or known]


def checked_out(
    projects: Mapping[str, Project | None], parts: list[str] | None, checkouts: Path
) -> list[str]:
    """The names of the programs that `parts` select, all of whose projects must be there.

    A program of an installed package has no project.
    """
    titles = {name: f"{x.repository} {name}" if x else name for name, x in projects.items()}
    if unknown := [part for part in parts or () if not any(part in x for x in titles.values())]:
        raise typer.BadParameter(f"no program {unknown[0]!r}; there are {', '.join(projects)}")
    names = [name for name in projects if any(part in titles[name] for part in parts or [""])]
    needed = dict.fromkeys(projects[name] for name in names)
    if missing := [x for x in needed if x and not (checkouts / x.repository).is_dir()]:
        listed = ", ".join(f"{project.repository} (at {project.commit})" for project in missing)
        raise typer.BadParameter(f"it lacks {listed}", param_hint="CHECKOUTS")
    return names


def compare(
    workloads: list[Workload],
    repeats: int,
    first_call: bool,
    timeout: float,
    peers: tuple[str, ...] = ("",),
) -> None:
    speed_ups = []
    for workload in workloads:
        typer.echo(workload.title)
        try:
            result = in_fresh_process(timeout, race, workload, repeats, peers)
            report_race(result)
            if first_call:
                report_first_calls(first_calls(workload, timeout))
            speed_ups.append(result.speed_up)
        except Failure as failure:
            typer.echo(f"  FAILED: {failure}")
    if len(speed_ups) > 1:
        mean = statistics.geometric_mean(speed_ups)
        typer.echo(f"Geometric mean over {len(speed_ups)} programs: {mean:.2f}x the fastest peer")
    if len(speed_ups) < len(workloads):
        raise typer.Exit(1)


def report_race(result: Race) -> None:
    for name in result.medians | result.notes:
        time = f"{1e3 * result.medians[name]:11.4f} ms" if name in result.medians else ""
        typer.echo(f"  {name:<16}{time}  {result.notes.get(name, '')}".rstrip())
    typer.echo(
        f"  {result.speed_up:.2f}x the speed of the fastest peer ({result.fastest_peer}); "
        f"kernels: {result.kernels}; scratch: {result.scratch_bytes / 2**20:.2f} MiB"
    )
    if result.remarks:
        typer.echo(f"  {'; '.join(result.remarks)}")


def report_first_calls(seconds: dict[str, float]) -> None:
    for label, time in seconds.items():
        compared = "JAX" in seconds and label.startswith(OURS)
        ratio = f"  {time / seconds['JAX']:.2f}x JAX's" if compared else ""
        typer.echo(f"  first call: {label:<16}{time:7.2f} s{ratio}")


def report_coverage(workloads: list[Workload], timeout: float) -> bool:
    agreeing = 0
    for workload in workloads:
        try:
            result = in_fresh_process(timeout, race, workload, 0, ())
            facts = "; ".join(["agrees", f"kernels: {result.kernels}", *result.remarks])
            typer.echo(f"{workload.title:<26}{facts}")
            agreeing += 1
        except Failure as failure:
            typer.echo(f"{workload.title:<26}{failure}")
    total, reference = len(workloads), workloads[0].reference
    typer.echo(f"{agreeing} of {total} compile with no fallback and agree with {reference}")
    return agreeing == total


if __name__ == "__main__":
    app()
