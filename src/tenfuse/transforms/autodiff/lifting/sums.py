"""Reads a value as an older one to which terms were added."""

from collections.abc import Callable
from typing import NamedTuple

from tenfuse.ir.graph import Value
from tenfuse.passes.matching import operands_of
from tenfuse.transforms.autodiff.lifting.builder import LiftBuilder

_MAX_TERMS = 8  # Each one doubles the search.


class Summand(NamedTuple):
    function: str  # "add" or "subtract".
    value: Value


def summands(
    value: Value, is_old: Callable[[Value], bool], depth: int = _MAX_TERMS
) -> list[Summand] | None:
    """What was added to an old value to make `value`, in order, if that is how it was made."""
    if is_old(value):
        return []
    ways: list[tuple[str, Value, Value]] = []
    if pair := operands_of(value, "subtract"):
        ways = [("subtract", pair[0], pair[1])]
    elif pair := operands_of(value, "add"):
        ways = [("add", pair[0], pair[1]), ("add", pair[1], pair[0])]
    for function, earlier, term in ways if depth else ():
        if (
            earlier.type == value.type
            and (found := summands(earlier, is_old, depth - 1)) is not None
        ):
            return [*found, Summand(function, term)]
    return None


def added_where(builder: LiftBuilder, mask: Value, old: Value, terms: list[Summand]) -> Value:
    """`old` with the terms added where `mask` holds. Elsewhere even its zeros keep their signs."""
    for function, term in terms:
        neutral = -0.0 if function == "add" else 0.0
        old = builder.apply(function, old, builder.apply("where", mask, term, neutral))
    return old


def blended(builder: LiftBuilder, mask: Value, new: Value, old: Value) -> Value:
    """`where(mask, new, old)`, written so that a sum onto `old` still reads as one."""

    def is_old(value: Value) -> bool:
        ours, theirs = value.node, old.node
        return bool(ours and theirs and (ours.op, ours.inputs) == (theirs.op, theirs.inputs))

    if terms := summands(new, is_old):
        return added_where(builder, mask, old, terms)
    return builder.apply("where", mask, new, old)
