"""The thresholds that are the same on every target, because their users know of none.

The graph that an engine file stores must serve any machine, and the analyses of the loop IR serve
both devices. These cannot be overridden.
"""

# Sizes.

# Elements: an upper bound this large says nothing of the size that an array usually has.
MAX_CREDIBLE_BOUND = 2**31 - 1
# Elements: assumed along an axis whose length comes from data and has no such bound.
UNBOUNDED_ESTIMATE = 1 << 12
# Elements: of an input whose `Dim`s name no typical size. It is past L2, so code is tuned for size.
TYPICAL_ELEMENTS = 1 << 20
# Items: of a batch, which is the first of several `Dim`s in an input of tokens, images or sounds.
TYPICAL_BATCH = 4
# Items: a first axis that is typically no longer is a batch, which may well have only one.
MAX_TYPICAL_BATCH = 64
# Tokens: along the other axes of an input of integers, each of which stands for many features.
TYPICAL_TOKENS = 128
# Features: from which the rows of a batch of matrices are taken for tokens, not coordinates.
MIN_TOKEN_FEATURES = 16
# Bytes: up to which what a loop or a branch carries is padded to its bound. More grows as needed.
MAX_PADDED_BYTES = 16 << 20

# Fixed and general engines, for a function that meets many shapes.

# Shapes: that get a fixed engine each. Most functions never meet more.
SPECIALISED_SHAPES = 3
# Engines: general ones for one set of dtypes. More would mean that layouts are not what varies.
MAX_GENERAL_ENGINES = 24
# Shapes: in heavy use that get a fixed engine later. Other calls must first fail each one's guards.
MAX_HEAVY_SHAPES = 8
# Share: of a general engine's time that a fixed one may save.
GENERAL_ENGINE_LOSS = 0.125
# Seconds: that compiling is taken to need at least, since an engine from the cache hides its cost.
MIN_COMPILE_SECONDS = 0.25
# Seconds: of short calls that are charged together to the last one's shape, which costs 0.5%.
USAGE_SAMPLE_SECONDS = 0.001
# Times: its typical number of elements, past which a general engine's tuning may be far off.
OUTGROWN_FACTOR = 64

# Items of real lists and dicts that the guards read by a key from the call.

# Items: in one capture. Past that, a container is converted whole.
MAX_PICKS = 6
# Keys: that prove absent. Each combination of absent keys needs a variant.
MAX_ABSENT_PICKS = 2

# The graph passes.

# Features: with more, attention's scores are small beside its operands, and may as well be stored.
MAX_ATTENTION_FEATURES = 512
# Keys: with fewer, a softmax is short enough to fuse with its neighbours.
MIN_ATTENTION_KEYS = 8
# Operations: searched between attention's first product and its softmax, for a scale and masks.
MAX_SCORE_OPERATIONS = 6
# Multiplications: up to which masking a product's NaNs costs no more than a branch.
MAX_MASKED_PRODUCT = 512
# Multiplications: from which a masked sum of products is first tried as a plain matrix product.
MIN_UNGUARDED_PRODUCT = 1 << 13
# Rows and columns: of such a product. With fewer, tiles are no faster than the masked sum.
MIN_UNGUARDED_SIDE = 4
# Rows and columns: of `x`, from which the reverse of `x @ x.T` gains by adding its two seeds.
MIN_GRAM_SIDE = 16
# Points: of a nest of loops, from which its reverse repays the passes that whole arrays need.
MIN_LIFTED_POINTS = 256
# Elements: of an array that holds a value for all trips. Past that it leaves L2, so the loop stays.
MAX_LIFTED_ELEMENTS = 1 << 17
# Elements: the same if lifting makes a matrix product, whose tiles repay the traffic.
MAX_LIFTED_OPERAND = 1 << 20
# Times: the multiplications over such an array's elements, for a forward run to gain too.
MIN_LIFTED_REUSE = 8
# Points: of one trip, from which it fills vectors without being lifted.
WIDE_TRIP_POINTS = 16
# Times: a nest's points that such an array may have, if an outer loop makes it again and again.
MAX_LIFTED_WASTE = 4
# Elements: a product with more along each of its three sides is tiled well enough inside its loop.
MAX_LIFTED_PRODUCT_SIDE = 8
# Elements: of a value in a branch on data, up to which lifting computes it for every trip.
MAX_SPECULATED_ELEMENTS = 16
# Elements: of a folded constant. A larger result is computed as fast as it is loaded.
MAX_FOLDED_ELEMENTS = 256
# Characters: of a folded index. A size is a tree, so each reuse of a part could double it.
MAX_INDEX_LENGTH = 120
# Updates: that a view looks through for its elements, which keeps the pass linear.
MAX_UPDATES_LOOKED_THROUGH = 32
# Elements: past which a folded weight may not outgrow its sources, to keep engines small.
MAX_WEIGHT_GROWTH = 1 << 22
# Work: a function of weights that costs no more is as fast as loading its result.
MAX_UNFOLDED_COST = 4
# Trips: up to which checkpoints save a loop's derivative no memory.
MAX_UNCHECKPOINTED_TRIPS = 16
# Elements: of an operand of `convolve` that is summed along with no test that it is the shorter.
MAX_UNORDERED_TAPS = 256
# Diagonals: of a sparse matrix that are multiplied in one pass. More would make too long a body.
MAX_FUSED_DIAGONALS = 9
# Elements: under a derivative, a sparse matrix that a loop fills has a dense copy of up to 32 MiB.
MAX_DENSE_COPY = 2**22
# Taps: from which a correlation is a product by a banded matrix, whose zeros then waste little.
MIN_BANDED_TAPS = 16
# Results: of such a correlation in each row of that product, which fill a tile's vectors.
BAND_COLUMNS = 16
# Results: from which those rows are enough to repay packing the banded matrix.
MIN_BANDED_RESULTS = 128
# Taps: in a piece of a long filter. A full correlation by pieces multiplies less of its padding.
TAPS_IN_A_PIECE = 256
# Multiplications: below which a correlation does not repay making the banded matrix.
MIN_BANDED_WORK = 1 << 15
# Bytes: of the blocks of a long `argmax`, each of which repays combining the lanes of its extreme.
SEARCHED_BLOCK_BYTES = 4096
# Blocks: with fewer, the whole row is still in the cache when it is searched.
MIN_SEARCHED_BLOCKS = 16
# Elements: of the rows that one step of a banded elimination changes. More spill from registers.
MAX_BAND_WINDOW = 48
# Rows: up to which an inverse is cheaper than SciPy's own estimate of a condition number.
MAX_INVERTED_ORDER = 24
# Rows: from which the pullback of a Cholesky factor is taken by halves, for under half the work.
MIN_HALVED_ORDER = 512
# Halvings: of such a factor. Each doubles the code, and a third would save little more.
MAX_FACTOR_HALVINGS = 2
# Rows: up to which a derivative multiplies by an inverse, since such products are written out.
MAX_MULTIPLIED_INVERSE = 8
# Rows: up to which a derivative solves a matrix equation as one system in all its elements.
MAX_KRONECKER_ORDER = 8

# The inner loops of ufuncs.

# Additions: that one element is taken to cost. Those of SciPy take from 20 ns to microseconds.
UFUNC_LOOP_COST = 200
# Elements: from which threads share such a loop.
MIN_SHARED_UFUNC_ELEMENTS = 512

# The loop IR.

# Nests: in a run that is searched for fusion. The search is quadratic, so further ones never fuse.
MAX_RUN_LENGTH = 400
# Elements: the longest stride that is read or written as whole vectors and shuffles.
MAX_SHUFFLED_STRIDE = 8
# Contiguous loads: what a load costs that is the same in every lane, and so must be broadcast.
BROADCAST_LOAD_COST = 1.25
# Points: along an axis that fills a typical vector. A shorter axis pays for its idle lanes.
TYPICAL_LANES = 8
# Tiles: of a lone nest of run-time size that run as one, which repays setting up its loops.
JOINED_TILES = 64
# Terms: a reduction this short is inlined as a plain expression, which then fuses like any other.
MAX_UNROLLED_REDUCTION = 4
# Work: of dividing an integer by a constant, which takes a product and a few shifts.
CONSTANT_DIVISION_COST = 8
# Elements: along an axis, from which few groups of a loop's trips wrap around its end.
MIN_UNWRAPPED_LENGTH = 32
# Taps: of a sliding window that is summed at a vector of positions at once. Adding up the lanes of
# one position would cost more than its taps.
MAX_SLIDING_TAPS = 256
# Rows: from which an axis that is read through a reshape is split, to remove the divisions.
MIN_SPLIT_ROWS = 4
# Elements: of a row so long that an axis is split into any whole number of them.
MIN_SPLIT_ROW_LENGTH = 16
# Elements: of rows so short that they are joined, even if a test tells one from the next.
MAX_JOINED_TESTED_ROW = 16
# Multiplications: in one matrix of a product, below which a CPU's plain loops are as fast.
MIN_MATMUL_MULTIPLICATIONS = 128
# Steps: of depth in a slab, the last few summed axes, which no block of a product cuts through.
MAX_SLAB_DEPTH = 512
# Bytes: a constant with longer rows is a plain matrix, and not weights that are packed in panels.
MAX_PANEL_BYTES = 384
# Bytes: kept free at each end of the arena. A masked load is slow if its unused lanes lie on a page
# that is not there.
ARENA_MARGIN = 512

# Random draws.

# Additions: that take about as long as one draw.
DRAW_WORK = 50
# Pairs: of uniform numbers that become normal ones together, while they are in the first cache.
POLAR_BLOCK = 512

# The native library that every CPU program runs with.

# Tests: that an idle thread spins for before it yields, since spinning answers soonest.
POOL_SPINS = 128
# Nanoseconds: that it then yields for before it sleeps. That bridges the Python between two runs,
# as waking a sleeper takes tens of microseconds, and lets a thread that shares its core get on.
POOL_YIELD_NANOSECONDS = 500_000
# Runs: of a program that set a handler for Ctrl-C themselves, before a thread is left to do that.
RUNS_BEFORE_WATCHING = 8
# Microseconds: between that thread's looks. Ctrl-C in a run's first two waits for another press.
WATCHER_TICK_MICROSECONDS = 5000
# Ticks: with no run, after which the thread ends.
WATCHER_IDLE_TICKS = 200
# Bytes: from which a result reuses the memory of those that were dropped.
MIN_RECYCLED_BYTES = 16 << 10
# Blocks: of freed results that are kept for later runs. Each allocation searches them all.
KEPT_BLOCKS = 256
# Bytes: in all those blocks, which the process holds back from the system.
KEPT_BYTES = 512 << 20
# Times: a result's size, up to which a kept block serves it rather than fresh pages.
LOOSEST_KEPT_BLOCK = 2
# Parts: of which a block that replaces an outgrown one gets one more, since sizes often creep up.
KEPT_BLOCK_SLACK = 8
# Terms: of a product of bools, among which dense operands are all but sure to have a true one.
LEADING_TERMS = 64
# Elements: of a sum whose terms a loop adds up point by point. More would not stay in the cache.
MAX_POSTPONED_SUM = 1 << 16
# Trips: of such a loop. Fewer do not repay clearing and summing the array of terms.
MIN_POSTPONING_TRIPS = 4
