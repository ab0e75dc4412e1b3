"""Serves a row that is already sorted, or sorted backwards."""

from tenfuse.backends.cpu.llvm import INT32, Function, Vec
from tenfuse.backends.cpu.routines.procedures import (
    Pointer,
    Variable,
    by_vectors,
    counting,
    procedure,
    return_if,
)
from tenfuse.backends.cpu.routines.sorting.quicksort import Windows
from tenfuse.backends.cpu.routines.sorting.values import Row
from tenfuse.ir.dtypes import BOOL, INT64


@procedure(BOOL)
def read_off(
    function: Function, row: Row, wanted: Windows, results: Pointer, *, gives_places: bool
) -> Vec:
    """Whether the row is such, and `results` now has the wanted ranks."""
    elements, length, yes = row.elements, row.length, function.constant(True, BOOL)
    rises, falls = Variable(yes), Variable(yes)
    bits = INT64 if elements.dtype.itemsize == 8 else INT32
    for at, lanes in by_vectors(length - 1, 2 * elements.lanes):
        a, b = elements.load(at, lanes), elements.load(at + 1, lanes)
        is_in_order = (a <= b) | b.ne(b) if a.dtype.kind == "f" else a <= b
        rises.value &= ~(~is_in_order).any()
        # Reversing equal elements shows in their places, but not in the same bits.
        may_swap = a > b if gives_places else (a > b) | a.bitcast(bits).eq(b.bitcast(bits))
        falls.value &= ~(~may_swap).any()
        return_if(~(rises.value | falls.value), ~yes)

    def taken(first: Vec, lanes: int) -> Vec:
        return counting(first, lanes) if gives_places else elements.load(first, lanes)

    with function.loop(0, wanted.number) as loop:
        start = wanted.starts[loop.index]
        with function.branch(rises.value) as branch:
            for at, lanes in by_vectors(wanted.width, results.lanes):
                results[start + at] = taken(start + at, lanes)
            branch.otherwise()
            for at, lanes in by_vectors(wanted.width, results.lanes):
                mirrored = taken(length - lanes - start - at, lanes)
                results[start + at] = mirrored.shuffle(range(lanes)[::-1])
    return yes
