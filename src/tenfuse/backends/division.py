"""Division that rounds down, as NumPy's does, built from the truncating kind that hardware has.

The functions take any back end's values, and its `apply`, which emits an elementwise primitive.
"""

from collections.abc import Callable
from typing import Protocol, Self, TypeVar


class _Emittable(Protocol):
    """A value in generated code, whose operators emit instructions."""

    def __add__(self, other: Self | float, /) -> Self: ...
    def __sub__(self, other: Self | float, /) -> Self: ...
    def __truediv__(self, other: Self, /) -> Self: ...
    def __lt__(self, other: float, /) -> Self: ...
    def __gt__(self, other: float, /) -> Self: ...
    def __and__(self, other: Self, /) -> Self: ...
    def __xor__(self, other: Self, /) -> Self: ...
    def eq(self, other: float, /) -> Self: ...
    def ne(self, other: float, /) -> Self: ...
    def select(self, then: Self, otherwise: Self, /) -> Self: ...


_V = TypeVar("_V", bound=_Emittable)


def rounded_up(rest: _V, divisor: _V) -> _V:
    """Whether a truncating division that left `rest` gave one more than the floor."""
    return rest.ne(0) & ((rest < 0) ^ (divisor < 0))


def floored_rest(rest: _V, divisor: _V) -> _V:
    """The remainder of a flooring division, given that of a truncating one."""
    return rounded_up(rest, divisor).select(rest + divisor, rest)


def float_remainder(apply: Callable[..., _V], a: _V, b: _V) -> _V:
    return apply("copysign", floored_rest(apply("fmod", a, b), b), b)


def float_floor_divide(apply: Callable[..., _V], a: _V, b: _V) -> _V:
    """The steps of Python's `divmod`, which NumPy follows."""
    rest = apply("fmod", a, b)
    quotient = (a - rest) / b
    quotient = rounded_up(rest, b).select(quotient - 1, quotient)
    floor = apply("floor", quotient)
    nearest = (quotient - floor > 0.5).select(floor + 1, floor)
    by_zero, plain = b.eq(0), a / b
    return by_zero.select(plain, nearest.eq(0).select(apply("copysign", nearest, plain), nearest))
