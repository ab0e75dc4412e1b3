"""The thresholds of batching, which is done at capture, before any target is known."""

# Elements: in an item's last axis, below which vectors are better filled with items.
MIN_ITEM_ROW = 16
# Terms: of one item's matrix product, up to which it is a plain sum, with an item in each lane.
MAX_BATCHED_TERMS = 1024
# Elements: of any value in a branch, up to which all items compute both arms and then select.
MAX_SELECTED_ELEMENTS = 64
# Items: in a chunk. So many hide the latency of arithmetic, and their tapes stay in a core's cache.
CHUNK_ITEMS = 32
# Items: of which a chunk has a multiple, to fill the widest vectors of float64.
CHUNK_MULTIPLE = 8
# Elements: of a shared matrix, from which a loop's product with it is made for all items at once.
MIN_SHARED_MATRIX = 256
# Elements: of a temporary for all items, past which they take turns. It is 256 MiB of float64.
MAX_BATCHED_TEMPORARY = 1 << 25
# Elements: of one item's share of such a temporary, from which an item fills vectors by itself.
MIN_BULKY_ITEM = 1 << 12
# Times: an item's largest argument or result, below which such a temporary adds little to them.
MIN_BULKY_RATIO = 4
