"""Every pass of the compiler, in order, for each device.

A pipeline compiles one program, in three stages. `prepare` gives the graph that an engine file
stores, `schedule` turns it into a loop program, and `generate` makes the device's code. A new pass
is one more `run_pass`.
"""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial

from tenfuse import runtime
from tenfuse.backends import cpu, gpu
from tenfuse.backends.cpu.routines import routine_for
from tenfuse.backends.description import Listing, Request
from tenfuse.backends.gpu import attention as gpu_attention
from tenfuse.backends.gpu.control import reserve_control_block
from tenfuse.backends.gpu.passes.fuse_epilogues import fuse_epilogues
from tenfuse.backends.gpu.passes.narrow_products import narrow_products
from tenfuse.backends.gpu.passes.separate_branches import separate_branches
from tenfuse.backends.gpu.passes.separate_matmuls import separate_matmuls
from tenfuse.backends.gpu.passes.split_nests import split_nests
from tenfuse.cost_model.cpu import CpuCostModel
from tenfuse.cost_model.decisions import read_overrides
from tenfuse.cost_model.gpu import GpuCostModel
from tenfuse.cost_model.model import CostModel
from tenfuse.driver.pass_manager import report_costs, run_pass, verify_on_request
from tenfuse.ir.dtypes import BFLOAT16, FLOAT16
from tenfuse.ir.graph import Graph
from tenfuse.loopir.statements import LoopProgram
from tenfuse.ops import (
    Accumulate,
    Basis,
    Branch,
    Custom,
    Loop,
    MatMul,
    MatMulNoNan,
    MulNoNan,
    StopGradient,
    WithSlopes,
)
from tenfuse.passes.attention import expand_attention, find_attention
from tenfuse.passes.bases import expand_bases
from tenfuse.passes.bits import expand_packbits
from tenfuse.passes.dead_code import remove_dead_code
from tenfuse.passes.derivatives import drop_derivative_rules, expand_derivatives
from tenfuse.passes.early_reads import read_before_stores
from tenfuse.passes.factoring import split_solves
from tenfuse.passes.guarded_products import unguard_products
from tenfuse.passes.invariants import hoist_invariants
from tenfuse.passes.memoise import memoise_calls
from tenfuse.passes.partitions import settle_partitions
from tenfuse.passes.ranges import settle_comparisons
from tenfuse.passes.routines import call_routines_on_host, use_routines
from tenfuse.passes.searching import expand_searches
from tenfuse.passes.selections import use_compression
from tenfuse.passes.simplify import simplify
from tenfuse.passes.sorting import use_sorting_routines
from tenfuse.passes.sparse import expand_sparse_products
from tenfuse.passes.storage import gather_weights
from tenfuse.schedule.attention import attend
from tenfuse.schedule.fourier.four_step import split_long_transforms
from tenfuse.schedule.lower.lowering import lower
from tenfuse.schedule.lower.rules import LoweringRules
from tenfuse.schedule.matmul import tile_matmuls, tile_streams
from tenfuse.schedule.matmul.vectors import block_vector_products
from tenfuse.schedule.passes.allocate import allocate_buffers
from tenfuse.schedule.passes.bound_buffers import bound_buffers
from tenfuse.schedule.passes.fuse import fuse_nests
from tenfuse.schedule.passes.hoist_asserts import hoist_asserts
from tenfuse.schedule.passes.hoist_growth import hoist_growth
from tenfuse.schedule.passes.hoist_size_checks import hoist_size_checks
from tenfuse.schedule.passes.if_conversion import convert_ifs
from tenfuse.schedule.passes.lift_loops import lift_loops
from tenfuse.schedule.passes.pad_rows import pad_rows
from tenfuse.schedule.passes.parallelize import parallelize_loops
from tenfuse.schedule.passes.plan_memory import plan_memory
from tenfuse.schedule.passes.sliding_window import slide_windows
from tenfuse.schedule.passes.sparse_rows import share_sparse_rows
from tenfuse.schedule.passes.stream_tapes import stream_tapes
from tenfuse.schedule.passes.unclamp_extents import unclamp_extents
from tenfuse.schedule.passes.undo_log import costly_to_log, log_writes
from tenfuse.schedule.passes.unroll import unroll_tiny_nests
from tenfuse.transforms.autodiff.lifting import lift_triangular_products
from tenfuse.weights.folding import fold_weights
from tenfuse.weights.layers import has_layers, join_layers
from tenfuse.weights.packing import pack_weights
from tenfuse.weights.winograd import use_winograd

PRECISIONS = (None, "tf32", "fp16", "bf16")


def tidy(graph: Graph, keep_rules: bool = False, keep_derivatives: bool = True) -> Graph:
    """Simplifies a graph or a region, for reading or, with `keep_rules`, for differentiating."""
    kinds = {type(node.op) for node in graph.walk()}

    def simplified(graph: Graph) -> Graph:
        return run_pass(remove_dead_code, run_pass(simplify, graph))

    if kinds & {Custom, StopGradient, WithSlopes} and not keep_rules:
        graph = run_pass(drop_derivative_rules, graph)
    graph = simplified(graph)
    if Basis in kinds and not keep_derivatives:
        graph = simplified(run_pass(expand_bases, graph))
    if Loop in kinds and not keep_derivatives:
        graph = run_pass(lift_triangular_products, graph)
    if not keep_derivatives and (plain := run_pass(unguard_products, graph)) is not graph:
        graph = simplified(plain)
    if kinds & {Accumulate, MulNoNan, MatMulNoNan} and not keep_derivatives:
        graph = simplified(run_pass(expand_derivatives, graph))
    if kinds & {Loop, Branch}:
        graph = run_pass(settle_comparisons, graph)
        # What leaves a loop can merge with what is outside it, and can show state to be unchanged.
        graph = simplified(run_pass(hoist_invariants, graph))
        graph = run_pass(read_before_stores, graph)
    return graph


def optimise(graph: Graph) -> Graph:
    """A graph of primitives alone that computes the same. Only attention may round differently."""
    verify_on_request(graph, "after capture")
    has_matmul = any(isinstance(node.op, MatMul) for node in graph.walk())
    graph = run_pass(memoise_calls, tidy(graph, keep_derivatives=False))
    return run_pass(find_attention, graph) if has_matmul else graph


class Pipeline(ABC):
    """`precision` and `winograd` are permissions, which a device uses only if they gain it time."""

    target: object
    costs: CostModel

    def __init__(self, precision: str | None, winograd: bool) -> None:
        if precision not in PRECISIONS:
            raise ValueError(f"unknown precision {precision!r}; choose one of {PRECISIONS}")
        self.precision, self.winograd = precision, winograd

    @property
    def key(self) -> tuple[object, ...]:
        """Every setting that the generated code depends on."""
        return self.target, self.precision, self.winograd, self.costs.overrides

    def adopt(self, graph: Graph) -> Graph:
        """A captured graph, with every host call that this device will make."""
        return settle_partitions(graph)

    @abstractmethod
    def prepare(self, graph: Graph) -> Graph:
        """Optimises `graph`, and does all the work that depends on its weights alone."""

    @abstractmethod
    def schedule(self, request: Request, graph: Graph) -> LoopProgram:
        """The loop program for a prepared `graph`, with its memory planned."""

    @abstractmethod
    def generate(self, request: Request, graph: Graph) -> runtime.CompiledProgram:
        """The code for a prepared `graph`."""

    @abstractmethod
    def listings(self, request: Request, graph: Graph) -> Sequence[Listing]:
        """The kernels of that code, as text."""

    def _lowered(self, request: Request, graph: Graph, rules: LoweringRules) -> LoopProgram:
        program = run_pass(lower, graph, request.strides, rules, self.costs)
        run_pass(hoist_growth, program)
        run_pass(hoist_size_checks, program)
        run_pass(bound_buffers, program, self.costs.lowering)
        return program

    def _fuse(self, program: LoopProgram) -> None:
        fusion = self.costs.fusion
        run_pass(fuse_nests, program, fusion)
        while run_pass(lift_loops, program, fusion) or run_pass(convert_ifs, program, fusion):
            run_pass(fuse_nests, program, fusion)


class CpuPipeline(Pipeline):
    """Code that `is_standalone` runs with no Python, and so calls nothing of NumPy's by choice."""

    target: cpu.Target
    costs: CpuCostModel

    def __init__(
        self,
        target: cpu.Target,
        precision: str | None = None,
        winograd: bool = False,
        is_standalone: bool = False,
    ) -> None:
        super().__init__(precision, winograd)
        self.is_standalone = is_standalone
        self.target, self.costs = target, CpuCostModel(target.processor, read_overrides())

    def prepare(self, graph: Graph) -> Graph:
        graph = optimise(graph)
        if has_layers(graph):
            graph = run_pass(fold_weights, graph)
            graph = run_pass(join_layers, graph)
            if self.winograd:
                graph = run_pass(use_winograd, graph, self.costs)
            graph = run_pass(pack_weights, graph, self.costs)
        return run_pass(gather_weights, graph)

    def schedule(self, request: Request, graph: Graph) -> LoopProgram:
        costs = self.costs
        graph = run_pass(split_long_transforms, graph, costs)
        choose = partial(routine_for, costs=costs, is_standalone=self.is_standalone)
        if (split := run_pass(split_solves, graph, costs.linalg.max_order)) is not graph:
            graph = tidy(split)
        graph = run_pass(use_sorting_routines, graph)
        graph = run_pass(use_compression, graph)
        graph = run_pass(use_routines, graph, choose)
        rules = LoweringRules(None, partial(attend, costs=costs), packs_operands=True)
        program = self._lowered(request, graph, rules)
        run_pass(unclamp_extents, program)
        self._fuse(program)
        if run_pass(unroll_tiny_nests, program, costs.trips):
            self._fuse(program)
        run_pass(stream_tapes, program, costs)
        run_pass(pad_rows, program, costs.vectors)
        streams = run_pass(tile_matmuls, program, costs)
        run_pass(parallelize_loops, program, costs)
        run_pass(share_sparse_rows, program, costs)
        run_pass(block_vector_products, program, costs)
        run_pass(slide_windows, program, streams, costs)
        run_pass(tile_streams, program, costs)
        logged = [program.inputs[position] for position in request.logged]
        run_pass(allocate_buffers, program, costs.lowering)
        if request.atomic and (costly := costly_to_log(program, logged, costs.undo)):
            run_pass(hoist_asserts, program, costly)
        run_pass(log_writes, program, logged, costs.undo, request.atomic)
        run_pass(plan_memory, program)
        report_costs(costs)
        return program

    def emit(self, request: Request, graph: Graph) -> cpu.Emitted:
        return cpu.Emitted(request, self.schedule(request, graph), self.target, self.costs)

    def generate(self, request: Request, graph: Graph) -> runtime.CompiledProgram:
        return self.emit(request, graph).generate()

    def listings(self, request: Request, graph: Graph) -> Sequence[Listing]:
        return self.emit(request, graph).listings()


class GpuPipeline(Pipeline):
    target: gpu.CudaTarget
    costs: GpuCostModel

    def __init__(
        self, target: gpu.CudaTarget, precision: str | None = None, winograd: bool = False
    ) -> None:
        super().__init__(precision, winograd)
        self.target, self.costs = target, GpuCostModel(target.hardware, read_overrides())

    def adopt(self, graph: Graph) -> Graph:
        return call_routines_on_host(expand_packbits(expand_searches(super().adopt(graph))))

    def prepare(self, graph: Graph) -> Graph:
        has_kernel = partial(gpu_attention.has_kernel, costs=self.costs.attention)
        graph = run_pass(expand_attention, optimise(graph), unless=has_kernel)
        if has_layers(graph):
            graph = run_pass(fold_weights, graph)
            graph = run_pass(join_layers, graph)
        if self.precision in ("fp16", "bf16"):
            half = FLOAT16 if self.precision == "fp16" else BFLOAT16
            graph = run_pass(narrow_products, graph, half)
            graph = run_pass(fold_weights, graph)
        return run_pass(gather_weights, graph)

    def schedule(self, request: Request, graph: Graph) -> LoopProgram:
        graph = run_pass(expand_sparse_products, graph)
        costs, program = self.costs, self._lowered(request, graph, gpu.RULES)
        self._fuse(program)
        run_pass(separate_matmuls, program, costs)
        run_pass(fuse_epilogues, program, costs.epilogues)
        run_pass(split_nests, program, costs.scans)
        run_pass(bound_buffers, program, costs.lowering)  # For the temporaries of those splits.
        run_pass(allocate_buffers, program, costs.lowering)
        run_pass(plan_memory, program)
        run_pass(separate_branches, program, costs.launches)
        return program

    def plan(self, request: Request, graph: Graph) -> gpu.Planned:
        program = self.schedule(request, graph)
        control = run_pass(reserve_control_block, program)
        planned = gpu.Planned(request, program, control, self.target, self.costs)
        report_costs(self.costs)
        return planned

    def generate(self, request: Request, graph: Graph) -> runtime.CompiledProgram:
        return self.plan(request, graph).generate()

    def listings(self, request: Request, graph: Graph) -> Sequence[Listing]:
        return self.plan(request, graph).listings()


def device_named(device: str | None) -> str:
    return device or os.environ.get("TENFUSE_DEVICE") or "cpu"


def pipeline_for(
    device: str | None, target: str | None, precision: str | None = None, winograd: bool = False
) -> Pipeline:
    """A setting that is not known raises `ValueError`."""
    match device_named(device):
        case "cpu":
            return CpuPipeline(cpu.resolve_target(target), precision, winograd)
        case "cuda":
            return GpuPipeline(gpu.resolve_target(target), precision, winograd)
        case unknown:
            raise ValueError(f"unknown device {unknown!r}; choose one of cpu, cuda")
