"""Emits integer expressions, for one point or for the lanes of a vector."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache, reduce
from itertools import groupby

from tenfuse.backends.cpu import elementwise
from tenfuse.backends.cpu.llvm import INT32, Function, Vec
from tenfuse.ir.dtypes import INT64, DType
from tenfuse.ir.indexing import Axis
from tenfuse.ir.sizes import (
    Atom,
    Expr,
    Product,
    Quotient,
    Remainder,
    Size,
    Symbol,
    provably_le,
    slope,
    symbols_in,
    terms,
)
from tenfuse.loopir.expressions import Datum, Scalar
from tenfuse.loopir.index_arithmetic import magnitude, may_truncate, primitive_of

_INT32_LIMIT = 1 << 30  # The spare bit is for the lanes past the end of an axis.


@dataclass(frozen=True)
class Lanes:
    """`count` consecutive values of `symbol`, from its bound value on.

    With `pitch`, the symbol counts along rows of that length laid end to end.
    """

    symbol: Symbol | None = None
    count: int = 1
    pitch: int | None = None
    # Conditions known to be zero or more in every lane.
    assumed: frozenset[Size] = frozenset()
    # What is zero or more in the lanes that are not past the axis's end, unless all are known so.
    on_axis: Size | None = None


@dataclass
class Integers:
    """The values of symbols at one place in a function. `datum` emits an index that is data."""

    function: Function
    datum: Callable[[Scalar], Vec]
    bound: dict[Symbol, Vec] = field(default_factory=dict)
    lanes: Lanes = field(default_factory=Lanes)
    in_bounds: bool = False  # Whether every load here is known to be inside its buffer.

    def with_bound(self, symbol: Symbol, value: Vec) -> Integers:
        return replace(self, bound={**self.bound, symbol: value})

    def is_uniform(self, size: Size) -> bool:
        """Whether `size` is the same in all lanes."""
        return self.lanes.count == 1 or not any(
            self.datum(symbol.scalar).lanes > 1
            if isinstance(symbol, Datum)
            else symbol == self.lanes.symbol
            for symbol in symbols_in(size)
        )

    def first(self, size: Size) -> Vec:
        """The int64 value in the first lane."""
        if isinstance(size, int):
            return self.function.constant(size)
        total = None
        for is_outer, group in outermost_first(size):
            for atom, k in group:
                term = self._first_of(atom) * k if k != 1 else self._first_of(atom)
                total = term if total is None else total + term
            assert total is not None
            if is_outer:  # LLVM would take the sum apart, and run out of registers.
                total = total.named(self.function.pure(f"freeze {total.typed}"))
        assert total is not None
        return total + size.constant if size.constant else total

    def _first_of(self, atom: Atom) -> Vec:
        if isinstance(atom, Datum):
            return self.datum(atom.scalar).lane(0)
        if isinstance(atom, Symbol):
            return self.bound[atom]
        return _compound(atom, *map(self.first, atom.operands))

    def each(self, size: Size, dtype: DType = INT64) -> Vec:
        """The value in each lane; a scalar if it is uniform."""
        if self.is_uniform(size):
            return elementwise.cast(self.first(size), dtype)
        moving, fixed = self._split(size, dtype)
        return moving + elementwise.cast(self.first(fixed), dtype)

    def _split(self, size: Size, dtype: DType) -> tuple[Vec, Size]:
        """`size` as a vector plus a part that is the same in all lanes."""
        assert isinstance(size, Expr)
        vectors, fixed = [], size + 0
        for atom, factor in size.sorted_terms():
            if atom == self.lanes.symbol:
                steps = [factor * lane for lane in range(self.lanes.count)]
                vectors.append(self.function.vector(steps, dtype))
            elif not self.is_uniform(atom.expr):
                vector = self._each_of(atom, dtype)
                vectors.append(vector * factor if factor != 1 else vector)
                fixed -= atom.expr * factor
        return _sum(vectors), fixed

    def _each_of(self, atom: Atom, dtype: DType) -> Vec:
        if isinstance(atom, Datum):
            return self.datum(atom.scalar)
        symbol, pitch = self.lanes.symbol, self.lanes.pitch
        if symbol and pitch and atom.expr in (symbol.expr // pitch, symbol.expr % pitch):
            rows = _sum(wrapped.convert("zext", dtype) for wrapped in self.past_row_ends())
            if isinstance(atom, Quotient):
                return rows + elementwise.cast(self.first(atom.expr), dtype)
            columns = self._unwrapped_columns()
            for wrapped in self.past_row_ends():
                columns = wrapped.select(columns - pitch, columns)
            return elementwise.cast(columns, dtype)
        return _compound(atom, *(self.each(operand, dtype) for operand in atom.operands))

    def _unwrapped_columns(self) -> Vec:
        """Each lane's distance from the start of the first lane's row."""
        assert self.lanes.symbol and self.lanes.pitch
        column = elementwise.cast(self.first(self.lanes.symbol.expr % self.lanes.pitch), INT32)
        return self.function.vector(range(self.lanes.count), INT32) + column

    def past_row_ends(self) -> list[Vec]:
        """For each row that may end inside the vector, a mask of the lanes beyond its end."""
        count, pitch = self.lanes.count, self.lanes.pitch
        assert pitch
        return [self._unwrapped_columns() >= end for end in range(pitch, pitch + count - 1, pitch)]

    def holds(self, conditions: Iterable[Size]) -> Vec | None:
        """The lanes in which all `conditions` are zero or more, or None if that is known."""
        tests = [self._holds(c) for c in map(linearised, conditions) if not self.knows(c)]
        tests.sort(key=lambda test: (test.lanes, test.text))
        return reduce(lambda a, b: a & b, tests) if tests else None

    def knows(self, condition: Size) -> bool:
        if condition in self.lanes.assumed or is_certain(condition):
            return True
        return self.lanes.count == 1 and self.function.has_built(self._fact(condition))

    def assume(self, condition: Size) -> None:
        """Notes that `condition`, which has no data in it, is zero or more from here on."""
        self.function.once(self._fact(condition), lambda: None)

    def _fact(self, condition: Size) -> Hashable:
        values = ((s, self.bound[s].text) for s in symbols_in(condition) if s in self.bound)
        return condition, frozenset(values)

    def _holds(self, condition: Size) -> Vec:
        if self.is_uniform(condition):
            return self.first(condition) >= 0
        dtype = narrowest(condition)
        if dtype == INT64 and (step := self._lane_step(condition)) is not None:
            return self.is_at_least(step, self.first(-condition))
        moving, fixed = self._split(condition, dtype)
        return moving >= elementwise.cast(self.first(-fixed), dtype)

    def _lane_step(self, size: Size) -> int | None:
        """How much `size` grows from one lane to the next, if that is constant and small."""
        assert self.lanes.symbol
        step = slope(size, self.lanes.symbol)
        is_small = step is not None and abs(step) * self.lanes.count < _INT32_LIMIT
        return (
            step
            if step and is_small and self.is_uniform(size - self.lanes.symbol.expr * step)
            else None
        )

    def is_at_least(self, step: int, limit: Vec) -> Vec:
        """The lanes k in which `k * step >= limit`, compared in 32 bits."""
        clamped = limit.intrinsic("smax", -_INT32_LIMIT).intrinsic("smin", _INT32_LIMIT)
        steps = self.function.vector([lane * step for lane in range(self.lanes.count)], INT32)
        return steps >= elementwise.cast(clamped, INT32)

    def on_axis(self) -> Vec | None:
        """The lanes that have not run off the end of the axis, or None if none can have."""
        return None if self.lanes.on_axis is None else self._holds(self.lanes.on_axis)


@lru_cache(maxsize=1 << 14)
def is_certain(condition: Size) -> bool:
    return provably_le(0, condition)


@lru_cache(maxsize=1 << 14)
def linearised(condition: Size) -> Size:
    """The same condition with a quotient multiplied out, if it has one."""
    for atom, factor in terms(condition).items():
        if isinstance(atom, Quotient) and abs(factor) == 1 and isinstance(atom.operands[1], int):
            (value, by), rest = atom.operands, condition - atom.expr * factor
            return rest * by + (value if factor > 0 else by - 1 - value)
    return condition


def has_run_time_stride(size: Size) -> bool:
    return any(
        atom.operands and not isinstance(atom.operands[1], int)
        for atom in terms(size)
        if isinstance(atom, Product | Quotient | Remainder)
    )


def level_of(atom: Atom) -> float:
    """How many of a nest's loops `atom` must be computed inside. Data counts as inside them all."""
    levels = (
        math.inf if isinstance(s, Datum) else s.position + 1
        for s in atom.symbols
        if isinstance(s, Axis | Datum)
    )
    return max(levels, default=0)


@lru_cache(maxsize=1 << 14)
def outermost_first(size: Expr) -> list[tuple[bool, list[tuple[Atom, int]]]]:
    """The terms in groups, so that an inner loop finds the sum of the outer ones made.

    LLVM finds that itself where all strides are constants. A group is marked if it is a sum of
    products that no loop of the nest changes.
    """
    ordered = size.sorted_terms()
    if not has_run_time_stride(size):
        return [(False, ordered)]
    ordered.sort(key=lambda term: level_of(term[0]))
    groups = groupby(ordered, lambda term: level_of(term[0]) == 0)
    listed = [(is_outer, [*group]) for is_outer, group in groups]
    return [(is_outer and len(group) > 1, group) for is_outer, group in listed]


def narrowest(size: Size) -> DType:
    """int32, which has more lanes to a register, if nothing in `size` can overflow it."""
    operands = (operand for atom in terms(size) for operand in atom.operands)
    fits = magnitude(size) < _INT32_LIMIT and INT64 not in map(narrowest, operands)
    return INT32 if fits else INT64


def _sum(vectors: Iterable[Vec]) -> Vec:
    return reduce(lambda a, b: a + b, vectors)


def if_outside(
    index: Vec, length: Vec, name: str, compute: Callable[[], Vec], usual: Vec | None = None
) -> Vec:
    """`usual`, or `index`, if that is from 0 up to `length`. Otherwise what `compute` emits.

    The jump is always predicted, so a load at the index need not wait for the comparison.
    """
    function = index.function

    def emit() -> Vec:
        with function.branch(index.binary("icmp uge", length), rare=True) as branch:
            branch.give(compute())
            branch.otherwise()
            branch.give(index if usual is None else usual)
        return branch.results[0]

    return function.once((name, index.text, length.text), emit)


def _compound(atom: Atom, a: Vec, b: Vec) -> Vec:
    primitive, divisor = primitive_of(atom), atom.operands[1]
    if primitive == "multiply":
        return a * b
    if primitive in ("minimum", "maximum"):
        return a.intrinsic("smin" if primitive == "minimum" else "smax", b)
    if primitive == "remainder" and not (isinstance(divisor, int) and divisor.bit_count() == 1):
        size = atom.operands[0]
        if provably_le(-divisor, size) and provably_le(size + 1, 2 * divisor):
            above = a if provably_le(size + 1, divisor) else (a >= b).select(a - b, a)
            return above if provably_le(0, size) else (a < 0).select(a + b, above)
        if a.lanes == b.lanes == 1 and not may_truncate(atom):
            # So a negative index wraps, but few indices are negative.
            length = b if provably_le(0, divisor) else b.intrinsic("smax", 0)
            return if_outside(a, length, primitive, lambda: elementwise.apply(primitive, a, b))
    if may_truncate(atom):
        # Where the divisor is not positive the result is unused, but dividing must not trap.
        by = divisor if isinstance(divisor, int) else b.intrinsic("smax", 1)
        return a.binary("udiv" if primitive == "floor_divide" else "urem", by)
    return elementwise.apply(primitive, a, b)
