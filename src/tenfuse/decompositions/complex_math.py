"""What each ufunc computes on complex numbers, in terms of their parts.

Derivatives follow these formulas, so none may treat an ordinary point, such as a zero part, as a
special case or take `abs` there.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import Array, apply, cast, known
from tenfuse.fake.array import FakeArray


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


def bilinear(product: Callable[[Array, Array], Array], z: Array, w: Array) -> Array:
    """The complex form of any kind of product."""
    (a, b), (c, d) = parts(z), parts(w)
    return join(product(a, c) - product(b, d), product(a, d) + product(b, c))


def _divide(z: Array, w: Array) -> Array:
    """Smith's method, which scales by the divisor's larger part so that nothing overflows."""
    (a, b), (c, d) = parts(z), parts(w)
    wide = abs(c) >= abs(d)
    large: Array = np.where(wide, c, d)
    small: Array = np.where(wide, d, c)
    ratio = small / large
    scale = 1 / (large + small * ratio)
    real = np.where(wide, a + b * ratio, a * ratio + b) * scale
    imag = np.where(wide, b - a * ratio, b * ratio - a) * scale
    by_zero = (c == 0) & (d == 0)
    return join(np.where(by_zero, a / abs(c), real), np.where(by_zero, b / abs(c), imag))


def _scaled(factor: Array, x: Array) -> Array:
    """`factor * x`, where a zero factor stays zero however large `x` is."""
    return np.where((factor == 0) & ~np.isfinite(x), factor * np.copysign(1, x), factor * x)


def _exp(z: Array) -> Array:
    x, y = parts(z)
    size = np.exp(x)
    y = np.where((x == -math.inf) & ~np.isfinite(y), 0, y)
    return join(np.cos(y) * size, _scaled(np.sin(y), size))


def _expm1(z: Array) -> Array:
    x, y = parts(z)
    return join(np.expm1(x) * np.cos(y) - 2 * np.sin(y / 2) ** 2, np.exp(x) * np.sin(y))


def _log(z: Array) -> Array:
    x, y = parts(z)
    size = np.hypot(x, y)
    large: Array = np.where(abs(x) > abs(y), x, y)
    small: Array = np.where(abs(x) > abs(y), y, x)
    near_one = np.log1p((large - 1) * (large + 1) + small * small) / 2
    return join(np.where((size > 0.71) & (size < 1.73), near_one, np.log(size)), np.arctan2(y, x))


def _log1p(z: Array) -> Array:
    x, y = parts(z)
    return join(np.log(np.hypot(x + 1, y)), np.arctan2(y, x + 1))


def _sqrt(z: Array) -> Array:
    x, y = parts(z)
    huge = np.maximum(abs(x), abs(y)) > 1  # Scaling keeps the sum below from overflowing.
    scale = cast(np.where(huge, 0.25, 4.0), x.dtype)
    width: Array = np.where(x >= 0, x, -x)
    height = np.copysign(y, 1)
    large = np.sqrt((width * scale + np.hypot(x * scale, y * scale)) / 2) / np.sqrt(scale)
    large = np.where(np.isinf(y), math.inf, large)
    small = np.where(np.isinf(y) | (large == 0), height, height / (2 * large))
    return join(np.where(x >= 0, large, small), np.copysign(np.where(x >= 0, small, large), y))


def _sinh(z: Array) -> Array:
    x, y = parts(z)
    return join(np.sinh(x) * np.cos(y), _scaled(np.sin(y), np.cosh(x)))


def _cosh(z: Array) -> Array:
    x, y = parts(z)
    return join(np.cosh(x) * np.cos(y), _scaled(np.sin(y), np.sinh(x)))


def _tanh(z: Array) -> Array:
    x, y = parts(z)
    t, s = np.tan(y), np.sinh(np.clip(x, -20, 20))  # Beyond 20 the real part is 1 to the last bit.
    beta = 1 + t * t
    scale = 1 + beta * s * s
    far = 4 * np.sin(y) * np.cos(y) * np.exp(-2 * abs(x))
    return join(beta * np.sqrt(1 + s * s) * s / scale, np.where(abs(x) > 20, far, t / scale))


def _times_i(z: Array) -> Array:
    x, y = parts(z)
    return join(-y, x)


def _power(z: Array, w: Array) -> Array:
    fixed = known(w)
    if fixed is None or fixed.imag or not fixed.real.is_integer() or abs(fixed) >= 100:
        at_zero = cast(np.where(w.real > 0, 0, complex(math.nan, math.nan)), z.dtype)
        general: Array = np.where(z == 0, at_zero, _exp(w * _log(z)))
        return np.where((w == 0) & (general != 1), 1, general)
    count, square, result = abs(int(fixed.real)), z, None
    while count:
        if count & 1:
            result = square if result is None else result * square
        count, square = count >> 1, square * square if count > 1 else square
    if result is None:
        return cast(1, z.dtype)
    return result if fixed.real > 0 else np.where(z == 0, complex(math.nan, math.nan), 1 / result)


def _ordering(strictly: np.ufunc, tie_break: np.ufunc) -> Callable[[Array, Array], Array]:
    """Complex numbers are ordered by their real parts first."""

    def compare(z: Array, w: Array) -> Array:
        (a, b), (c, d) = parts(z), parts(w)
        return (strictly(a, c) & (b == b) & (d == d)) | ((a == c) & tie_break(b, d))

    return compare


def _sign(z: Array) -> Array:
    (x, y), size = parts(z), abs(z)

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
    "multiply": lambda z, w: bilinear(np.multiply, z, w),
    "square": lambda z: z * z,
    "divide": _divide,
    "reciprocal": lambda z: 1 / z,
    "absolute": lambda z: np.hypot(*parts(z)),
    "sign": _sign,
    "power": _power,
    "float_power": _power,
    "sqrt": _sqrt,
    "exp": _exp,
    "exp2": lambda z: _exp(_rescaled(z, math.log(2))),
    "expm1": _expm1,
    "log": _log,
    "log2": lambda z: _rescaled(_log(z), 1 / math.log(2)),
    "log10": lambda z: _rescaled(_log(z), 1 / math.log(10)),
    "log1p": _log1p,
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "sin": lambda z: -_times_i(_sinh(_times_i(z))),
    "cos": lambda z: _cosh(_times_i(z)),
    "tan": lambda z: -_times_i(_tanh(_times_i(z))),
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
