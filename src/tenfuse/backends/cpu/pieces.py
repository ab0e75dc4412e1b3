"""Specialises a nest's body for the regions in which its tests of position have known outcomes.

A join, a roll or a padding selects among pieces. Inside one piece, the others need not be loaded.

    y[i] = where(i >= n, b[i - n], a[i])      =>      y[i] = b[i - n]   where i >= n
                                                      y[i] = a[i]       where i < n
"""

from __future__ import annotations

from collections.abc import Callable, Collection

from tenfuse.backends.cpu.integers import linearised
from tenfuse.backends.cpu.positions import rewritten
from tenfuse.ir.dtypes import BOOL
from tenfuse.ir.sizes import Size, provably_le
from tenfuse.loopir.expressions import (
    Holds,
    Scalar,
    literal,
)
from tenfuse.loopir.statements import Nest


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

    return rewritten(nest, decided)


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
