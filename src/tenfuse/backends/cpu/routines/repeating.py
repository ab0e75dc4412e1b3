"""Writes each place as often as its count says. A short run takes one store, and no branch."""

from tenfuse.backends.cpu.llvm import Function, Vec
from tenfuse.backends.cpu.routines.calls import RoutineCall, emits
from tenfuse.backends.cpu.routines.procedures import Pointer, greater, lesser, procedure
from tenfuse.ops.searching import RepeatedPlaces

_LANES = 8


@emits(RepeatedPlaces)
def emit_repeats(op: RepeatedPlaces, call: RoutineCall) -> None:
    (counts,), (places,), function = call.operands, call.results, call.function
    given = (each for x in (counts, places) for each in (Pointer.to(function, x), *x.shape))
    _repeat(function, *given)


@procedure()
def _repeat(function: Function, counts: Pointer, length: Vec, places: Pointer, total: Vec) -> None:
    with function.loop(0, length, carried=[function.constant(0)]) as runs:
        (begin,), place = runs.values, runs.index
        end = begin + lesser(greater(counts[place], 0), total - begin)
        with function.branch(end + _LANES <= total) as branch:  # Later runs overwrite the excess.
            places[begin] = place.splat(_LANES)
            with function.loop(begin + _LANES, end, _LANES) as loop:
                places[loop.index] = place.splat(_LANES)
            branch.otherwise()
            with function.loop(begin, end) as loop:
                places[loop.index] = place
        runs.values = [end]
