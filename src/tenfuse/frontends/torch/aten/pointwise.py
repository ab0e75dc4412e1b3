"""Operators on each element alone."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tenfuse.decompositions import complex_functions, complex_math, networks
from tenfuse.decompositions.basics import Array, apply, cast, check, known, python_type, widened
from tenfuse.decompositions.extents import stretch_all
from tenfuse.decompositions.regions import loop
from tenfuse.frontends.torch.aten.conventions import (
    aten,
    common_dtype,
    comparable,
    converted,
    promoted,
)
from tenfuse.ir.dtypes import BOOL, FLOAT32, HALVES, kind


def _arithmetic(function: Callable[..., Any], *operands: Any) -> Array:
    return function(*promoted(*operands))


def _inexact(function: Callable[..., Any], *operands: Any) -> Array:
    return function(*promoted(*operands, inexact=True))


def _comparison(function: Callable[..., Any], *operands: Any) -> Array:
    return function(*comparable(*operands))


def _logical(function: Callable[..., Any], *operands: Any) -> Array:
    return function(*(cast(x, BOOL) for x in operands))


def _same_as_numpy(promotion: Callable[..., Any], names: str) -> None:
    """Each name is ATen's and NumPy's, or else "aten's=numpy's"."""
    for entry in names.split():
        ours, _, numpys = entry.partition("=")
        aten(ours)(partial(promotion, getattr(np, numpys or ours)))


_same_as_numpy(
    _arithmetic,
    """neg=negative abs=absolute maximum minimum fmax fmin floor ceil trunc
    bitwise_and bitwise_or bitwise_xor bitwise_not=invert bitwise_left_shift=left_shift
    bitwise_right_shift=right_shift __lshift__=left_shift __rshift__=right_shift isnan isinf
    _conj_physical=conjugate""",
)
_same_as_numpy(
    _inexact,
    """exp exp2 expm1 log log2 log10 sqrt sin cos tan sinh cosh tanh asin=arcsin
    acos=arccos atan=arctan asinh=arcsinh acosh=arccosh atanh=arctanh atan2=arctan2 hypot copysign
    logaddexp logaddexp2""",
)
_same_as_numpy(
    _comparison, "eq=equal ne=not_equal lt=less le=less_equal gt=greater ge=greater_equal"
)
_same_as_numpy(_logical, "logical_and logical_or logical_xor logical_not")
for _name in ("erf", "erfc"):
    aten(_name)(partial(_inexact, partial(apply, _name)))
aten("complex")(partial(apply, "complex"))
aten("nextafter")(np.nextafter)
aten("frexp")(lambda x: np.frexp(widened(x)))


@aten("_assert_async _assert_scalar")
def require(holds: Any, message: str = "the assertion failed") -> None:
    check(cast(holds, BOOL), RuntimeError, message.replace("{", "{{").replace("}", "}}"))


def _scaled(x: Array, alpha: Any) -> Array:
    return x if type(alpha) in (int, float) and alpha == 1 else x * converted(alpha, x.dtype)


@aten("add")
def add(a: Any, b: Any, alpha: Any = 1) -> Array:
    a, b = promoted(a, b)
    return a + _scaled(b, alpha)


@aten("sub")
def sub(a: Any, b: Any, alpha: Any = 1) -> Array:
    a, b = promoted(a, b)
    return a - _scaled(b, alpha)


@aten("rsub")
def rsub(a: Any, b: Any, alpha: Any = 1) -> Array:
    return sub(b, a, alpha)


def _scaling(a: Any, b: Any, inexact: bool = False) -> list[Array]:
    """A 0-d factor or divisor is not rounded to half, where a loss scale would overflow."""
    if common_dtype(a, b) in HALVES and not python_type(b) and not b.ndim:
        return [promoted(a, b)[0], converted(b, FLOAT32)]
    return promoted(a, b, inexact=inexact)


@aten("mul")
def mul(a: Any, b: Any) -> Array:
    a, b = _scaling(a, b)
    return complex_math.product(*stretch_all([a, b])) if a.dtype.kind == "c" else a * b


@aten("log1p")
def log1p(x: Array) -> Array:
    (x,) = promoted(x, inexact=True)
    is_complex = x.dtype.kind == "c"
    return complex_math.on_parts(complex_functions.exact_log1p)(x) if is_complex else np.log1p(x)


aten("reciprocal")(partial(_inexact, partial(np.divide, 1)))


def _divisible(a: Array, b: Array) -> tuple[Array, Array]:
    if a.dtype.kind in "iu" and not known(b):
        check(b != 0, RuntimeError, "ZeroDivisionError")
    return a, b


@aten("div")
def div(a: Any, b: Any, *, rounding_mode: str | None = None) -> Array:
    if rounding_mode is None:
        return np.divide(*_scaling(a, b, inexact=True))
    dtype, (a, b) = common_dtype(a, b), _divisible(*_scaling(a, b))
    if rounding_mode == "floor":
        return a // b
    if kind(dtype) == "f":
        return np.trunc(widened(converted(a / b, dtype)))
    return (a - np.fmod(a, b)) // b


aten("floor_divide")(partial(div, rounding_mode="floor"))


@aten("remainder")
def remainder(a: Any, b: Any) -> Array:
    return np.remainder(*_divisible(*comparable(a, b)))


@aten("fmod")
def fmod(a: Any, b: Any) -> Array:
    return np.fmod(*_divisible(*comparable(a, b)))


@aten("pow")
def power(base: Any, exponent: Any) -> Array:
    base, exponent = promoted(base, exponent)
    if base.dtype == BOOL:
        return base | ~exponent
    if base.dtype.kind == "i":
        # Only 1 and -1 have negative powers that do not round to zero.
        magnitude = np.where(exponent < 0, exponent & 1, exponent)
        return np.where((exponent < 0) & (abs(base) != 1), 0, base**magnitude)
    if known(exponent) in (-0.5, -2):
        return 1 / base ** -known(exponent)
    return base**exponent


@aten("rsqrt")
def rsqrt(x: Array) -> Array:
    return 1 / _inexact(np.sqrt, x)


@aten("round")
def round_(x: Array, *, decimals: int = 0) -> Array:
    if kind(x.dtype) != "f":
        return x
    x, scale = widened(x), 10.0 ** abs(decimals)
    if decimals:
        return np.rint(x * scale) / scale if decimals > 0 else np.rint(x / scale) * scale
    return np.rint(x)


@aten("sign")
def sign(x: Array) -> Array:
    """Unlike NumPy's `sign`, PyTorch's is 0 for NaN."""
    x = widened(x)
    return x if x.dtype == BOOL else cast(x > 0, x.dtype) - cast(x < 0, x.dtype)


@aten("angle")
def angle(x: Array) -> Array:
    (x,) = promoted(x, inexact=True)
    if x.dtype.kind == "c":
        return np.arctan2(x.imag, x.real)
    return np.where(x != x, x, np.where(x < 0, np.pi, 0))


@aten("hardshrink_backward softshrink_backward")
def shrink_backward(gradient: Array, x: Array, threshold: Any) -> Array:
    return np.where(_comparison(np.less_equal, abs(x), threshold), 0, gradient)


def _euclid(a: Array, b: Array) -> Array:
    def step(_: Any, a: Array, b: Array) -> tuple[Array, list[Array], list[Array]]:
        rest = a % np.where(b == 0, 1, b)
        return (rest != 0).any(), [np.where(b == 0, a, b), rest], []

    return loop(step, stretch_all([abs(a), abs(b)]), None)[0][0]


aten("gcd")(partial(_arithmetic, _euclid))


@aten("signbit")
def signbit(x: Array) -> Array:
    return np.signbit(widened(x)) if kind(x.dtype) == "f" else x < 0


@aten("where.self")
def where(condition: Array, a: Any, b: Any) -> Array:
    return np.where(condition, *comparable(a, b))


@aten("masked_fill")
def masked_fill(x: Array, mask: Array, value: Any) -> Array:
    return np.where(mask, converted(value, x.dtype), x)


@aten("clamp clamp_min")
def clamp(x: Array, low: Any = None, high: Any = None) -> Array:
    x, *limits = comparable(x, *(limit for limit in (low, high) if limit is not None))
    x = x if low is None else np.maximum(x, limits[0])
    return x if high is None else np.minimum(x, limits[-1])


@aten("clamp_max")
def clamp_max(x: Array, high: Any) -> Array:
    return clamp(x, None, high)


@aten("relu")
def relu(x: Array) -> Array:
    return np.maximum(widened(x), 0)


@aten("sigmoid")
def sigmoid(x: Array) -> Array:
    return _inexact(networks.sigmoid, x)


@aten("silu")
def silu(x: Array) -> Array:
    return networks.silu(widened(x))


@aten("gelu")
def gelu(x: Array, *, approximate: str = "none") -> Array:
    return networks.gelu(widened(x), approximate)


@aten("glu.default")
def glu(x: Array, dim: int = -1) -> Array:
    value, gate = np.split(widened(x), 2, dim)
    return value * networks.sigmoid(gate)
