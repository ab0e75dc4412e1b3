"""A mode in which a stray access kills the process, and a read of unwritten memory shows.

Every output and temporary lies against a page that cannot be touched, and every byte of them is
poison when a run starts.
"""

import contextlib
import ctypes
import math
import mmap
from unittest import mock

import numpy as np

from tenfuse.driver import compiler
from tenfuse.frontends.numpy.values import list_phi
from tenfuse.runtime import get_num_threads, native, system
from tenfuse.schedule.passes import plan_memory

PAGE, POISON = mmap.PAGESIZE, 0x7B  # Huge as an integer, and as any float.
_MOST_POISONED = 16 << 20  # Bytes of one buffer, since a tape reserves gigabytes and touches few.
_protect = ctypes.CDLL(None).mprotect
_protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def _rounded(size, unit=PAGE):
    return size + -size % unit


def _pages(size, guards):
    """Poisoned pages, of which those that start at `guards` are forbidden."""
    flags = mmap.MAP_PRIVATE | system.NO_RESERVE
    block = np.frombuffer(mmap.mmap(-1, max(size, PAGE), flags), np.uint8)
    for start in (0, *guards):
        block[start : start + _MOST_POISONED] = POISON
    for start in guards:
        assert _protect(block.ctypes.data + start, PAGE, 0) == 0
    return block


def _allocated(size, side, alignment):
    padded_size = _rounded(max(size, 1))
    start = PAGE + (padded_size - _rounded(size, alignment) if side == "end" else 0)
    return _pages(padded_size + 2 * PAGE, [0, PAGE + padded_size])[start : start + size]


def guarded_copy(array, side):
    """The same elements and strides, with the bytes that they span against a forbidden page."""
    if not array.size:
        return array
    low, high = np.lib.array_utils.byte_bounds(array)
    block = _allocated(high - low, side, array.itemsize)
    copy = np.ndarray(array.shape, array.dtype, block, array.ctypes.data - low, array.strides)
    copy[...] = array
    return copy


def guarded(arguments, side):
    """The arguments, with a guarded copy for each array that overlaps no other."""
    arrays = [x for x in arguments if isinstance(x, np.ndarray)]
    alone = [id(a) for a in arrays if sum(np.may_share_memory(a, b) for b in arrays) == 1]
    return tuple(guarded_copy(x, side) if side and id(x) in alone else x for x in arguments)


@contextlib.contextmanager
def guard_pages(side):
    """Compiles afresh, with a guard at the "start" or the "end" of each buffer.

    With None, temporaries share bytes as they usually do, and are only poisoned.
    """
    layouts = []  # The guards and the size of each part of an arena: shared, private, shared...
    usual_pack = plan_memory._pack

    def pack(lives):
        guards = [0]
        for buffer in lives:
            size = _rounded(buffer.nbytes, native.ALIGNMENT)
            padded_size = _rounded(max(size, 1))
            buffer.offset = guards[-1] + PAGE + (padded_size - size if side == "end" else 0)
            guards.append(guards[-1] + PAGE + padded_size)
        layouts.append((guards, guards[-1] + PAGE) if side else ([], usual_pack(lives)))
        return layouts[-1][1]

    def arena(size):
        workers, candidates = range(get_num_threads()), []
        for (guards, shared), (own, private) in zip(layouts[::2], layouts[1::2]):
            if size == shared + len(workers) * private:
                privately = (shared + n * private + at for n in workers for at in own)
                candidates.append({*guards, *privately})
        # An engine is known only by its size, so those of one size get the guards that they share.
        return _pages(size, set.intersection(*candidates) if candidates else ())[:size]

    def allocator(_, shape, dtype):
        size = math.prod(shape) * dtype.itemsize
        return lambda: _allocated(size, side, dtype.itemsize).view(dtype).reshape(shape)

    with (
        mock.patch.object(compiler, "cached", lambda key, make: make()),
        mock.patch.object(list_phi, "_MOST_ITEMS", 4096),  # A list's whole buffer gets poisoned.
        mock.patch.object(plan_memory, "_pack", pack),
        mock.patch.object(system, "allocate_pages", arena),
        mock.patch.object(native.Support, "allocator", allocator),
    ):
        yield
