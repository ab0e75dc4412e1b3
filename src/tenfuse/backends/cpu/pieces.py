"""Specialises a nest's body for the regions in which its tests of position have known outcomes.

A join, a roll or a padding selects among pieces. Inside one piece, the others need not be loaded.

    y[i] = where(i >= n, b[i - n], a[i])      =>      y[i] = b[i - n]   where i >= n
                                                      y[i] = a[i]       where i < n
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace

from tenfuse.backends.cpu.integers import linearised
from tenfuse.ir.dtypes import BOOL, INT64
from tenfuse.ir.sizes import Size, interval, provably_le
from tenfuse.loopir.expressions import (
    Apply,
    Holds,
    Literal,
    Position,
    Scalar,
    apply,
    as_size,
    cast,
    holds,
    literal,
)
from tenfuse.loopir.statements import Nest

# For a comparison, what is zero or more just when it holds, from the difference of its operands.
_CONDITIONS: dict[str, Callable[[Size], list[Size]]] = {
    "equal": lambda gap: [gap, -gap],
    "greater_equal": lambda gap: [gap],
    "greater": lambda gap: [gap - 1],
    "less_equal": lambda gap: [-gap],
    "less": lambda gap: [-gap - 1],
}


def tests_in(nest: Nest) -> list[Size]:
    """The conditions that the body's values depend on, the outermost first."""
    return [linearised(s.sizes[0]) for s in reversed(nest.scalars) if isinstance(s, Holds)]


def negated(condition: Size) -> Size:
    return -condition - 1


def assuming(nest: Nest, facts: Collection[Size]) -> Nest:
    """The same stores at the points where all `facts` are zero or more."""

    def decided(scalar: Scalar) -> Scalar | None:
        if isinstance(scalar, Holds):
            condition = linearised(scalar.sizes[0])
            for outcome, claim in ((True, condition), (False, negated(condition))):
                if any(_implies(fact, claim) for fact in facts):
                    return literal(outcome, BOOL)
        return None

    return _rewritten(nest, decided)


def with_tests(nest: Nest) -> Nest:
    """Comparisons of positions, as in a triangle's mask, as the conditions that they amount to."""

    def tested(scalar: Scalar) -> Scalar | None:
        if not (isinstance(scalar, Apply) and scalar.function in _CONDITIONS):
            return None
        if not all(isinstance(x, Position | Literal) and x.dtype == INT64 for x in scalar.operands):
            return None
        a, b = map(as_size, scalar.operands)
        if not all(abs(limit) < 2**61 for size in (a, b) for limit in interval(size)):
            return None
        return holds(*_CONDITIONS[scalar.function](a - b))

    return _rewritten(nest, tested)


def _rewritten(nest: Nest, rule: Callable[[Scalar], Scalar | None]) -> Nest:
    """The stores' values, with what `rule` gives in place of any part. Indices stay as they are."""
    known: dict[Scalar, Scalar] = {}
    for scalar in nest.scalars:
        if replacement := rule(scalar):
            known[scalar] = replacement
        elif isinstance(scalar, Apply) and not known.keys().isdisjoint(scalar.operands):
            operands = [known.get(operand, operand) for operand in scalar.operands]
            if scalar.function in ("cast", "bitcast"):
                known[scalar] = cast(operands[0], scalar.dtype, scalar.function)
            else:
                known[scalar] = apply(scalar.function, *operands)
    if not known:
        return nest
    stores = (store._replace(value=known.get(store.value, store.value)) for store in nest.stores)
    return replace(nest, stores=tuple(stores))


def _implies(fact: Size, claim: Size) -> bool:
    return fact == claim or (isinstance(claim - fact, int) and provably_le(fact, claim))


def pieces_of(
    nest: Nest, can_bound: Callable[[Size], bool], most: int
) -> list[tuple[Nest, list[Size]]]:
    """Bodies with no tests, each with the conditions for it. None, unless `most` are enough."""
    pieces, pending = [], [(nest, list[Size]())]
    while pending:
        body, facts = pending.pop()
        test = next(iter(tests_in(body)), None)
        if test is None:
            pieces.append((body, facts))
        elif test in facts or negated(test) in facts or not can_bound(test):
            return []  # One that has been decided is still there only inside an index.
        else:
            pending += [(assuming(body, [x]), [*facts, x]) for x in (test, negated(test))]
        if len(pieces) + len(pending) > most:
            return []
    return pieces
