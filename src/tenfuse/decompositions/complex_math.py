"""What each ufunc computes on complex numbers, in terms of their parts."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tenfuse.decompositions import complex_functions as functions
from tenfuse.decompositions.basics import Array, apply, cast, known
from tenfuse.ir.dtypes import INT64
from tenfuse.tracing.array import FakeArray

_PRODUCT_POWERS = 100  # NumPy multiplies out whole exponents below this.


def join(real: Array, imag: Array) -> Array:
    return apply("complex", real, imag)


def parts(z: FakeArray) -> tuple[Array, Array]:
    """The real and the imaginary part, as new arrays."""
    node = z.value.node
    if node and node.op.name == "complex" and node.inputs[0].shape == node.inputs[1].shape:
        return FakeArray.holding(node.inputs[0]), FakeArray.holding(node.inputs[1])
    return apply("real", z), apply("imag", z)


def partwise(function: Callable[..., Array]) -> Callable[..., Array]:
    """The complex form of a function that treats the two parts alike and apart."""
    return lambda *operands: join(*map(function, *map(parts, operands)))


def bilinear(times: Callable[[Array, Array], Array], z: Array, w: Array) -> Array:
    """The complex form of any kind of product."""
    (a, b), (c, d) = parts(z), parts(w)
    return join(times(a, c) - times(b, d), times(a, d) + times(b, c))


def product(z: Array, w: Array) -> Array:
    """`z * w` with each real product rounded, as for Python, NumPy's scalars and PyTorch."""
    return bilinear(np.multiply, z, w)


def _multiply(z: Array, w: Array) -> Array:
    """NumPy's ufunc fuses one product into each part, which also decides what overflows."""
    (a, b), (c, d) = parts(z), parts(w)
    return join(apply("multiply_add", a, c, -(b * d)), apply("multiply_add", a, d, b * c))


def smith_fraction(z: Array, w: Array) -> tuple[Array, Array, Array]:
    """The numerators and the denominator of `z / w`, scaled so that no square overflows."""
    (a, b), (c, d) = parts(z), parts(w)
    wide = abs(c) >= abs(d)
    large: Array = np.where(wide, c, d)
    small: Array = np.where(wide, d, c)
    ratio = small / large
    real = np.where(wide, a + b * ratio, a * ratio + b)
    imag = np.where(wide, b - a * ratio, b * ratio - a)
    return real, imag, large + small * ratio


def _divide(z: Array, w: Array) -> Array:
    (a, b), (c, d), (real, imag, denominator) = parts(z), parts(w), smith_fraction(z, w)
    real, imag = real * (1 / denominator), imag * (1 / denominator)
    by_zero = (c == 0) & (d == 0)
    return join(np.where(by_zero, a / abs(c), real), np.where(by_zero, b / abs(c), imag))


def _reciprocal(z: Array) -> Array:
    """NumPy's own steps, which give other zeros and NaNs than a division."""
    x, y = parts(z)
    wide = abs(y) <= abs(x)
    large: Array = np.where(wide, x, y)
    small: Array = np.where(wide, y, x)
    ratio = small / large
    scale = large + small * ratio
    return join(np.where(wide, 1, ratio) / scale, -np.where(wide, ratio, 1) / scale)


def on_parts(function: functions.Function) -> Callable[[Array], Array]:
    return lambda z: join(*function(*parts(z)))


def _power(z: Array, w: Array) -> Array:
    """A small whole power is a product, as in NumPy."""
    fixed = known(w)
    if fixed is None:
        power = _any_power(z, w)
    elif fixed.imag or not fixed.real.is_integer() or abs(fixed) >= _PRODUCT_POWERS:
        power = np.exp(_recovering_product(w, np.log(z)))
    elif fixed:
        power = _whole_power(z, cast(fixed.real, INT64), abs(int(fixed.real)))
    else:
        return cast(1, z.dtype)
    at_zero = np.where(w.real > 0, 0, np.where(w == 0, 1, complex(math.nan, math.nan)))
    return with_slopes_of(power, np.where(z == 0, cast(at_zero, z.dtype), power))


def _any_power(z: Array, w: Array) -> Array:
    whole = np.rint(w.real)
    is_whole = (w == whole) & (abs(whole) < _PRODUCT_POWERS)
    whole = np.where(is_whole, whole, 0)
    rest = np.exp(_recovering_product(w - whole, np.log(z)))
    power = _whole_power(z, cast(whole, INT64), _PRODUCT_POWERS - 1)
    # After a whole power the rest is one, and matters only to the derivative.
    return np.where(is_whole, with_slopes_of(power * rest, power), rest)


def with_slopes_of(formula: Array, exact: Array) -> Array:
    """`exact`, with the derivatives of `formula` where the two are equal and not infinite."""

    def part(ours: Array, wanted: Array) -> Array:
        # A difference of equals is +0, and subtracting that keeps the sign of a zero.
        agrees = (ours == wanted) & np.isfinite(wanted)
        return np.where(agrees, wanted - (wanted - ours + 0), wanted)

    return partwise(part)(formula, exact)


def by_squaring(z: Array, count: Array, most: int) -> Array:
    """One times `count` factors of `z`, for a count from zero to `most`."""
    square, power = z, cast(1, z.dtype)
    for bit in range(most.bit_length()):
        power = np.where(count >> bit & 1, product(power, square), power)
        square = product(square, square)
    return power


def _whole_power(z: Array, n: Array, most: int) -> Array:
    """The lowest powers skip the product with one, which changes infinities and zeros."""
    power = by_squaring(z, abs(n), most)
    for small, direct in enumerate((z, product(z, z), product(z, product(z, z))), start=1):
        power = np.where(n == small, direct, power)
    return np.where(n < 0, 1 / power, power)


def _recovering_product(z: Array, w: Array) -> Array:
    """C's product, which is infinite and not NaN if a factor or a partial product is infinite."""

    def direction(factor: Array) -> Array:
        x, y = parts(factor)
        is_infinite = np.isinf(x) | np.isinf(y)
        units = (
            np.where(is_infinite | np.isnan(p), np.copysign(np.isinf(p), p), p) for p in (x, y)
        )
        return join(*units)

    plain, has_infinity = product(z, w), np.isinf(z) | np.isinf(w)
    for x, y in itertools.product(parts(z), parts(w)):
        has_infinity = has_infinity | np.isinf(x * y)
    is_lost = np.logical_and(*map(np.isnan, parts(plain))) & has_infinity
    return np.where(is_lost, _rescaled(product(direction(z), direction(w)), math.inf), plain)


def _ordering(strictly: np.ufunc, tie_break: np.ufunc) -> Callable[[Array, Array], Array]:
    """Complex numbers are ordered by their real parts first."""

    def compare(z: Array, w: Array) -> Array:
        (a, b), (c, d) = parts(z), parts(w)
        return (strictly(a, c) & (b == b) & (d == d)) | ((a == c) & tie_break(b, d))

    return compare


def _sign(z: Array) -> Array:
    # The magnitude may overflow though both parts are finite.
    scaled: Array = np.where(np.isinf(abs(z)), _rescaled(z, 0.5), z)
    (x, y), size = parts(scaled), abs(scaled)

    def share(part: Array, other: Array) -> Array:
        if_infinite = np.where(np.isinf(other), math.nan, np.sign(part))
        if_finite = np.where((size == 0) | np.isinf(other), 0, part / size)
        return np.where(np.isinf(part), if_infinite, if_finite)

    return join(share(x, y), share(y, x))


def _either_part(test: np.ufunc) -> Callable[..., Array]:
    return lambda *operands: np.logical_or(*map(test, *map(parts, operands)))


def _rescaled(z: Array, factor: float) -> Array:
    return join(*(part * factor for part in parts(z)))


FORMS: dict[str, Callable[..., Any]] = {
    "add": partwise(np.add),
    "subtract": partwise(np.subtract),
    "negative": partwise(np.negative),
    "rint": partwise(np.rint),
    "positive": lambda z: z,
    "conjugate": lambda z: join(parts(z)[0], -parts(z)[1]),
    "multiply": _multiply,
    "square": lambda z: z * z,
    "divide": _divide,
    "reciprocal": _reciprocal,
    "absolute": lambda z: np.hypot(*parts(z)),
    "sign": _sign,
    "power": _power,
    "float_power": _power,
    **{name: on_parts(function) for name, function in functions.BY_NAME.items()},
    "exp2": lambda z: np.exp(_rescaled(z, math.log(2))),
    "log2": lambda z: _rescaled(np.log(z), 1 / math.log(2)),
    "log10": lambda z: _rescaled(np.log(z), 1 / math.log(10)),
    "equal": lambda z, w: ~(z != w),
    "not_equal": _either_part(np.not_equal),
    "less": _ordering(np.less, np.less),
    "less_equal": _ordering(np.less, np.less_equal),
    "greater": _ordering(np.greater, np.greater),
    "greater_equal": _ordering(np.greater, np.greater_equal),
    "maximum": lambda z, w: np.where(np.isnan(z) | (z >= w), z, w),
    "minimum": lambda z, w: np.where(np.isnan(z) | (z <= w), z, w),
    "fmax": lambda z, w: np.where(np.isnan(w) | (z >= w), z, w),
    "fmin": lambda z, w: np.where(np.isnan(w) | (z <= w), z, w),
    "isnan": _either_part(np.isnan),
    "isinf": _either_part(np.isinf),
    "isfinite": lambda z: np.logical_and(*map(np.isfinite, parts(z))),
}
