"""Limits on a size in terms of some of its symbols, whatever values the others take."""

from __future__ import annotations

import math
from collections.abc import Set

from tenfuse.ir.sizes import (
    Atom,
    Maximum,
    Minimum,
    Product,
    Quotient,
    Remainder,
    Size,
    Symbol,
    interval,
    terms,
)


def extreme(size: Size, known: Set[Symbol], greatest: bool) -> Size | None:
    """An upper or a lower limit on `size` in terms of the `known` symbols, if it has one."""
    while moving := [atom for atom in terms(size) if not atom.symbols <= known]:
        # The innermost atom's limits may cancel outer ones.
        atom = max(moving, key=lambda atom: (atom.depth, atom.key))
        factor = terms(size)[atom]
        upper = (factor > 0) == greatest
        limit = _limit(atom, known, upper)
        if limit is None:
            if math.isinf(end := atom.interval[upper]):
                return None
            limit = int(end)
        size += (limit - atom.expr) * factor
    return size


def _limit(atom: Atom, known: Set[Symbol], upper: bool) -> Size | None:
    if isinstance(atom, Symbol):
        return atom.high if upper else atom.low
    first, second = atom.operands
    is_natural = min(interval(first)[0], interval(second)[0]) >= 0
    if isinstance(atom, Remainder):
        return second - 1 if upper else 0
    if isinstance(atom, Quotient) and not isinstance(second, int):
        return first if upper and is_natural else None
    if isinstance(atom, Product) and not is_natural:
        return None
    limits = [n for each in atom.operands if (n := extreme(each, known, upper)) is not None]
    if len(limits) == 2:
        return atom.rebuilt(*limits)
    either_serves = isinstance(atom, Minimum if upper else Maximum)
    return limits[0] if limits and either_serves else None
