"""Statements that factor a length at run time, and choose a longer one if it has a large prime."""

from __future__ import annotations

from functools import partial, reduce
from typing import NamedTuple

from tenfuse.ir.dtypes import INT64
from tenfuse.ir.sizes import LARGEST_SIZE, Size
from tenfuse.loopir.builder import BlockBuilder
from tenfuse.loopir.expressions import Scalar, apply, cast, position

ODD_PRIMES = (3, 5, 7)


class Factoring(NamedTuple):
    """How `points` are transformed: by way of `length`, which has each prime to its exponent.

    `is_chirped` is 0 if the two are equal, and 1 if the length is for Bluestein's method.
    """

    points: Size
    length: Size
    exponents: dict[int, Size]
    is_chirped: Size


def factored(builder: BlockBuilder, name: str, points: Size, unit: int) -> Factoring:
    """A length for Bluestein's method is a multiple of `unit`, which is a power of two."""

    def exponent(prime: int, value: Scalar, suffix: str = "") -> Size:
        return builder.bind(f"{name}_exponent{prime}{suffix}", value, 0, most_factors(prime))

    given = position(points)
    own = {prime: exponent(prime, _exponent(given, prime), "_given") for prime in ODD_PRIMES}
    rest = apply("floor_divide", given, product_of_powers(own))
    other_bits = apply("bitwise_and", rest, apply("subtract", rest, position(1)))
    has_others = apply("not_equal", other_bits, position(0))
    is_chirped = builder.bind(f"{name}_is_chirped", cast(has_others, INT64), 0, 1)
    is_longer = apply("not_equal", position(is_chirped), position(0))

    # At most eight times a power of two, and so with one odd prime at most.
    step = _power_of_two_above(apply("maximum", position((points - 1) // 4), position(unit - 1)))
    padded = apply("bitwise_or", position(2 * points - 2), apply("subtract", step, position(1)))
    chosen = apply("where", is_longer, apply("add", padded, position(1)), given)
    length = builder.bind(f"{name}_length", chosen, 1, 5 * points // 2 + unit)
    exponents = {2: exponent(2, _exponent(position(length), 2))}
    for prime in ODD_PRIMES:
        once = cast(_divides(prime, position(length)), INT64)
        exponents[prime] = exponent(prime, apply("where", is_longer, once, position(own[prime])))
    return Factoring(points, length, exponents, is_chirped)


def most_factors(prime: int) -> int:
    """How often `prime` can divide the length of a transform that fits in memory."""
    return next(k for k in range(64) if prime ** (k + 1) > 4 * LARGEST_SIZE)


def product_of_powers(exponents: dict[int, Size]) -> Scalar:
    powers = (apply("power", position(base), position(k)) for base, k in exponents.items())
    return reduce(partial(apply, "multiply"), powers)


def _divides(divisor: int, n: Scalar) -> Scalar:
    return apply("equal", apply("remainder", n, position(divisor)), position(0))


def _exponent(n: Scalar, prime: int) -> Scalar:
    """How often `prime` divides `n`, found one binary digit at a time."""
    total = position(0)
    for digit in reversed(range(most_factors(prime).bit_length())):
        divides = _divides(power := prime ** (1 << digit), n)
        n = apply("where", divides, apply("floor_divide", n, position(power)), n)
        total = apply("where", divides, apply("add", total, position(1 << digit)), total)
    return total


def _power_of_two_above(n: Scalar) -> Scalar:
    for shift in (1, 2, 4, 8, 16, 32):
        n = apply("bitwise_or", n, apply("right_shift", n, position(shift)))
    return apply("add", n, position(1))
