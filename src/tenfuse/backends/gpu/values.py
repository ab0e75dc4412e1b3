"""A typed variable of a Triton kernel, with the same operators as the CPU's `Vec`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from tenfuse.backends.gpu.builder import KernelBuilder, type_name
from tenfuse.ir.dtypes import BOOL, FLOAT64, DType

_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")


def _operator(symbol: str) -> Callable[[TritonValue, TritonValue | float], TritonValue]:
    return lambda self, other: self.binary(symbol, other)


@dataclass(frozen=True)
class TritonValue:
    """A scalar or a tile. Operators are Triton's own; `elementwise.apply` has NumPy's meanings."""

    builder: KernelBuilder
    name: str
    dtype: DType

    def __str__(self) -> str:
        return self.name

    def __bool__(self) -> bool:
        raise TypeError("a kernel's variable has no value until the kernel runs")

    def new(self, expression: str, dtype: DType | None = None) -> TritonValue:
        """Another variable of the same kernel, and by default of the same dtype."""
        return TritonValue(self.builder, self.builder.let(expression), dtype or self.dtype)

    def like(self, other: TritonValue | float) -> TritonValue:
        """A Python number as a constant of this dtype; a variable as it is."""
        if isinstance(other, TritonValue):
            return other
        return self.new(self.builder.literal(other, self.dtype))

    def binary(self, symbol: str, other: TritonValue | float) -> TritonValue:
        dtype = BOOL if symbol in _COMPARISONS else self.dtype
        return self.new(f"{self} {symbol} {self.like(other)}", dtype)

    __add__, __sub__, __mul__ = _operator("+"), _operator("-"), _operator("*")
    __and__, __or__, __xor__ = _operator("&"), _operator("|"), _operator("^")
    __lshift__, __rshift__ = _operator("<<"), _operator(">>")
    __lt__, __le__, __gt__ = _operator("<"), _operator("<="), _operator(">")
    eq, ne = _operator("=="), _operator("!=")

    def __truediv__(self, divisor: TritonValue) -> TritonValue:
        """The correctly rounded quotient of two floats."""
        if self.dtype != FLOAT64:
            # Triton's own division of float32 is approximate.
            return self.new(f"libdevice.div_rn({self}, {divisor})")
        # One zero dividend, as masked data is full of, would send its warp down a slow subroutine.
        # The tiny number that stands in for it gives a finite quotient unless the divisor is zero.
        is_zero = self.eq(0)
        quotient = is_zero.select(2.0**-100, self).binary("/", divisor)
        return is_zero.select(self * quotient, quotient)

    def select(self, then: TritonValue | float, otherwise: TritonValue) -> TritonValue:
        """In each lane, `then` if this bool holds."""
        return otherwise.new(f"tl.where({self}, {otherwise.like(then)}, {otherwise})")

    def to(self, dtype: DType) -> TritonValue:
        return self.new(f"{self}.to({type_name(dtype)})", dtype)

    def bitcast(self, dtype: DType) -> TritonValue:
        return self.new(f"{self}.to({type_name(dtype)}, bitcast=True)", dtype)
