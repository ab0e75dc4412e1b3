"""The thresholds for matrix products, convolutions and attention on a CPU.

A product is `x @ y`. A *tile* of its sums fills the vector registers, and a *block* of tiles shares
one packed piece of `y`. Costs are in multiplications of one vector.
"""

from tenfuse.cost_model.hardware import Processor


class TileCosts:
    min_tile_sums: int
    vector_load_cost: float
    broadcast_cost: float

    def step_cost(self, rows: int, vectors: int) -> float:
        """One step of a tile's sums, which multiplies, loads or latency may limit."""
        bottleneck = max(rows * vectors, rows + vectors, self.min_tile_sums)
        return bottleneck + self.vector_load_cost * vectors + self.broadcast_cost * rows


class MatMulCosts(TileCosts):
    def __init__(self, cpu: Processor) -> None:
        # Lanes: narrower vectors are no faster, however few the columns.
        self.min_lanes = 8
        # Rows: of a tile. A taller one leaves too few registers for vectors of `y`.
        self.max_tile_rows = 12
        # Rows: of a tile that need a pointer each, which general registers must hold.
        self.max_row_pointers = 8
        # Vectors: across a panel of packed weights, which must suit any number of rows.
        self.max_panel_vectors = 4
        # Sums: a tile with fewer waits for the latency of each multiply-add.
        self.min_tile_sums = cpu.fmas_in_flight
        # Vector multiplications: a tile's load of one vector of `y`, which comes from L2.
        self.vector_load_cost = 0.4
        # Vector multiplications: a tile's broadcast of one element of `x`, which comes from L1.
        self.broadcast_cost = 0.25
        # Vector multiplications: copying one whole vector, in packing or in the epilogue.
        self.vector_move_cost = 3
        # Vector multiplications: copying one element that does not lie beside the last.
        self.element_move_cost = 1.5
        # Bytes: of a packed block of `y`. The rest of L2 is for the rows that pass over it.
        self.block_bytes = cpu.l2_bytes // 2
        # Bytes: of a block of packed weights, which leaves L2 free to prefetch the next block.
        self.weight_block_bytes = cpu.l2_bytes // 8
        # Bytes: of one column of tiles of such weights. Deep blocks save passes over the sums.
        self.weight_panel_bytes = cpu.l2_bytes // 4
        # Bytes: of the sums in one row of tiles, which stay in L1 beside the rows of `x`.
        self.tile_row_bytes = 3 * cpu.l1_bytes // 4
        # Steps: of depth in a block, which repay storing its sums, and bound their rounding error.
        self.max_depth = 512
        # Steps: the same where `x` is packed again for each block of columns, so wide blocks win.
        self.max_packed_depth = 256
        # Rows: whose sums are kept from one layer of depth to the next, in private memory.
        self.max_block_rows = 1024
        # Bytes: between steps along the depth, up to which `x` is read where it lies.
        self.max_step_bytes = 512
        # Tiles: of `x` that are packed at a time, so that a transposed one is read in whole lines.
        self.packed_tiles = 12
        # Steps: of depth in a part for each row, so that adding up the parts costs little.
        self.part_depth_per_row = 8
        # Columns: in a thread's share for each row, from which columns are shared before rows.
        self.share_columns_per_row = 2
        # Steps: of depth that packing prefetches ahead, as it takes a little of many rows.
        self.prefetch_steps = 8
        # Steps: a sum this short is written out as a map, since tiles would only move data.
        self.max_unrolled_depth = 4
        # Elements: along each axis of a product that is written out. Longer rows fill vectors.
        self.max_tiny_side = 7
        # Work: of such a product, with its loads. More would take too long to compile.
        self.max_tiny_work = 600
        # Steps: of one partial sum of a row times a panel. Lowering would split a longer one.
        self.one_row_chunk = 32
        # Sums: in one matrix, from which such a map has long enough loops.
        self.min_unrolled_sums = 1024
        # Elements: in a row of that map, unless it is written out too. Fewer waste its vectors.
        self.min_unrolled_row = 128
        # Elements: along each axis of a symmetric product, from which halving it repays mirroring.
        self.min_halved_length = 32
        # Steps: of depth in a block that holds all of such a product's columns, to pack them once.
        self.min_mirrored_depth = 96
        # Rows: of a matrix that are multiplied by a vector at once, to share the loads of it.
        self.rows_summed_together = 4
        # Elements: in a row so short that vectors are better run across the rows.
        self.max_unrolled_row_length = 8
        # Rows: that are added to the sums of columns at once. Each keeps a factor in a register.
        self.rows_added_together = 8
        # Bytes: of such sums in one block, which stay in L1 while the rows stream past.
        self.column_sum_bytes = cpu.l1_bytes // 2
        # Rows: in a part of such a product, so that adding up the parts costs little.
        self.min_part = 64
        # Bytes: of a matrix from which two products share one pass over it. It misses every L2.
        self.min_shared_matrix_bytes = 4 * cpu.l2_bytes
        # Bytes: of the rows that are added at once, which must stay in L2 between those products.
        self.max_shared_rows_bytes = cpu.l2_bytes * 3 // 4
        # Work: of fetching an entry of a sparse matrix, and of finding the row that it multiplies.
        self.sparse_entry_cost = 10
        # Work: of multiplying that entry by one element of the row.
        self.sparse_column_cost = 2
        # Entries: of a sparse matrix that are checked at a time, and then are still in L1.
        self.sparse_block_entries = cpu.l1_bytes // 16
        # Bytes: of weights that stay in L2 from one tile of rows to the next.
        self.near_weight_bytes = 7 * cpu.l2_bytes // 10
        # Rows: that repay reading through such weights once.
        self.rows_for_near_weights = 12
        # Rows: that repay reading through weights from further away.
        self.rows_for_far_weights = 48


class AttentionCosts(TileCosts):
    def __init__(self, cpu: Processor) -> None:
        # Rows: of a tile. For fewer queries, packing the keys costs more than it saves.
        self.min_tile_rows = 4
        # Rows: of a tile. A taller one leaves too few registers for vectors of keys.
        self.max_tile_rows = 12
        # Sums: a tile with fewer waits for the latency of each multiply-add.
        self.min_tile_sums = cpu.fmas_in_flight
        # Vector multiplications: a tile's load of one vector of keys or values, from L2.
        self.vector_load_cost = 0.5
        # Vector multiplications: a tile's broadcast of one element, from L1.
        self.broadcast_cost = 0.15
        # Bytes: of a packed block of keys and values, and again of a chunk's sums. Both stay in L2.
        self.block_bytes = cpu.l2_bytes // 4
        # Bytes: of one tile's scores, which stay in L1 through the softmax.
        self.score_bytes = cpu.l1_bytes // 2


class WinogradCosts:
    def __init__(self) -> None:
        # Vector multiplications: transforming one vector of channels, at one point of a patch.
        self.transform_cost = 14
        # Vector multiplications: reading a byte of weights from memory, beyond what the sums hide.
        self.weight_byte_cost = 0.45
