"""Loop nests as Triton kernels for NVIDIA GPUs, with a plan of how to launch them."""

import importlib.metadata
import importlib.util
import os
import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from tenfuse import runtime
from tenfuse.backends.description import Request
from tenfuse.backends.gpu.kernels import Kernel
from tenfuse.backends.gpu.overlap import separate_branches
from tenfuse.backends.gpu.planning import Planner
from tenfuse.backends.gpu.sorting import argsort
from tenfuse.errors import EngineError
from tenfuse.ir.graph import Graph
from tenfuse.runtime.cuda.plan import INTERPRETER, NEEDS_EXTRA, Function, Plan
from tenfuse.schedule import schedule
from tenfuse.schedule.machine import Machine

MACHINE = Machine(
    store_cost=60,
    row_chunk=8192,
    column_chunk=256,
    cache_bytes=None,
    exchanges=True,
    argsort=argsort,
)

_OLDEST = 80


class Target(NamedTuple):
    name: str
    triton_version: str


def resolve_target(name: str | None) -> Target:
    """By default the GPU at hand, or under `TRITON_INTERPRET=1` Triton's interpreter."""
    if not importlib.util.find_spec("triton"):
        raise EngineError(NEEDS_EXTRA)
    version = importlib.metadata.version("triton")
    name = name or os.environ.get("TENFUSE_TARGET")
    if not name and os.environ.get("TRITON_INTERPRET") == "1":
        return Target(INTERPRETER, version)
    if not name:
        from tenfuse.runtime.cuda import driver

        name = driver.architecture(driver.current_ordinal())
    if not re.fullmatch(r"sm_\d+", name) or int(name[3:]) < _OLDEST:
        raise ValueError(f'device="cuda" takes a target from "sm_{_OLDEST}" on, not {name!r}')
    return Target(name, version)


def generate(request: Request, graph: Graph, target: Target) -> runtime.Program:
    program = schedule(graph, request.strides, MACHINE)
    separate_branches(program)
    planner = Planner(request, program)
    with ThreadPoolExecutor(runtime.get_num_threads()) as pool:
        built = list(pool.map(partial(_build, target), planner.kernels, planner.kernels.values()))
    functions, start = [], 0
    for (kernel, name), (code, shared_bytes) in zip(planner.kernels.items(), built):
        stop, types = start + len(code), list(kernel.parameters)
        functions.append(Function(name, start, stop, types, 32 * kernel.warps, shared_bytes))
        start = stop
    program.shared_bytes = planner.arena_bytes
    return request.describe(
        program,
        device="cuda",
        target=target.name,
        code=b"".join(code for code, _ in built),
        support=Plan(functions, planner.steps, planner.offsets, planner.control_words).to_json(),
        kernels=tuple(planner.described),
    )


def _build(target: Target, kernel: Kernel, name: str) -> tuple[bytes, int]:
    """A kernel's code, and the shared memory that each of its blocks needs."""
    if target.name == INTERPRETER:
        return kernel.named(name).encode(), 0
    from tenfuse.backends.gpu.assembly import assemble

    compiled = assemble(kernel, name, target.name)
    return compiled.asm["cubin"], compiled.metadata.shared
