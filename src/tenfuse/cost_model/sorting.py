"""The thresholds of a CPU's routines for sorting and searching."""

# Vectors: that a sorting network takes. They about fill the registers.
NETWORK_VECTORS = 16
# Vectors: that a partition reads from one end at a time, which spreads the cost of choosing it.
PARTITION_VECTORS = 4
# Elements: of a row of fixed length whose pairs are all compared, faster than a network is set up.
MAX_TINY_ROW = 9
# Elements: from which threads share one row.
MIN_SHARED_ROW = 1 << 15
# Elements: of a long row, for each row. With more rows than that, each thread takes whole ones.
SHARED_ROW_PER_ROW = 1 << 13
# Elements: in all rows, from which threads share them.
MIN_SHARED_ELEMENTS = 1 << 13
# Elements: in a chunk or a bucket of a shared row, which then stays in L2.
BUCKET_ELEMENTS = 1 << 14
# Buckets: of a shared row. With fewer, a selection would keep too much of it.
MIN_BUCKETS = 16
# Buckets: of a shared row. The stack holds where each begins in each chunk.
MAX_BUCKETS = 128
# Chunks: of a shared row, and so the threads that can split it.
MAX_CHUNKS = 64
# Samples: for each bucket, which make their sizes equal to about an eighth.
SAMPLES_PER_BUCKET = 64
# Buckets: that the sample may misplace a rank by. Splitters further from a wanted one are dropped.
SPLITTER_REACH = 2
# Ranks: of one row that are selected. With more, sorting the whole row is as fast.
MAX_SELECTED_RANKS = 32
# Values: up to which a long row is ordered by counting each in a hash table.
MAX_COUNTED_VALUES = 256
# Slots: in that table. It stays in L1, and few values collide.
COUNTING_SLOTS = 2048
# Chunks: of the row that are counted, each in a table of its own.
COUNTED_CHUNKS = 8
# Groups: of rows, which threads share. Each has its own scratch.
ROW_GROUPS = 64
# Work: of sorting, for each element of a typical row.
WORK_PER_SORTED_ELEMENT = 32
# Elements: of a row that is sorted whole as fast as some of its ranks are selected.
MAX_UNSELECTED_ROW = 128
# Readers: of one sorted array that each select their own ranks. One sort serves more as fast.
MAX_SELECTIONS = 3

# Searching.

# Keys: from which a routine searches for them. Fewer are searched for in line, which fuses.
MIN_SEARCHED_KEYS = 16
# Elements: of a table that `isin` compares with in turn, which vectorises with no gather.
MAX_COMPARED_TABLE = 16
# Keys: whose least and greatest narrow the search for all, which pays if they are near each other.
SEARCH_BLOCK = 128
# Keys: whose searches alternate, to hide the latency of their loads.
INTERLEAVED_SEARCHES = 8
# Keys: from which threads share them.
MIN_SHARED_SEARCHES = 1 << 11
# Work: of a search in a typical table.
WORK_PER_SEARCH = 32
# Flags: for each element of `isin`'s operands, up to which one for each integer in range is faster.
MAX_FLAGS_PER_ELEMENT = 16
# Elements: of a mask, from which threads share the search for its true ones.
MIN_SHARED_MASK = 1 << 16
# Chunks: of such a mask.
MASK_CHUNKS = 32
