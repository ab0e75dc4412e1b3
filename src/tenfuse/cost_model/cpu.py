"""The cost model of a CPU."""

from typing import ClassVar

from tenfuse.cost_model.common import FourierCosts, FusionCosts, LoweringCosts, ReductionCosts
from tenfuse.cost_model.decisions import Overrides
from tenfuse.cost_model.hardware import Processor
from tenfuse.cost_model.linalg import LinalgCosts
from tenfuse.cost_model.matmul import AttentionCosts, MatMulCosts, WinogradCosts
from tenfuse.cost_model.model import CostModel


class CpuCostModel(CostModel):
    knobs: ClassVar = {
        "loop": ["parallel"],
        "tiling": ["parallel", "axes", "height"],
        "matmul": [
            *("tile_rows", "tile_vectors", "parallel", "parts"),
            *("depth", "width", "height", "group"),
        ],
        "attention": ["rows", "score_vectors", "feature_vectors", "panels", "chunk", "parallel"],
        "fourier": ["parallel"],
    }

    def __init__(self, processor: Processor, overrides: Overrides) -> None:
        super().__init__(overrides)
        self.cpu = cpu = self._hardware("cpu", processor)
        self.lowering = self._group("lowering", LoweringCosts(store_cost=4))
        self.fusion = self._group("fusion", FusionCosts(max_body_cost=2500, max_checking_cost=16))
        self.reductions = self._group(
            "reductions", ReductionCosts(column_chunk=16, stops_early=True)
        )
        self.fourier = self._group("fourier", FourierCosts(cpu.vector_registers))
        self.threads = self._group("threads", ThreadingCosts(cpu))
        self.tiling = self._group("tiling", TilingCosts(cpu))
        self.matmul = self._group("matmul", MatMulCosts(cpu))
        self.attention = self._group("attention", AttentionCosts(cpu))
        self.winograd = self._group("winograd", WinogradCosts())
        self.linalg = self._group("linalg", LinalgCosts())
        self.vectors = self._group("vectors", VectorCosts(cpu))
        self.trips = self._group("trips", TripCosts(cpu))
        self.caches = self._group("caches", CacheCosts(cpu))
        self.undo = self._group("undo", UndoCosts())
        self.codegen = self._group("codegen", CodegenCosts(cpu))
        self._check_overrides()

    def lanes(self, itemsize: int) -> int:
        return self.cpu.vector_bytes // itemsize


class ThreadingCosts:
    """What threads share, and in how many tasks."""

    def __init__(self, cpu: Processor) -> None:
        # Work: below this, waking another thread costs more than it saves.
        self.min_work = 60_000
        # Vector multiplications: the same limit for a matrix product, and the size of one share.
        self.min_matmul_cost = 12_000
        # Work: of an element's journey to another core's cache and back.
        self.crossing_cost = 16
        # Trips: of a user's loop. With fewer, the nests inside it share the threads better.
        self.min_trips = 16
        # Rows: with six for each core, none waits long for another that got one more.
        self.min_rows = 6 * cpu.cores
        # Tasks: each of a few rows of a product. With fewer, threads share the columns better.
        self.min_matmul_tasks = 7 * cpu.cores // 4
        # Shares: that a product with few rows is cut into. More would only repeat its packing.
        self.max_matmul_shares = 2 * cpu.cores
        # Transforms: with fewer, threads share each stage of a long one instead.
        self.min_transforms = cpu.cores
        # Points: of a transform that one thread takes whole, however few there are.
        self.max_serial_transform = 1 << 16


class TilingCosts:
    """How nests that advance together are cut into tiles of rows."""

    def __init__(self, cpu: Processor) -> None:
        # Bytes: that one tile touches, so that they stay in L1 from one nest to the next. It is
        # a power of two, since filling all of a 48 KiB cache slows a softmax by a tenth.
        self.tile_bytes = 1 << (cpu.l1_bytes.bit_length() - 1)
        # Bytes: of one row of all the nests. A longer row is cut, so that a window fits in L2.
        self.max_row_bytes = cpu.l2_bytes // 4
        # Bytes: a shorter row is not cut, since its pieces would be a few vectors long.
        self.min_row_bytes = 1024
        # Points: fewer in a tile do not repay the setting up of a nest's loops.
        self.min_tile_points = 512
        # Points: in a row that is long enough to be a tile alone, in a ring buffer.
        self.min_ring_row_points = 64
        # Rows: in a tile for each that it computes again, which keeps the waste near 6%.
        self.rows_per_warmup_row = 16
        # Tiles: along the tiled axis, if they can be large enough, so that each core gets one.
        self.min_tiles = cpu.cores
        # Share: by which nests' row counts may differ, as the shorter idles for the difference.
        self.max_row_surplus = 0.5
        # Rows: of a tile that holds products. More would push its activations out of L2.
        self.max_matmul_rows = 96
        # Rows: such a tile has a multiple of this, which the usual register tiles' heights divide.
        self.matmul_row_multiple = 24
        # Points: of each transform in a group, turned from columns to rows at a time within L1.
        self.transposed_points = 128


class VectorCosts:
    """How a nest is reshaped so that its vectors are full."""

    def __init__(self, cpu: Processor) -> None:
        # Vectors: of a reduction in flight, to hide the latency of combining.
        self.accumulators = cpu.fma_latency
        # Scalars: a reduction with so many has enough other work to hide that latency.
        self.busy_reduction_scalars = 24
        # Elements: from which a row of bools is made several vectors at a time, with a dearer tail.
        self.min_packed_masks = 512
        # Vectors: of masks that are then packed together. Eight are no faster.
        self.packed_masks = 4
        # Share: of an axis that may be left over for a masked vector of several accumulators.
        self.max_tail_share = 0.2
        # Work: of moving one lane of an access whose elements are far apart.
        self.scattered_access_cost = 2
        # Elements: a last axis this short is written out, and vectors run along the one before.
        self.max_unrolled_axis = 4
        # Scalars: in a body so written out. A longer one takes too long to compile.
        self.max_unrolled_body = 1200
        # Vectors: rows shorter than this are laid end to end, as their tails would waste much.
        self.short_row_vectors = 8
        # Work: at one point, up to which such rows stay apart if an access has another pitch.
        self.max_overlapped_cost = 24
        # Rows: that one vector may then span. Each needs a load and a select of its own.
        self.max_rows_spanned = 3
        # Ratio: of the pitch of such rows to their length. The difference is idle lanes.
        self.max_pitch_ratio = 1.34
        # Loads: that one store outweighs in choosing the pitch, since a split store needs masks.
        self.store_pitch_weight = 3
        # Elements: a temporary's rows are padded to a pitch up to this. Longer rows gain nothing.
        self.max_padded_row = 128
        # Work: at one point, up to which masks cost enough to be peeled off into an edge loop.
        self.max_peeled_cost = 500
        # Work: at one point, up to which code is compiled twice, for a run's sizes to choose.
        self.max_versioned_cost = 100
        # Work: at one point of a body that selects among pieces, times the pieces that get a loop.
        self.max_piecewise_cost = 400
        # Elements: of a row whose edges get constant masks. Those of a longer one hardly count.
        self.max_stretched_row = 2048
        # Work: at one point of such a row, times its stretches, each of which is compiled apart.
        self.max_stretched_cost = 1000
        # Bytes: of each row of a transposed operand that are read together: half a cache line.
        self.transposed_bytes = 32
        # Rows: of results that are then made at once. More would not fit in the registers.
        self.max_jammed_rows = 16
        # Work: at one point of all those rows. A longer body gains little, and compiles slowly.
        self.max_jammed_cost = 160
        # Elements: of a row that a scatter moves as vectors. A shorter one is mostly a masked tail.
        self.min_scattered_row = 8
        # Bytes: of an array in which an assignment under a mask skips the vectors that it leaves.
        self.min_skipped_bytes = cpu.l2_bytes // 4
        # Elements: of a few columns that are reduced by vectors down them, to repay joining lanes.
        self.min_column_length = 32
        # Points: of a reduction that may stop at the first to pass a test, which is mispredicted.
        self.min_searched = 32
        # Vectors: along the axis. With fewer, nearly all are at an edge anyway.
        self.min_peeled_vectors = 3


class TripCosts:
    """How a user's loop of scalar statements runs its trips."""

    def __init__(self, cpu: Processor) -> None:
        # Trips: with fewer, most would be left over for the scalar loop.
        self.min_trips = 4
        # Work: of a loop in a whole run, below which lanes do not repay compiling it twice.
        self.min_work = 2000
        # Work: of one trip. A longer body takes too long to compile twice.
        self.max_body_cost = 2000
        # Vectors: of trips in a group. Several hide the latency of what an inner loop carries.
        self.max_vectors = 4
        # Share: of the scalar loop's estimated time, which lanes must be estimated to stay under.
        self.max_time_share = 0.75
        # Work: that a core does in the time of one addition which the next trip waits for.
        self.latency = 3 * cpu.fma_latency
        # Work: of starting a group of trips, or of asking whether any lane of a mask is on.
        self.group_cost = 4
        # Work: of a jump that depends on data, and is now and then mispredicted.
        self.branch_cost = 6
        # Share: of the trips that are taken to enter an arm. Lanes enter it if any trip does.
        self.arm_share = 0.4
        # Work: of an arm that lanes run through under a mask, even when none of them takes it.
        self.max_unskipped_work = 16
        # Trips: assumed for an inner loop that ends when data says so.
        self.usual_trips = 20
        # Trips: of such a loop, after which lanes that have checks to make start again one by one.
        self.max_awaited_trips = 1 << 24
        # Ratio: of the trips that such a loop makes for all lanes to those for one, for each
        # doubling of the lanes.
        self.divergence = 1.15
        # Work: of one lane of a load or a store whose elements are not side by side.
        self.scattered_lane_cost = 2.5
        # Ratio: by which such a lane is dearer if its index comes from data, and needs a test.
        self.gather_ratio = 3
        # Share: of the groups in which some trip beats a running minimum, or the like.
        self.triggered_share = 0.2
        # Work: of keeping a vector in memory on each trip, for lack of registers.
        self.spill_cost = 2
        # Work: of one lane's serial part, up to which it is written out for every lane.
        self.max_unrolled_serial_cost = 12
        # Points: of a nest in such a loop that is written out as scalars. A masked store, or a load
        # of part of a vector that was just stored, takes longer than they do.
        self.max_unrolled_points = 9
        # Work: of one such point. A dearer one is better computed in a vector.
        self.max_unrolled_cost = 40
        # Points: a multiple of this fills vectors, whole or half, on any target.
        self.min_vector_points = 4
        # Points: the least and the most in a row, for a nest to be written out row by row.
        self.min_row_points, self.max_row_points = 8, 64
        # Rows: that are so written out, counting each term of a sum.
        self.max_unrolled_rows = 16
        # Work: of one point in all those rows together. More takes too long to compile.
        self.max_unrolled_rows_cost = 800
        # Bytes: of an array whose elements may each become a scalar.
        self.max_split_bytes = 128


class CacheCosts:
    """Which accesses go to main memory, and how early they are asked for."""

    def __init__(self, cpu: Processor) -> None:
        # Bytes: a larger buffer is not in L2, so that streams through it are prefetched.
        self.min_prefetched_bytes = cpu.l2_bytes
        # Bytes: a larger buffer is taken to be in main memory, as a program has several of them.
        self.far_bytes = cpu.usable_l3_bytes // 8
        # Bytes: of a result that its operands would push out of L3 before anything reads it, and
        # that is therefore written with non-temporal stores.
        self.min_nontemporal_bytes = 3 * cpu.usable_l3_bytes // 8
        # Bytes: of a Fourier transform whose stages, with their tables, still run within L3.
        self.max_transform_bytes = cpu.usable_l3_bytes // 4
        # Elements: in a shorter row with a tail, such stores share too many lines with plain ones.
        self.min_nontemporal_row = 128
        # Bytes: of the tapes of a loop, from which its reverse would find few of them in L3 anyway.
        self.min_streamed_bytes = cpu.usable_l3_bytes
        # Bytes: of a row of such a tape. A shorter one would gain too much by padding to a line.
        self.min_tape_row = 4 * cpu.line_bytes
        # Bytes: that a stream is prefetched ahead, which covers the latency of main memory.
        self.prefetch_bytes = 16 * cpu.line_bytes
        # Vectors: the least such distance, for streams whose steps are long.
        self.prefetch_vectors = 8
        # Rows: that a nest which only copies short, distant rows asks for ahead.
        self.prefetch_rows = 32
        # Rows: with fewer, such a nest ends before prefetching gains anything.
        self.min_prefetched_rows = 4 * self.prefetch_rows
        # Elements: a masked load that strays further from its buffer is redirected, since one that
        # touches an unmapped page is slow even with all its lanes off.
        self.max_stray = 32


class UndoCosts:
    """How the old contents of an argument are kept, for a run that may fail."""

    def __init__(self) -> None:
        # Elements: so short an argument is copied about as fast as a call is made.
        self.always_copied = 2048
        # Elements: copying this many takes about as long as logging one.
        self.elements_per_entry = 4
        # Points: for each element of an argument, from which copying it is lost in the run's time.
        self.points_hiding_a_copy = 8


class CodegenCosts:
    """The shape of the LLVM IR."""

    def __init__(self, cpu: Processor) -> None:
        # Lines: LLVM's time grows faster than a function does, so later nests become calls.
        self.max_function_lines = 4000
        # Work: a nest of one point and less cost is shorter than its call.
        self.min_called_cost = 32
        # Work: of one point. Equal nests with bodies this long are compiled once, and called.
        self.min_shared_cost = 8
        # Work: of such a nest in all, beside which its call costs nothing.
        self.min_shared_work = 2000
        # Work: of one point of all the repeats. Less takes a few hundredths of a second to compile.
        self.min_saved_cost = 400
        # Work: about a tenth of a second, from which a loop looks out for Ctrl-C.
        self.min_interruptible_work = 10**9
        # Work: up to which a run keeps the GIL. Getting it back from a busy thread takes long.
        self.max_work_under_gil = 50_000
        # Work: in a shorter trip, even the test for a profiler would show.
        self.min_timed_work = 20_000
        # Instructions: a core overlaps the chains of a shorter block without help.
        self.min_interleaved_block = 48
        # Instructions: that one may be moved forward by. More chains would run out of registers.
        self.lookahead = 400
        # Instructions: that are considered for each place, to keep interleaving linear.
        self.candidates = 24
        # Instructions: of vector arithmetic that a core starts in a cycle, on a typical mix.
        self.issue_rate = 1.5
        # Cycles: until the result of floating-point arithmetic is ready.
        self.float_latency = cpu.fma_latency
        # Cycles: the same for a division or a square root.
        self.division_latency = 18
