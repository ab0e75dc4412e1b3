"""Powers by a small constant that is a multiple of one half: products, and at most one root."""

import math

from tenfuse.backends.cpu.llvm import Vec
from tenfuse.backends.cpu.vecmath.basics import INFINITY, exact_product, fused, limits

_LARGEST = 32  # Past this, the scale that keeps products normal could overflow a float32.
_ROUNDINGS = 4  # Each can cost an ulp of the result.


def is_small_exponent(exponent: float) -> bool:
    return 1 <= abs(2 * exponent) <= 2 * _LARGEST and (2 * exponent).is_integer()


def small_power(x: Vec, exponent: float) -> Vec:
    size, is_whole = abs(exponent), exponent.is_integer()
    if not is_whole:  # As for C's `pow`, the signs of zero and infinity do not matter.
        x = x.eq(-INFINITY).select(INFINITY, x + 0.0)
    is_plain = math.ceil(size) - is_whole + (exponent < 0) <= _ROUNDINGS
    product = _plain if is_plain else _compensated
    if exponent > 0:
        return product(x, size)
    if size <= 1:
        return 1 / product(x, size)
    # Scaled towards 1, the products are normal wherever the result is neither zero nor infinite.
    shift = 2 * math.ceil((limits(x).nmant + 3) / (2 * size))
    is_large = abs(x) > 1
    scaled = x * is_large.select(x.like(2.0**-shift), 2.0**shift)
    gain = is_large.select(x.like(2.0 ** (shift * exponent)), 2.0 ** (-shift * exponent))
    return gain / product(scaled, size)


def _digits(size: float) -> list[bool]:
    """The binary digits of the whole part, after the first."""
    return [digit == "1" for digit in f"{int(size):b}"[1:]]


def _plain(x: Vec, size: float) -> Vec:
    if size < 1:
        return x.intrinsic("sqrt")
    product = x
    for is_set in _digits(size):
        product = product * product * x if is_set else product * product
    return product if size.is_integer() else product * x.intrinsic("sqrt")


def _compensated(x: Vec, size: float) -> Vec:
    """`_plain`, with what each product loses carried beside it. So it is nearly always exact."""
    high, low = x, None
    for is_set in _digits(size):
        square, lost = exact_product(high, high)
        high, low = square, lost if low is None else (high + high).fma(low, lost)
        if is_set:
            product = high * x
            high, low = product, low.fma(x, fused(high, x, -product))
    assert low is not None
    # Where the product is zero or not finite, the rest is NaN or has the wrong sign.
    product = (abs(low) < abs(high)).select(high + low, high)
    return product if size.is_integer() else product * x.intrinsic("sqrt")
