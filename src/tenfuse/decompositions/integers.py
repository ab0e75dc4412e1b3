"""The integer functions of Python's `int` and `math`, on run-time ints."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import Array, as_array, cast, check
from tenfuse.decompositions.regions import loop
from tenfuse.decompositions.registry import register_decomposition
from tenfuse.decompositions.searching import picked
from tenfuse.errors import LimitError, UnsupportedError
from tenfuse.ir.dtypes import FLOAT64, INT64
from tenfuse.tracing.dispatch import call
from tenfuse.tracing.number import FakeNumber

_HIGHEST = 2**63 - 1
_TOO_BIG = "a Python int in compiled code does not fit in 64 bits"


def _integer(x: Any) -> Array:
    if type(x) is int and abs(x) > _HIGHEST:
        raise LimitError(_TOO_BIG)
    if as_array(x).ndim or as_array(x).dtype.kind not in "biu":
        raise TypeError("the object cannot be interpreted as an integer")
    return cast(x if isinstance(x, int) else call(int, x), INT64)


def _natural(x: Any) -> Array:
    x = _integer(x)
    check(x >= 0, ValueError, "the argument must be a non-negative integer")
    return x


def _product(a: Array, b: Array) -> Array:
    """Of integers that are not negative."""
    check(a <= _HIGHEST // np.maximum(b, 1), LimitError, _TOO_BIG)
    return as_array(a * b)


def _int(x: Array) -> FakeNumber:
    return FakeNumber(cast(x, INT64).value)


def factorial(n: Any, /) -> FakeNumber:
    n = _natural(n)
    check(n <= 20, LimitError, _TOO_BIG)
    return _int(picked(as_array([math.factorial(k) for k in range(21)]), n))


def _folded(step: Callable[[Array, Array], Array], count: Array) -> Array:
    """`step(total, k)` for each `k` below `count`, from a total of one."""

    def body(k: Any, total: Array) -> tuple[Array, list[Array], list[Array]]:
        return k + 1 < count, [step(total, as_array(k))], []

    return loop(body, [as_array(1)], None, count > 0)[0][0]


def comb(n: Any, k: Any, /) -> FakeNumber:
    n, k = _natural(n), _natural(k)

    def step(total: Array, i: Array) -> Array:
        common = np.gcd(total, i + 1)  # Dividing first keeps each step as small as its result.
        return _product(total // common, (n - i) // ((i + 1) // common))

    return _int(_folded(step, np.minimum(k, n - k)) * (k <= n))


def perm(n: Any, k: Any = None, /) -> FakeNumber:
    n, k = _natural(n), _natural(n if k is None else k)
    return _int(_folded(lambda total, i: _product(total, n - i), k * (k <= n)) * (k <= n))


def isqrt(n: Any, /) -> FakeNumber:
    n = _natural(n)
    root = np.minimum(cast(np.sqrt(cast(n, FLOAT64)), INT64), math.isqrt(_HIGHEST))
    return _int(root - (root * root > n))  # Rounding `n` to a float can only raise the root.


def lcm(*integers: Any) -> FakeNumber:
    total = as_array(1)
    for x in map(_integer, integers):
        check(x >= -_HIGHEST, LimitError, _TOO_BIG)
        total = _product(total // np.maximum(np.gcd(total, x), 1), abs(x))
    return _int(total)


@register_decomposition("builtins.int.bit_count")
def bit_count(x: Any) -> FakeNumber:
    return _int(np.bitwise_count(_integer(x)))


@register_decomposition("builtins.int.bit_length")
def bit_length(x: Any) -> FakeNumber:
    bits = cast(abs(_integer(x)), np.dtype(np.uint64))
    for shift in (1, 2, 4, 8, 16, 32):
        bits = bits | bits >> shift
    return _int(np.bitwise_count(bits))


def modular_power(base: Any, exponent: Any, modulus: Any) -> FakeNumber:
    """`pow` with three arguments, by repeated squaring."""
    base, exponent, modulus = map(_integer, (base, exponent, modulus))
    check(modulus != 0, ValueError, "pow() 3rd argument cannot be 0")
    is_usual = (exponent >= 0) & (modulus > 0)
    check(is_usual, UnsupportedError, "pow() with a negative exponent or modulus is not supported")

    def step(_: Any, total: Array, square: Array, rest: Array) -> Any:
        total = _product(total, np.where(rest & 1, square, 1)) % modulus
        return rest > 1, [total, _product(square, square * (rest > 1)) % modulus, rest >> 1], []

    return _int(loop(step, [1 % modulus, base % modulus, exponent], None)[0][0])
