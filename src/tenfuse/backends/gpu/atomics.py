"""Which scatters the GPU can combine atomically, and a sum of float32s that keeps denormals."""

from tenfuse.backends.gpu.builder import KernelBuilder
from tenfuse.loopir.dependence import follows
from tenfuse.loopir.statements import Nest

# Triton's name for each way to combine.
ATOMICS = {
    "add": "add",
    "maximum": "max",
    "minimum": "min",
    "bitwise_and": "and",
    "bitwise_or": "or",
    "bitwise_xor": "xor",
}

# The GPU's atomic sum of float32s flushes denormals. That is harmless for a term of 2**-100 or
# more, which absorbs any denormal and cannot cancel down to one. These are that number's bits.
_LEAST_SAFE = 27 << 23

_EITHER = """@jit
def either(a, b):
    return a | b
"""

# Smaller terms go through a loop of compare-and-swap. That has no mask, so a lane that is done
# swaps zero for zero at `first`. Only atomics read memory, so all copies of a lane see one value.
_ADD = """@jit
def {name}(first, pointer, term, mask):
    is_tiny = (term.to(tl.int32, bitcast=True) & 0x7FFFFFFF) < {least_safe}
    tl.atomic_add(pointer, term, mask & ~is_tiny, sem="relaxed")
    place = pointer.to(tl.pointer_type(tl.int32), bitcast=True)
    spare = first.to(tl.pointer_type(tl.int32), bitcast=True)
    old = tl.atomic_or(place, 0, mask & is_tiny, sem="relaxed")
    new = (old.to(tl.float32, bitcast=True) + term).to(tl.int32, bitcast=True)
    pending = mask & is_tiny & (new != old)
    while {any_pending} != 0:
        expected, wanted = tl.where(pending, old, 0), tl.where(pending, new, 0)
        old = tl.atomic_cas(tl.where(pending, place, spare), expected, wanted, sem="relaxed")
        new = (old.to(tl.float32, bitcast=True) + term).to(tl.int32, bitcast=True)
        pending = pending & (old != expected) & (new != old)
"""


def is_atomic(nest: Nest) -> bool:
    """Whether the GPU has one instruction for what a scatter does with each entry."""
    store = nest.stores[0]
    dtype = store.buffer.dtype
    exists = store.combine in ATOMICS and (dtype.kind != "f" or store.combine == "add")
    return exists and dtype.itemsize >= 4


def colliding_axes(nest: Nest) -> list[int]:
    """The axes along which two points of a scatter may name the same element."""
    distinct = {run[0] for at in nest.stores[0].index if (run := follows(at))}
    return [axis for axis in range(len(nest.extents)) if axis not in distinct]


def float32_adder(builder: KernelBuilder, rank: int) -> str:
    """The name of a function on tiles of this rank, which is added to the kernel's module.

    It takes the buffer's first element, and tiles of pointers, terms and a mask.
    """
    name, any_pending = f"add_atomically_{rank}", "pending.to(tl.int32)"
    for _ in range(rank):
        any_pending = f"reduce({any_pending}, 0, either)"
    builder.helpers["either"] = _EITHER
    builder.helpers[name] = _ADD.format(name=name, least_safe=_LEAST_SAFE, any_pending=any_pending)
    return name
