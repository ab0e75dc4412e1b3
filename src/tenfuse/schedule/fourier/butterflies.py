"""Complex arithmetic on scalar expressions, and short transforms written out in full."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tenfuse.ir.dtypes import DType
from tenfuse.loopir.expressions import Scalar, apply, literal


@dataclass(frozen=True)
class Complex:
    real: Scalar
    imag: Scalar

    @staticmethod
    def zero(dtype: DType) -> Complex:
        return Complex(literal(0, dtype), literal(0, dtype))

    @property
    def parts(self) -> tuple[Scalar, Scalar]:
        return self.real, self.imag

    def __add__(self, other: Complex) -> Complex:
        return Complex(apply("add", self.real, other.real), apply("add", self.imag, other.imag))

    def __sub__(self, other: Complex) -> Complex:
        return Complex(*(apply("subtract", a, b) for a, b in zip(self.parts, other.parts)))

    def __mul__(self, other: Complex) -> Complex:
        return self.times(other.real) - self.times(other.imag).over_i()

    def times(self, factor: Scalar) -> Complex:
        return Complex(*(apply("multiply", part, factor) for part in self.parts))

    def scaled(self, factor: float) -> Complex:
        return self if factor == 1 else self.times(literal(factor, self.real.dtype))

    def over_i(self) -> Complex:
        return Complex(self.imag, apply("negative", self.real))

    def conjugate(self) -> Complex:
        return Complex(self.real, apply("negative", self.imag))

    def swapped(self) -> Complex:
        """Swapping the parts before and after a transform makes it the inverse one."""
        return Complex(self.imag, self.real)

    def where(self, condition: Scalar, otherwise: Complex) -> Complex:
        return Complex(*(apply("where", condition, *p) for p in zip(self.parts, otherwise.parts)))


def roots_of_unity(powers: ArrayLike, n: int) -> NDArray[Any]:
    """`exp(-2πi * powers / n)`, exact on the axes."""
    quarters, rest = np.divmod(4 * np.asarray(powers) + n // 2, n)
    roots: NDArray[Any] = np.exp(-0.5j * np.pi * (rest - n // 2) / n)
    return roots * np.array([1, -1j, -1, 1j])[quarters % 4]  # type: ignore[no-any-return]


def _rotated(z: Complex, power: int, n: int) -> Complex:
    """`z` times a fixed root of unity, with as few multiplications as that root allows."""
    eighths, rest = divmod(8 * power, n)
    if rest:
        root = roots_of_unity(power, n)
        return z * Complex(*(literal(part, z.real.dtype) for part in (root.real, root.imag)))
    for _ in range(eighths // 2):
        z = z.over_i()
    return (z + z.over_i()).scaled(math.sqrt(0.5)) if eighths % 2 else z


def butterfly(points: Sequence[Complex]) -> list[Complex]:
    """The forward transform of two or more points."""
    n = len(points)
    if n == 2:
        return [points[0] + points[1], points[0] - points[1]]
    radix = next((r for r in (4, 2, 3, 5) if r < n and n % r == 0), None)
    if radix is None:
        return _of_odd_prime(points)
    parts = [butterfly(points[first::radix]) for first in range(radix)]
    columns = [
        butterfly([_rotated(part[k], first * k, n) for first, part in enumerate(parts)])
        for k in range(n // radix)
    ]
    return [column[s] for s in range(radix) for column in columns]


def _of_odd_prime(points: Sequence[Complex]) -> list[Complex]:
    """Opposite points share their cosines and sines, and so do opposite frequencies."""
    n, first = len(points), points[0]
    places = range(1, n // 2 + 1)
    sums = [points[j] + points[-j] for j in places]
    differences = [points[j] - points[-j] for j in places]
    result = [reduce(add, sums, first)] * n
    for k in places:
        roots = roots_of_unity([j * k for j in places], n)
        even = reduce(add, map(Complex.scaled, sums, roots.real), first)
        odd = reduce(add, map(Complex.scaled, differences, -roots.imag)).over_i()
        result[k], result[-k] = even + odd, even - odd
    return result
