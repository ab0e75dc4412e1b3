"""Python ints that may not fit in 64 bits, such as the product in `(a * x + c) % m`.

A wide int has as many limbs as its range needs, which is known from how it was computed. Each limb
is an int64 with `BITS` bits of it, least first, and only the last has a sign.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product, zip_longest
from typing import Any, NoReturn

import numpy as np

from tenfuse.decompositions.basics import as_array, cast, check
from tenfuse.decompositions.ranges import bounds
from tenfuse.errors import LimitError, UnsupportedError
from tenfuse.ir.dtypes import FLOAT64, INT64
from tenfuse.ir.graph import Value
from tenfuse.tracing.number import FakeNumber

BITS = 30
MOST_BITS = 7 * BITS  # Of a factor: seven products of limbs add up without overflow.
_MASK = 2**BITS - 1
_LARGEST_DIVISOR = 2**62


class LongInt(FakeNumber):
    """An int with no int64 of its own."""

    def __init__(self) -> None:
        self.symbolic, self.python_type = None, int

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    def as_float(self) -> Any:
        raise NotImplementedError


class RoundedInt(LongInt):
    """An int such as a large factorial, known only as a float, and so fit only to end as one."""

    def __init__(self, rounded: Any) -> None:
        super().__init__()
        self.rounded = as_array(rounded)

    def refuse(self) -> NoReturn:
        raise UnsupportedError(
            "an int this large can only be multiplied, or used as a float: reduce it with % or &"
        )

    value = property(refuse)

    def as_float(self) -> Any:
        check(np.isfinite(self.rounded), LimitError, "a Python int is too large for a float")
        return FakeNumber(self.rounded.value)


class WideInt(LongInt):
    """An int from `low` to `high`."""

    def __init__(self, limbs: Sequence[Any], low: int, high: int) -> None:
        """The `limbs` need not be carried, and may be too few or too many."""
        super().__init__()
        self.low, self.high = low, high
        self.bits = max(high, ~low).bit_length()
        self.limbs = _carried(limbs, max(-(-self.bits // BITS), 1))

    @property
    def value(self) -> Value:
        """The int64, after a check that it is one."""
        self.require_within(-(2**63), 2**63 - 1)
        return self.wrapped().value  # type: ignore[no-any-return]

    def require_within(self, low: int, high: int) -> None:
        if self.low < low or self.high > high:
            fits = (_sign(subtract(self, wide(low))) >= 0) & (
                _sign(subtract(self, wide(high))) <= 0
            )
            check(fits, LimitError, "a Python int past 64 bits is too long for this use")

    def wrapped(self) -> Any:
        """The lowest 64 bits, as an int64."""
        parts = (cast(limb, INT64) << (BITS * n) for n, limb in enumerate(self.limbs[:3]))
        return as_array(reduce(operator.add, parts))

    def as_float(self) -> Any:
        """Up to 106 bits, the sum of two exact halves, and so rounded once, as by Python."""
        if self.bits <= 63:
            return FakeNumber(cast(self.wrapped(), FLOAT64).value)
        high, low = shift_right(self, 53), bitwise(operator.and_, self, wide(2**53 - 1))
        return high.as_float() * 2.0**53 + low.as_float()

    def narrowed(self) -> Any:
        """A plain int, if the range allows. Clipping it records that range for later steps."""
        if self.bits > 63:
            return self
        return FakeNumber(np.minimum(np.maximum(self.wrapped(), self.low), self.high).value)


def wide(x: Any) -> WideInt:
    if isinstance(x, WideInt):
        return x
    if isinstance(x, int):
        return WideInt([int(x)], int(x), int(x))
    array = cast(as_array(x), INT64)
    return WideInt([array], *map(int, bounds(array)))


def _carried(limbs: Sequence[Any], count: int) -> list[Any]:
    """`count` limbs for the same number, which must fit in them."""
    carried, carry = [], 0
    for limb in [*limbs, *[0] * count][: count - 1]:
        total = _sum(limb, carry)
        carried.append(total & _MASK)
        carry = total >> BITS
    # Further limbs are only a sign, or cancel a carry. Those past 64 bits change nothing here.
    rest = (limb << (BITS * n) for n, limb in enumerate(limbs[count - 1 : count + 2]))
    last = reduce(_sum, rest, carry)
    return [*carried, (last + 2**63) % 2**64 - 2**63 if type(last) is int else last]


def _sum(a: Any, b: Any) -> Any:
    """`a + b`, with no node for a known zero. A known operand wraps as the other does."""
    known, other = (a, b) if type(a) is int else (b, a)
    if type(known) is not int or type(other) is int:
        return a + b
    return other + ((known + 2**63) % 2**64 - 2**63) if known else other


def _sign(x: WideInt) -> Any:
    """An int64 with the sign of `x`."""
    *lower, last = x.limbs
    return as_array(last * 2 + cast(as_array(reduce(operator.or_, lower, 0)) != 0, INT64))


def add(a: WideInt, b: WideInt) -> WideInt:
    limbs = [_sum(*pair) for pair in zip_longest(a.limbs, b.limbs, fillvalue=0)]
    return WideInt(limbs, a.low + b.low, a.high + b.high)


def subtract(a: WideInt, b: WideInt) -> WideInt:
    limbs = [_sum(x, -y) for x, y in zip_longest(a.limbs, b.limbs, fillvalue=0)]
    return WideInt(limbs, a.low - b.high, a.high - b.low)


def multiply(a: WideInt, b: WideInt) -> WideInt:
    """One of the factors has at most `MOST_BITS`."""
    limbs: list[Any] = [0] * (len(a.limbs) + len(b.limbs) - 1)
    for (i, x), (j, y) in product(enumerate(a.limbs), enumerate(b.limbs)):
        if not any(type(factor) is int and not factor for factor in (x, y)):
            limbs[i + j] = _sum(limbs[i + j], x * y)
    corners = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
    return WideInt(limbs, min(corners), max(corners))


def shift_right(a: WideInt, count: int) -> WideInt:
    whole, part = divmod(count, BITS)
    limbs = _carried(a.limbs, max(len(a.limbs), whole + 1))[whole:]
    spilled = [(limb & (2**part - 1)) << (BITS - part) for limb in limbs[1:]]
    shifted = [_sum(x >> part, y) for x, y in zip_longest(limbs, spilled, fillvalue=0)]
    return WideInt(shifted, a.low >> count, a.high >> count)


def bitwise(function: Callable[[Any, Any], Any], a: WideInt, b: WideInt) -> WideInt:
    count, limit = max(len(a.limbs), len(b.limbs)), 2 ** max(a.bits, b.bits)
    limbs = [*map(function, _carried(a.limbs, count), _carried(b.limbs, count))]
    masks = [x.high for x in (a, b) if x.low >= 0]
    if function is operator.and_ and masks:
        return WideInt(limbs, 0, min(masks))
    return WideInt(limbs, 0 if len(masks) == 2 else -limit, limit - 1)


def divide(a: WideInt, b: WideInt) -> tuple[WideInt, WideInt]:
    """`divmod`, for a divisor that is not zero. Floats guess each limb of the quotient."""
    if b.low == b.high > 0 and b.low.bit_count() == 1:
        return shift_right(a, b.bits - 1), bitwise(operator.and_, a, wide(b.low - 1))
    if b.low > _LARGEST_DIVISOR or b.high < 1:
        raise UnsupportedError("a long int divided by a negative number, or by one past 2**62")
    b.require_within(1, _LARGEST_DIVISOR)
    divisor, (*lower, last) = b.wrapped(), a.limbs
    digits, remainder = [as_array(last) // divisor], as_array(last) % divisor
    for limb in lower[::-1]:
        guess = cast((remainder * 2.0**BITS + limb) / divisor, INT64)
        error = (remainder << BITS) + limb - guess * divisor
        over = cast(error >= divisor, INT64) - cast(error < 0, INT64)
        digits.append(guess + over)
        remainder = error - over * divisor
    least = max(b.low, 1)
    quotient = WideInt(digits[::-1], min(a.low // least, 0), max(a.high // least, 0))
    return quotient, WideInt([remainder], 0, min(b.high, _LARGEST_DIVISOR) - 1)


def compare(function: Callable[[Any, Any], Any], a: WideInt, b: WideInt) -> FakeNumber:
    return FakeNumber(function(_sign(subtract(a, b)), 0).value)


def from_limbs(*limbs: Any) -> int:
    """The real int, from real limbs."""
    return sum(int(limb) << (BITS * n) for n, limb in enumerate(limbs))
