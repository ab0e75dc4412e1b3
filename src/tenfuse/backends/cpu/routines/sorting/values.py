"""Finds the elements that have given ranks in a row, as a stable sort would leave them.

NaNs are sorted as infinity and -0.0 as 0.0. If there were any, the zeros and the NaNs are then
copied from the row in their own order.
"""

from typing import NamedTuple

import numpy as np

from tenfuse.backends.cpu.llvm import Function, Vec
from tenfuse.backends.cpu.routines.compress import compress
from tenfuse.backends.cpu.routines.procedures import (
    Pointer,
    Setting,
    Variable,
    by_vectors,
    copy,
    count_true,
    greater,
    lesser,
    procedure,
    return_if,
)
from tenfuse.backends.cpu.routines.sorting.quicksort import Windows, sort_range
from tenfuse.backends.cpu.routines.sorting.sample_sort import sample_sort
from tenfuse.cost_model.sorting import MIN_SHARED_ROW
from tenfuse.ir.dtypes import BOOL, INT64


class Row(NamedTuple):
    """`longest` bounds the length, so that short rows need less code."""

    elements: Pointer
    length: Vec
    longest: Setting
    is_shared: Vec  # Whether threads share it.


class _Values(NamedTuple):
    elements: Pointer
    longest: Setting
    altered: Pointer  # Two flags: whether a NaN has been met, and whether -0.0 has.

    def fill(self, keys: Pointer, begin: Vec, count: Vec) -> None:
        if keys.dtype.kind == "f":
            _copy_floats(keys.function, self.elements + begin, keys, count, self.altered)
        else:
            copy(keys.function, self.elements + begin, keys, count)

    def splitter(self, key: Vec) -> Vec:
        return key

    def finish(self, keys: Pointer, begin: Vec, end: Vec, wanted: Windows) -> None:
        sort_range(keys, begin, end, wanted, self.longest)


@procedure()
def _copy_floats(
    function: Function, source: Pointer, keys: Pointer, count: Vec, altered: Pointer
) -> None:
    integer = np.dtype(f"i{keys.dtype.itemsize}")
    flags = {
        lanes: [Variable(function.constant(False, BOOL, lanes)) for _ in range(2)]
        for lanes in (keys.lanes, 1)
    }
    for at, lanes in by_vectors(count, keys.lanes):
        x, (has_nan, has_zero) = source.load(at, lanes), flags[lanes]
        key = x + 0.0
        keys[at] = (key < np.inf).select(key, np.inf)
        has_nan.value |= x.ne(x)
        has_zero.value |= x.eq(0) & x.bitcast(integer).ne(0)
    for k, (of_vectors, of_rest) in enumerate(zip(*flags.values())):
        with function.branch(of_vectors.value.any() | of_rest.value, rare=True):
            (altered + k).set_flag()


@procedure()
def ranked_values(
    function: Function, context: Pointer, row: Row, wanted: Windows, keys: Pointer, spare: Pointer
) -> None:
    """`keys` gets the wanted ranks. It and `spare` are as long as the row."""
    elements, length, zero = row.elements, row.length, function.constant(0)
    source = _Values(elements, row.longest, Pointer.on_stack(function, INT64, 2))
    source.altered[0] = source.altered[1] = 0
    with function.branch(row.is_shared) as branch:
        if row.longest.value >= MIN_SHARED_ROW:
            sample_sort(function, context, source, length, wanted, keys, spare)
        branch.otherwise()
        source.fill(keys, zero, length)
        source.finish(keys, zero, length, wanted)
    restore(row, wanted, keys, spare, source.altered)


def restore(row: Row, wanted: Windows, keys: Pointer, spare: Pointer, altered: Pointer) -> None:
    """Mends the NaNs if the first of two flags is set, and the zeros if the second is."""
    function = keys.function
    for k in range(2 if keys.dtype.kind == "f" else 0):
        with function.branch(altered[k].ne(0), rare=True):
            _restore(function, row.elements, row.length, wanted, keys, spare, of_zeros=bool(k))


@procedure()
def _restore(
    function: Function,
    row: Pointer,
    length: Vec,
    wanted: Windows,
    keys: Pointer,
    spare: Pointer,
    *,
    of_zeros: bool,
) -> None:
    """Puts the row's zeros or NaNs in the wanted ranks that are theirs."""
    stand_in = 0 if of_zeros else np.inf
    with function.loop(0, wanted.number, carried=[function.constant(False, BOOL)]) as loop:
        window = keys + wanted.starts[loop.index]
        misses = (window[0] > stand_in) | (window[wanted.width - 1] < stand_in)
        loop.values = [loop.values[0] | ~misses]
    return_if(~loop.results[0])
    found, negative = Variable(function.constant(0)), Variable(function.constant(0))
    for at, lanes in by_vectors(length, row.lanes):
        x = row.load(at, lanes)
        is_picked = x.eq(0) if of_zeros else x.ne(x)
        spare[found.value] = compress(x, is_picked)
        found.value += count_true(is_picked)
        if of_zeros:
            negative.value += count_true(x < 0)
    first = negative.value if of_zeros else length - found.value
    with function.loop(0, wanted.number) as loop:
        start = wanted.starts[loop.index]
        begin, end = greater(start, first), lesser(start + wanted.width, first + found.value)
        copy(function, spare + (begin - first), keys + begin, greater(end - begin, 0))
