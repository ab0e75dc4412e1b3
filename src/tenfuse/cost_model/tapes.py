"""What a reverse sweep weighs in choosing between a tape and other ways to get a value back.

Derivatives are made before a target is known, so these cannot be overridden.
"""

# Stores: into one array in a trip, which each read is compared with. More would slow compiling.
MAX_COMPARED_STORES = 64
# Bytes: of tape that are worth spending to spare a sum or a product one pass over an element.
BYTES_FOR_A_TERM = 1
# Bytes: of tape that are worth spending to spare a second run of an inner loop.
BYTES_FOR_A_LOOP = 64
# Trips or elements: of an inner loop or a slice whose size comes from data, at the least.
FEW = 8
# Times: a trip's work, past which saving an array on each trip would take most of the time.
MAX_SAVED_OVER_WORK = 4
# Times: its bytes, that such an array counts for. It is saved only if there is no other way.
DISPROPORTION_FACTOR = 1 << 32
# Times: its bytes, that an overwritten part counts for. The reverse also has to store it again.
UNDO_FACTOR = 3
