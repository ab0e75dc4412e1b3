"""What a reverse sweep weighs in choosing between a tape and other ways to get a value back.

Derivatives are made before a target is known, so these cannot be overridden.
"""

# Stores: into one array in a trip, which each read is compared with. More would slow compiling.
MAX_COMPARED_STORES = 64
# Bytes: of tape that are worth spending to spare a sum or a product one pass over an element.
BYTES_FOR_A_TERM = 1
# Bytes: of tape that are worth spending to spare a second run of an inner loop.
BYTES_FOR_A_LOOP = 64
