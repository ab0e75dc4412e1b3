"""Recognises the reductions whose result is settled by the first point that passes a test."""

from __future__ import annotations

from typing import NamedTuple

from tenfuse.ir.dtypes import BOOL, INT64
from tenfuse.ir.sizes import Size, slope
from tenfuse.loopir.expressions import Apply, Position, Scalar, apply, literal
from tenfuse.loopir.statements import Kind, Nest
from tenfuse.ops.reduction import identity


class Search(NamedTuple):
    """The result is the combiner's identity unless `test` holds at some point.

    Then it is `place` at the first such point or, for bools, the identity's opposite.
    """

    test: Scalar
    place: Size | None = None


def search_of(nest: Nest) -> Search | None:
    """The search that `any`, `all`, or the least of the positions that pass a test amounts to."""
    if nest.kind is not Kind.REDUCE or len(nest.stores) > 1:
        return None
    term, combine = nest.stores[0].value, nest.stores[0].combine
    if term.dtype == BOOL and combine in ("bitwise_or", "bitwise_and"):
        return Search(term if combine == "bitwise_or" else apply("invert", term))
    if combine == "minimum" and isinstance(term, Apply) and term.function == "where":
        test, passed, failed = term.operands
        if isinstance(failed, Position):
            test, passed, failed = apply("invert", test), failed, passed
        is_plain = isinstance(passed, Position) and not passed.operands and len(nest.along) == 1
        if is_plain and failed is literal(identity(combine, INT64), INT64):
            (place,) = passed.sizes
            return Search(test, place) if slope(place, nest.axes[-1]) == 1 else None
    return None
