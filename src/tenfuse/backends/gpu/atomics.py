"""An atomic sum of float32s that keeps denormals, which the GPU's own instruction flushes."""

from tenfuse.backends.gpu.source import Source

# The bits of 2**-100. A term this large absorbs any denormal, and cannot cancel down to one.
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


def float32_adder(source: Source, rank: int) -> str:
    """The name of a function on tiles of this rank, which is added to the kernel's module.

    It takes the buffer's first element, and tiles of pointers, terms and a mask.
    """
    name, any_pending = f"add_atomically_{rank}", "pending.to(tl.int32)"
    for _ in range(rank):
        any_pending = f"reduce({any_pending}, 0, either)"
    source.helpers["either"] = _EITHER
    source.helpers[name] = _ADD.format(name=name, least_safe=_LEAST_SAFE, any_pending=any_pending)
    return name
