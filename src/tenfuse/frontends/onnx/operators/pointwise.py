"""Operators on each element alone."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from tenfuse.decompositions import networks
from tenfuse.decompositions.basics import Array, apply, cast, full, primitive, widened
from tenfuse.frontends.onnx.data_propagation import elements
from tenfuse.frontends.onnx.files import dtype_of
from tenfuse.frontends.onnx.operators.conventions import arithmetic, chosen, onnx
from tenfuse.ir.dtypes import BOOL, FLOAT64, INT64, kind
from tenfuse.ops import Bitcast

_UFUNCS = """Abs:absolute Acos:arccos Acosh:arccosh Add:add And:logical_and Asin:arcsin
Asinh:arcsinh Atan:arctan Atanh:arctanh BitwiseAnd:bitwise_and BitwiseNot:invert
BitwiseOr:bitwise_or BitwiseXor:bitwise_xor Ceil:ceil Cos:cos Cosh:cosh Equal:equal Exp:exp
Expm1:expm1 Floor:floor Greater:greater GreaterOrEqual:greater_equal IsNaN:isnan Less:less
LessOrEqual:less_equal Log1p:log1p Mul:multiply Neg:negative Not:logical_not Or:logical_or
Reciprocal:reciprocal Round:rint Sign:sign Sin:sin Sinh:sinh Sqrt:sqrt Sub:subtract Tan:tan
Tanh:tanh Xor:logical_xor"""


def _ufunc(ufunc: np.ufunc) -> Callable[..., Array]:
    return (lambda x, /: ufunc(x)) if ufunc.nin == 1 else lambda a, b, /: ufunc(a, b)


def _variadic(ufunc: np.ufunc) -> Callable[..., Array]:
    return lambda *operands: reduce(ufunc, operands)


for _name, _function in (pair.split(":") for pair in _UFUNCS.split()):
    arithmetic(_name)(_ufunc(getattr(np, _function)))
for _name, _combine in {"Sum": np.add, "Max": np.maximum, "Min": np.minimum}.items():
    arithmetic(_name)(_variadic(_combine))

arithmetic("Mean")(lambda *operands: reduce(np.add, operands) / len(operands))
arithmetic("Mod")(lambda a, b, /, fmod=0: chosen("fmod", fmod, {0: np.mod, 1: np.fmod})(a, b))
arithmetic("Erf")(lambda x, /: apply("erf", x if kind(x.dtype) == "f" else cast(x, FLOAT64)))
onnx("Where")(lambda condition, a, b, /: np.where(condition, a, b))


@arithmetic("Div")
def divide(a: Array, b: Array, /) -> Array:
    return a / b if kind(a.dtype) == "f" else (a - np.fmod(a, b)) // b


def _root(x: Array) -> Array:
    """Unlike a square root, a power of one half is positive at `-inf` and `-0.0`."""
    return np.where(x == -math.inf, math.inf, abs(np.sqrt(x)))


_POWERS: dict[float, Callable[[Array], Array]] = {
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: _root,
    -0.5: lambda x: 1 / _root(x),
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


def _integer_power(x: Array, exponent: Array) -> Array:
    """A negative power is a fraction, which truncates to zero unless the base is 1 or -1."""
    is_fraction, base, count = exponent < 0, cast(x, INT64), cast(exponent, INT64)
    whole = base ** np.where(count < 0, count & 1, count)
    return cast(np.where(is_fraction & (abs(base) != 1), 0, whole), x.dtype)


@arithmetic("Pow")
def power(x: Array, exponent: Array, /) -> Array:
    if kind(x.dtype) != "f":
        if kind(exponent.dtype) == "f":
            return cast(x, FLOAT64) ** cast(exponent, FLOAT64)
        return _integer_power(x, exponent)
    fixed = elements(exponent) if exponent.extents == (1,) * exponent.ndim else None
    if fixed and isinstance(fixed[0], int | float) and fixed[0] in _POWERS:
        return _POWERS[fixed[0]](x)[(None,) * (exponent.ndim - x.ndim)]
    if kind(exponent.dtype) == "f":
        return x ** widened(exponent)
    # A large integer loses its last bit as a float, and that decides the sign.
    magnitude = abs(x) ** cast(exponent, x.dtype)
    return np.where(exponent % 2 == 1, np.copysign(magnitude, x), magnitude)


@onnx("BitShift")
def shift(x: Array, count: Array, /, direction: str) -> Array:
    ufunc = chosen("direction", direction, {"LEFT": np.left_shift, "RIGHT": np.right_shift})
    return ufunc(x, count)


@arithmetic("IsInf")
def is_infinite(x: Array, /, detect_negative: int = 1, detect_positive: int = 1) -> Array:
    found = full(x.extents, False)
    for wanted, infinity in ((detect_negative, -math.inf), (detect_positive, math.inf)):
        found = found | (x == infinity) if wanted else found
    return found


# `saturate` and `round_mode` concern only the 8-bit floats, which `dtype_of` refuses.
onnx("Cast")(lambda x, /, to, saturate=1, round_mode="up": cast(x, dtype_of(to)))
onnx("CastLike")(lambda x, other, /, saturate=1, round_mode="up": cast(x, other.dtype))


@onnx("BitCast")
def bit_cast(x: Array, /, to: int) -> Array:
    dtype = dtype_of(to)
    if dtype.itemsize != x.itemsize:
        raise ValueError(f"{x.dtype} and {dtype} differ in width")
    bits = cast(x, np.dtype(np.uint8)) if x.dtype == BOOL else x
    return bits != 0 if dtype == BOOL else primitive(Bitcast(dtype), bits)


@arithmetic("Clip")
def clip(x: Array, min: Any = None, max: Any = None) -> Array:
    for limited, limit in ((np.maximum, min), (np.minimum, max)):
        x = x if limit is None else limited(x, cast(limit, x.dtype).reshape(()))
    return x


def softplus(x: Array, /) -> Array:
    return np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))


def hard_sigmoid(x: Array, /, alpha: float = 0.2, beta: float = 0.5) -> Array:
    return clip(alpha * x + beta, 0, 1)


def elu(x: Array, /, alpha: float = 1.0) -> Array:
    return np.where(x < 0, alpha * np.expm1(x), x)


def shrink(x: Array, /, bias: float = 0.0, lambd: float = 0.5) -> Array:
    return np.where(x < -lambd, x + bias, np.where(x > lambd, x - bias, 0))


def swish(x: Array, /, alpha: float = 1.0) -> Array:
    return networks.silu(x) if alpha == 1 else x * networks.sigmoid(alpha * x)


ACTIVATIONS: dict[str, Callable[..., Array]] = {
    "Celu": lambda x, /, alpha=1.0: np.where(x < 0, alpha * np.expm1(x / alpha), x),
    "Elu": elu,
    "Gelu": lambda x, /, approximate="none": networks.gelu(x, approximate),
    "HardSigmoid": hard_sigmoid,
    "HardSwish": lambda x, /: x * hard_sigmoid(x, 1 / 6),
    "LeakyRelu": lambda x, /, alpha=0.01: np.where(x < 0, alpha * x, x),
    "Mish": lambda x, /: x * np.tanh(softplus(x)),
    "PRelu": lambda x, slope, /: np.where(x < 0, slope * x, x),
    "Relu": lambda x, /: np.maximum(x, 0),
    "Selu": lambda x, /, alpha, gamma: gamma * elu(x, alpha),
    "Shrink": shrink,
    "Sigmoid": networks.sigmoid,
    "Softplus": softplus,
    "Softsign": lambda x, /: x / (1 + abs(x)),
    "Swish": swish,
    "ThresholdedRelu": lambda x, /, alpha=1.0: np.where(x > alpha, x, 0),
}
for _name, _activation in ACTIVATIONS.items():
    arithmetic(_name)(_activation)
