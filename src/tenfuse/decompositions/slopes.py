"""Gives an elementwise result derivatives of its own, which are written with NumPy calls."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from tenfuse.decompositions.basics import Array, as_array, broadcast, cast, is_inexact, primitive
from tenfuse.decompositions.extents import stretch_all
from tenfuse.decompositions.registry import core_decompositions
from tenfuse.ir.dtypes import FLOAT64
from tenfuse.ir.graph import ArrayType, Graph, Value
from tenfuse.ops import MulNoNan, StopGradient, WithSlopes
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.trace import Trace, current_trace

# `slope(result, *operands)` is the slope along one operand. It gets floats in double precision,
# and its own derivatives are the higher ones. None stands for a slope that is not known.
Slope: TypeAlias = Callable[..., Array] | None


def with_slopes(
    label: str, value: Array, operands: Sequence[Array], slopes: Sequence[Slope], part: int = 0
) -> Array:
    """`value`, which is elementwise in the operands, with a slope along each.

    If the function has several results, so has each slope, and `value` is number `part`.
    """
    if not is_transformed():
        return value
    operands = [broadcast(x, value.extents) if x.ndim else x for x in map(as_array, operands)]
    op = WithSlopes(label, _Tracer(tuple(slopes), part))
    return primitive(op, constant(value), *operands)


def with_slopes_of(label: str, value: Array, equivalent: Callable[[], Array]) -> Array:
    """`value`, with the derivatives of a formula that equals it but for rounding."""
    if not is_transformed():
        return value
    return with_slopes(label, value, [cast(equivalent(), value.dtype)], [one])


def is_transformed() -> bool:
    """Whether what is traced now may be differentiated."""
    return current_trace().transformations > 0


def one(*_: Array) -> float:
    return 1.0


def zero(*_: Array) -> float:
    return 0.0


def constant(x: Array) -> Array:
    """`x`, as a constant to derivatives."""
    return primitive(StopGradient(), x) if is_transformed() else x


def pinned_if_infinite(x: Array) -> Array:
    """`x`, whose infinities are constants. The tangent of `(np.inf - loc) / scale` is infinite."""
    is_real = x.dtype.kind == "f"
    return np.where(np.isinf(x), constant(x), x) if is_real and is_transformed() else x


def mul_no_nan(factor: Array, other: Array) -> Array:
    """The product of real floats, but zero wherever `factor` is. It keeps its slopes there."""
    factor, other = as_array(factor), as_array(other)
    if factor.ndim and other.ndim:
        factor, other = stretch_all([factor, other])
    return primitive(MulNoNan(), cast(factor, other.dtype), other)


def in_double_precision(x: Array) -> Array:
    return cast(x, np.promote_types(x.dtype, FLOAT64)) if is_inexact(x.dtype) else x


@dataclass(frozen=True)
class _Tracer:
    slopes: tuple[Slope, ...]
    part: int

    def __call__(self, k: int, types: Sequence[ArrayType]) -> Graph | None:
        if not (slope := self.slopes[k]):
            return None
        trace = Trace(core_decompositions())
        graph, trace.transformations = trace.graph, 1
        graph.parameters = [*map(Value, types)]
        with trace.active(), np.errstate(all="ignore"):
            found = slope(*(in_double_precision(FakeArray.holding(x)) for x in graph.parameters))
            found = found[self.part] if isinstance(found, tuple) else found
            graph.results = [cast(found, types[0].dtype).value]
        assert not trace.symbols, "they could be mistaken for the program's own"
        return graph
