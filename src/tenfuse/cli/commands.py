"""`tenfuse build`, `run`, `inspect` and `export`. Each imports only what it needs."""

import json
import re
import time
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from tenfuse.cli import arrays, models
from tenfuse.cli.console import printable, progress, reported, require_place_for, size_text
from tenfuse.cli.inspection import facts, text
from tenfuse.cli.shapes import shape_text
from tenfuse.loading import device_for, load, load_as_built
from tenfuse.runtime import set_num_threads
from tenfuse.runtime.system import replacing

_Engine = Annotated[Path, typer.Argument(metavar="ENGINE", help="An engine file.")]
_Json = Annotated[bool, typer.Option("--json", help="Print the report as JSON.")]
_Threads = Annotated[int | None, typer.Option(help="By default, one for each core.")]
_Inputs = Annotated[
    list[str] | None,
    typer.Argument(metavar="[INPUT]...", help="name=file.npy, name=number, or a .npz file."),
]


def _shapes_option(flag: str, meaning: str) -> Any:
    return typer.Option(flag, metavar="SPEC", help=f"{meaning} For ONNX, as in exec.")


def build(
    model: Annotated[str, typer.Argument(help="A .onnx or .pt2 file, or file.py:name.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The engine file to write.")],
    examples: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[EXAMPLE]...",
            help="name=file.npy, or name=SHAPE:DTYPE with 1..8 or 1.. for a size that varies, and "
            "1..@4 for one that is typically 4.",
        ),
    ] = None,
    device: Annotated[str | None, typer.Option(help="cpu or cuda.")] = None,
    target: Annotated[
        str | None, typer.Option(help="host, x86-64-v3, x86-64-v4, aarch64, sm_90 and so on.")
    ] = None,
    precision: Annotated[str | None, typer.Option(help="tf32, fp16 or bf16.")] = None,
    winograd: Annotated[
        bool, typer.Option(help="Allow faster 3x3 convolutions, whose errors reach neighbours.")
    ] = False,
    low: Annotated[str, _shapes_option("--minShapes", "The smallest shapes to accept.")] = "",
    best: Annotated[str, _shapes_option("--optShapes", "The shapes to tune for.")] = "",
    high: Annotated[str, _shapes_option("--maxShapes", "The largest shapes to accept.")] = "",
    as_json: _Json = False,
) -> None:
    """Compile a model into an engine file.

    \b
    Examples:
      tenfuse build resnet.onnx -o resnet.engine
      tenfuse build bert.onnx input_ids=1x1..512 -o bert.engine --target x86-64-v3
      tenfuse build heat.py:step grid=512x512:float64 -o heat.engine
      tenfuse build models.py:make -o net.engine   # make() returns (model, examples)
    """
    with reported():
        require_place_for(output, [models.source_of(model)])
        device, start = device_for(device, target), time.perf_counter()
        with progress(f"building {model}"):
            settings = {"device": device, "target": target, "precision": precision}
            engine = models.build_model(
                model, examples or [], (low, best, high), winograd=winograd, **settings
            )
            engine.save(output)
        seconds = time.perf_counter() - start
        summary = facts.summary(engine, output) | {"build_seconds": seconds}
        _show(as_json, summary, [*text.summary(summary), f"built in {seconds:.1f} s"])


def run(
    engine_file: _Engine,
    inputs: _Inputs = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A .npz file, or a .npy for one result.")
    ] = None,
    cast: Annotated[bool, typer.Option("--cast", help="Convert inputs to their dtypes.")] = False,
    threads: _Threads = None,
    as_json: _Json = False,
) -> None:
    """Run an engine on your data. Inputs that it changes are saved beside its outputs.

    \b
    Examples:
      tenfuse run resnet.engine pixel_values=cat.npy -o out.npz
      tenfuse run bert.engine tokens.npz -o hidden.npy
      tenfuse run heat.engine grid=start.npy dt=0.01 -o next.npz --json
    """
    with reported():
        if output:
            require_place_for(output, [engine_file])
        if threads is not None:
            set_num_threads(threads)
        engine = load(engine_file)
        given = arrays.given_inputs(engine, inputs or [], cast)
        start = time.perf_counter()
        results = list(zip((each.name for each in engine.outputs), engine.flat_call(**given)))
        seconds = time.perf_counter() - start
        results += [(each.name, given[each.name]) for each in engine.inputs if each.written]
        if output:
            arrays.write_arrays(output, results)
        listed = [{"name": name, "dtype": x.dtype.name, "shape": x.shape} for name, x in results]
        lines = [
            f"{name}: {x.dtype} {shape_text(x.shape)}{'' if output else f' {_glimpse(x)}'}"
            for name, x in results
        ]
        lines.append(f"ran in {1e3 * seconds:.3f} ms{f'; wrote {output}' if output else ''}")
        report = {"outputs": listed, "seconds": seconds, "file": output and str(output)}
        _show(as_json, report, lines)


def _glimpse(array: Any) -> str:
    return np.array2string(array.ravel(), max_line_width=200, precision=5, threshold=8)


def inspect(
    engine_file: _Engine,
    inputs: _Inputs = None,
    as_json: _Json = False,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a self-contained page.")
    ] = None,
    profile: Annotated[bool, typer.Option(help="Run the engine, and time each kernel.")] = True,
    threads: _Threads = None,
) -> None:
    """Show an engine's inputs, outputs, kernels, memory plan and measured profile.

    Inputs that you do not give are random.

    \b
    Examples:
      tenfuse inspect resnet.engine
      tenfuse inspect resnet.engine --no-profile --json
      tenfuse inspect bert.engine tokens.npz --html bert.html
    """
    with reported():
        if html:
            require_place_for(html, [engine_file])
        if threads is not None:
            set_num_threads(threads)
        with progress(f"inspecting {engine_file}"):
            engine = load_as_built(engine_file)
            given = arrays.given_inputs(engine, inputs or [])
            report = facts.report(engine, engine_file, given if profile else None)
            if html:
                from tenfuse.cli.inspection.page import page

                with replacing(html) as file:
                    file.write(page(engine, report).encode(errors="backslashreplace"))
        _show(as_json, report, [f"wrote {html}"] if html else text.report(report))


def export(
    engine_file: _Engine,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="Where to write.")],
    name: Annotated[
        str | None, typer.Option(help="Of the files and functions; by default the engine's.")
    ] = None,
    target: Annotated[str | None, typer.Option(help="By default the engine's own.")] = None,
    as_json: _Json = False,
) -> None:
    """Write an object file, a C header and the weights, for programs with no Python.

    \b
    Examples:
      tenfuse export resnet.engine -o out
      cc main.c out/resnet.o -I out -pthread
      tenfuse export resnet.engine -o arm --target aarch64
    """
    from tenfuse.api import export

    with reported():
        stem = re.sub("[^0-9A-Za-z]+", "_", engine_file.stem).strip("_")
        name = name or (stem if stem[:1].isalpha() else f"model_{stem}".rstrip("_"))
        with progress(f"exporting {engine_file}"):
            paths = export.export(load_as_built(engine_file), output, name, target)
        lines = [f"wrote {path} ({size_text(path.stat().st_size)})" for path in paths]
        _show(as_json, {"name": name, "files": [*map(str, paths)]}, lines)


def _show(as_json: bool, report: dict[str, Any], lines: list[str]) -> None:
    typer.echo(json.dumps(report, indent=2) if as_json else "\n".join(map(printable, lines)))
