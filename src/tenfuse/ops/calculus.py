"""What derivative rules are written with.

A complex value counts as a pair of real ones: its tangent or adjoint holds those of its parts.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from tenfuse.ir.graph import ArrayType, Graph, Primitive, SourceLine, Value
from tenfuse.ir.indexing import IndexMap
from tenfuse.ir.sizes import Shape


class ReversedLine(SourceLine):
    """The source of a node of the reverse sweep: the line whose adjoint it is part of."""


class Calculus(Protocol):
    """Adds nodes to the derivative. A total of None stands for zeros."""

    def emit(self, op: Primitive, *inputs: Value) -> Value: ...

    def call(self, graph: Graph, *arguments: Value) -> list[Value]:
        """Inlines a copy of `graph`, and returns its results."""

    def apply(self, function: str, *operands: Value | float) -> Value:
        """An elementwise function. Numbers take the dtype of the other operands."""

    def full(self, type_: ArrayType, number: float = 0) -> Value: ...

    def mul_no_nan(self, seed: Value, slope: Value) -> Value:
        """`seed * slope`, but zero wherever the seed is."""

    def matmul_no_nan(self, a: Value, b: Value, seed: int) -> Value:
        """`a @ b`, where data that meets only zeros of operand number `seed` counts as zero."""

    def add(self, total: Value | None, part: Value) -> Value: ...

    def sum(self, value: Value, axes: tuple[int, ...]) -> Value: ...

    def summed_to(self, value: Value, shape: Shape) -> Value:
        """The adjoint for an operand of `shape`, which is that of `value` or else 0-d."""
        return value if value.shape == shape else self.sum(value, tuple(range(len(value.shape))))

    def add_at(self, index_map: IndexMap, total: Value, part: Value) -> Value:
        """`total[index_map] += part`, for an index map that reaches no element twice."""

    def by_parts(self, linear: Callable[..., Value], *values: Value) -> Value:
        """Applies a linear function of real arrays to arrays that may be complex."""


@dataclass(frozen=True)
class Term:
    """A value with arithmetic operators. `x("sin")` and `x("less", y)` apply a function to it."""

    calculus: Calculus
    value: Value

    def __call__(self, function: str, *others: Term | float) -> Term:
        return self._apply(function, self, *others)

    def _apply(self, function: str, *operands: Term | float) -> Term:
        values = (each.value if isinstance(each, Term) else each for each in operands)
        return Term(self.calculus, self.calculus.apply(function, *values))

    def constant(self, number: float) -> Term:
        return Term(self.calculus, self.calculus.full(ArrayType(self.value.dtype, ()), number))

    def mul_no_nan(self, slope: Term) -> Term:
        return Term(self.calculus, self.calculus.mul_no_nan(self.value, slope.value))

    def __neg__(self) -> Term:
        return self("negative")

    def __add__(self, other: Term | float) -> Term:
        return self("add", other)

    def __sub__(self, other: Term | float) -> Term:
        return self("subtract", other)

    def __rsub__(self, other: float) -> Term:
        return self._apply("subtract", other, self)

    def __mul__(self, other: Term | float) -> Term:
        return self("multiply", other)

    def __truediv__(self, other: Term | float) -> Term:
        return self("divide", other)

    def __rtruediv__(self, other: float) -> Term:
        return self._apply("divide", other, self)
