"""Replaces each symbol that a loop's body defines by its value.

A symbol has one value and promises a range, and lanes keep to neither. An index that counts from
the end if it is negative is assumed not to be, where its lanes then lie side by side.

    let k = where(less(i - w[], 0), i - w[] + n, i - w[])       assume i - w[] >= 0
    y[i] = x[k]                                         =>      y[i] = x[i - w[]]
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from tenfuse.cost_model.fixed import MIN_UNWRAPPED_LENGTH
from tenfuse.ir.dtypes import INT64
from tenfuse.ir.estimates import estimate
from tenfuse.ir.sizes import Remainder, Size, Symbol, provably_le, slope, symbols_in, terms
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.expressions import (
    Apply,
    Scalar,
    Substituter,
    as_size,
    data_in,
    holds,
    load,
)
from tenfuse.loopir.rewriting import (
    Names,
    assignments,
    names_in,
    names_in_sizes,
    rewritten,
    stores_in,
)
from tenfuse.loopir.statements import Assert, For, Let, Stmt, buffers_of, walk
from tenfuse.loopir.wrapping import as_conditions, as_wrapped


@dataclass
class Body:
    """The statements of one trip. They are right only where the `assumptions` hold."""

    counter: Symbol
    own: set[Buffer]  # Scalars that live within one trip.
    changing: Names  # The buffers that a trip writes, and the counters of its inner loops.
    stmts: list[Stmt] = field(default_factory=list)
    assumptions: list[Scalar] = field(default_factory=list)

    def assume(self, *conditions: Size) -> None:
        tests = (holds(c) for c in conditions if not provably_le(0, c))
        self.assumptions = list(dict.fromkeys([*self.assumptions, *tests]))

    def is_steady(self, size: Size) -> bool:
        """Whether `size` can be computed before the trips begin."""
        return self.changing.isdisjoint(names_in_sizes(size))

    def step(self, size: Size) -> int | None:
        """How much a steady `size` grows from one trip to the next, if that is a constant."""
        is_even = self.is_steady(size) and self.counter not in names_in(*data_in(size))
        return slope(size, self.counter) if is_even else None


class _Unwrapper(Substituter):
    """Also takes `i % n` to be `i`, if `i` moves along a long axis."""

    def __init__(self, values: Mapping[Symbol, Size], body: Body) -> None:
        super().__init__(values)
        self._body = body

    def sizes(self, sizes: Iterable[Size]) -> tuple[Size, ...]:
        return tuple(map(self._unwrapped, super().sizes(sizes)))

    def _unwrapped(self, size: Size) -> Size:
        body = self._body
        for atom, factor in terms(size).items():
            if isinstance(atom, Remainder):
                index, length = atom.operands
                is_long = estimate(length) >= MIN_UNWRAPPED_LENGTH and body.step(length) == 0
                if is_long and body.step(index) in (-1, 1):
                    body.assume(index, length - 1 - index)
                    size += (index - atom.expr) * factor
        return size


def inline_lets(loop: For, own: set[Buffer]) -> Body | None:
    """None if the layout of some buffer changes from trip to trip."""
    inside = list(walk(loop.body))
    counters = {stmt.counter for stmt in inside if isinstance(stmt, For)}
    defined = {loop.counter, *counters, *(s.symbol for s in inside if isinstance(s, Let))}
    for buffer in {buffer for stmt in inside for buffer in buffers_of(stmt)}:
        if not defined.isdisjoint(symbols_in(*buffer.shape, *buffer.strides)):
            return None
    body = Body(loop.counter, set(own), {*counters, *(s.buffer for s in stores_in(loop.body))})

    def inlined(stmts: list[Stmt], values: dict[Symbol, Size]) -> list[Stmt]:
        result: list[Stmt] = []
        values = dict(values)
        for stmt in stmts:
            by = _Unwrapper(values, body)
            if not isinstance(stmt, Let):
                copy = rewritten(stmt, by, lambda block: inlined(block, values))
                tested = as_conditions(copy.condition) if isinstance(copy, Assert) else None
                if tested and stmts is loop.body:
                    body.assume(*tested)  # Loads at such an index then need no mask.
                else:
                    result.append(copy)
                continue
            value = by.scalar(stmt.value)
            if not names_in(value).isdisjoint(body.changing - counters):
                slot = Buffer(INT64, (), ())
                body.own.add(slot)
                body.changing.add(slot)
                result += assignments([(slot, value)])
                value = load(slot, ())
            elif (wrapped := as_wrapped(value)) and body.step(index := _as_sum(wrapped.index)):
                body.assume(index)
                value = wrapped.index
            values[stmt.symbol] = _as_sum(value)
        return result

    body.stmts = inlined(loop.body, {})
    return body


def _as_sum(scalar: Scalar) -> Size:
    if isinstance(scalar, Apply) and scalar.function in ("add", "subtract"):
        a, b = map(as_size, scalar.operands)
        return a + b if scalar.function == "add" else a - b
    return as_size(scalar)
