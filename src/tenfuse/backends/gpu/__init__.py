"""Loop nests as Triton kernels for NVIDIA GPUs, with a plan of how to launch them."""

from tenfuse import runtime
from tenfuse.backends.description import Listing, Request
from tenfuse.backends.gpu import attention
from tenfuse.backends.gpu.matmul import separated
from tenfuse.backends.gpu.planning import Planner
from tenfuse.backends.gpu.sorting import argsort
from tenfuse.backends.gpu.targets import Target, build, resolve_target
from tenfuse.backends.gpu.tuning import tuned_tiles
from tenfuse.loopir.dependence import rewrite_runs
from tenfuse.loopir.statements import LoopProgram
from tenfuse.runtime.cuda.plan import KernelImage, LaunchPlan
from tenfuse.schedule.lower.rules import LoweringRules

__all__ = ["RULES", "Target", "generate", "listings", "resolve_target"]

RULES = LoweringRules(argsort, attention.attend, packs_operands=False)


def separate_matmuls(program: LoopProgram) -> None:
    rewrite_runs(program.body, lambda run: [n for nest in run for n in separated(nest)])


def _planner(request: Request, program: LoopProgram, target: Target) -> Planner:
    return Planner(request, program, tuned_tiles(program, target, request.precision == "tf32"))


def listings(request: Request, program: LoopProgram, target: Target) -> list[Listing]:
    planner = _planner(request, program, target)
    return [
        Listing(kernel, {"Triton": planner.sources[k]} if planner.sources.get(k) else {})
        for k, kernel in enumerate(planner.described)
    ]


def generate(request: Request, program: LoopProgram, target: Target) -> runtime.CompiledProgram:
    planner = _planner(request, program, target)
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
