"""An engine as an object file, a C header and its weights, for programs with no Python."""

import os
import re
from dataclasses import replace
from pathlib import Path

from tenfuse.backends import cpu
from tenfuse.backends.cpu.standalone import Signature, header, standalone_ir, weights_file
from tenfuse.backends.cpu.target import NAMED_TARGETS
from tenfuse.backends.description import Request
from tenfuse.driver.pipeline import CpuPipeline
from tenfuse.errors import UnsupportedError
from tenfuse.portable import graph_of
from tenfuse.runtime import Engine
from tenfuse.runtime.state import StateArrays
from tenfuse.runtime.system import replacing


def export(
    engine: Engine, folder: str | os.PathLike[str], name: str = "model", target: str | None = None
) -> list[Path]:
    """Writes `name`.o, .h and .weights. The target is by default the engine's own."""
    built = engine.program
    if not re.fullmatch("[A-Za-z][0-9A-Za-z_]*", name):
        raise ValueError(f"the name must be a C identifier that starts with a letter, not {name!r}")
    if built.host_calls:
        raise UnsupportedError(f"the engine calls {built.host_calls[0].label}, which needs Python")
    if built.device != "cpu" and not target:
        raise UnsupportedError("only code for a CPU can be exported; name one as the target")
    machine = cpu.resolve_target(
        target or (built.target if built.target in NAMED_TARGETS else "host")
    )
    pipeline = CpuPipeline(machine, is_standalone=True)
    graph = pipeline.prepare(graph_of(engine))
    written = [k for k, parameter in enumerate(graph.parameters) if parameter in graph.writes]
    request = Request(graph, None, logged=written, atomic=built.atomic)
    emitted = pipeline.emit(request, graph)
    for extern in emitted.described.externs:
        callee = ".".join(extern.split(":")[1:3])
        raise UnsupportedError(f"the engine calls {callee}, which needs Python")
    outputs = (
        replace(o, name=old.name) for o, old in zip(emitted.described.outputs, built.outputs)
    )
    program = replace(
        emitted.described, outputs=tuple(outputs), convention=built.convention, atomic=built.atomic
    )
    state = engine.state.copy().arrays if engine.state else StateArrays((), ())
    signature = Signature(program, request.variables, len(state.initial))
    weights, offsets = weights_file([*program.constants, *state.initial, *state.current])
    text = standalone_ir(emitted.text(), signature, machine, name, weights, offsets, state)
    files: dict[Path, bytes | memoryview] = {
        Path(folder, f"{name}.o"): emitted.compiled(text),
        Path(folder, f"{name}.h"): header(signature, name).encode(),
        Path(folder, f"{name}.weights"): weights.data,
    }
    Path(folder).mkdir(parents=True, exist_ok=True)
    for path, contents in files.items():
        with replacing(path) as file:
            file.write(contents)
    return list(files)
