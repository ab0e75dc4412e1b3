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
# Bytes: kept free at each end of the arena. A masked load is slow if its unused lanes lie on a page
# that is not there.
ARENA_MARGIN = 512
