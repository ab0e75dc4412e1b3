"""Lists the places of a mask's true elements, or an array's elements there, a vector at a time."""

from typing import NamedTuple, TypeAlias

import numpy as np

from tenfuse.backends.cpu.llvm import UINT8, Function, Vec
from tenfuse.backends.cpu.routines.calls import RoutineCall, emits
from tenfuse.backends.cpu.routines.compress import compress, picked_first
from tenfuse.backends.cpu.routines.procedures import (
    Pointer,
    Variable,
    as_bits,
    as_mask,
    by_vectors,
    count_true,
    in_parallel,
    lesser,
    procedure,
)
from tenfuse.cost_model.sorting import MASK_CHUNKS, MIN_SHARED_MASK
from tenfuse.ir.dtypes import INT64
from tenfuse.ir.sizes import interval
from tenfuse.ops.searching import Compress, Nonzero

_BLOCK = 32  # Elements that are skipped together if all are false.


class _Places(NamedTuple):
    mask: Pointer

    @property
    def lanes(self) -> int:
        return 8

    def picked(self, at: Vec, is_true: Vec) -> Vec:
        """What the true lanes from `at` on contribute, followed by anything."""
        if is_true.lanes == 1:
            return at
        orders = at.function.module.constant(picked_first(self.lanes).astype(np.uint8))
        offsets = Pointer(at.function, orders, UINT8).load(as_bits(is_true) * 8, self.lanes)
        return offsets.convert("zext", INT64) + at


class _Elements(NamedTuple):
    mask: Pointer
    elements: Pointer

    @property
    def lanes(self) -> int:
        return self.elements.lanes

    def picked(self, at: Vec, is_true: Vec) -> Vec:
        return compress(self.elements.load(at, is_true.lanes), is_true)


_Source: TypeAlias = _Places | _Elements


@emits(Nonzero)
@emits(Compress)
def emit_listing(op: Nonzero | Compress, call: RoutineCall) -> None:
    function, (operand, *others), (result,) = call.function, call.operands, call.results
    mask, listed = Pointer(function, operand.pointer, UINT8), Pointer.to(function, result)
    source = _Elements(mask, Pointer.to(function, *others)) if others else _Places(mask)
    (length,), (count,) = operand.shape, result.shape
    with function.branch((length < MIN_SHARED_MASK) | count.eq(0)) as branch:
        _list(function, source, 0, length, listed, count)
        branch.otherwise()
        if interval(operand.type.shape[0])[1] < MIN_SHARED_MASK:
            return
        context, chunks = Pointer(function, call.context, UINT8), length.like(MASK_CHUNKS)
        starts = Pointer.on_stack(function, INT64, MASK_CHUNKS + 1)
        starts[0] = 0
        in_parallel(context, chunks, None, _count_chunks, mask, length, starts + 1)
        with function.loop(0, MASK_CHUNKS) as loop:
            starts[loop.index + 1] = lesser(starts[loop.index] + starts[loop.index + 1], count)
        in_parallel(context, chunks, None, _list_chunks, source, length, starts, listed)


def _chunk(number: Vec, length: Vec) -> tuple[Vec, Vec]:
    begin, end = ((length * n).binary("udiv", MASK_CHUNKS) for n in (number, number + 1))
    return begin, end


def _count_chunks(
    function: Function, first: Vec, last: Vec, mask: Pointer, length: Vec, counts: Pointer
) -> None:
    with function.loop(first, last) as loop:
        (begin, end), total = _chunk(loop.index, length), Variable(function.constant(0))
        for at, lanes in by_vectors(end - begin, 2 * _BLOCK):
            total.value += count_true((mask + begin).load(at, lanes).ne(0))
        counts[loop.index] = total.value


def _list_chunks(
    function: Function,
    first: Vec,
    last: Vec,
    source: _Source,
    length: Vec,
    starts: Pointer,
    listed: Pointer,
) -> None:
    with function.loop(first, last) as loop:
        start, stop = starts[loop.index], starts[loop.index + 1]
        _list(function, source, *_chunk(loop.index, length), listed + start, stop - start)


@procedure()
def _list(
    function: Function, source: _Source, begin: Vec, end: Vec, listed: Pointer, count: Vec
) -> None:
    """Nothing is stored past `count` results, so the last few are found one by one."""
    found = Variable(function.constant(0))

    def append(at: Vec, is_true: Vec) -> None:
        listed[found.value] = source.picked(at, is_true)
        found.value += count_true(is_true)

    def append_singly(first: Vec, last: Vec) -> None:
        with function.loop(first, last) as loop:
            loop.leave_if(found.value >= count)
            append(loop.index, source.mask[loop.index].ne(0))

    with function.repeat([begin]) as blocks:
        (at,) = blocks.values
        blocks.leave_if((at + _BLOCK > end) | (found.value >= count), at)
        bits = as_bits(source.mask.load(at, _BLOCK).ne(0))
        with function.branch(bits.ne(0)), function.branch(found.value + _BLOCK <= count) as branch:
            for k in range(0, _BLOCK, source.lanes):
                append(at + k, as_mask(bits >> k, source.lanes))
            branch.otherwise()
            append_singly(at, at + _BLOCK)
        blocks.values = [at + _BLOCK]
    append_singly(blocks.results[0], end)
