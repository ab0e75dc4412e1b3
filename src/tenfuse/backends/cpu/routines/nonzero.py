"""Lists the places of a mask's true elements, eight at a time from a table."""

import numpy as np

from tenfuse.backends.cpu.llvm import UINT8, Function, Vec
from tenfuse.backends.cpu.routines.calls import RoutineCall, emits
from tenfuse.backends.cpu.routines.compress import picked_first
from tenfuse.backends.cpu.routines.procedures import (
    Pointer,
    Variable,
    as_bits,
    by_vectors,
    count_true,
    in_parallel,
    lesser,
    procedure,
)
from tenfuse.cost_model.sorting import MASK_CHUNKS, MIN_SHARED_MASK
from tenfuse.ir.dtypes import INT64
from tenfuse.ir.sizes import interval
from tenfuse.ops.searching import Nonzero

_BLOCK = 32  # Elements that are skipped together if all are false.


@emits(Nonzero)
def emit_nonzero(op: Nonzero, call: RoutineCall) -> None:
    function, (operand,), (result,) = call.function, call.operands, call.results
    mask, places = Pointer(function, operand.pointer, UINT8), Pointer.to(function, result)
    (length,), (count,) = operand.shape, result.shape
    with function.branch(length < MIN_SHARED_MASK) as branch:
        _list_places(function, mask, 0, length, places, count)
        branch.otherwise()
        if interval(operand.type.shape[0])[1] < MIN_SHARED_MASK:
            return
        context, chunks = Pointer(function, call.context, UINT8), length.like(MASK_CHUNKS)
        starts = Pointer.on_stack(function, INT64, MASK_CHUNKS + 1)
        starts[0] = 0
        in_parallel(context, chunks, None, _count_chunks, mask, length, starts + 1)
        with function.loop(0, MASK_CHUNKS) as loop:
            starts[loop.index + 1] = lesser(starts[loop.index] + starts[loop.index + 1], count)
        in_parallel(context, chunks, None, _list_chunks, mask, length, starts, places)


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
    mask: Pointer,
    length: Vec,
    starts: Pointer,
    places: Pointer,
) -> None:
    with function.loop(first, last) as loop:
        start, stop = starts[loop.index], starts[loop.index + 1]
        _list_places(function, mask, *_chunk(loop.index, length), places + start, stop - start)


@procedure()
def _list_places(
    function: Function, mask: Pointer, begin: Vec, end: Vec, places: Pointer, count: Vec
) -> None:
    """Nothing is stored past `count` places, so the last few are found one by one."""
    table = Pointer(function, function.module.constant(picked_first(8).astype(np.uint8)), UINT8)
    found = Variable(function.constant(0))
    with function.repeat([begin]) as blocks:
        (at,) = blocks.values
        blocks.leave_if((at + _BLOCK > end) | (found.value >= count), at)
        bits = as_bits(mask.load(at, _BLOCK).ne(0))
        with function.branch(bits.ne(0)), function.branch(found.value + _BLOCK <= count) as branch:
            for k in range(0, _BLOCK, 8):
                group = bits >> k & 255
                offsets = table.load(group * 8, 8).convert("zext", INT64)
                places[found.value] = offsets + (at.splat(8) + k)
                found.value += group.intrinsic("ctpop")
            branch.otherwise()
            _list_singly(mask, at, at + _BLOCK, places, found, count)
        blocks.values = [at + _BLOCK]
    _list_singly(mask, blocks.results[0], end, places, found, count)


def _list_singly(
    mask: Pointer, begin: Vec, end: Vec, places: Pointer, found: Variable, count: Vec
) -> None:
    with mask.function.loop(begin, end) as loop:
        loop.leave_if(found.value >= count)
        places[found.value] = loop.index
        found.value += count_true(mask[loop.index].ne(0))
