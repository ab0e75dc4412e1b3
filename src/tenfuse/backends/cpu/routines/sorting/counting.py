"""Sorts a long row that has few different values by counting them.

Each chunk counts its values in a hash table. The sorted row is then written run by run. For places,
each count becomes the rank of the chunk's first such element, and a second pass hands ranks out.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from tenfuse.backends.cpu.llvm import INT32, Function, Vec
from tenfuse.backends.cpu.routines.procedures import (
    Pointer,
    Setting,
    Variable,
    by_vectors,
    count_true,
    greater,
    in_parallel,
    lesser,
    procedure,
    return_if,
    returning,
)
from tenfuse.backends.cpu.routines.sorting.places import ordinal, ranked_places
from tenfuse.backends.cpu.routines.sorting.quicksort import Windows
from tenfuse.backends.cpu.routines.sorting.sample_sort import GOLDEN
from tenfuse.backends.cpu.routines.sorting.values import Row, ranked_values, restore
from tenfuse.cost_model.sorting import (
    COUNTED_CHUNKS,
    COUNTING_SLOTS,
    MAX_COUNTED_VALUES,
    MIN_SHARED_ROW,
)
from tenfuse.ir.dtypes import BOOL, INT64

_ALL_SLOTS = COUNTED_CHUNKS * COUNTING_SLOTS
_MOST_ENTRIES = COUNTED_CHUNKS * (MAX_COUNTED_VALUES + 1)  # A key of zero is never seen as new.
_ENTRIES = Setting(MIN_SHARED_ROW - 1)  # Too few for threads to share.


class _Tables(NamedTuple):
    """A slot is empty while its count is zero. Its key is then zero too."""

    row: Row
    by_bits: Setting  # Whether zeros or NaNs that differ in their bits are counted apart.
    keys: Pointer
    counts: Pointer
    overflowed: Pointer

    def chunk(self, number: Vec) -> tuple[Vec, Vec]:
        length = self.row.length
        begin, end = ((length * n).binary("udiv", COUNTED_CHUNKS) for n in (number, number + 1))
        return begin, end

    def table(self, number: Vec) -> tuple[Pointer, Pointer]:
        return self.keys + number * COUNTING_SLOTS, self.counts + number * COUNTING_SLOTS

    def key(self, element: Vec) -> Vec:
        if not self.by_bits.value:
            return ordinal(element)
        is_wide = element.dtype.itemsize == 8
        return element.bitcast(INT64) if is_wide else element.bitcast(INT32).convert("zext", INT64)

    def entries(self, found: Variable) -> Iterator[tuple[Vec, Vec]]:
        """Loops over the full slots of all tables. Gives each one's number among them, and it."""
        function = self.keys.function
        with function.loop(0, _ALL_SLOTS) as loop, function.branch(self.counts[loop.index] > 0):
            yield found.value, loop.index
            found.value += 1


def _counted(context: Pointer, row: Row, spare: Pointer, by_bits: bool) -> _Tables:
    """Leaves the function with false if the row is short, or has too many values."""
    function, keys = context.function, spare.viewed_as(INT64)
    no = function.constant(False, BOOL)
    return_if(row.length < 2 * _ALL_SLOTS * (8 // spare.dtype.itemsize), no)
    overflowed = Pointer.on_stack(function, INT64, 1)
    overflowed[0] = 0
    tables = _Tables(row, Setting(by_bits), keys, keys + _ALL_SLOTS, overflowed)
    in_parallel(context, function.constant(COUNTED_CHUNKS), row.is_shared, _count, tables)
    return_if(overflowed[0].ne(0), no)
    return tables


def _home(key: Vec) -> Vec:
    """Floats differ mostly in their high bits, which a product alone would not spread."""
    mixed = key ^ key.binary("lshr", 32)
    return (mixed * GOLDEN).binary("lshr", 65 - COUNTING_SLOTS.bit_length())


def _slot(key: Vec, keys: Pointer, counts: Pointer, if_new: Callable[[Vec], None]) -> Vec:
    """The key's slot in one table, or the empty one that it would take."""
    function = key.function
    with function.repeat([_home(key)]) as probes:
        (slot,) = probes.values
        probes.leave_if(keys[slot].eq(key), slot)
        with function.branch(counts[slot].eq(0), rare=True):
            if_new(slot)
            probes.leave_if(function.constant(True, BOOL), slot)
        probes.values = [slot + 1 & COUNTING_SLOTS - 1]
    return probes.results[0]


def _count(function: Function, first: Vec, last: Vec, tables: _Tables) -> None:
    with function.loop(first, last) as chunks:
        (keys, counts), different = tables.table(chunks.index), Variable(function.constant(0))
        with function.loop(0, COUNTING_SLOTS, counts.lanes) as loop:
            keys[loop.index] = counts[loop.index] = function.constant(0, INT64, counts.lanes)

        def insert(slot: Vec) -> None:
            with returning(different.value.eq(MAX_COUNTED_VALUES)):
                tables.overflowed.set_flag()
            different.value += 1
            keys[slot] = key

        with function.loop(*tables.chunk(chunks.index)) as loop:
            key = tables.key(tables.row.elements[loop.index])
            counts[_slot(key, keys, counts, insert)] += 1


@procedure(BOOL)
def counted_values(
    function: Function, context: Pointer, row: Row, results: Pointer, spare: Pointer
) -> Vec:
    """Whether `results` now has the sorted row. It and `spare` are as long as the row."""
    tables, dtype = _counted(context, row, spare, by_bits=True), results.dtype
    no, zero = function.constant(False, BOOL), function.constant(0)
    found, values = Variable(zero), Pointer.on_stack(function, dtype, _MOST_ENTRIES)
    for number, slot in tables.entries(found):
        results[number] = (tables.keys + slot).viewed_as(dtype)[0]
    entries = Row(results, found.value, _ENTRIES, no)
    wanted = Windows.whole(found.value)
    ranked_values(function, context, entries, wanted, values, results + _MOST_ENTRIES)
    # A value that several chunks hold has all its elements in its first run.
    starts, altered = (Pointer.on_stack(function, INT64, n) for n in (_MOST_ENTRIES + 1, 2))
    starts[0] = altered[0] = altered[1] = 0
    with function.loop(0, found.value) as loop:
        value, before = values[loop.index], values[greater(loop.index - 1, 0)]
        key, total = tables.key(value), Variable(starts[loop.index])
        with function.branch(key.ne(tables.key(before)) & ordinal(value).eq(ordinal(before))):
            altered[count_true(value.eq(0))] = 1
        with function.loop(0, COUNTED_CHUNKS) as chunks:
            keys, counts = tables.table(chunks.index)
            slot = _slot(key, keys, counts, lambda slot: None)
            with function.branch(counts[slot] > 0):
                total.value += counts[slot]
                counts[slot] = -1
        starts[loop.index + 1] = total.value
    in_parallel(
        context, row.length, row.is_shared, _write_runs, values, starts, found.value, results
    )
    restore(row, Windows.whole(row.length), results, spare, altered)
    return ~no


def _write_runs(
    function: Function,
    first: Vec,
    last: Vec,
    values: Pointer,
    starts: Pointer,
    number: Vec,
    results: Pointer,
) -> None:
    with function.loop(0, number) as loop:
        value, begin = values[loop.index], greater(starts[loop.index], first)
        count = greater(lesser(starts[loop.index + 1], last) - begin, 0)
        for at, lanes in by_vectors(count, results.lanes):
            results[begin + at] = value.splat(lanes)


@procedure(BOOL)
def counted_places(
    function: Function, context: Pointer, row: Row, places: Pointer, spare: Pointer
) -> Vec:
    """Whether `places` now has the row's stable order. It and `spare` are as long as the row."""
    tables = _counted(context, row, spare, by_bits=False)
    no, zero = function.constant(False, BOOL), function.constant(0)
    keys, slots, order, unused = (places + k * _MOST_ENTRIES for k in range(4))
    found = Variable(zero)
    for number, slot in tables.entries(found):
        keys[number], slots[number] = tables.keys[slot], slot
    entries = Row(keys, found.value, _ENTRIES, no)
    ranked_places(function, context, entries, Windows.whole(found.value), order, unused)
    with function.loop(0, found.value, carried=[zero]) as loop:
        slot, (rank,) = slots[order[loop.index]], loop.values
        loop.values = [rank + tables.counts[slot]]
        tables.counts[slot] = rank
    chunks = function.constant(COUNTED_CHUNKS)
    in_parallel(context, chunks, row.is_shared, _hand_out, tables, places)
    return ~no


def _hand_out(function: Function, first: Vec, last: Vec, tables: _Tables, places: Pointer) -> None:
    with function.loop(first, last) as chunks:
        keys, ranks = tables.table(chunks.index)
        with function.loop(*tables.chunk(chunks.index)) as loop:
            key = tables.key(tables.row.elements[loop.index])
            with function.repeat([_home(key)]) as probes:
                (slot,) = probes.values
                probes.leave_if(keys[slot].eq(key), slot)
                probes.values = [slot + 1 & COUNTING_SLOTS - 1]
            rank = ranks[probes.results[0]]
            ranks[probes.results[0]], places[rank] = rank + 1, loop.index
