"""What there is to say about an engine, as plain data."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from tenfuse.cli import arrays
from tenfuse.cli.console import explained, note
from tenfuse.cli.inspection.samples import sample_inputs, seconds_of
from tenfuse.errors import EngineError
from tenfuse.runtime import Dim, Engine, KernelTime, Profile, get_num_threads
from tenfuse.runtime.formulas import evaluate

Facts: TypeAlias = dict[str, Any]

_PROFILE_SECONDS, _MOST_RUNS = 1, 50


def summary(engine: Engine, path: Path) -> Facts:
    """Its figures are for `sizes`: those of the engine's latest run, or else the typical ones."""
    program = engine.program
    sizes = program.named(engine.sizes)
    return {
        "file": str(path),
        "file_bytes": path.stat().st_size,
        "device": program.device,
        "target": program.target,
        "precision": program.precision,
        "inputs": [
            {
                "name": input_.name,
                "dtype": input_.dtype.name,
                "shape": _shape(input_.shape),
                "written": input_.written,
            }
            for input_ in engine.inputs
        ],
        "outputs": [
            {"name": output.name, "dtype": output.dtype.name, "shape": _shape(output.shape)}
            for output in engine.outputs
        ],
        "dims": [asdict(dim) for dim in engine.convention.dims],
        "sizes": {
            engine.convention.dims[dim].name: evaluate(program.inputs[k].shape[axis], sizes)
            for k, axis, dim in engine.convention.axes
        },
        "kernel_count": len(engine.kernels),
        "weight_bytes": sum(constant.nbytes for constant in program.constants),
        "state_bytes": sum(x.nbytes for x in engine.state.arrays.current) if engine.state else 0,
        "scratch_bytes": engine.scratch_bytes,
    }


def _shape(shape: Sequence[Any]) -> list[Any]:
    return [size.name if isinstance(size, Dim) else size for size in shape]


def _figures(info: Any) -> Facts:
    return {key: value for key, value in vars(info).items() if key != "formulas"}


def report(engine: Engine, path: Path, given: Mapping[str, Any] | None) -> Facts:
    """With no `given`, nothing is run. Otherwise the inputs that it lacks are made up."""
    program, measured = engine.program, None if given is None else _measured(engine, given)
    layout = program.laid_out(engine.sizes)
    kernels = [
        _figures(kernel.at(layout)) | {"sources": [source._asdict() for source in kernel.sources]}
        for kernel in engine.kernels
    ]
    facts = summary(engine, path) | {"kernels": kernels, "profile": None}
    if measured:
        profile, shapes = measured
        for entry, row in zip(kernels, profile):
            entry |= _timing(row, profile.seconds)
        facts["profile"] = {"seconds": profile.seconds, "input_shapes": shapes}
    buffers = [
        _figures(buffer.at(layout)) | {"dtype": buffer.dtype.name} for buffer in program.buffers
    ]
    for number, kernel in enumerate(engine.kernels):
        for used in (*kernel.reads, *kernel.writes):
            buffers[used].setdefault("first_kernel", number)
            buffers[used]["last_kernel"] = number
    memory = {
        "shared_bytes": evaluate(program.shared_bytes, layout),
        "private_bytes": evaluate(program.private_bytes, layout),
    }
    return facts | {"threads": get_num_threads(), "memory": memory | {"buffers": buffers}}


def _timing(row: KernelTime, total: float) -> Facts:
    return {
        "seconds": row.seconds,
        "share": row.seconds / (total or 1),
        "calls": row.calls,
        "flops_per_second": row.flops_per_second,
        "bytes_per_second": row.bytes_per_second,
    }


def _measured(engine: Engine, given: Mapping[str, Any]) -> tuple[Profile, Facts] | None:
    try:
        inputs = sample_inputs(engine, given)
    except Exception as error:  # A check may raise any class.
        if given and not isinstance(error, EngineError):
            raise
        advice = "" if isinstance(error, EngineError) else "; give inputs as name=file.npy"
        note(f"warning: no profile, since the engine did not run: {explained(error)}{advice}")
        return None
    shapes = {input_.name: np.shape(array) for input_, array in zip(engine.inputs, inputs)}
    return profiled(engine, inputs), shapes


def profiled(engine: Engine, inputs: Sequence[Any], runs: int | None = None) -> Profile:
    """Each kernel's time, by default over as many runs as take about a second."""
    if runs is None:
        runs = max(1, min(int(_PROFILE_SECONDS / seconds_of(engine, inputs)), _MOST_RUNS))
    return engine.profile(*arrays.copies(engine, inputs), runs=runs)
