"""Sorts rows, or selects ranks of them. Threads take whole rows, or share each long one."""

from contextlib import ExitStack
from typing import NamedTuple

from tenfuse.backends.cpu.llvm import UINT8, Function, Vec
from tenfuse.backends.cpu.routines.calls import RoutineCall, emits
from tenfuse.backends.cpu.routines.procedures import (
    Pointer,
    Setting,
    copy,
    greater,
    in_parallel,
    lesser,
    size_of,
)
from tenfuse.backends.cpu.routines.sorting.counting import counted_places, counted_values
from tenfuse.backends.cpu.routines.sorting.monotonic import read_off
from tenfuse.backends.cpu.routines.sorting.places import ranked_places
from tenfuse.backends.cpu.routines.sorting.quicksort import Windows
from tenfuse.backends.cpu.routines.sorting.tiny import sort_tiny
from tenfuse.backends.cpu.routines.sorting.values import Row, ranked_values
from tenfuse.cost_model.sorting import (
    MAX_SELECTED_RANKS,
    MAX_TINY_ROW,
    MIN_SHARED_ELEMENTS,
    MIN_SHARED_ROW,
    NETWORK_VECTORS,
    SHARED_ROW_PER_ROW,
)
from tenfuse.ir.dtypes import BOOL, INT64
from tenfuse.ir.sizes import interval
from tenfuse.ops.sorting import Select, Sort, Sorting


class _Rows(NamedTuple):
    context: Pointer
    first: Row
    number: Vec
    groups: Vec
    gives_places: Setting
    results: Pointer
    spare: Pointer

    def of_groups(self, begin: Vec, end: Vec) -> tuple[Vec, Vec]:
        first, last = ((at * self.number).binary("udiv", self.groups) for at in (begin, end))
        return first, last

    def arrange(
        self, number: Vec, wanted: Windows, keys: Pointer, group: Vec, *, is_whole: bool
    ) -> None:
        """Puts the wanted ranks of one row in `keys`."""
        function, length = number.function, self.first.length
        row = self.first._replace(elements=self.first.elements + number * length)
        spare, gives_places = self.spare + group * length, bool(self.gives_places.value)
        short = NETWORK_VECTORS * row.elements.lanes
        with ExitStack() as otherwise:  # Each way that fails leaves the row to the next.
            if row.longest.value > short:
                with function.branch(length > short) as branch:
                    branch.give(read_off(function, row, wanted, keys, gives_places=gives_places))
                    branch.otherwise()
                    branch.give(function.constant(False, BOOL))
                otherwise.enter_context(function.branch(~branch.results[0]))
            if row.longest.value >= MIN_SHARED_ROW and (gives_places or is_whole):
                counted = counted_places if gives_places else counted_values
                is_done = counted(function, self.context, row, keys, spare)
                otherwise.enter_context(function.branch(~is_done))
            ranked = ranked_places if gives_places else ranked_values
            ranked(function, self.context, row, wanted, keys, spare)


@emits(Sort)
@emits(Select)
def emit_sort(op: Sorting, call: RoutineCall) -> None:
    function, source = call.function, call.operands[0]
    *leading, length = source.shape
    number, groups = size_of(function, leading), call.scratch[0].shape[0]
    context, fixed = Pointer(function, call.context, UINT8), source.type.shape[-1]
    if isinstance(op, Sort) and isinstance(fixed, int) and fixed <= MAX_TINY_ROW:
        pointers = (Pointer.to(function, each) for each in (source, *call.results))
        arguments = Setting(fixed), Setting(op.gives_places), *pointers
        in_parallel(context, number, number * fixed >= MIN_SHARED_ELEMENTS, sort_tiny, *arguments)
        return
    most = int(min(interval(source.type.shape[-1])[1], MIN_SHARED_ROW))
    is_shared = function.constant(False, BOOL)
    if most == MIN_SHARED_ROW:
        is_shared = length >= greater(number * SHARED_ROW_PER_ROW, MIN_SHARED_ROW)
    # Rounding the bound lets rows of like lengths share their code.
    longest = Setting(most if most == MIN_SHARED_ROW else min(_rounded(most), MIN_SHARED_ROW - 1))
    rows = _Rows(
        context,
        Row(Pointer.to(function, source), length, longest, is_shared),
        number,
        groups,
        Setting(op.gives_places),
        *(Pointer.to(function, each) for each in (call.results[0], call.scratch[0])),
    )
    pays = ~is_shared & (number * length >= MIN_SHARED_ELEMENTS)
    with function.branch((length > 0) & (call.results[0].shape[-1] > 0)):
        if not isinstance(op, Select):
            in_parallel(context, groups, pays, _sort_rows, rows)
            return
        starts, count = call.operands[1], call.operands[1].shape[-1]
        width = call.results[0].shape[-1].binary("udiv", count)
        wanted = Windows(Pointer.to(function, starts), count, width)
        keys = Pointer.to(function, call.scratch[1])
        in_parallel(context, groups, pays, _select_from_rows, rows, wanted, keys)


def _rounded(length: int) -> int:
    return 1 << max(length - 1, 0).bit_length()


def _sort_rows(function: Function, begin: Vec, end: Vec, rows: _Rows) -> None:
    wanted = Windows.whole(rows.first.length)
    with function.loop(*rows.of_groups(begin, end)) as loop:
        rows.arrange(
            loop.index, wanted, rows.results + loop.index * wanted.width, begin, is_whole=True
        )


def _select_from_rows(
    function: Function, begin: Vec, end: Vec, rows: _Rows, given: Windows, scratch: Pointer
) -> None:
    length, (_, number, width) = rows.first.length, given
    wanted = given._replace(starts=Pointer.on_stack(function, INT64, MAX_SELECTED_RANKS))
    keys = scratch + begin * length
    with function.loop(*rows.of_groups(begin, end)) as loop:
        first = loop.index * number
        with function.loop(0, number) as each:
            start = given.starts[first + each.index]
            wanted.starts[each.index] = greater(lesser(start, length - width), 0)
        rows.arrange(loop.index, wanted, keys, begin, is_whole=False)
        with function.loop(0, number) as each:
            target = rows.results + (first + each.index) * width
            copy(function, keys + wanted.starts[each.index], target, width)
