"""Loop nests as Triton kernels for NVIDIA GPUs, with a plan of how to launch them."""

from tenfuse import runtime
from tenfuse.backends.description import Request
from tenfuse.backends.gpu import attention
from tenfuse.backends.gpu.epilogues import fuse_epilogues
from tenfuse.backends.gpu.matmul import separated
from tenfuse.backends.gpu.overlap import separate_branches
from tenfuse.backends.gpu.planning import Planner
from tenfuse.backends.gpu.precision import narrow_products
from tenfuse.backends.gpu.sorting import argsort
from tenfuse.backends.gpu.targets import Target, build, resolve_target
from tenfuse.backends.gpu.tuning import tuned_tiles
from tenfuse.ir.dtypes import BFLOAT16, FLOAT16
from tenfuse.ir.graph import Graph
from tenfuse.loopir.dependence import rewrite_runs
from tenfuse.loopir.statements import LoopProgram
from tenfuse.passes.attention import expand_attention
from tenfuse.runtime.cuda.plan import KernelImage, LaunchPlan
from tenfuse.schedule import schedule
from tenfuse.schedule.machine import Machine
from tenfuse.schedule.passes.plan_memory import plan_memory
from tenfuse.weights import freeze
from tenfuse.weights.folding import fold_weights

__all__ = ["generate", "listings", "prepare", "resolve_target"]

MACHINE = Machine(
    store_cost=60,
    row_chunk=8192,
    column_chunk=256,
    cache_bytes=None,
    exchanges=True,
    argsort=argsort,
    attention=attention.attend,
    reads_in_place=True,
    longest_body=5000,  # What a cut body hands on goes through main memory, not through a cache.
)

_HALVES = {"fp16": FLOAT16, "bf16": BFLOAT16}


def prepare(
    graph: Graph, target: Target, precision: str | None = None, winograd: bool = False
) -> Graph:
    """`winograd` is a permission that only a CPU uses."""
    graph = freeze(expand_attention(graph, unless=attention.has_kernel))
    if precision in _HALVES:
        return fold_weights(narrow_products(graph, _HALVES[precision]))
    return graph


def _planned(request: Request, graph: Graph, target: Target) -> tuple[LoopProgram, Planner]:
    program = schedule(graph, request.strides, MACHINE)
    rewrite_runs(program.body, lambda run: [n for nest in run for n in separated(nest, MACHINE)])
    fuse_epilogues(program)
    plan_memory(program)
    separate_branches(program)
    tuned = tuned_tiles(program, target, request.precision == "tf32")
    return program, Planner(request, program, tuned)


def listings(
    request: Request, graph: Graph, target: Target
) -> tuple[list[runtime.KernelInfo], list[dict[str, str]]]:
    """The kernels, and each one's code by language."""
    _, planner = _planned(request, graph, target)
    sources = (planner.sources.get(number) for number in range(len(planner.described)))
    return planner.described, [{"Triton": source} if source else {} for source in sources]


def generate(request: Request, graph: Graph, target: Target) -> runtime.CompiledProgram:
    program, planner = _planned(request, graph, target)
    built = build(target, planner.kernels)
    functions, start = [], 0
    for kernel, (code, shared_bytes) in built.items():
        stop, types, name = start + len(code), list(kernel.parameters), planner.kernels[kernel]
        functions.append(KernelImage(name, start, stop, types, 32 * kernel.warps, shared_bytes))
        start = stop
    program.shared_bytes = planner.arena_bytes
    return request.describe(
        program,
        device="cuda",
        target=target.name,
        code=b"".join(code for code, _ in built.values()),
        support=LaunchPlan(
            functions, planner.steps, planner.offsets, planner.control_words
        ).to_json(),
        kernels=tuple(planner.described),
    )
