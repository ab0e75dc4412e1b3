"""Complex numbers in registers, with the part of `Vec`'s arithmetic that elimination needs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

from tenfuse.backends.cpu.llvm import Vec

Number: TypeAlias = Vec | Any  # Or a `Complex`, for which the type checker has no use.


@dataclass(frozen=True)
class Complex:
    real: Vec
    imag: Vec

    def __neg__(self) -> Complex:
        return Complex(-self.real, -self.imag)

    def __abs__(self) -> Vec:
        """The sum of the parts' magnitudes, by which LAPACK picks a pivot."""
        return abs(self.real) + abs(self.imag)

    def __mul__(self, other: Number) -> Complex:
        if not isinstance(other, Complex):
            return Complex(self.real * other, self.imag * other)
        return Complex(
            self.real.fma(other.real, -(self.imag * other.imag)),
            self.real.fma(other.imag, self.imag * other.real),
        )

    def fma(self, factor: Complex, addend: Complex) -> Complex:
        return Complex(
            self.real.fma(factor.real, (-self.imag).fma(factor.imag, addend.real)),
            self.real.fma(factor.imag, self.imag.fma(factor.real, addend.imag)),
        )

    def scaled(self) -> tuple[Complex, Vec, Vec]:
        """`self / size`, whose squares cannot overflow, the sum of those squares, and `size`."""
        real, imag = self.real / abs(self), self.imag / abs(self)
        return Complex(real, imag), real.fma(real, imag * imag), abs(self)

    def __rtruediv__(self, numerator: float) -> Complex:
        small, square, size = self.scaled()
        return Complex(small.real, -small.imag) * (numerator / (square * size))


def parts_of(number: Number) -> list[Vec]:
    return [number.real, number.imag] if isinstance(number, Complex) else [number]


def from_parts(parts: list[Vec]) -> Number:
    return Complex(*parts) if len(parts) == 2 else parts[0]


def select(where: Vec, then: Number, otherwise: Number) -> Number:
    return from_parts([*map(where.select, parts_of(then), parts_of(otherwise))])
