"""Binary searches for many keys, with no branch on a comparison.

The keys go by blocks. The places of a block's least and greatest key bound those of the others, so
keys that are in order take few steps.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tenfuse.backends.cpu.llvm import UINT8, Function, Vec
from tenfuse.backends.cpu.routines.calls import RoutineCall, emits
from tenfuse.backends.cpu.routines.procedures import (
    Pointer,
    Setting,
    extremes,
    greater,
    in_parallel,
    lesser,
    size_of,
)
from tenfuse.cost_model.sorting import INTERLEAVED_SEARCHES, MIN_SHARED_SEARCHES, SEARCH_BLOCK
from tenfuse.ops.searching import SearchSorted


class _Table(NamedTuple):
    elements: Pointer
    length: Vec
    is_right: Setting

    def places(self, keys: Sequence[Vec], first: Vec, last: Vec, *, right: bool) -> list[Vec]:
        """Of numbers whose places are from `first` to `last`."""
        function, dtype = first.function, self.elements.dtype
        start = self.elements.address + first * dtype.itemsize
        with function.repeat([last - first + 1, *(start for _ in keys)]) as loop:
            choices, *bases = loop.values
            loop.leave_if(choices <= 1, *bases)
            half = choices >> 1
            loop.values = [choices - half]
            for base, key in zip(bases, keys):
                further = base + half * dtype.itemsize
                probe = Pointer.at(further, dtype)[-1]
                loop.values.append(_either(probe <= key if right else probe < key, further, base))
        shift = dtype.itemsize.bit_length() - 1
        return [base - self.elements.address >> shift for base in loop.results]


def _either(condition: Vec, then: Vec, otherwise: Vec) -> Vec:
    """A select that LLVM will not turn into a branch."""
    operands = f"{condition.typed}, {then.typed}, {otherwise.typed}"
    return then.named(then.function.pure(f"select {operands}, !unpredictable !{{}}"))


@emits(SearchSorted)
def emit_search(op: SearchSorted, call: RoutineCall) -> None:
    function = call.function
    elements, keys, places = (Pointer.to(function, x) for x in (*call.operands, *call.results))
    table = _Table(elements, call.operands[0].shape[0], Setting(op.side == "right"))
    count = size_of(function, call.operands[1].shape)
    blocks = (count + (SEARCH_BLOCK - 1)).binary("udiv", SEARCH_BLOCK)
    context, pays = Pointer(function, call.context, UINT8), count >= MIN_SHARED_SEARCHES
    in_parallel(context, blocks, pays, _search_blocks, table, keys, count, places)


def _search_blocks(
    function: Function,
    begin: Vec,
    end: Vec,
    table: _Table,
    keys: Pointer,
    count: Vec,
    places: Pointer,
) -> None:
    zero, right, is_float = begin.like(0), bool(table.is_right.value), keys.dtype.kind == "f"
    nan_place = table.length
    if is_float and not right:
        infinity = function.constant(np.inf, keys.dtype)
        (nan_place,) = table.places([infinity], zero, table.length, right=True)
    with function.loop(begin * SEARCH_BLOCK, end * SEARCH_BLOCK, SEARCH_BLOCK) as blocks:
        block, found = keys + blocks.index, places + blocks.index
        size = lesser(count - blocks.index, SEARCH_BLOCK)
        first, last = table.places(extremes(block, size), zero, table.length, right=right)
        last, whole = greater(first, last), size & -INTERLEAVED_SEARCHES
        for start, stop, step in ((zero, whole, INTERLEAVED_SEARCHES), (whole, size, 1)):
            with function.loop(start, stop, step) as loop:
                some = [(block + loop.index)[k] for k in range(step)]
                for k, place in enumerate(table.places(some, first, last, right=right)):
                    if is_float:
                        place = _either(some[k].ne(some[k]), nan_place, place)
                    (found + loop.index)[k] = place
