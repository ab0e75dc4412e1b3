"""Evaluates a program's integers, given values for its symbols. Data is never known."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from tenfuse.ir.dtypes import BOOL
from tenfuse.ir.indexing import Axis
from tenfuse.ir.sizes import Atom, Maximum, Minimum, Product, Quotient, Size, Symbol, symbols_in
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.expressions import (
    Apply,
    Datum,
    Holds,
    Literal,
    Load,
    Position,
    Scalar,
    in_order,
)
from tenfuse.loopir.statements import Kind, Nest

# The value of each symbol by its key, and of each axis by its position. An axis may have an array.
Bindings: TypeAlias = dict[str | int, Any]
# The values of those scalar buffers whose values are known.
Cells: TypeAlias = dict[Buffer, Any]

_MOST_TESTED = 1 << 18  # Points, from each end of a reduction.
_MOST_COUNTED = 128  # Terms of a sum.
_UFUNCS = {
    *("add", "subtract", "multiply", "negative", "minimum", "maximum", "left_shift"),
    *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "invert", "floor_divide", "remainder", "where"),
    *("right_shift", "power"),
}


def bindings_of(values: Mapping[Symbol, int]) -> Bindings:
    return {symbol.key: value for symbol, value in values.items()}


def evaluate(size: Size, bindings: Bindings, known: dict[str, Any] | None = None) -> Any:
    """`known` has the compound atoms so far, which sizes such as slices' repeat many times."""
    if isinstance(size, int):
        return size
    total = size.constant
    for atom, factor in size.terms.items():
        if isinstance(atom, Symbol):
            value = bindings[atom.position if isinstance(atom, Axis) else atom.key]
        else:
            known = {} if known is None else known
            if (value := known.get(atom.key)) is None:
                a, b = atom.operands
                value = _compound(atom, evaluate(a, bindings, known), evaluate(b, bindings, known))
                known[atom.key] = value
        total = total + factor * value
    return total


def _compound(atom: Atom, a: Any, b: Any) -> Any:
    are_numbers = isinstance(a, int) and isinstance(b, int)
    if isinstance(atom, Product):
        return a * b
    if isinstance(atom, Minimum):
        return min(a, b) if are_numbers else np.minimum(a, b)
    if isinstance(atom, Maximum):
        return max(a, b) if are_numbers else np.maximum(a, b)
    # A divisor is zero only where the quotient indexes an empty array.
    divisor = max(b, 1) if isinstance(b, int) else np.maximum(b, 1)
    return a // divisor if isinstance(atom, Quotient) else a % divisor


def has_data(size: Size) -> bool:
    return not isinstance(size, int) and any(isinstance(each, Datum) for each in size.symbols)


def limits_of(symbol: Symbol, bindings: Bindings) -> tuple[float, float]:
    """The promised range, as tightly as the symbols that have values here give it."""
    low, high = (
        evaluate(limit, bindings)
        if limit is not None and all(each.key in bindings for each in symbols_in(limit))
        else loose
        for limit, loose in zip((symbol.low, symbol.high), symbol.interval)
    )
    return low, high


def conjuncts(condition: Scalar) -> Iterator[Scalar]:
    """The conditions that `condition` joins with "and"."""
    stack, seen = [condition], set[Scalar]()
    while stack:
        part = stack.pop()
        if part in seen:
            continue
        seen.add(part)
        if isinstance(part, Apply) and part.function == "bitwise_and" and part.dtype == BOOL:
            stack += part.operands
        else:
            yield part


def decide(condition: Scalar, bindings: Bindings, cells: Cells | None = None) -> bool | None:
    """Whether `condition` holds at all the points in `bindings`, or None if data decides that."""
    values = [known_value(part, bindings, cells) for part in conjuncts(condition)]
    if any(value is not None and not np.all(value) for value in values):
        return False
    return None if any(value is None for value in values) else True


def known_value(root: Scalar, bindings: Bindings, cells: Cells | None = None) -> Any:
    """The value of an integer or a bool, or None if it depends on data."""
    values: dict[Scalar, Any] = {}
    for scalar in in_order([root]) if root.operands else [root]:
        if scalar.dtype.kind not in "biu":
            return None
        if isinstance(scalar, Literal):
            values[scalar] = scalar.value
        elif isinstance(scalar, Position | Holds) and not scalar.operands:
            value = evaluate(scalar.sizes[0], bindings)
            values[scalar] = value >= 0 if isinstance(scalar, Holds) else value
        elif isinstance(scalar, Load) and cells and scalar.buffer in cells:
            values[scalar] = cells[scalar.buffer]
        elif isinstance(scalar, Apply) and scalar.function == "cast":
            values[scalar] = np.asarray(values[scalar.operands[0]]).astype(scalar.dtype)
        elif isinstance(scalar, Apply) and scalar.function in _UFUNCS:
            operands: list[Any] = [values[operand] for operand in scalar.operands]
            if scalar.function == "power" and np.any(operands[1] < 0):
                return None  # NumPy refuses it, and compiled code does not use its result.
            with np.errstate(all="ignore"):
                values[scalar] = getattr(np, scalar.function)(*operands)
        else:
            return None
    return values[root]


def stored_cells(nest: Nest, bindings: Bindings, cells: Cells) -> Cells:
    """What `nest` is known to leave in scalars: plain values, counts, and failed tests."""
    stored: Cells = {}
    for buffer, _, value, guards, combine, *_ in nest.stores:
        if buffer.shape or buffer.dtype.kind not in "biu":
            continue
        stored[buffer] = None
        if not (guards or combine or nest.extents):
            stored[buffer] = known_value(value, bindings, cells)
        elif not guards and (combine, buffer.dtype, nest.along) == ("bitwise_and", BOOL, (0,)):
            length = evaluate(nest.extents[0], bindings)
            some = np.arange(min(length, _MOST_TESTED))
            points = bindings | {0: np.append(some, length - 1 - some)}
            if len(nest.extents) == 1 and length > 0 and decide(value, points, cells) is False:
                stored[buffer] = np.False_
        elif not guards and (combine, len(nest.extents), nest.kind) == ("add", 1, Kind.REDUCE):
            some = np.arange(max(min(evaluate(nest.extents[0], bindings), _MOST_COUNTED), 0))
            addends = known_value(value, bindings | {0: some}, cells)
            if addends is not None and some.size < _MOST_COUNTED:
                stored[buffer] = np.broadcast_to(addends, some.shape).sum(dtype=buffer.dtype)
    return {buffer: value for buffer, value in stored.items() if value is not None}
