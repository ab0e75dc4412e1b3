"""Recognises the expressions that test Python's indices, and count negative ones from the end."""

from __future__ import annotations

from typing import NamedTuple

from tenfuse.ir.dtypes import INT64
from tenfuse.ir.sizes import Size, provably_le
from tenfuse.loopir.expressions import Apply, Literal, Position, Scalar, as_size, position

_ORDERINGS = {"greater_equal": (1, 0), "greater": (1, 1), "less_equal": (-1, 0), "less": (-1, 1)}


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


def as_conditions(scalar: Scalar) -> list[Size] | None:
    """The sizes that are all zero or more, if that is what `scalar` says."""
    if parts := _operands(scalar, "bitwise_and"):
        first, second = map(as_conditions, parts)
        return None if first is None or second is None else first + second
    for function, (sign, margin) in _ORDERINGS.items():
        if (pair := _operands(scalar, function)) and all(map(_is_size, pair)):
            return [(as_size(pair[0]) - as_size(pair[1])) * sign - margin]
    return None


def _operands(scalar: Scalar, function: str) -> tuple[Scalar, ...]:
    return scalar.operands if isinstance(scalar, Apply) and scalar.function == function else ()


def _is_size(scalar: Scalar) -> bool:
    return isinstance(scalar, Literal | Position) and scalar.dtype == INT64 and not scalar.operands


def _is_length(scalar: Scalar) -> bool:
    return _is_size(scalar) and provably_le(0, as_size(scalar))
