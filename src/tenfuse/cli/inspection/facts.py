"""What there is to say about an engine, as plain data."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from tenfuse.cli import arrays
from tenfuse.cli.console import explained, note
from tenfuse.errors import EngineError
from tenfuse.runtime import Dim, Engine, KernelTime, Profile, get_num_threads

Facts: TypeAlias = dict[str, Any]

_PROFILE_SECONDS, _MOST_RUNS = 1, 50
_USUAL_SIZE, _MOST_WORK = 16, 5e11


def summary(engine: Engine, path: Path) -> Facts:
    program = engine.program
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
                "shape": [n.name if isinstance(n, Dim) else n for n in input_.shape],
                "written": input_.written,
            }
            for input_ in engine.inputs
        ],
        "outputs": [asdict(output) | {"dtype": output.dtype.name} for output in engine.outputs],
        "dims": [asdict(dim) for dim in engine.convention.dims],
        "kernel_count": len(engine.kernels),
        "weight_bytes": sum(constant.nbytes for constant in program.constants),
        "scratch_bytes": engine.scratch_bytes,
    }


def report(engine: Engine, path: Path, given: Mapping[str, Any] | None) -> Facts:
    """With no `given`, nothing is run. Otherwise the inputs that it lacks are made up."""
    program, measured = engine.program, None if given is None else _measured(engine, given)
    kernels = [
        asdict(kernel) | {"sources": [source._asdict() for source in kernel.sources]}
        for kernel in engine.kernels
    ]
    facts = summary(engine, path) | {"kernels": kernels, "profile": None}
    if measured:
        profile, shapes = measured
        for entry, row in zip(kernels, profile):
            entry |= _timing(row, profile.seconds)
        facts["profile"] = {"seconds": profile.seconds, "input_shapes": shapes}
    buffers = [asdict(buffer) | {"dtype": buffer.dtype.name} for buffer in program.buffers]
    for number, kernel in enumerate(engine.kernels):
        for used in (*kernel.reads, *kernel.writes):
            buffers[used].setdefault("first_kernel", number)
            buffers[used]["last_kernel"] = number
    memory = {"shared_bytes": program.shared_bytes, "private_bytes": program.private_bytes}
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
    known = {name: np.shape(value) for name, value in given.items()}
    # Only a run at the largest sizes has rates, but a limit that nobody chose may be too large.
    if engine.convention.dims and sum(k.flops + k.bytes_moved for k in engine.kernels) < _MOST_WORK:
        shapes = arrays.input_shapes(engine, known, lambda dim: dim.max or dim.min)
        with suppress(Exception):
            return profiled(engine, arrays.completed(engine, given, shapes)), shapes
    shapes = arrays.input_shapes(engine, known, _usual_size)
    try:
        inputs = arrays.completed(engine, given, shapes)
    except Exception as error:  # A check may raise any class.
        if given and not isinstance(error, EngineError):
            raise
        advice = "" if isinstance(error, EngineError) else "; give inputs as name=file.npy"
        note(f"warning: no profile, since the engine did not run: {explained(error)}{advice}")
        return None
    return profiled(engine, inputs), shapes


def profiled(engine: Engine, inputs: Sequence[Any], runs: int | None = None) -> Profile:
    """Each kernel's time, by default over as many runs as take about a second."""
    if runs is None:
        start = time.perf_counter()
        engine.flat_call(*arrays.copies(engine, inputs))
        runs = max(1, min(int(_PROFILE_SECONDS / (time.perf_counter() - start)), _MOST_RUNS))
    return engine.profile(*arrays.copies(engine, inputs), runs=runs)


def _usual_size(dim: Dim) -> int:
    return max(dim.min, min(_USUAL_SIZE, dim.max or _USUAL_SIZE))
