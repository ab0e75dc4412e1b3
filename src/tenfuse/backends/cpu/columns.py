"""For rows of a fixed length, finds the columns in which each test holds and each value is used.

A stencil's conditions are on the column or on the row. Those on the column are known when
compiling, so that a row falls into a few stretches of vectors with constant masks.

    y[i, j] = where(j >= 1 and j <= 12, x[i, j - 1], 0),  j < 14, in vectors of 4

    0..3: mask 0111         4..11: no mask          12..13: mask 10
"""

from __future__ import annotations

from collections import defaultdict
from itertools import groupby
from typing import NamedTuple, TypeAlias

from tenfuse.backends.cpu.integers import is_certain
from tenfuse.ir.sizes import Size, slope, symbols_in
from tenfuse.loopir.expressions import Apply, Holds, Load, Scalar, data_in
from tenfuse.loopir.statements import Nest, Store

Bits: TypeAlias = int  # A set of columns, or of lanes: bit k stands for number k.


class Test(NamedTuple):
    """Holds in the `columns` of those rows in which all `conditions` are zero or more."""

    columns: Bits
    conditions: frozenset[Size] = frozenset()

    def both(self, other: Test) -> Test:
        return Test(self.columns & other.columns, self.conditions | other.conditions)

    @property
    def certain(self) -> Bits:
        """The columns in which it holds on every row."""
        return 0 if self.conditions else self.columns


def between(start: int, stop: int) -> Bits:
    start = max(start, 0)
    return (1 << stop) - (1 << start) if start < stop else 0


def row_limits(load: Load) -> list[Size]:
    """The conditions, of those that may fail, for `load` to be in a row that its buffer has."""
    sides = (side for at, n in zip(load.index[:-1], load.buffer.shape) for side in (at, n - 1 - at))
    return [side for side in sides if not is_certain(side)]


class Columns:
    """The analysis of a map along its last axis, whose `length` is fixed."""

    def __init__(self, nest: Nest, length: int) -> None:
        self.nest, self.length, self.axis = nest, length, nest.axes[-1]
        self.all = between(0, length)
        self.tests: dict[Scalar, Test] = {}
        self.varying: dict[Scalar, None] = {}  # What changes along a row, in order.
        for scalar in nest.scalars:
            if self.axis in symbols_in(*scalar.sizes) or self.varying.keys() & scalar.operands:
                self.varying[scalar] = None
            if test := self._as_test(scalar):
                self.tests[scalar] = test
        self.guards = {store: test for store in nest.stores if (test := self._test(*store.guards))}
        self.used = self._used()
        self.loads = [scalar for scalar in self.varying if isinstance(scalar, Load)]

    @property
    def is_regular(self) -> bool:
        """Whether every access runs along a row of its buffer, and is used only inside that row."""
        return all(
            store in self.guards and self.offset(store) is not None for store in self.nest.stores
        ) and all(
            self.offset(load) is not None
            and not self.used[load] & ~self.inside(load)
            and (load.buffer.is_packed or not (load.buffer.capacity or row_limits(load)))
            for load in self.loads
        )

    def offset(self, access: Load | Store) -> int | None:
        """The element of its buffer's row that `access` has in column zero."""
        buffer, index = access.buffer, access.index
        if buffer.strides[-1:] != (1,) or not isinstance(buffer.shape[-1], int):
            return None
        offset = index[-1] - self.axis.expr
        is_steady = self.axis not in symbols_in(*index[:-1]) and not data_in(*index)
        return offset if isinstance(offset, int) and is_steady and not buffer.is_empty else None

    def inside(self, load: Load) -> Bits:
        """The columns, even past the last, at which `load` is in its buffer's row."""
        offset, length = self.offset(load), load.buffer.shape[-1]
        assert offset is not None and isinstance(length, int)
        # The length of an axis that grows is only nominal.
        is_open = load.buffer.capacity and len(load.index) == 1
        return 0 if is_open else between(-offset, min(length - offset, 2 * self.length))

    def padding(self, store: Store) -> Bits:
        """The columns, even past the last, at which `store` would write what nothing reads."""
        if store.streamed is None:
            return 0
        offset, length = self.offset(store), store.buffer.shape[-1]
        assert offset is not None and isinstance(length, int)
        data = between(store.streamed.start - offset, store.streamed.stop - offset)
        return between(-offset, length - offset) & ~data

    def selection(self, scalar: Scalar) -> Test | None:
        """The test by which `scalar` selects, if it does."""
        selects = isinstance(scalar, Apply) and scalar.function == "where"
        return self.tests.get(scalar.operands[0]) if selects else None

    def stretches(self, lanes: int) -> list[range]:
        """The first columns of a row's vectors, with neighbours whose masks are equal together."""
        tests = [*self.tests.values(), *self.guards.values()]
        sets = {self.all, *(test.columns for test in tests)}
        sets.update(map(self.inside, self.loads), map(self.padding, self.nest.stores))
        vector = between(0, lanes)
        groups = groupby(range(0, self.length, lanes), lambda k: [s >> k & vector for s in sets])
        listed = ([*group] for _, group in groups)
        return [range(firsts[0], firsts[-1] + lanes, lanes) for firsts in listed]

    def _as_test(self, scalar: Scalar) -> Test | None:
        if isinstance(scalar, Holds):
            return self._test(*scalar.sizes)
        is_conjunction = isinstance(scalar, Apply) and scalar.function == "bitwise_and"
        if is_conjunction and all(operand in self.tests for operand in scalar.operands):
            return Test.both(*(self.tests[operand] for operand in scalar.operands))
        return None

    def _test(self, *conditions: Size) -> Test | None:
        """None, unless each condition is on the row alone, or is a fixed limit on the column."""
        test = Test(self.all)
        for condition in conditions:
            step = slope(condition, self.axis)
            if step is None or data_in(condition):
                return None
            rest = condition - self.axis.expr * step
            if step == 0:
                test = test.both(Test(self.all, frozenset([condition])))
            elif not isinstance(rest, int):
                return None
            elif step > 0:
                test = test.both(Test(between(-(rest // step), self.length)))
            else:
                test = test.both(Test(between(0, min(rest // -step + 1, self.length))))
        return test

    def _used(self) -> dict[Scalar, Bits]:
        used: defaultdict[Scalar, Bits] = defaultdict(int)
        for store, guard in self.guards.items():
            used[store.value] |= guard.columns
        for scalar in reversed(self.varying):
            if test := self.selection(scalar):
                _, then, otherwise = scalar.operands
                used[then] |= used[scalar] & test.columns
                used[otherwise] |= used[scalar] & ~test.certain
            else:
                for operand in scalar.operands:
                    used[operand] |= used[scalar]
        return used
