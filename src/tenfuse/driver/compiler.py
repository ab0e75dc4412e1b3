"""From a captured graph to an engine, by way of the disk cache."""

import gc
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from tenfuse import runtime
from tenfuse.backends.description import Request
from tenfuse.cache import cached
from tenfuse.driver.pass_manager import requests
from tenfuse.driver.pipeline import pipeline_for
from tenfuse.ir.graph import Graph
from tenfuse.ir.sizes import Shape
from tenfuse.ops import Check
from tenfuse.passes.fingerprint import fingerprint, text_of
from tenfuse.passes.storage import weights_of
from tenfuse.portable import store_graph
from tenfuse.runtime.state import StateArrays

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


def compile_graph(
    graph: Graph,
    strides: Sequence[Shape | None] | None = None,
    *,
    device: str | None = None,
    target: str | None = None,
    precision: str | None = None,
    winograd: bool = False,
    output_names: Sequence[str] = (),
    convention: str = "",
    atomic: bool = False,
    state: StateArrays | None = None,
) -> runtime.Engine:
    """An engine for `graph`, specialised on its parameters' strides in elements (None: C order).

    A run takes the value of each symbol in the parameters' shapes and `strides` from the arguments,
    so each must be a whole extent or a whole stride, of either sign, somewhere. If the engine is
    `atomic`, a run that raises leaves its arguments in the host's memory as they were. One with
    `state`, for which the last parameters stand, always is.
    """
    atomic = atomic or state is not None
    pipeline = pipeline_for(device, target, precision, winograd)
    graph = pipeline.adopt(graph)
    written = [k for k, parameter in enumerate(graph.parameters) if parameter in graph.writes]
    request = Request(graph, strides, precision, written, atomic)
    # Weights stay out of the cache, so the passes that make them must run even on a hit.
    prepare = partial(pipeline.prepare, graph)
    prepared = prepare() if weights_of(graph) else None
    weights = [op.data for op in weights_of(prepared)] if prepared else []

    def generate() -> bytes:
        with compiling, _without_collections():
            program = pipeline.generate(request, prepared or prepare())
        return runtime.to_bytes(program, weights)

    key = fingerprint(prepared or graph), prepared and request.host_key(prepared)
    settings = text_of(tuple(request.strides)), bool(written and atomic), pipeline.key
    # A cached program has no passes to report on.
    stored = generate() if requests() - {"verify"} else cached(f"{key} {settings!r}", generate)
    errors = {node.op.error: None for node in graph.walk() if isinstance(node.op, Check)}
    functions = [call.function for call in request.host_calls]
    program = runtime.from_bytes(stored, weights)
    named = [replace(output, name=name) for output, name in zip(program.outputs, output_names)]
    outputs = tuple(named) or program.outputs
    program = replace(
        program, outputs=outputs, convention=convention, precision=precision, atomic=atomic
    )
    if prepared:  # The engine must not keep the captured weights alive.
        portable = partial(store_graph, prepared, functions)
        return runtime.Engine(program, functions, errors, portable, state)
    return runtime.Engine(
        program, functions, errors, lambda: store_graph(prepare(), functions), state
    )
