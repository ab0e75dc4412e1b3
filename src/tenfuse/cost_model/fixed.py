"""The thresholds that are the same on every target, because their users know of none.

The graph that an engine file stores must serve any machine, and the analyses of the loop IR serve
both devices. These cannot be overridden.
"""

# The loop IR.

# Nests: in a run that is searched for fusion. The search is quadratic, so further ones never fuse.
MAX_RUN_LENGTH = 400
# Elements: the longest stride that is read or written as whole vectors and shuffles.
MAX_SHUFFLED_STRIDE = 8
# Contiguous loads: what a load costs that is the same in every lane, and so must be broadcast.
BROADCAST_LOAD_COST = 1.25
# Points: along an axis that fills a typical vector. A shorter axis pays for its idle lanes.
TYPICAL_LANES = 8
# Terms: a reduction this short is inlined as a plain expression, which then fuses like any other.
MAX_UNROLLED_REDUCTION = 4
# Rows: from which an axis that is read through a reshape is split, to remove the divisions.
MIN_SPLIT_ROWS = 4
# Multiplications: in one matrix of a product, below which a CPU's plain loops are as fast.
MIN_MATMUL_MULTIPLICATIONS = 128
# Steps: of depth in a slab, the last few summed axes, which no block of a product cuts through.
MAX_SLAB_DEPTH = 512
# Bytes: a constant with longer rows is a plain matrix, and not weights that are packed in panels.
MAX_PANEL_BYTES = 384
# Bytes: kept free at each end of the arena. A masked load is slow if its unused lanes lie on a page
# that is not there.
ARENA_MARGIN = 512

# The native library that every CPU program runs with.

# Tests: that an idle thread spins for before it yields, since spinning answers soonest.
POOL_SPINS = 128
# Nanoseconds: that it then yields for before it sleeps. That bridges the Python between two runs,
# as waking a sleeper takes tens of microseconds, and lets a thread that shares its core get on.
POOL_YIELD_NANOSECONDS = 500_000
# Blocks: of freed results that are kept for later runs. Each allocation searches them all.
KEPT_BLOCKS = 256
# Bytes: in all those blocks, which the process holds back from the system.
KEPT_BYTES = 512 << 20
