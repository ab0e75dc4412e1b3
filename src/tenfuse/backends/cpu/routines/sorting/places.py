"""Finds the places of the elements that have given ranks in a row, in a stable order.

An element's leading bits are packed above its place in one key, so that the quicksort moves both at
once and breaks ties by place. Where a run of keys has the same leading bits, the next ones are
packed and sorted in turn. A key is a float64, since AVX2 has no minimum of int64s.
"""

from typing import NamedTuple

import numpy as np

from tenfuse.backends.cpu.llvm import INT32, Function, Vec
from tenfuse.backends.cpu.routines.procedures import (
    Pointer,
    Setting,
    Variable,
    bit_length,
    by_vectors,
    counting,
    extremes,
    greater,
    lesser,
    procedure,
    returning,
)
from tenfuse.backends.cpu.routines.sorting.quicksort import Windows, partition, sort_all, sort_range
from tenfuse.backends.cpu.routines.sorting.sample_sort import sample_sort
from tenfuse.backends.cpu.routines.sorting.values import Row
from tenfuse.cost_model.sorting import MIN_SHARED_ROW
from tenfuse.ir.dtypes import BOOL, FLOAT64, INT64

# Any number of this many bits is, with the bias, the bits of a normal float64.
_KEY_BITS, _BIAS = 62, 1 << 61


def ordinal(x: Vec) -> Vec:
    """An int64 that orders as `x` does. Zeros are equal, and so are NaNs, which come last."""
    if x.dtype.kind == "f":
        integer = INT64 if x.dtype == FLOAT64 else INT32
        most, bits = np.iinfo(integer).max, (x + 0.0).bitcast(integer)
        x = x.ne(x).select(most, (bits < 0).select(bits ^ most, bits))
    return x if x.dtype == INT64 else x.convert("sext", INT64)


class _Packed(NamedTuple):
    elements: Pointer
    longest: Setting
    least: Vec  # No ordinal is less.
    place_bits: Vec
    dropped: Vec  # How many low bits of an ordinal a key leaves out.

    @property
    def place_mask(self) -> Vec:
        return (self.place_bits.like(1) << self.place_bits) - 1

    def key(self, x: Vec, place: Vec) -> Vec:
        """As an integer."""
        digits = (ordinal(x) - self.least).binary("lshr", self.dropped) << self.place_bits
        return (digits & (1 << _KEY_BITS) - 1 | place) + _BIAS

    def fill(self, keys: Pointer, begin: Vec, count: Vec) -> None:
        _pack(keys.function, self, keys.viewed_as(INT64), begin, count)

    def splitter(self, key: Vec) -> Vec:
        """No run of equal leading bits is divided between buckets."""
        return (key.bitcast(INT64) & ~self.place_mask).bitcast(FLOAT64)

    def finish(self, keys: Pointer, begin: Vec, end: Vec, wanted: Windows) -> None:
        """There is one window. It widens to whole runs, since any of a run may belong in it."""
        function, start = keys.function, wanted.starts[0]
        sort_range(keys, begin, end, wanted, self.longest)
        first, last = greater(start, begin), lesser(start + wanted.width, end)
        with function.branch(self.dropped > 0) as branch:
            low = self.splitter(keys[first])
            high = (keys[last - 1].bitcast(INT64) | self.place_mask).bitcast(FLOAT64)
            branch.give(
                begin + partition(function, keys + begin, first - begin, low, takes_equals=False),
                last + partition(function, keys + last, end - last, high, takes_equals=True),
            )
            branch.otherwise()
            branch.give(first, last)
        first, last = branch.results
        _unpack(function, self, keys.viewed_as(INT64) + first, last - first)


@procedure()
def _pack(function: Function, packed: _Packed, keys: Pointer, begin: Vec, count: Vec) -> None:
    for at, lanes in by_vectors(count, keys.lanes):
        keys[at] = packed.key(packed.elements.load(begin + at, lanes), counting(begin + at, lanes))


@procedure()
def _unpack(function: Function, packed: _Packed, keys: Pointer, count: Vec) -> None:
    """Turns keys that are sorted by their leading bits into places in the order of the elements."""
    mask = packed.place_mask
    with returning(packed.dropped.eq(0)):
        for at, lanes in by_vectors(count, keys.lanes):
            keys[at] = keys.load(at, lanes) & mask
    lanes, done = keys.lanes, Variable(function.constant(0))
    with function.repeat() as runs:
        with function.repeat() as singles:
            at = done.value
            singles.leave_if(at + lanes >= count)
            some = keys.load(at, lanes)
            singles.leave_if(((some ^ keys.load(at + 1, lanes)) <= mask).any())
            keys[at] = some & mask
            done.value = at + lanes
        begin = done.value
        runs.leave_if(begin >= count)
        first = keys[begin]
        with function.repeat([begin + 1]) as loop:
            (end,) = loop.values
            loop.leave_if(end >= count, end)
            loop.leave_if((keys[end] ^ first) > mask, end)
            loop.values = [end + 1]
        done.value = loop.results[0]
        with function.branch(done.value.eq(begin + 1)) as branch:
            keys[begin] = first & mask
            branch.otherwise()
            _refine(packed, keys + begin, done.value - begin)


def _refine(packed: _Packed, run: Pointer, count: Vec) -> None:
    """Orders a run of keys by their elements' next bits."""
    function = run.function
    finer = packed._replace(dropped=greater(packed.dropped - (_KEY_BITS - packed.place_bits), 0))
    initial = function.constant(0), function.constant(False, BOOL)
    with function.loop(0, count, carried=initial) as loop:
        previous, is_unsorted = loop.values
        place = run[loop.index] & packed.place_mask
        run[loop.index] = key = finer.key(packed.elements[place], place)
        loop.values = [key, is_unsorted | (key < previous)]
    with function.branch(loop.results[1]):
        sort_all(run.viewed_as(FLOAT64), count, packed.longest)
    _unpack(function, finer, run, count)


def _span(row: Row) -> tuple[Vec, Vec]:
    """A bound below the row's ordinals, and how many bits their distances from it take."""
    function, elements = row.length.function, row.elements
    if elements.dtype != INT64:
        bits = 8 * elements.dtype.itemsize
        return function.constant(-1 << bits - 1), function.constant(bits)
    least, most = extremes(elements, row.length)
    return least, bit_length(most - least)


@procedure()
def ranked_places(
    function: Function, context: Pointer, row: Row, wanted: Windows, places: Pointer, spare: Pointer
) -> None:
    """`places` gets the ranks of one window. It and `spare` are as long as the row."""
    length, zero = row.length, function.constant(0)
    (least, bits), place_bits = _span(row), bit_length(length - 1)
    dropped = greater(bits + place_bits - _KEY_BITS, 0)
    source = _Packed(row.elements, row.longest, least, place_bits, dropped)
    keys = places.viewed_as(FLOAT64)
    with function.branch(row.is_shared) as branch:
        if row.longest.value >= MIN_SHARED_ROW:
            sample_sort(function, context, source, length, wanted, keys, spare.viewed_as(FLOAT64))
        branch.otherwise()
        source.fill(keys, zero, length)
        source.finish(keys, zero, length, wanted)
