"""Python's own arithmetic of complex numbers, whose steps and errors are not NumPy's."""

import numpy as np

from tenfuse.decompositions import complex_math
from tenfuse.decompositions.basics import Array, cast, check, known
from tenfuse.decompositions.complex_math import join, parts
from tenfuse.ir.dtypes import INT64

_MOST_PRODUCTS = 100  # Python multiplies out whole exponents up to this.


def quotient(z: Array, w: Array) -> Array:
    real, imag, denominator = complex_math.smith_fraction(z, w)
    return join(real / denominator, imag / denominator)


def power(z: Array, w: Array, undefined: str) -> Array:
    """`undefined` is the message of the `ZeroDivisionError`."""
    is_whole = (w == np.rint(w.real)) & (abs(w.real) <= _MOST_PRODUCTS)
    whole = np.where(is_whole, np.rint(w.real), 0)
    fixed = known(w)
    most = _MOST_PRODUCTS if fixed is None or not abs(fixed) <= _MOST_PRODUCTS else int(abs(fixed))
    product = complex_math.by_squaring(z, cast(abs(whole), INT64), most)
    result = np.where(whole < 0, quotient(cast(1, z.dtype), product), product)
    is_defined = (whole >= 0) | (product != 0)
    if fixed is None or fixed not in range(-most, most + 1):
        rest, has_rest = _polar_power(z, w - whole)
        result = np.where(is_whole, complex_math.with_slopes_of(result * rest, result), rest)
        is_defined = is_defined & (is_whole | has_rest)
    check(is_defined, ZeroDivisionError, undefined)
    check(~np.isinf(result), OverflowError, "complex exponentiation")
    return result


def _polar_power(z: Array, w: Array) -> tuple[Array, Array]:
    """The power, and whether there is one."""
    (x, y), (a, b) = parts(z), parts(w)
    size, angle = np.hypot(x, y), np.arctan2(y, x)
    # With a real exponent these factors drop out, even if they are not finite.
    decay, twist = (np.where((b == 0) & ~np.isfinite(f), 0, f) * b for f in (angle, np.log(size)))
    length = np.power(size, a) / np.exp(decay)
    phase = angle * a - np.where(b == 0, 0 - twist, -twist)  # Subtracting +0 keeps a zero's sign.
    result = np.where(z == 0, 0, join(length * np.cos(phase), length * np.sin(phase)))
    return result, np.where(z == 0, (b == 0) & ~(a < 0), ~np.isinf(phase))


OPERATORS = {"mul": complex_math.product, "truediv": quotient}
