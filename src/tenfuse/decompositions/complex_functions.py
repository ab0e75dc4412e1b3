"""The elementary functions of `x + iy`, from its parts to theirs, with C99's special values.

Derivatives follow these formulas, so none may treat an ordinary point, such as a zero part, as a
special case or take `abs` there.
"""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from tenfuse.decompositions.basics import Array, cast

Parts: TypeAlias = tuple[Array, Array]
Function: TypeAlias = Callable[[Array, Array], Parts]

_LOG_2 = math.log(2)
_TANH_IS_ONE = 20  # From this argument on, tanh rounds to exactly one.


def _where(condition: Array, a: Array, b: Array) -> Array:
    return np.where(condition, a, b)


def _either(condition: Array, a: float, b: float, like: Array) -> Array:
    return _where(condition, cast(a, like.dtype), cast(b, like.dtype))


def _sign(x: Array) -> Array:
    return np.copysign(1, x)


def _reaches(x: Array, y: Array, size: float) -> Array:
    """Whether either part reaches `size`. An infinite part does, even beside a NaN."""
    return (abs(x) >= size) | (abs(y) >= size)


def _quartered(x: Array) -> tuple[Array, Array]:
    """Where `exp(x)` would overflow, and `x` with a quarter of it there.

    A small sine times that exponential, one factor after another, may yet be finite.
    """
    limit = math.floor(math.log(np.finfo(x.dtype).max))
    is_large = x > limit
    return is_large, _where(is_large, np.minimum(x / 4, limit - 1), x)


def _cubed_onto(part: Array, factor: Array) -> Array:
    return part * factor * factor * factor


def _without_angle(x: Array, y: Array, real: Array, imag: Array) -> Parts:
    """Sets the parts that are known though `x` or the angle `y` is not."""
    real = _where((x == math.inf) & ~np.isfinite(y), math.inf, real)
    return real, _where(np.isnan(x) & (y == 0), y, imag)


def exp(x: Array, y: Array) -> Parts:
    y = _where((x == -math.inf) & ~np.isfinite(y), np.copysign(0, y), y)
    is_large, exponent = _quartered(x)
    size = np.exp(exponent)
    rest = _where(is_large, size, 1)
    return _without_angle(x, y, *(_cubed_onto(f(y) * size, rest) for f in (np.cos, np.sin)))


def expm1(x: Array, y: Array) -> Parts:
    return np.expm1(x) * np.cos(y) - 2 * np.sin(y / 2) ** 2, np.exp(x) * np.sin(y)


def _hyperbolic(x: Array, y: Array, is_odd: bool) -> Parts:
    is_large, size = _quartered(x * _sign(x))
    even, odd = np.cosh(size), np.sinh(size) * _sign(x)
    rest = _where(is_large, 2 * even, 1)
    real, imag = (odd, even) if is_odd else (even, odd)
    real, imag = _cubed_onto(real * np.cos(y), rest), _cubed_onto(imag * np.sin(y), rest)
    is_zero = (x == 0) & ~np.isfinite(y)
    real, imag = (_where(is_zero, x, real), imag) if is_odd else (real, _where(is_zero, 0, imag))
    return _without_angle(abs(x), y, real, imag)


def sinh(x: Array, y: Array) -> Parts:
    return _hyperbolic(x, y, is_odd=True)


def cosh(x: Array, y: Array) -> Parts:
    return _hyperbolic(x, y, is_odd=False)


def cos(x: Array, y: Array) -> Parts:
    return cosh(-y, x)


def tanh(x: Array, y: Array) -> Parts:
    """Kahan's formula."""
    y = _where(np.isinf(x) & ~np.isfinite(y), np.copysign(0, y), y)
    t, s = np.tan(y), np.sinh(np.clip(x, -_TANH_IS_ONE, _TANH_IS_ONE))
    beta = 1 + t * t
    scale = 1 + beta * s * s
    real = _where((x == 0) & ~np.isfinite(y), x, beta * np.sqrt(1 + s * s) * s / scale)
    is_far = abs(x) > _TANH_IS_ONE
    imag = _where(is_far, 4 * np.exp(-2 * abs(x)) * t, t) / _where(is_far, beta, scale)
    return _where(is_far & np.isfinite(y), _sign(x), real), _where(np.isnan(x) & (y == 0), y, imag)


def _in_range(x: Array, y: Array) -> tuple[Array, Array, Array, Array]:
    """Where the magnitude might overflow and where it might be denormal; and the parts.

    Those are divided by four in the first case, and multiplied by 2**64 in the second.
    """
    limits = np.finfo(x.dtype)
    is_huge, is_tiny = _reaches(x, y, limits.max / 4), ~_reaches(x, y, limits.tiny * 4)
    scale = _where(is_huge, 0.25, _either(is_tiny, 2.0**64, 1, x))
    return is_huge, is_tiny, x * scale, y * scale


def log(x: Array, y: Array) -> Parts:
    is_huge, is_tiny, *scaled = _in_range(x, y)
    size = np.hypot(*scaled)
    shift = _where(is_huge, 2 * _LOG_2, _either(is_tiny, -64 * _LOG_2, 0, x))
    large, small = _where(abs(x) > abs(y), x, y), _where(abs(x) > abs(y), y, x)
    near_one = np.log1p((large - 1) * (large + 1) + small * small) / 2
    return _where((size > 0.71) & (size < 1.73), near_one, np.log(size) + shift), np.arctan2(y, x)


def log1p(x: Array, y: Array) -> Parts:
    return np.log(np.hypot(x + 1, y)), np.arctan2(y, x + 1)


def exact_log1p(x: Array, y: Array) -> Parts:
    """A `log1p` that, unlike NumPy's, keeps the digits of a small argument."""
    real, imag = log1p(x, y)
    return _where(_reaches(x, y, 0.5), real, np.log1p(x * (2 + x) + y * y) / 2), imag


def sqrt(x: Array, y: Array) -> Parts:
    is_huge, is_tiny, width, height = _in_range(x, y)
    back = _where(is_huge, 2, _either(is_tiny, 2.0**-32, 1, x))
    large = np.sqrt((_where(x >= 0, width, -width) + np.hypot(width, height)) / 2) * back
    large, height = _where(np.isinf(y), math.inf, large), y * _sign(y)
    small = _where(np.isinf(y) | (large == 0), height, height / (2 * large))
    return _where(x >= 0, large, small), _where(x >= 0, small, large) * _sign(y)


def _is_far(x: Array, y: Array) -> Array:
    """Where the magnitude is so large that adding 1 to its square changes nothing."""
    return _reaches(x, y, 1 / np.finfo(x.dtype).eps)


def _inverse_sine(x: Array, y: Array, of_cosine: bool) -> Parts:
    """Kahan's formulas for the real part of arcsin or arccos, and the imaginary part of arcsin."""
    (a, b), (c, d), is_far = sqrt(1 - x, -y), sqrt(1 + x, y), _is_far(x, y)
    height = y * _sign(y)
    if of_cosine:
        angle = np.arctan2(_where(is_far, height, a), _where(is_far, x, c))
        angle = _where(is_far, angle, 2 * angle)
    else:
        angle = np.arctan2(x, _where(is_far, height, a * c - b * d))
    angle = _where((x == 0) & np.isnan(y), math.pi / 2 if of_cosine else x, angle)
    growth = np.arcsinh(_where(is_far, np.hypot(x / 2, y / 2) * _sign(y), a * d - b * c))
    return angle, _where(is_far, growth + _LOG_2 * _sign(y), growth)


def arcsin(x: Array, y: Array) -> Parts:
    return _inverse_sine(x, y, of_cosine=False)


def arccos(x: Array, y: Array) -> Parts:
    angle, growth = _inverse_sine(x, y, of_cosine=True)
    return angle, -growth


def arccosh(x: Array, y: Array) -> Parts:
    angle, growth = _inverse_sine(x, y, of_cosine=True)
    return growth * _sign(y), angle * _sign(y)


def arctanh(x: Array, y: Array) -> Parts:
    """The function is odd, and is computed in the right half of the plane."""
    width, is_far = x * _sign(x), _is_far(x, y)
    gap = np.hypot(1 - width, y)
    is_at_pole = gap < np.finfo(x.dtype).eps
    real = np.log1p(_where(is_at_pole, gap, 4 * width / gap / gap)) / 4
    real = _where(is_at_pole, (_LOG_2 - np.log(gap)) / 2, real)
    imag = np.arctan2(2 * y, (1 - width) * (1 + width) - y * y) / 2
    # Far from the origin, arctanh(z) is 1 / z ± iπ/2.
    half = np.hypot(x / 2, y / 2)
    across, up = (_where(np.isinf(half), 0, part / half / 4 / half) for part in (width, y))
    real = _where((x == 0) & np.isnan(y), 0, _where(is_far, across, real))
    imag = _where(is_far & ~np.isnan(y), math.pi / 2 * _sign(y) - up, imag)
    return real * _sign(x), imag


def _turned(function: Function) -> Function:
    """The odd function `f(iz) / i`, which turns a hyperbolic function circular, and back."""
    return lambda x, y: function(y, x)[::-1]


BY_NAME: dict[str, Function] = {
    **{f.__name__: f for f in (exp, expm1, log, log1p, sqrt, sinh, cosh, tanh, cos)},
    **{f.__name__: f for f in (arcsin, arccos, arccosh, arctanh)},
    "sin": _turned(sinh),
    "tan": _turned(tanh),
    "arcsinh": _turned(arcsin),
    "arctan": _turned(arctanh),
}
