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

from tenfuse.driver import compiler, pipeline
from tenfuse.ir.estimates import estimate
from tenfuse.ir.sizes import Symbol, maximum
from tenfuse.loopir.buffers import Space
from tenfuse.loopir.statements import users_of
from tenfuse.runtime import get_num_threads, heap, native, system
from tenfuse.runtime.cpu import CpuExecutor

PAGE, POISON = mmap.PAGESIZE, 0x7B  # Huge as an integer, and as any float.
_MOST_POISONED = 256 << 20  # Bytes, since a size from bad data may ask for more than it touches.
_protect = ctypes.CDLL(None).mprotect
_protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
# `PyArray_NewFromDescr`, up to the shape.
_NEW_ARRAY = ctypes.PYFUNCTYPE(
    ctypes.c_void_p, ctypes.c_void_p, ctypes.py_object, ctypes.c_int, ctypes.POINTER(ctypes.c_int64)
)


def _rounded(size, unit=PAGE):
    return (size + unit - 1) // unit * unit


def _pages(size, guards):
    """Poisoned pages, of which those that start at `guards` are forbidden."""
    block = system.allocate_pages(_rounded(max(size, 1)))
    block[:_MOST_POISONED] = POISON
    for start in guards:
        assert _protect(block.ctypes.data + start, PAGE, 0) == 0
    return block


def _allocated(size, side, alignment):
    padded_size = _rounded(size)
    start = PAGE + (padded_size - _rounded(size, alignment) if side == "end" else 0)
    return np.ndarray(
        size, np.uint8, _pages(padded_size + 2 * PAGE, [0, PAGE + padded_size]), start
    )


def guarded_copy(array, side):
    """The same elements and strides, with the bytes that they span against a forbidden page."""
    if not array.size:
        return np.ndarray(array.shape, array.dtype, _pages(PAGE, [0]), 0, (0,) * array.ndim)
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


def _space_out(program, side):
    """Plans the arena anew, with a guard beside each buffer.

    The layout then lists the places of the guards: the shared part's, and from 0 again a thread's.
    """
    buffers = dict.fromkeys(
        [*users_of(program.body), *(b for log in program.undo_logs for b in log)]
    )
    program.layout, totals = {}, []

    def guard_at(offset):
        symbol = Symbol(f"${len(program.layout)}", 0, typical=estimate(offset))
        program.layout[symbol] = offset
        return (offset if isinstance(offset, int) else symbol.expr) + PAGE

    for space in (Space.SHARED, Space.PRIVATE):
        start = guard_at(0)
        for buffer in (b for b in buffers if b.space is space and not b.block):
            size = _rounded(maximum(buffer.nbytes, 0), native.ALIGNMENT)
            end = start + _rounded(size)
            buffer.offset = end - size if side == "end" else start
            start = guard_at(end)
        totals.append(start)
    program.shared_bytes, program.private_bytes = totals


def _guards_in_arena(program, sizes):
    layout = program.laid_out(sizes)
    places = [layout[f"${number}"] for number in range(len(program.layout))]
    shared, own = places[: places.index(0, 1)], places[places.index(0, 1) :]
    starts = (shared[-1] + PAGE + n * (own[-1] + PAGE) for n in range(get_num_threads()))
    return [*shared, *(start + place for start in starts for place in own)]


class _GuardedHeap(heap.Heap):
    """For one run. A block has no more than was asked for, unless it is long and still grows."""

    def __init__(self, side, arena_guards):
        super().__init__()
        self.side, self.arena_guards = side, arena_guards

    def grow(self, number, nbytes, keep):
        address, size = self.table[number].tolist()
        nbytes = max(nbytes, 2 * size) if keep and size > PAGE else nbytes
        if number:
            block = _allocated(nbytes, self.side, native.ALIGNMENT)
        else:
            block = _pages(nbytes, self.arena_guards)[:nbytes]
        old = self.blocks.pop(address, block)
        if keep:
            block[:size] = old[:size]
        self.blocks[block.ctypes.data] = block
        self.table[number] = block.ctypes.data, nbytes


@contextlib.contextmanager
def guard_pages(side):
    """Compiles afresh, with a guard at the "start" or the "end" of each buffer.

    With None, the arena's buffers share bytes as they usually do, and are only poisoned.
    """
    usual_plan, usual_run = pipeline.plan_memory, CpuExecutor.run

    def plan_memory(program):
        usual_plan(program)
        if side:
            _space_out(program, side)

    @_NEW_ARRAY
    def new_array(_, dtype, rank, extents):
        shape = extents[:rank]
        size = math.prod(shape) * dtype.itemsize
        try:
            array = _allocated(size, side, dtype.itemsize).view(dtype).reshape(shape)
        except MemoryError:
            return None
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(array))
        return id(array)

    def run(executor, *arrays):
        program, shared = executor.program, executor.support.globals
        guards = _guards_in_arena(program, program.sizes_of(arrays)) if side else ()
        heaps, usual_new_array = heap.idle[:], shared.new_array
        heap.idle[:] = [_GuardedHeap(side, guards)]
        shared.new_array = ctypes.cast(new_array, ctypes.c_void_p).value
        try:
            return usual_run.fget(executor)(*arrays)
        finally:
            heap.idle[:], shared.new_array = heaps, usual_new_array

    with (
        mock.patch.object(compiler, "cached", lambda key, make: make()),
        mock.patch.object(pipeline, "plan_memory", plan_memory),
        mock.patch.object(CpuExecutor, "run", run),
    ):
        yield
