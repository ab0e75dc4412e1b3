"""Orders a long row that has few different values by counting them, in two passes.

Each chunk counts its values in a hash table. The counts then become the rank of the chunk's first
element of each value, and a second pass hands the ranks out.
"""

from typing import NamedTuple

from tenfuse.backends.cpu.llvm import Function, Vec
from tenfuse.backends.cpu.routines.procedures import (
    Pointer,
    Setting,
    Variable,
    by_vectors,
    in_parallel,
    procedure,
    return_if,
    returning,
)
from tenfuse.backends.cpu.routines.sorting.places import ordinal, ranked_places
from tenfuse.backends.cpu.routines.sorting.quicksort import Windows
from tenfuse.backends.cpu.routines.sorting.sample_sort import GOLDEN
from tenfuse.backends.cpu.routines.sorting.values import Row
from tenfuse.cost_model.sorting import (
    COUNTED_CHUNKS,
    COUNTING_SLOTS,
    MAX_COUNTED_VALUES,
    MIN_SHARED_ROW,
)
from tenfuse.ir.dtypes import BOOL, INT64

_ALL_SLOTS = COUNTED_CHUNKS * COUNTING_SLOTS


class _Tables(NamedTuple):
    """A slot is empty while its count is zero. Its ordinal is then zero too."""

    row: Row
    ordinals: Pointer
    counts: Pointer
    overflowed: Pointer

    def chunk(self, number: Vec) -> tuple[Vec, Vec, Pointer, Pointer]:
        length, first = self.row.length, number * COUNTING_SLOTS
        begin, end = ((length * n).binary("udiv", COUNTED_CHUNKS) for n in (number, number + 1))
        return begin, end, self.ordinals + first, self.counts + first


@procedure(BOOL)
def counted_places(
    function: Function, context: Pointer, row: Row, places: Pointer, spare: Pointer
) -> Vec:
    """Whether `places` now has the row's stable order. It and `spare` are as long as the row."""
    no, zero = function.constant(False, BOOL), function.constant(0)
    return_if(row.length < 2 * _ALL_SLOTS, no)
    tables = _Tables(row, spare, spare + _ALL_SLOTS, Pointer.on_stack(function, INT64, 1))
    tables.overflowed[0] = 0
    chunks = function.constant(COUNTED_CHUNKS)
    in_parallel(context, chunks, row.is_shared, _count, tables)
    return_if(tables.overflowed[0].ne(0), no)
    most = COUNTED_CHUNKS * (MAX_COUNTED_VALUES + 1)
    values, slots, order, unused = (places + k * most for k in range(4))
    found = Variable(zero)
    with function.loop(0, _ALL_SLOTS) as loop, function.branch(tables.counts[loop.index] > 0):
        values[found.value], slots[found.value] = tables.ordinals[loop.index], loop.index
        found.value += 1
    entries = Row(values, found.value, Setting(MIN_SHARED_ROW - 1), no)
    ranked_places(function, context, entries, Windows.whole(found.value), order, unused)
    with function.loop(0, found.value, carried=[zero]) as loop:
        slot, (rank,) = slots[order[loop.index]], loop.values
        loop.values = [rank + tables.counts[slot]]
        tables.counts[slot] = rank
    in_parallel(context, chunks, row.is_shared, _hand_out, tables, places)
    return ~no


def _home(value: Vec) -> Vec:
    """Floats differ mostly in their high bits, which a product alone would not spread."""
    return ((value ^ value >> 32) * GOLDEN).binary("lshr", 65 - COUNTING_SLOTS.bit_length())


def _count(function: Function, first: Vec, last: Vec, tables: _Tables) -> None:
    with function.loop(first, last) as chunks:
        begin, end, ordinals, counts = tables.chunk(chunks.index)
        for at, lanes in by_vectors(function.constant(COUNTING_SLOTS), counts.lanes):
            ordinals[at] = counts[at] = function.constant(0, INT64, lanes)
        different = Variable(function.constant(0))
        with function.loop(begin, end) as loop:
            value = ordinal(tables.row.elements[loop.index])
            with function.repeat([_home(value)]) as probes:
                (slot,) = probes.values
                probes.leave_if(ordinals[slot].eq(value), slot)
                with function.branch(counts[slot].eq(0), rare=True) as branch:
                    with returning(different.value.eq(MAX_COUNTED_VALUES)):
                        tables.overflowed.set_flag()
                    different.value += 1
                    ordinals[slot] = value
                    branch.give(slot)
                    branch.otherwise()
                    branch.give(slot + 1 & COUNTING_SLOTS - 1)
                probes.values = branch.results
            counts[probes.results[0]] += 1


def _hand_out(function: Function, first: Vec, last: Vec, tables: _Tables, places: Pointer) -> None:
    with function.loop(first, last) as chunks:
        begin, end, ordinals, ranks = tables.chunk(chunks.index)
        with function.loop(begin, end) as loop:
            value = ordinal(tables.row.elements[loop.index])
            with function.repeat([_home(value)]) as probes:
                (slot,) = probes.values
                probes.leave_if(ordinals[slot].eq(value), slot)
                probes.values = [slot + 1 & COUNTING_SLOTS - 1]
            rank = ranks[probes.results[0]]
            ranks[probes.results[0]], places[rank] = rank + 1, loop.index
