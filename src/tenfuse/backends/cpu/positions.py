"""Cheaper forms of what a body computes from its own position, whose range is known."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tenfuse.ir.dtypes import FLOAT32, FLOAT64, INT64
from tenfuse.ir.sizes import Size, interval
from tenfuse.loopir.expressions import (
    Apply,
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

_SHIFT = np.float64(
    1.5 * 2**52
)  # The floats near this are the integers, in the order of their bits.
# For a comparison, what is zero or more just when it holds, from the difference of its operands.
_CONDITIONS: dict[str, Callable[[Size], list[Size]]] = {
    "equal": lambda gap: [gap, -gap],
    "greater_equal": lambda gap: [gap],
    "greater": lambda gap: [gap - 1],
    "less_equal": lambda gap: [-gap],
    "less": lambda gap: [-gap - 1],
}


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

    return rewritten(nest, tested)


def with_quick_casts(nest: Nest) -> Nest:
    """Positions become floats by two additions, as only AVX-512 converts a vector of int64."""

    def converted(scalar: Scalar) -> Scalar | None:
        if not (isinstance(scalar, Apply) and scalar.function == "cast"):
            return None
        (whole,) = scalar.operands
        if not (isinstance(whole, Position) and scalar.dtype in (FLOAT32, FLOAT64)):
            return None
        if not all(abs(limit) < 2**51 for limit in interval(as_size(whole))):
            return None
        bits = apply("add", whole, literal(_SHIFT.view(INT64), INT64))
        exact = apply("subtract", cast(bits, FLOAT64, "bitcast"), literal(_SHIFT, FLOAT64))
        return cast(exact, scalar.dtype)

    return rewritten(nest, converted)


def rewritten(nest: Nest, rule: Callable[[Scalar], Scalar | None]) -> Nest:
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
