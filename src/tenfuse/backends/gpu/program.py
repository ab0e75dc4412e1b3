"""A scheduled program as the runtime takes it: kernels, and the plan that launches them."""

from tenfuse import runtime
from tenfuse.backends.description import Listing, Request
from tenfuse.backends.gpu.attention import AttentionNest, TiledAttention
from tenfuse.backends.gpu.autotuning import fastest_configs
from tenfuse.backends.gpu.control import ControlBlock
from tenfuse.backends.gpu.matmul import TiledMatMul, choose_config, factors_of
from tenfuse.backends.gpu.nests import TiledNest, tiled
from tenfuse.backends.gpu.planning import LaunchPlanner
from tenfuse.backends.gpu.targets import CudaTarget, build
from tenfuse.cost_model.gpu import GpuCostModel
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.statements import Allocate, LoopProgram, Nest, SwapBuffers, buffers_of, walk
from tenfuse.runtime.cuda.plan import LaunchPlan


class Planned:
    """The kernels' text and the launch plan. Only `generate` compiles the text."""

    def __init__(
        self,
        request: Request,
        program: LoopProgram,
        control: ControlBlock,
        target: CudaTarget,
        costs: GpuCostModel,
    ) -> None:
        self._request, self._program, self._target, self._costs = request, program, target, costs
        self._control, self._tf32 = control, request.precision == "tf32"
        nests = [stmt for stmt in walk(program.body) if isinstance(stmt, Nest)]
        self._fastest = fastest_configs(nests, target, self._tf32, costs)
        # Tiling the nests in order is what numbers the cost model's decisions.
        self._tilings = {nest: self._tile(nest) for nest in nests}
        self._planner = LaunchPlanner(request, program, control, self._tiling, costs.launches)

    def listings(self) -> list[Listing]:
        return self._planner.listings

    def generate(self) -> runtime.CompiledProgram:
        planner, images, code = self._planner, [], bytearray()
        binaries = build(self._target, planner.kernels, self._costs.gpu)
        for kernel, binary in binaries.items():
            images.append(kernel.image(planner.kernels[kernel], len(code), binary))
            code += binary.code
        plan = LaunchPlan(
            images,
            planner.commands,
            planner.slots.initial_values(),
            self._control.length,
            list(map(planner.slots.formula, self._program.wide_sizes)),
            _written_before_allocating(self._program),
        )
        return self._request.describe(
            self._program,
            device="cuda",
            target=self._target.name,
            code=bytes(code),
            support=plan.to_json(),
            kernels=tuple(listing.kernel for listing in planner.listings),
        )

    def _tiling(self, nest: Nest) -> TiledNest:
        """The planner adds nests of its own, which write the control block."""
        return self._tilings.get(nest) or self._tile(nest)

    def _tile(self, nest: Nest) -> TiledNest:
        costs = self._costs
        if isinstance(nest, AttentionNest):
            return TiledAttention(nest, self._tf32, costs)
        if factors := factors_of(nest, costs.matmul):
            config = choose_config(nest, factors, costs, self._fastest.get(nest))
            return TiledMatMul(nest, factors, config, self._tf32, costs)
        return tiled(nest, costs)


def _written_before_allocating(program: LoopProgram) -> list[int]:
    """The positions of the inputs that a run may have written by the time it is short of memory."""
    written: set[Buffer] = set()
    at_risk: set[Buffer] = set()
    for outer in program.body:
        stmts = list(walk([outer]))
        for stmt in stmts:
            if isinstance(stmt, Nest):
                written.update(store.buffer for store in stmt.stores)
            elif isinstance(stmt, SwapBuffers):
                written.update(buffers_of(stmt))
        if any(isinstance(stmt, Allocate) for stmt in stmts):
            at_risk |= written
    return [position for position, buffer in enumerate(program.inputs) if buffer in at_risk]
