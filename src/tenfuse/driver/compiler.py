"""From a captured graph to an engine, by way of the disk cache."""

import gc
import importlib
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from types import ModuleType

from tenfuse import runtime
from tenfuse.backends.description import Request
from tenfuse.cache import cached
from tenfuse.ir.graph import Graph
from tenfuse.ops import Check
from tenfuse.passes import optimise
from tenfuse.passes.fingerprint import fingerprint
from tenfuse.passes.storage import gather_weights, weights_of
from tenfuse.portable import store_graph
from tenfuse.runtime.convention import Convention

# Each of these modules has `resolve_target(name)`, `prepare(optimised, target, precision,
# winograd)` and `generate(request, prepared, target)`.
_BACKENDS = {"cpu": "tenfuse.backends.cpu", "cuda": "tenfuse.backends.gpu"}

PRECISIONS = (None, "tf32", "fp16", "bf16")

# The scheduler shares expressions through one table, and LLVM has a lock of its own anyway.
compiling = threading.RLock()
# The child of a fork would find it held for ever, by a thread that the child does not have.
os.register_at_fork(
    before=compiling.acquire, after_in_parent=compiling.release, after_in_child=compiling.release
)


@contextmanager
def _without_collections() -> Iterator[None]:
    """The compiler's many small objects would have all of the user's searched, again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def device_named(device: str | None) -> str:
    return device or os.environ.get("TENFUSE_DEVICE") or "cpu"


def backend_for(
    device: str | None, target: str | None, precision: str | None
) -> tuple[ModuleType, object]:
    """The back end and its machine. A setting that is not known raises `ValueError`."""
    device = device_named(device)
    if device not in _BACKENDS:
        raise ValueError(f"unknown device {device!r}; choose one of {', '.join(_BACKENDS)}")
    if precision not in PRECISIONS:
        raise ValueError(f"unknown precision {precision!r}; choose one of {PRECISIONS}")
    backend = importlib.import_module(_BACKENDS[device])
    return backend, backend.resolve_target(target)


def compile_graph(
    graph: Graph,
    strides: Sequence[tuple[int, ...] | None] | None = None,
    *,
    device: str | None = None,
    target: str | None = None,
    precision: str | None = None,
    winograd: bool = False,
    output_names: Sequence[str] = (),
    convention: str = "",
    atomic: bool = False,
) -> runtime.Engine:
    """An engine for `graph`, specialised on its parameters' strides in elements (None: C order).

    If it is `atomic`, a run that raises leaves its arguments in the host's memory as they were.
    """
    backend, machine = backend_for(device, target, precision)
    # An argument of run-time size is copied in, so it needs only not to be copied back.
    staged = {position for position, _, _ in Convention.from_json(convention).axes}
    written = [k for k, x in enumerate(graph.parameters) if x in graph.writes and k not in staged]
    request = Request(graph, strides, precision, written if atomic else ())

    # Weights stay out of the cache, so the passes that make them must run even on a hit.
    prepare = partial(_prepare, backend, graph, machine, precision, winograd)
    prepared = prepare() if weights_of(graph) else None
    weights = [op.data for op in weights_of(prepared)] if prepared else []

    def generate() -> bytes:
        with compiling, _without_collections():
            program = backend.generate(request, prepared or prepare(), machine)
        return runtime.to_bytes(program, weights)

    key = fingerprint(prepared or graph), prepared and request.host_key(prepared)
    settings = request.strides, request.logged, machine, precision, winograd
    stored = cached(f"{key} {settings!r}", generate)
    errors = {node.op.error: None for node in graph.walk() if isinstance(node.op, Check)}
    functions = [call.function for call in request.host_calls]
    program = runtime.from_bytes(stored, weights)
    named = [replace(output, name=name) for output, name in zip(program.outputs, output_names)]
    outputs = tuple(named) or program.outputs
    program = replace(
        program, outputs=outputs, convention=convention, precision=precision, atomic=atomic
    )
    if prepared:  # The engine must not keep the captured weights alive.
        return runtime.Engine(program, functions, errors, partial(store_graph, prepared, functions))
    return runtime.Engine(program, functions, errors, lambda: store_graph(prepare(), functions))


def _prepare(
    backend: ModuleType, graph: Graph, machine: object, precision: str | None, winograd: bool
) -> Graph:
    """The graph that a back end compiles and an engine file stores."""
    return gather_weights(backend.prepare(optimise(graph), machine, precision, winograd))
