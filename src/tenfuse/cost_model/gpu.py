"""The cost model of a GPU.

A kernel runs as *blocks* of a few warps each, and a block computes one *tile* of a nest's points.
A body's length is counted in *scalars*, the distinct expressions at one point.
"""

from dataclasses import dataclass
from typing import ClassVar

from tenfuse.cost_model.common import FourierCosts, FusionCosts, LoweringCosts, ReductionCosts
from tenfuse.cost_model.decisions import Overrides
from tenfuse.cost_model.hardware import KIB
from tenfuse.cost_model.model import CostModel

WARP_SIZE = 32  # Threads, on every NVIDIA GPU.
# Steps: of a binary search in one launch, in a sort of run-time length. More are mostly wasted.
SORT_SEARCH_STEPS = 8


@dataclass(frozen=True, kw_only=True)
class GpuHardware:
    """The defaults stand for what an architecture's name leaves open."""

    shared_bytes: int  # The most shared memory that one block may have.
    multiprocessors: int = 128  # About as many as a large GPU has.
    resident_blocks: int = 2048  # That those run at once, with four warps in each.
    thread_registers: int = 256  # Of four bytes each.
    vector_bytes: int = 16  # Of one thread's widest load or store.


class GpuCostModel(CostModel):
    knobs: ClassVar = {
        "tiling": ["rows", "columns"],
        "matmul": ["rows", "columns", "depth", "warps", "stages"],
        "attention": ["rows", "keys", "stages"],
    }

    def __init__(self, hardware: GpuHardware, overrides: Overrides) -> None:
        super().__init__(overrides)
        self.gpu = gpu = self._hardware("gpu", hardware)
        # What is stored, or what a cut body hands on, goes through main memory and not a cache.
        self.lowering = self._group("lowering", LoweringCosts(store_cost=60))
        self.fusion = self._group("fusion", FusionCosts(max_body_cost=5000))
        self.reductions = self._group("reductions", ReductionCosts(column_chunk=256))
        self.fourier = self._group("fourier", FourierCosts(gpu.thread_registers))
        self.tiling = self._group("tiling", GpuTilingCosts(gpu))
        self.scans = self._group("scans", ScanCosts(gpu))
        self.matmul = self._group("matmul", GpuMatMulCosts(gpu))
        self.attention = self._group("attention", GpuAttentionCosts())
        self.epilogues = self._group("epilogues", EpilogueCosts())
        self.launches = self._group("launches", LaunchCosts(gpu))
        self.autotuning = self._group("autotuning", AutotuningCosts())
        self._check_overrides()

    def lanes(self, itemsize: int) -> int:
        return WARP_SIZE


class GpuTilingCosts:
    """How maps, scatters, reductions and scans are cut into tiles."""

    def __init__(self, gpu: GpuHardware) -> None:
        # Warps: in a block, one for each of a multiprocessor's schedulers.
        self.warps = 4
        # Blocks: that keep the GPU busy. A map with points for fewer gives each thread just one.
        self.min_blocks = 4 * gpu.multiprocessors
        # Scalars: a body this light is bound by memory, so each thread moves whole vectors.
        self.max_light_scalars = 48
        # Scalars: a longer body needs a thread's registers for a single point.
        self.max_medium_scalars = 200
        # Points: for each thread of a light body, however narrow its dtype.
        self.max_light_points = 8
        # Points: for each thread of a medium body, whose registers hold no more.
        self.medium_points = 2
        # Ratio: of a reduction's or a scan's tile to a map's, as it has no stores to hold.
        self.reduction_factor = 2
        # Rows: of such a tile if they are contiguous, so that a warp's loads are coalesced.
        self.min_contiguous_rows = WARP_SIZE
        # Registers: of each thread, for the loads that a long body starts with.
        self.early_load_registers = gpu.thread_registers // 2
        # Points: along each side of a tile that is read by columns and written by rows.
        self.transposed_side = WARP_SIZE
        # Elements: with a shorter stride or side, such a tile would be mostly empty.
        self.min_transposed_side = WARP_SIZE // 2
        # Stores: to neighbouring addresses that become one, so that a warp fills whole sectors.
        self.max_joined_stores = 4

    @property
    def threads(self) -> int:
        return self.warps * WARP_SIZE


class ScanCosts:
    """Whether a scan is one thread's work, one block's, or that of many blocks."""

    def __init__(self, gpu: GpuHardware) -> None:
        # Elements: a thread goes through so short a row in order, and so rounds as NumPy does.
        self.max_serial_length = 64
        # Rows: so many contiguous ones keep the GPU busy with a thread for each.
        self.min_serial_rows = 128 * gpu.multiprocessors
        # Elements: in one block's part of a long scan.
        self.chunk = 4096
        # Chunks: a scan of no more is left to one block, since a split reads it twice.
        self.max_unsplit_chunks = 4
        # Rows: so many scans side by side keep the GPU busy as they are.
        self.min_unsplit_rows = 2 * gpu.multiprocessors


class GpuMatMulCosts:
    """How a matrix product or a convolution is tiled. A tile's sides are padded to at least 16."""

    def __init__(self, gpu: GpuHardware) -> None:
        # Points: on the result's shorter side. A narrower product runs as a plain reduction.
        self.min_short_side = 4
        # Points: the same for halves, whose tensor cores are fast enough to waste more lanes.
        self.min_half_short_side = 2
        # Points: on the result's longer side, which then fills half of the smallest tile.
        self.min_long_side = 8
        # Points: along one side of a tile.
        self.max_tile_side = 128
        # Bytes: a tile's sums times the size of an operand. The sums must stay in registers.
        self.max_tile_bytes = 32 * KIB
        # Bytes: of one row of an operand in one step along the depth, which is a cache line.
        self.step_bytes = 128
        # Share: of the depth that padding its last step may add, before steps are made shorter.
        self.max_depth_padding = 0.125
        # Steps: a depth of so many keeps half-length steps whatever their padding.
        self.min_long_depth = 4
        # Rows: of Hopper's fastest instruction. A shorter tile takes as long as one of these.
        self.instruction_rows = 64
        # Multiplications: of one element that cost about as much as loading it.
        self.load_cost = 40
        # Warps: in a block.
        self.warps = 4
        # Sums: a tile of the greatest area gets twice the warps if it has more, lest they spill.
        self.max_sums_for_warps = 64 * 64
        # Bytes: of shared memory for the steps in flight, which every GPU from sm_80 on has.
        self.pipeline_bytes = min(gpu.shared_bytes, 96 * KIB)
        # Steps: whose loads are in flight at once, to hide the latency of memory.
        self.max_stages = 3
        # Steps: the same for halves, whose steps pass sooner.
        self.max_half_stages = 4
        # Tiles: of rows that run together, and so share their columns in L2.
        self.group_rows = 8
        # Sums: that keep the GPU busy, in two waves of tiles. Fewer are split along their depth.
        self.busy_sums = 2 * gpu.multiprocessors * 64 * 64
        # Steps: of depth in one such part, which repay storing its sums.
        self.min_part_depth = 512
        # Parts: fewer do not repay the kernel that adds them up.
        self.min_parts = 4


class GpuAttentionCosts:
    """How attention is tiled."""

    def __init__(self) -> None:
        # Features: a wider head's tiles would not fit in shared memory, so it is written out.
        self.max_head = 128
        # Features: a wider head leaves less shared memory for rows and stages.
        self.max_narrow_head = 64
        # Queries or keys: along a tile that the tensor cores multiply, if it fits.
        self.large_side = 64
        # Queries or keys: along any other tile, whose operands take twice the memory.
        self.small_side = 32
        # Tiles: of keys whose loads are in flight at once.
        self.stages = 2
        # Tiles: the same for a narrow head of halves with no mask, which has memory to spare.
        self.light_stages = 3


class EpilogueCosts:
    """Which readers join the product, reduction or attention whose results they read."""

    def __init__(self) -> None:
        # Scalars: in a whole epilogue. The sums already fill most of the registers.
        self.max_scalars = 120
        # Share: of the results that a reader must read, since it is computed for them all.
        self.min_read_share = 0.2


class LaunchCosts:
    """What becomes one launch, and which launches run together."""

    def __init__(self, gpu: GpuHardware) -> None:
        # Blocks: in the grid of a kernel that counts its own tiles. More would only take turns.
        self.max_strided_blocks = gpu.resident_blocks
        # Scalars: in a kernel of one block that holds many statements. More slow Triton down.
        self.max_serial_scalars = 1500
        # Launches: a CUDA graph saves little on fewer.
        self.min_replayed = 4
        # Launches: a loop with more would take long to record as a CUDA graph.
        self.max_replayed = 4095
        # Statements: those further apart may share memory, and so never run at once.
        self.overlap_distance = 48


class AutotuningCosts:
    """Which products have their tiles timed, when the GPU is at hand."""

    def __init__(self) -> None:
        # Multiplications times an operand's bytes: some ten microseconds, worth timing.
        self.min_work = 1 << 30
        # Tilings: the likeliest that are built and timed.
        self.candidates = 4
        # Launches: in one timing, so that the events around them count for little.
        self.launches = 8
        # Timings: of each tiling, of which the least is taken.
        self.rounds = 3
