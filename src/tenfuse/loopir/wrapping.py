"""Recognises the expressions by which Python's negative indices count from the end."""

from __future__ import annotations

from typing import NamedTuple

from tenfuse.ir.dtypes import INT64
from tenfuse.ir.sizes import provably_le
from tenfuse.loopir.expressions import Apply, Literal, Position, Scalar, as_size, position


class Indexing(NamedTuple):
    """An index, and the length of its axis, which is never negative."""

    index: Scalar  # type: ignore[assignment]
    length: Scalar


def as_wrapped(scalar: Scalar) -> Indexing | None:
    """Matches `where(index < 0, index + length, index)`."""
    match _operands(scalar, "where"):
        case (test, wrapped, index) if _operands(test, "less") == (index, position(0)):
            match _operands(wrapped, "add"):
                case (same, length) if same is index and _is_length(length):
                    return Indexing(index, length)
    return None


def as_bounds_test(scalar: Scalar) -> Indexing | None:
    """Matches `(index >= -length) & (index < length)`."""
    match _operands(scalar, "bitwise_and"):
        case (lower, upper):
            match _operands(upper, "less"):
                case (index, length) if _is_length(length):
                    if _operands(lower, "greater_equal") == (index, position(-as_size(length))):
                        return Indexing(index, length)
    return None


def _operands(scalar: Scalar, function: str) -> tuple[Scalar, ...]:
    return scalar.operands if isinstance(scalar, Apply) and scalar.function == function else ()


def _is_length(scalar: Scalar) -> bool:
    is_size = isinstance(scalar, Literal | Position) and scalar.dtype == INT64
    return is_size and provably_le(0, as_size(scalar))
