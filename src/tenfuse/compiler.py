"""From a captured graph to an engine, by way of the disk cache."""

import importlib
import os
import threading
from collections.abc import Sequence
from dataclasses import replace

from tenfuse import runtime
from tenfuse.backends.description import Request
from tenfuse.cache import cached
from tenfuse.ir.graph import Graph
from tenfuse.ops import Check
from tenfuse.passes import optimise
from tenfuse.passes.fingerprint import fingerprint

# Each of these modules has `resolve_target(name)` and `generate(request, optimised, target)`.
_BACKENDS = {"cpu": "tenfuse.backends.cpu", "cuda": "tenfuse.backends.gpu"}

# The scheduler shares expressions through one table, and LLVM has a lock of its own anyway.
_generating = threading.RLock()


def compile_graph(
    graph: Graph,
    strides: Sequence[tuple[int, ...] | None] | None = None,
    *,
    device: str | None = None,
    target: str | None = None,
    output_names: Sequence[str] = (),
    convention: str = "",
) -> runtime.Engine:
    """An engine for `graph`, specialised on its parameters' strides in elements (None: C order)."""
    device = device or os.environ.get("TENFUSE_DEVICE") or "cpu"
    if device not in _BACKENDS:
        raise ValueError(f"unknown device {device!r}; choose one of {', '.join(_BACKENDS)}")
    backend = importlib.import_module(_BACKENDS[device])
    machine = backend.resolve_target(target)
    request = Request(graph, strides)

    def generate() -> bytes:
        with _generating:
            return runtime.to_bytes(backend.generate(request, optimise(graph), machine))

    stored = cached(f"{fingerprint(graph)} {request.strides} {machine!r}", generate)
    errors = {node.op.error: None for node in graph.walk() if isinstance(node.op, Check)}
    functions = [call.function for call in request.host_calls]
    program = runtime.from_bytes(stored)
    named = [replace(output, name=name) for output, name in zip(program.outputs, output_names)]
    program = replace(program, outputs=tuple(named) or program.outputs, convention=convention)
    return runtime.Engine(program, functions, errors)
