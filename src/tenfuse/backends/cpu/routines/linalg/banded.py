"""Kernels for narrow bands. A window of the rows that a step changes stays in registers."""

from functools import partial, reduce
from operator import add

import numpy as np

from tenfuse.backends.cpu.llvm import Vec
from tenfuse.backends.cpu.routines.calls import RoutineCall, emits
from tenfuse.backends.cpu.routines.linalg.lanes import Index, Kernel, Strided, as_vec, lesser
from tenfuse.backends.cpu.routines.linalg.stacks import Method, emit_stack
from tenfuse.ops.linalg import BandedFactors, BandedSolve
from tenfuse.runtime.linalg import least_pivot


@emits(BandedFactors)
def _banded_factors(op: BandedFactors, call: RoutineCall) -> None:
    emit_stack(op, call, Method(partial(_factor, op)), None)


@emits(BandedSolve)
def _banded_solve(op: BandedSolve, call: RoutineCall) -> None:
    emit_stack(op, call, Method(partial(_solve, op)), None)


def _pivot_first(offset: Vec, values: list[Vec]) -> list[Vec]:
    """`values`, with the first and the one at `offset` exchanged."""
    first, others = values[0], list(enumerate(values))[1:]
    pivot = reduce(lambda old, pair: offset.eq(pair[0]).select(pair[1], old), others, first)
    return [pivot, *(offset.eq(row).select(first, value) for row, value in others)]


def _factor(op: BandedFactors, k: Kernel, bands: Strided, factors: Strided, flag: Strided) -> None:
    """It divides, and fuses no product with a sum, so that three diagonals round as in `gtsv`."""
    function, n, lower, zero = k.function, as_vec(k.function, bands.shape[1]), op.lower, k.number(0)

    def element(row: int, column: int, step: Index) -> Vec:
        """Of the window whose corner is on the diagonal at `step`, before any elimination."""
        if column - row > op.upper:
            return zero
        stored = bands.load(op.upper + row - column, lesser(step + column, n - 1))
        return (n > step + max(row, column)).select(stored, zero)

    with function.branch(n > 0):
        first = [element(row, column, 0) for column in range(op.width - 1) for row in range(lower)]
        with function.loop(0, n, carried=[zero.eq(0), *first]) as loop:
            step, (is_trusted, *old) = loop.index, loop.values
            old += [zero] * lower
            columns = [
                [*old[column * lower : (column + 1) * lower], element(lower, column, step)]
                for column in range(op.width)
            ]
            offset, largest = zero, abs(columns[0][0])
            for row, size in list(enumerate(map(abs, columns[0])))[1:]:
                is_larger = size > largest
                offset, largest = is_larger.select(row, offset), is_larger.select(size, largest)
            columns = [_pivot_first(offset, column) for column in columns]
            multipliers = [value / columns[0][0] for value in columns[0][1:]]
            for place, value in enumerate([*(c[0] for c in columns), *multipliers, offset]):
                factors.store(value, step, place)
            scale = reduce(add, (abs(bands.load(row, step)) for row in range(op.width)))
            is_trusted &= largest > scale.fma(least_pivot(k.dtype), float(np.finfo(k.dtype).tiny))
            rest = [x - f * top for top, *below in columns[1:] for x, f in zip(below, multipliers)]
            loop.values = [is_trusted, *rest]
        with function.branch((~loop.results[0]).any(), rare=True):
            flag.store(True)


def _solve(op: BandedSolve, k: Kernel, factors: Strided, b: Strided, x: Strided) -> None:
    function, n, width = k.function, as_vec(k.function, b.shape[0]), op.width

    def given(row: Index) -> Vec:
        """Rows past the end are never picked as pivots, so they may hold anything."""
        return b.load(lesser(row, n - 1))

    with function.branch(n > 0):
        with function.loop(0, n, carried=[*map(given, range(op.lower))]) as loop:
            step = loop.index
            window = [*loop.values, given(step + op.lower)]
            pivot, *below = _pivot_first(factors.load(step, width + op.lower), window)
            x.store(pivot, step)
            multipliers = (factors.load(step, width + row) for row in range(op.lower))
            loop.values = [(-f).fma(pivot, value) for f, value in zip(multipliers, below)]
        with function.loop(0, n, carried=[k.number(0)] * (width - 1)) as loop:
            step = n - 1 - loop.index
            found = x.load(step)
            for place in reversed(range(1, width)):  # The newest unknown is needed last.
                found = (-factors.load(step, place)).fma(loop.values[place - 1], found)
            found *= 1 / factors.load(step, 0)  # The division does not wait for the row before.
            x.store(found, step)
            loop.values = [found, *loop.values][: width - 1]
